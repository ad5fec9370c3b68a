"""The JSON output of `routecli recommend`."""

from routecli.results.report import SCHEMA_VERSION, PriceSnapshot, WorkloadSummary
from routecli.results.savings import PolicySaving, Recommendation
from routecli.results.warnings import ResultWithWarnings


class RecommendationReport(ResultWithWarnings, kw_only=True):
    """The savings that a workload offers. Each is the result of replaying its policy."""

    schema: int = SCHEMA_VERSION
    recorded_cost_usd: float
    # Those that do not change answers come first, and then larger savings before smaller ones.
    recommendations: list[Recommendation]
    # The recommendations that keep the answers or pass their quality test, in one policy.
    combined: PolicySaving | None = None
    # The same, with the candidates whose quality is not yet decided.
    combined_with_candidates: PolicySaving | None = None
    rejected: list[Recommendation]  # Measured candidates that lose quality or save nothing.
    quality_margin: float
    workload: WorkloadSummary
    prices: PriceSnapshot
