"""The result of a hypothesis test, as the JSON reports it."""

from enum import StrEnum


class TestResult(StrEnum):
    """Whether the evidence supports a hypothesis, rejects it, or is insufficient for either."""

    __test__ = False  # Keeps pytest from collecting the class because of its name.

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
