"""The parts of `Report` that CI gates and `--against` add."""

from typing import Literal

from msgspec import Struct

from routecli.results.hypothesis_tests import TestResult
from routecli.results.sample_plan import SamplePlan

RECORDED_REFERENCE = "what was spent"  # The value of `GateResult.against` for the recorded run.

type GateName = Literal["max-cost", "min-saving", "max-quality-drop", "max-p95-ms"]


class GateResult(Struct):
    """The comparison of one metric of one run with its threshold."""

    name: GateName
    run: str
    limit: float
    actual: float | None
    passed: bool
    against: str | None = None  # The run that a saving or a quality drop is relative to.
    objection: str | None = None  # Why the gate does not pass regardless of `actual`.
    status: TestResult = TestResult.FAIL
    bounds: tuple[float, float] | None = None  # The one-sided 95% bounds of an estimated `actual`.
    sample_plan: SamplePlan | None = None  # Set if a sample could decide an inconclusive gate.

    def __post_init__(self) -> None:
        if self.passed:  # A stored report may have `passed` and no `status`.
            self.status = TestResult.PASS


class RunMetrics(Struct):
    """The metrics that `--against` compares."""

    cost_usd: float | None
    quality: float | None
    p95_ms: float | None
    failed_tasks: int


class PolicyDiff(Struct):
    """One policy in two results. `earlier` is None if it was added, and `now` if removed."""

    name: str
    earlier: RunMetrics | None
    now: RunMetrics | None


class ResultDiff(Struct):
    """The differences from the previous result, which was read from the path `source`."""

    source: str
    policies: list[PolicyDiff]
