"""The inputs of one replay, and the lookups that do not depend on its window."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from routecli.base.arrays import Array, Ints, iter_groups, take, to_slice_if_contiguous
from routecli.catalog.model import ModelInfo
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.outcome_index import ModelCallContext, OutcomeIndex
from routecli.policy.endpoint import ModelTarget, RecordedTarget
from routecli.replay.fault_injection import FaultInjector
from routecli.replay.recorded_calls import RecordedCalls


@dataclass(frozen=True)
class ReplayContext:
    """The inputs and state shared by all windows and passes of one replay.

    Attributes:
        outcome_index: The workload and its stored outcomes.
        recorded_calls: The lookups on its logged calls, which replays can share.
        default_model: The model for tasks that match no route and have no recorded model.
        fault_injector: The simulated faults, if any.
        suspend_on_missing: Whether a call with no stored outcome ends as PENDING, so that a live
            run can send it.
        traced_row: The row of the task whose trace `explain` requested.
        route_states: The arrays returned by `get_route_state`, by route key.
        route_checkpoints: The dictionaries returned by `get_route_checkpoints`, by route key.
    """

    outcome_index: OutcomeIndex
    recorded_calls: RecordedCalls
    default_model: ModelInfo
    fault_injector: FaultInjector | None = None
    suspend_on_missing: bool = False
    traced_row: int | None = None
    route_states: dict[int, Array] = field(default_factory=dict)
    route_checkpoints: dict[int, dict[int, Any]] = field(default_factory=dict)

    def resolve_target(self, target: ModelTarget) -> ModelInfo:
        """Return the model that `target` calls, with its options."""
        model = self.outcome_index.catalog.resolve_model(target.model, target.provider)
        if isinstance(target, RecordedTarget):
            model = self.recorded_calls.get_logged_model(model)
        return target.configure_model(model)

    def group_by_recorded_model(
        self, rows: Ints, default_model: ModelInfo
    ) -> Iterator[tuple[ModelInfo, Ints]]:
        """Group the indices of `rows` by recorded model, with `default_model` for none."""
        tasks = self.outcome_index.workload.tasks
        model_codes = take(tasks.get_label_column("model").codes, to_slice_if_contiguous(rows))
        for code, indices in iter_groups(model_codes):
            yield self.outcome_index.logged_models[code] if code >= 0 else default_model, indices

    def predict_calls(self, call_context: ModelCallContext, rows: Ints) -> CallPrediction:
        """Predict the calls of `call_context` for the tasks at `rows`, during routing."""
        # The bias correction depends on the set of rows, and so on the window size.
        return CallPrediction(self.outcome_index, call_context, rows, correct_branch_bias=False)
