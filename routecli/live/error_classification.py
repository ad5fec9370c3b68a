"""Classification of a failed API call: how to handle it, and whether it may have been billed."""

import re
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from routecli.base import call_status

_QUOTA_EXHAUSTED_PATTERN = re.compile(
    r"insufficient.?(quota|balance|credit|funds)|exceeded your current quota|credit balance"
    r"|billing.?hard.?limit|budget.{0,12}exceeded|exceeded.?budget|spend(ing)? limit"
    r"|usage limits",
    re.IGNORECASE,
)
_INVALID_KEY_PATTERN = re.compile(
    r"api.?key.{0,12}(not valid|invalid|expired)|(incorrect|invalid) api key", re.IGNORECASE
)
# Gemini reports a per-minute rate limit as an exhausted quota, with the delay in the message.
_RETRY_DELAY_PATTERN = re.compile(r"retry in ([\d.]+) ?s", re.IGNORECASE)
_DECIMAL_PATTERN = re.compile(r"\d+(\.\d+)?")
# Some servers count the output token limit against the context window.
_OUTPUT_LIMIT_PATTERN = re.compile(r"max_(completion_|new_)?tokens|in the completion|output tokens")
# After a gateway timeout, the model may have continued to generate.
_GATEWAY_TIMEOUT_CODES = (408, 504, 524)

# Stored in the `error` field of the outcomes file, and parsed by `parse_error_status`.
_CONTEXT_OVERFLOW_ERROR = "context window exceeded"
_CONTENT_POLICY_ERROR = "400 content policy"
TIMEOUT_ERROR = "timeout"
INVALID_RESPONSE_ERROR = "invalid response"


class ErrorCategory(Enum):
    """The handling that a failed call requires."""

    TRANSIENT = auto()  # Retry after a backoff for this model.
    RATE_LIMIT = auto()  # Retry after a backoff for the whole provider.
    PROVIDER_FATAL = auto()  # An invalid key or an exhausted quota: stop calling the provider.
    MODEL_FATAL = auto()  # Stop calling the model.
    REQUEST_REJECTED = auto()  # The model considers the request invalid: do not retry it.
    TASK_FAILED = auto()  # The model cannot process the task: store the error as its outcome.
    LOGPROBS_UNSUPPORTED = auto()  # Retry without `logprobs`.


class RedirectedError(Exception):
    """Raised instead of following an HTTP redirect."""


@dataclass(frozen=True)
class CallFailure:
    """An API call that returned no usable response.

    Attributes:
        task_error: The `error` to store if the call keeps failing, or None if the failure says
            nothing about the task, as with a rate limit or a refused connection.
    """

    category: ErrorCategory
    message: str
    may_be_billed: bool = False
    retry_after_s: float | None = None
    task_error: str | None = None


def classify_error(error: BaseException, message: str) -> CallFailure:
    """Classify an `error` that litellm raised. `message` is its text, with secrets redacted."""
    type_names = {
        error_type.__name__
        for cause in call_status.iter_exception_chain(error)
        for error_type in type(cause).__mro__
    }
    if RedirectedError.__name__ in type_names:
        return CallFailure(
            ErrorCategory.MODEL_FATAL, "the server redirects. Set `base_url` to the redirect target"
        )
    response = call_status.find_http_response(error)
    if response is None:
        return _classify_client_error(type_names, message)
    retry_after_s = _parse_retry_after_s(response.headers, message)
    message = f"HTTP {response.status_code}: {message}"
    status = call_status.get_error_status(error)
    if status == call_status.CONTEXT_OVERFLOW or _has_context_overflow_code(response):
        return _classify_context_overflow(message)
    if "ContentPolicyViolationError" in type_names:
        return CallFailure(ErrorCategory.TASK_FAILED, _CONTENT_POLICY_ERROR)
    return _classify_http_error(status, message, retry_after_s)


def _has_context_overflow_code(response: Any) -> bool:
    """Return whether the body of the httpx error `response` has OpenAI's code for an overflow."""
    try:
        return bool(response.json()["error"]["code"] == "context_length_exceeded")
    except ValueError, LookupError, TypeError, RuntimeError:  # httpx: the body was not read.
        return False


def _classify_client_error(type_names: Container[str], message: str) -> CallFailure:
    """Classify an error without an HTTP error response by the `type_names` in its chain."""
    if "ClientConnectorError" in type_names or "ConnectionRefusedError" in type_names:
        return CallFailure(ErrorCategory.TRANSIENT, f"cannot connect: {message}")
    if "AuthenticationError" in type_names:
        return CallFailure(ErrorCategory.PROVIDER_FATAL, message)
    if "ContentPolicyViolationError" in type_names:
        return CallFailure(ErrorCategory.TASK_FAILED, _CONTENT_POLICY_ERROR, may_be_billed=True)
    if "BadRequestError" in type_names:  # litellm rejected the request before sending it.
        if "UnsupportedParamsError" in type_names:
            return CallFailure(ErrorCategory.MODEL_FATAL, message)
        return CallFailure(
            ErrorCategory.REQUEST_REJECTED, message, task_error=f"HTTP 400: {message}"
        )
    return CallFailure(
        ErrorCategory.TRANSIENT, message, may_be_billed=True, task_error=INVALID_RESPONSE_ERROR
    )


def _classify_context_overflow(message: str) -> CallFailure:
    """Classify an overflow as the model's failure, unless `message` cites the output limit."""
    if _OUTPUT_LIMIT_PATTERN.search(message):
        return CallFailure(
            ErrorCategory.REQUEST_REJECTED,
            f"{message} The request may fit with a lower --max-tokens.",
            task_error=_CONTEXT_OVERFLOW_ERROR,
        )
    return CallFailure(ErrorCategory.TASK_FAILED, _CONTEXT_OVERFLOW_ERROR)


def _classify_http_error(status: int, message: str, retry_after_s: float | None) -> CallFailure:
    """Classify an HTTP error response by its `status` code and its `message`."""
    is_quota_exhausted = (
        status < 500 and retry_after_s is None and _QUOTA_EXHAUSTED_PATTERN.search(message)
    )
    if status in (401, 402, 403) or is_quota_exhausted or _INVALID_KEY_PATTERN.search(message):
        return CallFailure(ErrorCategory.PROVIDER_FATAL, message)
    if status == 404:
        return CallFailure(ErrorCategory.MODEL_FATAL, message)
    if status == 429:
        return CallFailure(ErrorCategory.RATE_LIMIT, message, retry_after_s=retry_after_s)
    if status in (408, 409) or status >= 500:
        return CallFailure(
            ErrorCategory.TRANSIENT,
            message,
            may_be_billed=status in _GATEWAY_TIMEOUT_CODES,
            retry_after_s=retry_after_s,
            task_error=message,
        )
    return CallFailure(ErrorCategory.REQUEST_REJECTED, message, task_error=message)


def _parse_retry_after_s(headers: Mapping[str, str], message: str) -> float | None:
    """Return the delay in retry-after-ms, Retry-After (seconds or a date) or `message`."""
    if _DECIMAL_PATTERN.fullmatch(delay_ms := headers.get("retry-after-ms", "")):
        return float(delay_ms) / 1000
    delay_match = _RETRY_DELAY_PATTERN.search(message)
    value = headers.get("retry-after") or (delay_match[1] if delay_match else "")
    if _DECIMAL_PATTERN.fullmatch(value):
        return float(value)
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except ValueError:
        return None
