"""The rule that admits or rejects one call, given the quotas of its model."""

from collections.abc import Mapping, Sequence

import numpy as np

from routecli.base.arrays import Ints
from routecli.catalog.model import ModelInfo
from routecli.catalog.rate_limits import LimitName, find_metering
from routecli.replay.rate_limits.decision_trees import Check
from routecli.replay.rate_limits.demand import Demand, get_limiter_key
from routecli.replay.rate_limits.quotas import UNITS_PER_TOKEN, Quota, build_quotas

type QuotasByModel = dict[tuple[str, str], dict[LimitName, Quota]]


class WindowDemand:
    """The demand on the limits of `model` of one call for each task of a window."""

    def __init__(self, model: ModelInfo, times_us: Sequence[float]) -> None:
        self._model = model
        self._times_us = times_us
        self._demands = {
            name: Demand(np.empty(len(times_us)), np.empty(len(times_us)))
            for name in build_quotas(model)
        }

    def set_demands(
        self, task_indices: Ints, demands: Mapping[LimitName, Demand], indices: Ints
    ) -> None:
        """Give `task_indices` the elements `indices` of `demands`."""
        for name, stored in self._demands.items():
            stored.required[task_indices] = demands[name].required[indices]
            stored.consumed[task_indices] = demands[name].consumed[indices]

    def build_check(self, quotas_by_model: QuotasByModel) -> Check:
        """Build the check that applies a task's call to the model's entry of `quotas_by_model`."""
        model = self._model
        quotas = quotas_by_model.setdefault(get_limiter_key(model), build_quotas(model))
        meters = [
            (quotas[name], demand.required.data, demand.consumed.data)
            for name, demand in self._demands.items()
        ]
        counts_rejections = find_metering(model.provider, model.key).counts_rejected_requests
        request_quota = quotas.get("rpm") if counts_rejections else None
        times_us = self._times_us

        def check_quotas(task_index: int) -> bool:
            time_us = times_us[task_index]
            for quota, required, _ in meters:  # `rpm` is first.
                if quota.refill(time_us) < required[task_index]:
                    if request_quota and quota is not request_quota:
                        request_quota.level -= UNITS_PER_TOKEN
                    return True
            for quota, _, consumed in meters:
                quota.level -= consumed[task_index]
            return False

        return check_quotas
