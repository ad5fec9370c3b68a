"""The parts of `Report` that describe a policy search or an adaptive route's learning curve."""

from typing import Any, Literal

from msgspec import Struct

type CandidateKind = Literal["model", "split", "rules", "learned", "cascade"]

# The keys of `SearchSummary.curves` and `SearchSummary.rankings` that are not candidate kinds.
BEST_CURVE = "best found"
RANDOM_CURVE = "random mix"
LENGTH_CURVE = "prompt length"
ORACLE_CURVE = "oracle"


class FrontierPoint(Struct):
    """A point on a cost-quality curve."""

    cost_usd: float
    quality: float


class RankingMetrics(Struct):
    """RouteLLM's metrics (Ong et al., 2024) for a ranking of tasks by need for the strong model."""

    apgr: float  # Average performance gap recovered, over all shares of strong-model calls.
    cpt50: float  # Call-performance threshold: the share of strong-model calls that recovers 50%.
    cpt80: float
    apgr_interval: tuple[float, float] | None = None
    cpt50_interval: tuple[float, float] | None = None


class BestCandidate(Struct):
    """The best policy of one kind, evaluated on held-out tasks."""

    kind: CandidateKind
    cost_usd: float
    saving: float | None
    quality: float
    quality_kept: float | None  # `quality` divided by the control's quality.
    p95_ms: float | None
    folds_won: int
    meets_goal: bool  # On the training tasks.


class SampleProjection(Struct):
    """What a search on more scored tasks would probably add to the saving."""

    scored_tasks: int
    additional_saving: float  # As a fraction of the control's cost.


class SearchSummary(Struct, kw_only=True):
    """The constraints, the selected policy and the cross-validation results of `optimize`."""

    kind: CandidateKind
    description: str
    min_quality: float | None
    max_cost_usd: float | None
    max_p95_ms: float | None
    confidence: float | None = None  # The probability of meeting `min_quality` on unseen tasks.
    control_model: str | None = None  # The entry of `models` that `min_quality` refers to.
    # The `match` of the chat tasks that the policy routes, and their number. It is empty for all.
    population: dict[str, Any] = {}
    population_tasks: int | None = None
    quality_kept: float | None = None  # On held-out tasks of the population.
    larger_sample: SampleProjection | None = None
    models: list[str]
    scored_tasks: int  # Tasks that have an outcome for every model.
    folds: int
    folds_unlike: int  # Folds whose policy differs from the final one in kind or in models.
    finalists: list[BestCandidate]
    not_tried: dict[str, str]  # The reason for skipping each candidate kind.
    curves: dict[str, list[FrontierPoint]]  # By candidate kind or reference name.
    singles: dict[str, FrontierPoint]  # By model.
    weak_and_strong: tuple[str, str] | None = None
    ranked_by: str | None = None  # The key in `rankings` of `Report.metrics`.
    rankings: dict[str, RankingMetrics] = {}
    files: list[str] = []  # The paths of the policy, weights and chart that were written.


class LearningCurveSegment(Struct):
    """Consecutive tasks under an adaptive route, and under the best fixed model in hindsight."""

    last_task: int  # Counts only the tasks that reach the route.
    cost_usd: float
    quality: float
    fixed_cost_usd: float
    fixed_quality: float
    # Mean regret in score units, with cost weighted by the route's `tolerance`. It is negative
    # if the adaptive route is better.
    shortfall: float


class LearningCurve(Struct):
    """The regret of one adaptive route over time."""

    policy: str
    place: str  # The route path. Empty for the top-level route.
    best_fixed: str
    stretches: list[LearningCurveSegment]
