"""The public types of the runtime router."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """A model call that the router asks the application to make.

    Attributes:
        model: The model's name, as written in the policy.
        provider: The provider that hosts the model.
        messages: The chat messages to send.
        purpose: `answer`, `classify` or `verify`.
        reason: The routing decisions that led to this call.
        base_url: The API's URL, or None for the provider's default.
        api_key_env: The environment variable that holds the API key, if one is configured.
        cache_ttl: The route's cache lifetime, such as `1h` or `none`.
        service_tier: The route's service tier, such as `flex`.
        reasoning_effort: The route's reasoning effort. Like the two above, it is None if the
            request should keep its own value.
        params: The request parameters that the route and its `models:` entry override.
    """

    model: str
    provider: str
    messages: list[Any] = field(repr=False)
    purpose: str
    reason: str
    base_url: str | None
    api_key_env: str | None
    cache_ttl: str | None = None
    service_tier: str | None = None
    reasoning_effort: str | None = None
    params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """The response to a `Call`. A plain string is equivalent to `Reply(text)`.

    Attributes:
        text: The response text.
        finish_reason: The provider's finish reason, from which cascades detect truncation.
        confidence: The value that `accept: {by: recorded}` tests.
        cost_usd: The call's cost, from which an `adaptive` route learns.
        check_passed: The result that `accept: {by: check}` reads.
    """

    text: str
    finish_reason: str | None = None
    confidence: float | None = None
    cost_usd: float | None = None
    check_passed: bool | None = None


type ModelCaller = Callable[[Call], Reply | str]
type AsyncModelCaller = Callable[[Call], Awaitable[Reply | str]]


@dataclass(frozen=True)
class Decision:
    """The result of `Router.route` or `route_async`. Its meaning depends on whether `call` is set.

    Attributes:
        model: The model that answered or, without `call`, the model to call.
        provider: The provider that hosts `model`.
        reason: The routing decisions that led to `model`.
        fallbacks: Without `call`, the models to try in order if `model` fails. Otherwise empty.
        response: The accepted response text, or None without `call`.
        calls: The calls that were made or, without `call`, the calls to try in order.
    """

    model: str
    provider: str
    reason: str
    fallbacks: list[str]
    response: str | None
    calls: list[Call] = field(repr=False)
    _request_index: int = field(repr=False, compare=False)
