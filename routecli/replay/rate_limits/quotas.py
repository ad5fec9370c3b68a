"""The state of one rate limit over time: a token bucket or a fixed window.

Times are whole microseconds, and amounts are in `UNITS_PER_TOKEN`. A bucket then refills by a whole
number of units, so the floating-point arithmetic is exact and a call at the limit is admitted.
"""

from dataclasses import dataclass

import numpy as np

from routecli.base.arrays import Floats
from routecli.catalog.model import ModelInfo
from routecli.catalog.rate_limits import LimitName, find_metering

US_PER_S = 1e6
US_PER_MINUTE = 60 * US_PER_S
UNITS_PER_TOKEN = US_PER_MINUTE  # Also the units per request.
_SHORT_WINDOWS_S = (1, 10)
_MIN_REQUESTS_PER_SHORT_WINDOW = 10


@dataclass(slots=True)
class TokenBucket:
    """A bucket that holds one minute's `limit`, starts full and refills continuously."""

    limit: float
    level: float = 0.0
    updated_at_us: float = -np.inf

    def refill(self, time_us: float) -> float:
        """Advance to `time_us`, and return the available units."""
        level = self.level + (time_us - self.updated_at_us) * self.limit
        capacity = self.limit * US_PER_MINUTE
        self.level = level = level if level < capacity else capacity
        self.updated_at_us = time_us
        return level

    def compute_traffic_multiple(
        self, times_us: Floats, required: Floats, consumed: Floats
    ) -> float:
        """Return the largest factor on the calls' demand at which none is rejected.

        That is the minimum, over all runs of consecutive calls, of the supply divided by the
        demand. Dinkelbach's algorithm finds it in a few linear passes.
        """
        refilled = (times_us - times_us[0]) * self.limit
        consumed_before = np.cumsum(consumed) - consumed
        cumulative_demand = consumed_before + required
        capacity = self.limit * US_PER_MINUTE
        multiple = float(capacity / required.max())
        while True:
            deficits = multiple * consumed_before - refilled
            shortfalls = multiple * cumulative_demand - refilled - np.minimum.accumulate(deficits)
            last = int(shortfalls.argmax())
            first = int(deficits[: last + 1].argmin())
            supply = capacity + refilled[last] - refilled[first]
            next_multiple = float(supply / (cumulative_demand[last] - consumed_before[first]))
            if next_multiple >= multiple:
                return multiple
            multiple = next_multiple


@dataclass(slots=True)
class FixedWindow:
    """A counter of `limit` per minute that resets at each multiple of `period_us`."""

    limit: float
    period_us: float = US_PER_MINUTE
    level: float = 0.0
    resets_at_us: float = -np.inf

    def refill(self, time_us: float) -> float:
        """Advance to `time_us`, and return the available units."""
        if time_us >= self.resets_at_us:
            self.resets_at_us = (time_us // self.period_us + 1) * self.period_us
            self.level = self.limit * self.period_us
        return self.level

    def compute_traffic_multiple(
        self, times_us: Floats, required: Floats, consumed: Floats
    ) -> float:
        """Return the largest factor on the calls' demand at which none is rejected."""
        consumed_before = np.cumsum(consumed) - consumed
        is_window_start = np.diff(np.floor(times_us / self.period_us), prepend=-np.inf) > 0
        consumed_before_window = np.maximum.accumulate(consumed_before * is_window_start)
        peak_demand = (consumed_before - consumed_before_window + required).max()
        return float(self.limit * self.period_us / peak_demand)


type Quota = TokenBucket | FixedWindow


def build_quotas(model: ModelInfo) -> dict[LimitName, Quota]:
    """Build an unused quota for each of the limits of `model`."""
    if not model.limits:
        return {}
    metering = find_metering(model.provider, model.key)
    limits_by_name = model.limits.limits_by_name
    if (model.limits.algorithm or metering.algorithm) == "token_bucket":
        return {name: TokenBucket(float(limit)) for name, limit in limits_by_name.items()}
    quotas: dict[LimitName, Quota] = {}
    for name, limit in limits_by_name.items():
        is_short = name == "rpm" and metering.has_short_rpm_window
        period_us = _select_short_period_us(limit) if is_short else US_PER_MINUTE
        quotas[name] = FixedWindow(float(limit), period_us)
    return quotas


def convert_to_us(times_s: Floats) -> Floats:
    """Round `times_s` to whole microseconds."""
    return np.round(times_s * US_PER_S)


def _select_short_period_us(rpm: int) -> float:
    """Return the shortest window in which `rpm` allows `_MIN_REQUESTS_PER_SHORT_WINDOW`."""
    for period_s in _SHORT_WINDOWS_S:
        if rpm * period_s >= _MIN_REQUESTS_PER_SHORT_WINDOW * 60:
            return period_s * US_PER_S
    return US_PER_MINUTE
