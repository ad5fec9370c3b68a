"""`Report` and its parts: the JSON output of `simulate`, `compare`, `report` and `optimize`.

Every other output format is rendered from these structs. An unknown value is None, every interval
is a 95% confidence interval, every pair of bounds is the one-sided 95% lower and upper bounds, and
every share is between 0 and 1.
"""

from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

from routecli.results.gates import GateResult, ResultDiff
from routecli.results.hypothesis_tests import TestResult
from routecli.results.sample_plan import SamplePlan
from routecli.results.search import FrontierPoint, LearningCurve, RankingMetrics, SearchSummary
from routecli.results.spending import SpendChange, SpendingSummary
from routecli.results.traffic import TrafficSegment
from routecli.results.warnings import ResultWithWarnings

SCHEMA_VERSION = 1
DEFAULT_QUALITY_MARGIN = 0.02

type Interval = tuple[float, float]
type ControlName = Literal["recorded", "baseline"]
type EvidenceLabel = Literal["measured", "estimated", "assumed", "unknown"]
type MetricName = Literal["cost", "quality", "latency"]


class MissingMetricName(StrEnum):
    """A metric that can be missing for a task. `tokens` means that the counts are carried over."""

    TOKENS = "tokens"
    COST = "cost"
    QUALITY = "quality"
    LATENCY = "latency"


class LatencyPercentiles(Struct):
    """Latency percentiles in milliseconds."""

    p50: float
    p95: float
    p99: float


class EvidenceSummary(Struct):
    """The weakest evidence level of each metric, and the share of tasks at each level."""

    cost: EvidenceLabel
    quality: EvidenceLabel
    latency: EvidenceLabel
    shares: dict[MetricName, dict[EvidenceLabel, float]] = {}


class MissingData(Struct):
    """The tasks for which a metric is unknown, or whose token counts are carried over."""

    figure: MissingMetricName
    tasks: int
    models: list[str]
    categories: list[str]  # The categories in which most tasks are affected.
    example_ids: list[str]


class RateLimitUsage(Struct):
    """The use of one model's `limits` in a run. Variants of the model share it."""

    rejected_calls: int
    limit_name: str | None = None  # The limit that is reached first, such as `rpm`.
    limit: int | None = None
    # The factor on the model's traffic at which `limit` is reached. Below 1, it is exceeded.
    traffic_multiple: float | None = None


class ModelSummary(Struct):
    """The totals of one model's calls in a run."""

    provider: str
    calls: int
    failed_calls: int
    input_tokens: float | None
    output_tokens: float | None
    cache_read_tokens: float | None
    cache_write_tokens: float | None
    reasoning_tokens: float | None
    cost_usd: float | None
    peak_rpm: int | None = None  # By clock minute, failed calls included.
    peak_tpm: int | None = None  # Input plus output tokens, by clock minute.
    rate_limit: RateLimitUsage | None = None  # Set if the model has `limits`.


class GroupSummary(Struct):
    """The totals of the tasks that share one value of a `--by` field."""

    tasks: int
    failed_tasks: int
    cost_usd: float | None
    quality: float | None
    mean_latency_ms: float | None


class BreakEven(Struct):
    """The escalation or misclassification rate at which a route costs as much as the baseline."""

    kind: Literal["cascade", "classifier"]
    place: str  # The route path. Empty for the top-level route.
    tasks: int
    rate: float | None  # The escalation rate. A replay cannot observe misclassification.
    break_even_rate: float  # At most 0: the route never saves. Above 1: it always saves.


class BreakerPeriod(Struct):
    """A period during which a circuit breaker was open."""

    breaker: str
    opened: str
    closed: str | None  # None if the breaker is still open at the end of the workload.
    failed_probes: int


class PipelineSummary(Struct):
    """One pipeline: a set of tasks connected by `depends_on`."""

    tasks: int
    failed_tasks: int
    latency_ms: float
    critical_path: list[str]


class PipelineStatistics(Struct):
    """The failures and end-to-end latency of all pipelines in a run."""

    count: int
    failed: int
    latency_ms: LatencyPercentiles | None
    slowest: list[PipelineSummary]


