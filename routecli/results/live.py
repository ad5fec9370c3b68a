"""The JSON output of a live run: the cost estimate before it, and the result after it."""

from msgspec import Struct, field

from routecli.results.stopping import SampleStop
from routecli.results.warnings import ResultWithWarnings


class CallGroupCost(Struct):
    """The count and the cost of one model's calls of one purpose."""

    model: str
    purpose: str
    host: str
    key: str  # The source of the API key, such as the name of an environment variable.
    calls: int
    cost_usd: float
    is_certain: bool = True  # If False, the calls depend on responses and are an upper bound.


class CostEstimate(ResultWithWarnings):
    """The calls that a run plans to send for a sample of `tasks` out of `workload_tasks`."""

    tasks: int
    workload_tasks: int
    budget_usd: float
    purchases: list[CallGroupCost]

    @property
    def expected_cost_usd(self) -> float:
        """The expected cost of the calls that are certain to be required."""
        return sum(group.cost_usd for group in self.purchases if group.is_certain)

    @property
    def contingent_cost_usd(self) -> float:
        """The expected cost of all the calls that responses may additionally require."""
        return sum(group.cost_usd for group in self.purchases if not group.is_certain)


class ModelAnswerSummary(Struct):
    """One model's answers to the sampled tasks, from this run and earlier ones."""

    model: str
    answers: int
    failed: int  # Rejected, or failed on every retry.
    cut_off: int  # Truncated at the output token limit.
    ungraded: int
    score: float | None
    latency_ms: float | None  # The median.
    scored_by: list[str]
    is_selected: bool  # A router selected some of the tasks, so `score` has selection bias.


class LiveRunResult(ResultWithWarnings):
    """The calls, costs and answers of a live run. The warnings before the run are in `plan`."""

    outcomes: str  # The path of the outcomes file.
    plan: CostEstimate
    is_dry_run: bool = False
    bought: list[CallGroupCost] = field(default_factory=list)  # The completed calls.
    answers: list[ModelAnswerSummary] = field(default_factory=list)
    spent_usd: float = 0
    grading_usd: float = 0  # The judge's part of `spent_usd`, which no policy's cost includes.
    doubtful_usd: float = 0  # The maximum cost of failed calls that may have been billed.
    reused: int = 0
    retries: int = 0
    missing: dict[str, int] = field(default_factory=dict)  # Incomplete calls by model and reason.
    stopped: str | None = None  # The reason why the whole run stopped early.
    # The models whose sample a stopping rule ended.
    sample_stops: list[SampleStop] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return not self.missing and not self.stopped
