"""The JSON output of `routecli verify`."""

from typing import Literal

from msgspec import Struct

from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import SCHEMA_VERSION, EvidenceLabel, Interval, WorkloadSummary
from routecli.results.warnings import ResultWithWarnings

type ErrorCause = Literal["calls_per_task", "model_mix", "tokens", "prompt_cache", "price"]


class TrafficMetrics(Struct):
    """Metrics that do not depend on the volume of traffic. Calls are the billed ones."""

    calls_per_task: float
    input_tokens_per_task: float | None
    output_tokens_per_task: float | None
    cache_hit_rate: float | None
    failure_rate: float
    p95_ms: float | None
    call_shares: dict[str, float]  # By model.


class Verification(Struct, kw_only=True):
    """A saved forecast compared with the logs after deployment.

    Attributes:
        forecast_cost_per_task_usd: The forecast, adjusted to the actual mix of `segment_fields`.
        unadjusted_cost_per_task_usd: The forecast for its own workload.
        accepted_cost_per_task_usd: The forecast's confidence interval, widened by `tolerance`.
        unmatched_task_share: The actual tasks in segments that the forecast's workload lacked.
        error_usd_by_cause: The parts of the actual minus the forecast cost per task.
        objection: Why the status is not `pass`.
    """

    status: TestResult
    policy: str
    tolerance: float
    forecast_tasks: int
    actual_tasks: int
    forecast_evidence: EvidenceLabel
    forecast_cost_per_task_usd: float
    unadjusted_cost_per_task_usd: float
    accepted_cost_per_task_usd: Interval
    actual_cost_per_task_usd: float | None
    segment_fields: list[str]
    unmatched_task_share: float
    error_usd_by_cause: dict[ErrorCause, float]
    main_cause: ErrorCause | None
    forecast: TrafficMetrics
    actual: TrafficMetrics
    objection: str | None


class VerificationReport(ResultWithWarnings, kw_only=True):
    """The result of `verify`. `workload` describes the logs after deployment."""

    schema: int = SCHEMA_VERSION
    verification: Verification
    workload: WorkloadSummary

    @property
    def passed(self) -> bool:
        return self.verification.status is TestResult.PASS
