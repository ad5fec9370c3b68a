"""The selection of the logged parameters that are sent to an endpoint."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from routecli.base.errors import InputError
from routecli.base.json_codec import encode_json
from routecli.live.litellm_patches import import_litellm
from routecli.policy.endpoint import Endpoint
from routecli.workload.chat.params import RequestParams
from routecli.workload.chat.request import ChatRequest

REASONING_PARAMS = ("reasoning_effort", "thinking")
# A parameter with one of these values has the same effect as an omitted one.
_DEFAULT_VALUES = {
    "temperature": 1,
    "top_p": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "n": 1,
    "modalities": ["text"],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
}
# These add costs that `max_tokens` does not limit, so the budget could not be enforced.
_UNBOUNDED_COST_PARAMS = ("n", "prediction", "web_search_options", "modalities", "audio")
_TOOL_PARAMS = ("tool_choice", "parallel_tool_calls")
_OPENAI_PROTOCOLS = ("openai", "azure")
# Exceeds every thinking budget, so that litellm does not adjust one to fit.
_UNLIMITED_MAX_TOKENS = 1_000_000


class SelectedParams(NamedTuple):
    """The logged parameters to send, and the names of those that the endpoint does not support."""

    params: RequestParams
    unsupported_names: list[str]


def select_logged_params(request: ChatRequest, endpoint: Endpoint) -> SelectedParams:
    """Select the `params` of `request` that `endpoint` supports and does not override."""
    model_params = endpoint.model.params
    omitted_names = {"max_tokens", *model_params, *(() if request.tools else _TOOL_PARAMS)}
    if not omitted_names.isdisjoint(REASONING_PARAMS):
        omitted_names.update(REASONING_PARAMS)
    selected = SelectedParams({}, [])
    # The reasoning parameters come first, because some models accept a temperature only without.
    for name in sorted(request.params, key=lambda name: (name not in REASONING_PARAMS, name)):
        value = request.params[name]
        if name in omitted_names:
            continue
        if _supports_param(endpoint, selected.params | model_params, name, value):
            selected.params[name] = value
        elif value not in (_DEFAULT_VALUES.get(name), {"type": "disabled"}):
            selected.unsupported_names.append(name)
    return selected


def drop_default_params(params: RequestParams) -> RequestParams:
    """Return the `params` whose values differ from the API's defaults."""
    return {name: value for name, value in params.items() if value != _DEFAULT_VALUES.get(name)}


def validate_model_params(endpoint: Endpoint) -> None:
    """Raise InputError if litellm rejects one of the `params` that the user set for `endpoint`."""
    params = endpoint.model.params
    if not params or _translate_params(endpoint, params) is not None:
        return
    rejected_names = [
        name for name in params if _translate_params(endpoint, {name: params[name]}) is None
    ]
    raise InputError(
        f"params of {endpoint.name}: {endpoint.litellm_model} does not support this setting of "
        f"{', '.join(rejected_names or params)}. Change or remove it."
    )


def find_thinking_budget(endpoint: Endpoint, params: RequestParams) -> int:
    """Return the `thinking.budget_tokens` that litellm sends for `params`, or 0 if none."""
    reasoning_params = {name: params[name] for name in REASONING_PARAMS if name in params}
    if not reasoning_params:
        return 0
    thinking = (_translate_params(endpoint, reasoning_params) or {}).get("thinking")
    return int(thinking.get("budget_tokens") or 0) if isinstance(thinking, dict) else 0


def _supports_param(endpoint: Endpoint, other_params: RequestParams, name: str, value: Any) -> bool:
    """Return whether `name` reaches the provider: litellm neither rejects nor discards it."""
    is_openai_protocol = endpoint.protocol in _OPENAI_PROTOCOLS
    if name in _UNBOUNDED_COST_PARAMS:
        return False
    if name == "top_k" and is_openai_protocol and not endpoint.base_url:
        return False  # litellm forwards it, but only self-hosted servers accept it.
    if isinstance(value, dict) and value.get("type") == "allowed_tools" and not is_openai_protocol:
        return False  # litellm converts it to a function with an empty name.
    translated = _translate_params(endpoint, other_params | {name: value})
    return translated not in (None, _translate_params(endpoint, other_params))


def _translate_params(endpoint: Endpoint, params: RequestParams) -> dict[str, Any] | None:
    """Return the provider's fields for `params`, or None if litellm rejects them."""
    return _translate_encoded_params(endpoint.litellm_model, encode_json(params))


@lru_cache(maxsize=1024)
def _translate_encoded_params(litellm_model: str, params_json: str) -> dict[str, Any] | None:
    protocol, _, model_name = litellm_model.partition("/")
    params = msgspec.json.decode(params_json) | {"max_tokens": _UNLIMITED_MAX_TOKENS}
    try:
        fields = import_litellm().get_optional_params(
            model=model_name, custom_llm_provider=protocol, **params
        )
    except Exception:  # litellm raises several types for an invalid value.
        return None
    # `json_mode` only tells litellm how to parse the response.
    return {name: value for name, value in fields.items() if name != "json_mode"}
