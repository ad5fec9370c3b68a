"""The client that sends one API call through litellm and parses its response."""

import asyncio
import json
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar, cast

from routecli.base.errors import InputError
from routecli.catalog.token_counting import count_tokens
from routecli.live.call_request import CallRequest
from routecli.live.error_classification import (
    INVALID_RESPONSE_ERROR,
    TIMEOUT_ERROR,
    CallFailure,
    ErrorCategory,
    classify_error,
)
from routecli.live.litellm_patches import import_litellm
from routecli.live.param_support import validate_model_params
from routecli.live.secret_redaction import SecretRedactor
from routecli.policy.endpoint import PLACEHOLDER_API_KEY, Endpoint, parse_url_host
from routecli.workload.chat.text import extract_billable_text
from routecli.workload.schema import CallPurpose, CallRecord
from routecli.workload.usage_objects import parse_usage_object

# These override any retries or caching that the host application has configured in litellm.
_SINGLE_ATTEMPT_ARGUMENTS = {
    "num_retries": 0,
    "max_retries": 0,
    "cache": {"no-cache": True, "no-store": True},
}
# For the protocols whose host litellm does not report.
_DEFAULT_HOSTS = {
    "anthropic": "api.anthropic.com",
    "bedrock": "bedrock-runtime.*.amazonaws.com",
    "cohere": "api.cohere.com",
    "openrouter": "openrouter.ai",
    "vertex_ai": "*aiplatform.googleapis.com",
}
_ERROR_PREFIX_PATTERN = re.compile(r"^(litellm\.\w+: |\w+Error: |Timeout Error: |[\w ]+ - )+")
_JSON_MESSAGE_PATTERN = re.compile(r'"message": ?("(?:[^"\\]|\\.)*")')

_environment_lock = threading.Lock()


@dataclass(frozen=True)
class ResolvedHost:
    """The host that an endpoint calls, and the source of its API key (never the key itself)."""

    host: str
    key_source: str