class RunSummary(Struct, kw_only=True):
    """The metrics of one policy on one workload."""

    name: str
    cost_usd: float | None
    cost_interval_usd: Interval | None = None
    cost_bounds_usd: Interval | None = None
    cost_usd_by_token_type: dict[str, float] | None = None  # Adds up to `cost_usd`.
    monthly_cost_usd: float | None = None
    saving: float | None = None
    saving_interval: Interval | None = None
    saving_bounds: Interval | None = None
    saving_vs_recorded: float | None = None
    saving_vs_recorded_interval: Interval | None = None
    saving_vs_recorded_bounds: Interval | None = None
    quality: float | None = None
    quality_interval: Interval | None = None
    quality_delta: float | None = None
    quality_delta_interval: Interval | None = None
    quality_delta_bounds: Interval | None = None
    quality_delta_evidence: EvidenceLabel = "unknown"
    quality_delta_vs_recorded: float | None = None
    quality_delta_vs_recorded_interval: Interval | None = None
    quality_delta_vs_recorded_bounds: Interval | None = None
    quality_delta_vs_recorded_evidence: EvidenceLabel = "unknown"  # Of the changed tasks only.
    non_inferiority: TestResult | None = None  # Against the control. None except for policies.
    sample_plan: SamplePlan | None = None  # Set if `non_inferiority` is inconclusive.
    tasks_to_settle: int | None = None  # Additional scored tasks to detect `quality_delta`.
    cost_per_success_usd: float | None = None
    latency_ms: LatencyPercentiles | None = None
    p95_bounds_ms: Interval | None = None  # Set if latency is estimated from a sample.
    tasks: int
    calls: int
    failed_calls: int
    failed_tasks: int
    truncated_answers: int = 0  # Measured answers that ended at the output token limit.
    availability: float
    calls_per_task: float
    routing_cost_usd: float | None
    routing_latency_ms: float | None = None  # The mean per task.
    rejected_usd: float | None = None  # Answers that a cascade did not accept.
    wasted_usd: float | None = None  # Failed calls, and every call of a failed task.
    lost_cache_usd: float = 0.0  # Negative if the policy has more cache hits than the log.
    carried_over_share: float = 0.0  # The fraction of tasks with carried-over tokens.
    input_tokens: float | None
    output_tokens: float | None
    evidence: EvidenceSummary
    gaps: list[MissingData] = []
    models: dict[str, ModelSummary]
    by: dict[str, dict[str, GroupSummary]] = {}  # By field, then by value.
    days: dict[str, dict[str, float]] = {}  # Cost in USD by date, then by model.
    break_even: list[BreakEven] = []
    breakers: list[BreakerPeriod] = []
    pipelines: PipelineStatistics | None = None
    learning: list[LearningCurve] = []  # One for each adaptive route.
    traffic: list[TrafficSegment] = []  # With which `verify` adjusts to a later mix of traffic.
    dominated_by: str | None = None  # The cheapest policy that Pareto-dominates this one.


class ReferencePolicy(Struct):
    """A point of comparison: a single model, a random mix of two models, or the oracle."""

    name: str
    kind: Literal["single", "random_mix", "oracle"]
    cost_usd: float
    saving: float | None
    quality: float
    evidence: EvidenceLabel
    shares: dict[str, float] = {}  # The share of tasks, by model.


class WorkloadSummary(Struct, kw_only=True):
    """The size, time range and sources of a workload."""

    tasks: int
    start: str | None = field(name="from")
    end: str | None = field(name="to")
    skipped_rows: int
    merged_rows: int
    conversations: int
    inputs: list[str]
    formats: dict[str, int]  # The file count, by log format.
    timezone: str
    fingerprint: str  # A hash of the tasks, independent of file names and row order.


class ModelPrice(Struct):
    """The standard rates of a model at the time of the price snapshot."""

    provider: str
    input_usd_per_mtok: float
    output_usd_per_mtok: float
    source: str


class PriceSnapshot(Struct):
    """The prices of the models in a report."""

    date: str  # The date of the price data.
    fixed_at: str | None  # `--prices-at`. If None, each call is priced at its own timestamp.
    models: dict[str, ModelPrice]


class CostReconciliation(Struct):
    """The logged cost of one model's tasks, and the cost computed from their token counts."""

    tasks: int
    logged_usd: float
    priced_usd: float


class Report(ResultWithWarnings, kw_only=True):
    """The comparison of policies with the baseline and the recorded calls on one workload."""

    schema: int = SCHEMA_VERSION
    verdict: list[str] = field(default_factory=list)
    recommended_policy: str | None = None  # A name in `policies`. None if no policy qualifies.
    # The run that policies are judged against. A report without this key used the baseline.
    control: ControlName = "baseline"
    quality_margin: float = DEFAULT_QUALITY_MARGIN  # The margin of `non_inferiority`.
    workload: WorkloadSummary
    recorded: RunSummary | None
    baseline: RunSummary | None
    baseline_chosen_by: str | None = None
    policies: list[RunSummary]
    references: list[ReferencePolicy] = field(default_factory=list)
    reconciliation: dict[str, CostReconciliation] = field(default_factory=dict)  # By model.
    # Set by `optimize`.
    frontier: list[FrontierPoint] = field(default_factory=list)
    metrics: RankingMetrics | None = None
    search: SearchSummary | None = None
    # Set by `report`.
    months: dict[str, RunSummary] = field(default_factory=dict)
    change: SpendChange | None = None
    spending: SpendingSummary | None = None
    # Set by the gate options and by `--against`.
    gates: list[GateResult] = field(default_factory=list)
    against: ResultDiff | None = None

    prices: PriceSnapshot

    @property
    def control_run(self) -> RunSummary | None:
        """The summary of the run that `control` names."""
        return self.recorded if self.control == "recorded" else self.baseline
