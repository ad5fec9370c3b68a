"""The exceptions that more than one package raises or handles."""


class InputError(Exception):
    """Invalid usage or input. The message gives the location, the value and the fix."""


class NoModelError(Exception):
    """Every model of the policy has an open circuit breaker or too small a context window."""


class NoPolicyError(InputError):
    """No candidate policy satisfies the constraints of `optimize`."""
