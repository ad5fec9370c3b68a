"""Why `record` stopped sampling a model, and what was known at that point."""

from enum import StrEnum

from msgspec import Struct

from routecli.results.report import Interval


class StopReason(StrEnum):
    """The rule that ended a model's sample."""

    PASS = "pass"  # The quality drop is within the margin, and any precision is reached.
    FAIL = "fail"  # The quality drop exceeds the margin.
    FUTILITY = "futility"  # The maximum sample would almost certainly not pass.
    PRECISION = "precision"  # The cost is known to the requested precision.
    MAX_SAMPLE = "max_sample"  # The maximum sample did not meet every requested goal.


class SampleStop(Struct):
    """One model's estimates at the checkpoint at which its sample ended."""

    model: str
    reason: StopReason
    sample_size: int
    quality_delta: float | None  # The difference from the control.
    quality_delta_bounds: Interval | None  # One-sided 95% bounds over all checkpoints.
    cost_usd: float | None  # For the whole workload.
    cost_interval_usd: Interval | None
