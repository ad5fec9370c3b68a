"""Classifies call statuses as LiteLLM's retry and cooldown rules do."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from routecli.base import call_status

# The statuses of errors that have no HTTP code of their own.
_HTTP_CODES = {
    call_status.TIMEOUT: 408,
    call_status.CONTEXT_OVERFLOW: 400,
    call_status.OTHER_ERROR: 400,
}
_ERROR_CLASSES = {
    400: "BadRequestError",
    401: "AuthenticationError",
    404: "NotFoundError",
    408: "TimeoutError",
    422: "BadRequestError",
    429: "RateLimitError",
    500: "InternalServerError",
    502: "BadGatewayError",
    503: "ServiceUnavailableError",
    504: "TimeoutError",
}


def get_http_code(status: int) -> int:
    """Return the HTTP code of the exception that LiteLLM raises for the failed `status`."""
    return _HTTP_CODES.get(status, status)


@cache
def is_transient(status: int) -> bool:
    """Return whether `status` is an error that another call to the same deployment may avoid."""
    return bool(call_status.is_retryable(np.array(status)))


def find_policy_value(
    policy: Mapping[str, int | None] | None, status: int, suffix: str
) -> int | None:
    """Return the value for `status` in `policy`, whose keys are an error class and `suffix`."""
    if not policy:
        return None
    return policy.get(f"{_ERROR_CLASSES.get(get_http_code(status))}{suffix}")