class LitellmClient:
    """Sends the calls of one run. Call `send_call` only inside `patch_litellm`."""

    # litellm caches connections process-wide, so only the last open client may close them.
    _open_count: ClassVar[int] = 0
    _open_count_lock: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._redactor = SecretRedactor()
        self._supports_logprobs: dict[Endpoint, bool] = {}

    def prepare_endpoint(self, endpoint: Endpoint) -> ResolvedHost:
        """Validate the parameters, protocol and credentials of `endpoint` without calling it."""
        litellm = import_litellm()
        model_name = endpoint.litellm_arguments["model"]
        if endpoint.protocol not in litellm.provider_list:
            raise InputError(
                f"{endpoint.name}: litellm has no provider {endpoint.protocol!r}. In a `models:` "
                "block, set its `base_url`, or a `litellm_model` such as openai/gpt-5-mini."
            )
        if missing_variables := _find_missing_variables(endpoint):
            raise InputError(
                f"{endpoint.name} requires {missing_variables}, which is unset or empty."
            )
        validate_model_params(endpoint)
        self._redactor.register_secrets(endpoint)
        supported_parameters = litellm.get_supported_openai_params(model_name) or ()
        self._supports_logprobs[endpoint] = "logprobs" in supported_parameters
        return ResolvedHost(_resolve_host(endpoint), _describe_key_source(endpoint))

    def open(self) -> None:
        """Register this client as a user of litellm's connections, until `close`."""
        with self._open_count_lock:
            LitellmClient._open_count += 1

    async def close(self) -> None:
        """Close litellm's connections, unless a run in another thread may be using them."""
        litellm = import_litellm()
        with self._open_count_lock:
            LitellmClient._open_count -= 1
            if LitellmClient._open_count == 0:
                await litellm.close_litellm_async_clients()
                litellm.in_memory_llm_clients_cache.flush_cache()  # Prevents their reuse.
                await litellm.litellm_core_utils.logging_worker.GLOBAL_LOGGING_WORKER.flush()

    async def warm_up_endpoint(self, endpoint: Endpoint) -> None:
        """Initialize litellm for `endpoint` with a mock call, so that no latency includes that."""
        litellm = import_litellm()
        litellm.llms.custom_httpx.http_handler.get_ssl_configuration()
        model_name = "anthropic/." if endpoint.protocol == "anthropic" else "openai/."
        messages = [{"role": "user", "content": "."}]
        await litellm.acompletion(
            model_name, messages, api_key=PLACEHOLDER_API_KEY, mock_response="."
        )

    async def send_call(self, call: CallRequest) -> CallRecord | CallFailure:
        """Send `call` once, and return its outcome or its classified failure."""
        arguments = _build_arguments(call)
        adds_logprobs = (
            call.purpose == CallPurpose.ANSWER
            and self._supports_logprobs[call.endpoint]
            and "logprobs" not in arguments
        )
        if adds_logprobs:
            arguments["logprobs"] = True
        started_s = time.perf_counter()
        try:
            # litellm's timeout applies to each read, so a slow stream of bytes never reaches it.
            async with asyncio.timeout(self._timeout_s):
                response = await import_litellm().acompletion(
                    **arguments, **_SINGLE_ATTEMPT_ARGUMENTS, timeout=self._timeout_s + 1
                )
            latency_ms = (time.perf_counter() - started_s) * 1000
            return self._parse_response(call, response, latency_ms)
        except TimeoutError:
            message = f"no response within --timeout {self._timeout_s:g} s"
            return _build_billable_failure(message, TIMEOUT_ERROR)
        except Exception as error:
            message = self._redactor.redact_error(_extract_error_message(error))
            failure = classify_error(error, message)
            if adds_logprobs and "logprobs" in str(error) and not failure.may_be_billed:
                self._supports_logprobs[call.endpoint] = False
                return CallFailure(ErrorCategory.LOGPROBS_UNSUPPORTED, failure.message)
            return failure

    def _parse_response(
        self, call: CallRequest, response: Any, latency_ms: float
    ) -> CallRecord | CallFailure:
        """Convert litellm's `response` to an outcome, or to a failure if it has no answer."""
        if not response.choices:
            return _build_billable_failure("the response has no `choices`")
        choice = response.choices[0]
        # OpenRouter reports a provider's failure with HTTP 200, which litellm maps to "stop".
        provider_fields = getattr(choice, "provider_specific_fields", None) or {}
        if "error" in (choice.finish_reason, provider_fields.get("native_finish_reason")):
            return _build_billable_failure("the response has the finish reason 'error'")
        answer = self._extract_answer(choice.message)
        outcome = _parse_usage(call, response, extract_billable_text(answer))
        outcome["latency_ms"] = round(latency_ms, 1)
        logprobs = getattr(choice, "logprobs", None)
        if tokens := getattr(logprobs, "content", None):
            mean_logprob = fmean(token.logprob for token in tokens)
            outcome["confidence"] = math.exp(min(0, mean_logprob))
        return outcome | CallRecord(finish_reason=choice.finish_reason, response=answer)

    def _extract_answer(self, message: Any) -> Any:
        """Return the redacted text of `message`, in a mapping with its tool calls if it has any."""
        redact = self._redactor.redact_response
        text = redact(message.content or "")
        if not message.tool_calls:
            return text
        functions = (tool_call.function for tool_call in message.tool_calls)
        tool_calls = [
            {"name": redact(function.name or ""), "arguments": redact(function.arguments)}
            for function in functions
        ]
        return {"content": text, "tool_calls": tool_calls}


def _build_arguments(call: CallRequest) -> dict[str, Any]:
    """Build litellm's arguments for `call`, as a deep copy because litellm mutates them."""
    endpoint = call.endpoint
    # `call.params` replaces the model's, because it may express their reasoning effort as a budget.
    arguments = {
        name: value
        for name, value in endpoint.litellm_arguments.items()
        if name not in endpoint.model.params
    }
    arguments |= {**call.params, "messages": call.chat_request.messages}
    if call.chat_request.tools:
        arguments["tools"] = call.chat_request.tools
    else:
        arguments.pop("tool_choice", None)
    return deepcopy(arguments)


