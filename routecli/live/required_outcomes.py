"""The outcomes that policies require on the sampled tasks, given the responses received so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Ints
from routecli.forecast.estimators import MIN_SAMPLE_SIZE
from routecli.forecast.outcome_index import ModelCallContext
from routecli.live.call_request import OutcomeKey
from routecli.live.sampling import TaskSample
from routecli.policy.backend import RoutePath
from routecli.policy.endpoint import ModelTarget, RecordedTarget
from routecli.policy.offered_options import get_variant_key
from routecli.policy.route import Route
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy
from routecli.replay.attempts import AttemptBatch
from routecli.replay.engine import ReplayEngine
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import TaskTable

# These routes reach any child but their first depending on a model's response.
_RESPONSE_DEPENDENT_KINDS = ("classifier", "cascade")
# These routes select a branch from the task's attributes alone.
_STATIC_KINDS = ("rules", "split")


@dataclass
class OutcomeRequirement:
    """The sampled tasks that require an outcome under one `OutcomeKey`.

    Attributes:
        required_rows: The rows of those tasks.
        missing_rows: The subset that has no outcome yet.
        randomly_sampled_rows: The subset that is a random sample, and not a router's selection.
    """

    call_context: ModelCallContext
    target: ModelTarget
    required_rows: set[int] = field(default_factory=set)
    missing_rows: set[int] = field(default_factory=set)
    randomly_sampled_rows: set[int] = field(default_factory=set)

    def add_attempted_rows(self, attempt: AttemptBatch, is_eligible: Bools) -> None:
        """Require the tasks of `attempt` that are in `is_eligible`, a mask over all tasks."""
        is_required = is_eligible[attempt.tasks]
        is_missing = is_required & (attempt.result.status == call_status.PENDING)
        self.required_rows.update(attempt.tasks[is_required].tolist())
        self.missing_rows.update(attempt.tasks[is_missing].tolist())

    def add_random_sample(self, attempt: AttemptBatch, rows: Ints) -> None:
        """Require `rows` as a random sample for the model of `attempt`."""
        self.required_rows.update(rows.tolist())
        self.randomly_sampled_rows.update(rows.tolist())
        self.missing_rows.update(_find_rows_without_outcome(attempt, rows).tolist())


type OutcomeRequirements = dict[OutcomeKey, OutcomeRequirement]


def get_outcome_key(call_context: ModelCallContext) -> OutcomeKey:
    return OutcomeKey(
        get_variant_key(call_context.model),
        call_context.call_spec.purpose,
        call_context.context_hash,
    )


def find_required_outcomes(
    policies: Sequence[Policy], engine: ReplayEngine, sample: TaskSample
) -> OutcomeRequirements:
    """Replay `policies` and the baseline on `engine`, and collect their calls within `sample`."""
    requirements: OutcomeRequirements = {}
    tasks = engine.outcome_index.workload.tasks
    baselines = [Policy.from_model(engine.baseline_model.name)] if engine.baseline_model else []
    for policy in (*policies, *baselines):
        attempts = engine.find_pending_attempts(policy)
        is_eligible = sample.is_sampled
        if policy.spec.sticky and sample.is_exhaustive:
            is_eligible = is_eligible & ~_is_waiting_for_first_turn(attempts, tasks, sample)
        for attempt in attempts:
            has_route_effort = attempt.call_context.model.options.reasoning_effort
            if isinstance(attempt.target, RecordedTarget) and not has_route_effort:
                continue  # It requires no call, and every recorded answer is scored regardless.
            requirement = requirements.setdefault(
                get_outcome_key(attempt.call_context),
                OutcomeRequirement(attempt.call_context, attempt.target),
            )
            requirement.add_attempted_rows(attempt, is_eligible)
            if _requires_random_sample(attempt, sample):
                rows = _select_estimation_rows(attempt.route_path, attempts, tasks, sample)
                requirement.add_random_sample(attempt, rows)
    for key, requirement in requirements.items():
        covers_sample = len(requirement.required_rows) == len(sample.rows)
        # A classifier's or a verifier's outcomes are used only to estimate that same call.
        if covers_sample or key.purpose != CallPurpose.ANSWER:
            requirement.randomly_sampled_rows = requirement.required_rows
    return requirements


def iter_deferred_targets(route: Route, is_deferred: bool = False) -> Iterator[ModelRoute]:
    """Yield the model routes under `route` that a task reaches only after some response."""
    if isinstance(route, ModelRoute) and is_deferred and not route.is_recorded:
        yield route
    for index, child in enumerate(route.get_child_routes()):
        depends_on_response = route.kind == "adaptive" or (
            route.kind in _RESPONSE_DEPENDENT_KINDS and index > 0
        )
        yield from iter_deferred_targets(child, is_deferred or depends_on_response)


def _requires_random_sample(attempt: AttemptBatch, sample: TaskSample) -> bool:
    """Return whether unsampled tasks without an outcome can take the route path of `attempt`.

    Their outcomes must be estimated, and router-selected calls would bias that estimate.
    """
    if sample.is_exhaustive or len(sample.rows) < MIN_SAMPLE_SIZE:
        return False
    is_static = _get_static_prefix(attempt.route_path) == attempt.route_path
    reachable_rows = attempt.tasks if is_static else np.arange(len(sample.is_sampled))
    unsampled_rows = reachable_rows[~sample.is_sampled[reachable_rows]]
    return len(_find_rows_without_outcome(attempt, unsampled_rows)) > 0


def _find_rows_without_outcome(attempt: AttemptBatch, rows: Ints) -> Ints:
    return rows[attempt.call_context.model_outcomes.get_outcome_rows(rows) < 0]


def _select_estimation_rows(
    route_path: RoutePath, attempts: list[AttemptBatch], tasks: TaskTable, sample: TaskSample
) -> Ints:
    """Return the sampled rows in the categories that can take `route_path`, or all if too few."""
    prefix = _get_static_prefix(route_path)
    category_codes = tasks.get_label_column("category").codes
    reachable_codes = [
        np.unique(category_codes[attempt.tasks])
        for attempt in attempts
        if attempt.route_path[: len(prefix)] == prefix
    ]
    rows = sample.rows[np.isin(category_codes[sample.rows], np.concatenate(reachable_codes))]
    return rows if len(rows) >= MIN_SAMPLE_SIZE else sample.rows


def _get_static_prefix(route_path: RoutePath) -> RoutePath:
    """Return the leading steps of `route_path` that depend on no response."""
    return tuple(takewhile(lambda step: step.kind in _STATIC_KINDS, route_path))


def _is_waiting_for_first_turn(
    attempts: list[AttemptBatch], tasks: TaskTable, sample: TaskSample
) -> Bools:
    """Return a mask of the tasks whose `sticky` model depends on a pending first turn."""
    is_pending = np.zeros(len(tasks), bool)
    for attempt in attempts:
        is_pending[attempt.tasks[attempt.result.status == call_status.PENDING]] = True
    conversations = np.unique_all(tasks.conversation_index)
    first_turn_rows = conversations.indices[conversations.inverse_indices]
    is_later_turn = first_turn_rows != np.arange(len(tasks))
    return np.asarray(is_later_turn & (is_pending & sample.is_sampled)[first_turn_rows])
