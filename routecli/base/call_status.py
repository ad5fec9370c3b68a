"""The status of an API call: an HTTP error code, or one of the constants defined here."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import numpy as np

from routecli.base.arrays import Bools, Ints

OK = 0
TIMEOUT = 1
CONTEXT_OVERFLOW = 2
OTHER_ERROR = 3
BREAKER_OPEN = 4  # The circuit breaker blocked the call.
PENDING = 5  # A live run has not sent the call yet.

_STATUS_NAMES = {
    OK: "ok",
    TIMEOUT: "timeout",
    CONTEXT_OVERFLOW: "context overflow",
    OTHER_ERROR: "error",
    BREAKER_OPEN: "breaker open",
    PENDING: "pending",
}
_SUCCESS_VALUES = ("", "0", "false", "none", "null", "ok", "200")
# The first matching pattern applies.
_STATUS_BY_PATTERN = {
    r"context.?(window|length|overflow)|prompt is too long": CONTEXT_OVERFLOW,
    r"time.?out|timed out": TIMEOUT,
    r"rate.?limit": 429,
    r"overloaded|unavailable|connection": 503,
    r"server.?error": 500,
}
_THREE_DIGIT_NUMBER = re.compile(r"(?<![\w.,/-])[45]\d\d(?![\w/%]|[.,-]\d)")
_MAX_LABEL_CHARS = 40
_CODE_LABEL = re.compile(
    r"(^|(status|code|error|exception|returned|responded with|failed with|http(/[\d.]+)?))\W*$"
)
_UNIT = re.compile(
    r"(ms|s|secs?|(milli)?seconds?|minutes?|tokens?|char(acter)?s?|bytes?|retries)\b"
)
_REASON_PHRASES = {
    **{status.value: status.phrase.lower() for status in HTTPStatus if status >= 400},
    # Codes of nginx, Cloudflare, Groq and Anthropic that are not in the standard.
    **dict.fromkeys((498, 499, *range(520, 531)), "overloaded"),
}
# The HTTP codes with which providers report a context overflow.
_INVALID_REQUEST_CODES = (400, 413, 422)


def format_status(status: int) -> str:
    """Return the name of `status`, or its digits if it is an HTTP code."""
    return _STATUS_NAMES.get(status, str(status))


def is_retryable(status: Ints) -> Bools:
    """Return a mask of the transient errors in `status`: timeouts, 408, 409, 429 and 5xx."""
    is_transient_4xx = (status == 408) | (status == 409) | (status == 429)
    return np.asarray(is_transient_4xx | (status == TIMEOUT) | (status >= 500))


def has_failed(status: Ints) -> Bools:
    """Return a mask of the elements of `status` that are neither `OK` nor `PENDING`."""
    return np.asarray((status != OK) & (status != PENDING))


def parse_error_status(error: str) -> int:
    """Parse `error`, which is an HTTP code, an error name or a provider's error message."""
    # pandas writes an integer column that has gaps as floats.
    text = error.strip().lower().removesuffix(".0")
    if text in _SUCCESS_VALUES:
        return OK
    matched_status = next(
        (status for pattern, status in _STATUS_BY_PATTERN.items() if re.search(pattern, text)),
        OTHER_ERROR,
    )
    if matched_status == CONTEXT_OVERFLOW:
        return matched_status
    return _find_http_code(text) or matched_status


def _find_http_code(text: str) -> int | None:
    """Return the first number in the lowercase `text` that is stated as an HTTP error code.

    It must start the text, follow a label such as `status`, or precede its reason phrase.
    """
    for number in _THREE_DIGIT_NUMBER.finditer(text):
        code = int(number[0])
        before = text[: number.start()]
        after = text[number.end() :].lstrip(" :-(")
        if code not in _REASON_PHRASES or _UNIT.match(after):
            continue
        if _CODE_LABEL.search(before[-_MAX_LABEL_CHARS:]) or after.startswith(
            _REASON_PHRASES[code]
        ):
            return code
    return None


def get_error_status(error: BaseException | int | str) -> int:
    """Return the call status for `error`: an exception, an HTTP code or an error message.

    The code of the underlying HTTP response takes precedence over an exception's own
    `status_code`, which litellm sets to 500 for most errors that it does not recognize.
    """
    if not isinstance(error, BaseException):
        return parse_error_status(str(error))
    response = find_http_response(error)
    http_code = getattr(error if response is None else response, "status_code", None)
    if http_code == 429:
        return 429  # The message of a token rate limit may mention the context length.
    error_type = type(error).__name__
    if error_type == "ContextWindowExceededError":
        return CONTEXT_OVERFLOW
    if response is not None and http_code not in _INVALID_REQUEST_CODES:
        return int(response.status_code)
    return parse_error_status(f"{http_code or ''} {error_type} {error}")


def find_http_response(error: BaseException) -> Any | None:
    """Return the httpx error response that caused `error`, or None if there was none."""
    # Only an SDK's error wraps a response. The chain of any other exception may lead to an
    # unrelated error that the application was handling at the time.
    is_sdk_error = hasattr(error, "status_code")
    causes: list[Any] = list(iter_exception_chain(error)) if is_sdk_error else [error]
    for cause in causes:
        if type(cause).__name__.endswith("HTTPStatusError"):
            return getattr(cause, "response", None)
    return None


def iter_exception_chain(error: BaseException) -> Iterator[BaseException]:
    """Yield `error`, then its explicit or implicit causes, outermost first."""
    visited_ids = set()
    current: BaseException | None = error
    while current is not None and id(current) not in visited_ids:
        visited_ids.add(id(current))
        yield current
        current = current.__cause__ or current.__context__