def _build_billable_failure(message: str, task_error: str = INVALID_RESPONSE_ERROR) -> CallFailure:
    return CallFailure(ErrorCategory.TRANSIENT, message, may_be_billed=True, task_error=task_error)


def _find_missing_variables(endpoint: Endpoint) -> str | None:
    """Return the names of the unset environment variables that `endpoint` requires, as text."""
    if endpoint.api_key is not None:
        return None if endpoint.api_key else endpoint.api_key_env
    if endpoint.protocol == "bedrock":
        return None  # Its credentials may come from an AWS profile or an instance role.
    with _unset_blank_variables():
        missing = import_litellm().validate_environment(endpoint.litellm_model)["missing_keys"]
    separator = " or " if endpoint.protocol == "gemini" else " and "
    return separator.join(missing)


@contextmanager
def _unset_blank_variables() -> Iterator[None]:
    """Remove blank environment variables in this context, since litellm accepts them as keys."""
    with _environment_lock:
        blank_variables = {name: value for name, value in os.environ.items() if not value.strip()}
        for name in blank_variables:
            del os.environ[name]
        try:
            yield
        finally:
            os.environ.update(blank_variables)


def _resolve_host(endpoint: Endpoint) -> str:
    """Return the host that litellm will call for `endpoint`."""
    protocol = endpoint.protocol
    # In litellm's order of precedence.
    suffixes = ("BASE_URL", "API_BASE") if protocol == "openai" else ("API_BASE", "BASE_URL")
    environment_urls = [os.environ.get(f"{protocol.upper()}_{suffix}") for suffix in suffixes]
    url = (
        endpoint.base_url
        or next(filter(None, environment_urls), None)
        or import_litellm().get_api_base(endpoint.litellm_model, {})
    )
    host = parse_url_host(url) if url else None
    return host or _DEFAULT_HOSTS.get(protocol, f"the {protocol} API")


def _describe_key_source(endpoint: Endpoint) -> str:
    if endpoint.target.api_key:
        return "the policy's api_key"
    if endpoint.api_key_env:
        return endpoint.api_key_env
    return "none" if endpoint.base_url else f"{endpoint.protocol} default"


def _extract_error_message(error: Exception) -> str:
    """Return the provider's message in `error`, without litellm's prefixes."""
    if match := _JSON_MESSAGE_PATTERN.search(str(error)):
        # Redaction would miss a key that contains a JSON escape, such as an escaped slash.
        with suppress(ValueError):
            return str(json.loads(match[1]))
    return _ERROR_PREFIX_PATTERN.sub("", str(error)) or type(error).__name__


def _parse_usage(call: CallRequest, response: Any, answer_text: str) -> CallRecord:
    """Parse the usage in `response`. Tokenize the text for counts that the server omitted."""
    reported_usage = getattr(response, "usage", None)
    usage_object = (
        reported_usage.model_dump(exclude_none=True) if reported_usage else {"prompt_tokens": 0}
    )
    parsed_usage, _ = parse_usage_object(usage_object)
    usage: Any = {name: value for name, value in parsed_usage.items() if _is_reported(value)}
    usage.pop("service_tier", None)
    if "input_tokens" not in usage:
        usage["input_tokens"] = round(call.chat_request.estimated_input_tokens)
    if "output_tokens" not in usage:
        reasoning_text = getattr(response.choices[0].message, "reasoning_content", None) or ""
        token_counts = count_tokens([reasoning_text + answer_text], call.endpoint.model.tokenizer)
        usage["output_tokens"] = int(token_counts[0])
    # Ingestion rejects a line whose cached tokens exceed its `input_tokens`.
    cached_tokens = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
    if cached_tokens > usage["input_tokens"]:
        usage["input_tokens"] += cached_tokens
    return cast(CallRecord, usage)


def _is_reported(value: object) -> bool:
    """Return whether `value` is known. litellm uses 0 for a missing count, and some servers -1."""
    return value > 0 if isinstance(value, int | float) else bool(value)
