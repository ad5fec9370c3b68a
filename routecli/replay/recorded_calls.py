"""The logged calls that a replay reproduces: client errors, and the earlier attempts at a task."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Ints, has_any, iter_groups, make_constant_column
from routecli.catalog.model import ModelInfo
from routecli.replay.compaction import find_compacted_turns
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import Workload


def find_client_errors(workload: Workload) -> Bools:
    """Return whether each task's recorded answer failed with a 4xx status that is not transient.

    The request itself was invalid, so the task fails under every policy.
    """
    outcomes = workload.outcomes
    if not has_any(outcomes.status):
        return make_constant_column(False, len(workload.tasks), bool)
    is_invalid = (outcomes.status >= 400) & ~call_status.is_retryable(outcomes.status)
    is_invalid &= outcomes.is_recorded & outcomes.has_purpose(CallPurpose.ANSWER)
    is_client_error = np.zeros(len(workload.tasks), bool)
    is_client_error[outcomes.task[is_invalid]] = True
    return is_client_error


class RecordedCalls:
    """Looks up the client errors, earlier attempts and compaction calls of one workload."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._logged_models: dict[ModelInfo, ModelInfo] = {}

    def get_logged_model(self, model: ModelInfo) -> ModelInfo:
        """Return `model` without its `params`, which did not apply to the logged calls."""
        if not model.params:
            return model
        return self._logged_models.setdefault(model, replace(model, params={}))

    @cached_property
    def is_client_error(self) -> Bools:
        return find_client_errors(self._workload)

    @cached_property
    def is_routable(self) -> Bools:
        """Whether each task is a chat call with no client error, which any route can receive."""
        is_chat = self._workload.tasks.is_chat
        return is_chat & ~self.is_client_error if has_any(self.is_client_error) else is_chat

    @cached_property
    def compacted_turns(self) -> tuple[Ints, Ints]:
        """The rows of the compaction calls, and the row of the turn that each one summarizes."""
        return find_compacted_turns(self._workload.tasks, self.is_routable)

    @property
    def has_earlier_attempts(self) -> bool:
        return len(self._attempt_rows) > 0

    def iter_earlier_attempts(self, tasks: Ints) -> Iterator[tuple[int, Ints]]:
        """Yield the earlier attempts of `tasks`, which are ascending, in each task's time order.

        Yields:
            A model code, and outcome rows of that model. The rows are of distinct tasks.
        """
        starts = np.searchsorted(self._attempt_tasks, tasks, "left")
        ends = np.searchsorted(self._attempt_tasks, tasks, "right")
        while (has_next := starts < ends).any():
            starts = starts[has_next]
            ends = ends[has_next]
            rows = self._attempt_rows[starts]
            for model_code, indices in iter_groups(self._workload.outcomes.model.codes[rows]):
                yield model_code, rows[indices]
            starts += 1

    @cached_property
    def _attempt_rows(self) -> Ints:
        """The outcome rows of the earlier attempts, sorted by task and then by time."""
        outcomes = self._workload.outcomes
        if not has_any(outcomes.purpose):
            return np.empty(0, np.int32)
        rows = np.flatnonzero(outcomes.has_purpose(CallPurpose.ATTEMPT) & outcomes.is_recorded)
        return rows[np.argsort(outcomes.task[rows], kind="stable")].astype(np.int32)

    @cached_property
    def _attempt_tasks(self) -> Ints:
        return self._workload.outcomes.task[self._attempt_rows]
