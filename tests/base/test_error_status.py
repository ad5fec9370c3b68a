from types import SimpleNamespace

import pytest

from routecli.base.call_status import CONTEXT_OVERFLOW, OTHER_ERROR, TIMEOUT, get_error_status


class HTTPStatusError(Exception):
    def __init__(self, status_code):
        self.response = SimpleNamespace(status_code=status_code)


class SdkError(Exception):
    def __init__(self, message, status_code, response_code=None):
        super().__init__(message)
        self.status_code = status_code
        self.__context__ = HTTPStatusError(response_code) if response_code else None


class ContextWindowExceededError(SdkError):
    pass


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        (503, 503),
        ("rate limit", 429),
        (TimeoutError(), TIMEOUT),
        (ValueError("invalid"), OTHER_ERROR),
        (SdkError("failed", 502), 502),
        (HTTPStatusError(529), 529),
        (SdkError("failed", 500, response_code=402), 402),
        (SdkError("prompt is too long", 400), CONTEXT_OVERFLOW),
        (SdkError("prompt is too long", 500, response_code=400), CONTEXT_OVERFLOW),
        (ContextWindowExceededError("failed", 400, response_code=500), CONTEXT_OVERFLOW),
        (SdkError("reduce the context length", 429), 429),
        (ContextWindowExceededError("too many tokens", 400, response_code=429), 429),
        (SdkError("no access to the 1M context window", 403, response_code=403), 403),
    ],
)
def test_error_is_mapped_to_status(error, expected_status):
    assert get_error_status(error) == expected_status


def test_unrelated_exception_context_is_ignored():
    error = TimeoutError()
    error.__context__ = HTTPStatusError(404)
    assert get_error_status(error) == TIMEOUT


@pytest.mark.parametrize(
    ("message", "expected_status"),
    [
        ("Request timed out after 480 seconds", TIMEOUT),
        ("timeout: 500 ms", TIMEOUT),
        ("max_tokens must be at most 512", OTHER_ERROR),
        ("500 tokens is below the minimum", OTHER_ERROR),
        ("Rate limit reached: limit 500, used 499", 429),
        ("cannot connect to api.example.com:443: connection refused", 503),
        ("invalid JSON at column 404", OTHER_ERROR),
        ("400 invalid request", 400),
        ("Error code: 529 - overloaded", 529),
        ('{"status": 401, "message": "invalid key"}', 401),
        ("HTTP/1.1 502", 502),
        ("503.0", 503),
        ("200.0", 0),
        ("upstream sent 504 Gateway Timeout", 504),
        ("after 480 seconds, status 503", 503),
    ],
)
def test_number_is_a_status_only_where_stated_as_one(message, expected_status):
    assert get_error_status(message) == expected_status
