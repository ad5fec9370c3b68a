"""The sample that would decide an inconclusive test."""

from typing import Literal

from msgspec import Struct


class SamplePlan(Struct, kw_only=True):
    """What to record next, or why no sample of this workload decides a test.

    `kind` is `first_sample` if there is no estimate to derive a size from, `larger_sample` if
    `required_tasks` would decide the test, `log_too_small` if that exceeds `available_tasks`, and
    `at_limit` if the estimate equals the limit.
    """

    kind: Literal["first_sample", "larger_sample", "log_too_small", "at_limit"]
    available_tasks: int  # The tasks that a sample can be drawn from.
    required_tasks: int | None = None  # The total sample size, including the existing sample.
    additional_tasks: int | None = None
    cost_usd: float | None = None  # The estimated cost of `additional_tasks`, with the judge.
    command: str | None = None  # None if `record` cannot help, as on a log without requests.
