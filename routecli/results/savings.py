"""One saving that `routecli recommend` finds. The monthly report includes the first few."""

from typing import Any, Literal

from msgspec import Struct

from routecli.results.hypothesis_tests import TestResult
from routecli.results.sample_plan import SamplePlan

type RecommendationKind = Literal[
    "prompt_cache", "cache_ttl", "service_tier", "reasoning_effort", "model", "deprecated_model"
]


class PolicySaving(Struct, kw_only=True):
    """The recorded cost minus the cost of `policy`, over the whole workload."""

    saving_usd: float | None  # None if only a sample can show it.
    saving_interval_usd: tuple[float, float] | None = None  # Set if it is estimated from a sample.
    evidence: str  # The weakest evidence level of the changed tasks' cost.
    changes_answers: bool
    policy: dict[str, Any]
    policy_file: str | None = None  # Set by `-o`.


class Recommendation(PolicySaving, kw_only=True):
    """One change to the tasks that `where` selects."""

    kind: RecommendationKind
    where: str  # `--where` conditions, joined by " & ". Empty for all tasks.
    route: dict[str, str]  # The route keys that change.
    tasks: int
    recorded_cost_usd: float  # Of the selected tasks.
    by: dict[str, dict[str, float]] = {}  # The saving in USD by field, then by value.
    deprecation_date: str | None = None
    # These are set only if the answers change. The quality delta is over the selected tasks.
    quality_delta: float | None = None
    quality_delta_interval: tuple[float, float] | None = None
    non_inferiority: TestResult | None = None
    sample_plan: SamplePlan | None = None
    warnings: list[str] = []  # The assumptions of the replay.
