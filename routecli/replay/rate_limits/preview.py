"""Rate limits for a route that plans its calls one task at a time, and then makes them."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

import numpy as np

from routecli.base.arrays import Bools, Ints, iter_groups
from routecli.catalog.model import ModelInfo
from routecli.forecast.call_prediction import CallPrediction
from routecli.replay.rate_limits.demand import meter_calls
from routecli.replay.rate_limits.limiter import QuotasByModel, WindowDemand


class RateLimitPreview:
    """Applies the planned calls of one pass to a copy of the quotas, and stores the results."""

    def __init__(self, quotas: QuotasByModel, start_row: int, times_us: Sequence[float]) -> None:
        """Start from `quotas`, for the tasks from `start_row`, which arrive at `times_us`."""
        self._quotas = deepcopy(quotas)
        self._start_row = start_row
        self._times_us = times_us
        # Element `i` is whether each task's metered call number `i` is rejected.
        self._results: list[Bools] = []
        self._planned_counts = [0] * len(times_us)
        self._made_counts = np.zeros(len(times_us), np.int32)

    def build_check(
        self, model: ModelInfo, groups: Iterable[tuple[CallPrediction, Ints]]
    ) -> Callable[[int], bool]:
        """Build a function that plans a call to `model`, and returns whether it is rejected.

        It takes the row of a task. `groups` are the calls, with their statuses if admitted.
        """
        demand = WindowDemand(model, self._times_us)
        is_metered = np.zeros(len(self._times_us), bool)
        for prediction, statuses in groups:
            calls = meter_calls(prediction, statuses)
            task_indices = prediction.tasks - self._start_row
            demand.set_demands(task_indices, calls.demands, np.arange(len(task_indices)))
            is_metered[task_indices] = calls.is_metered
        check_quotas = demand.build_check(self._quotas)

        def plan_call(row: int) -> bool:
            task_index = row - self._start_row
            if not is_metered[task_index]:
                return False
            call_number = self._planned_counts[task_index]
            self._planned_counts[task_index] += 1
            if call_number == len(self._results):
                self._results.append(np.ones(len(is_metered), bool))
            self._results[call_number][task_index] = is_rejected = check_quotas(task_index)
            return is_rejected

        return plan_call

    def pop_results(self, task_indices: Ints) -> Bools:
        """Return whether each task's next metered call is rejected, or True if it is unplanned."""
        is_rejected = np.ones(len(task_indices), bool)
        if self._results:
            for call_number, indices in iter_groups(self._made_counts[task_indices]):
                if call_number < len(self._results):
                    is_rejected[indices] = self._results[call_number][task_indices[indices]]
            self._made_counts[task_indices] += 1
        return is_rejected
