"""Applies the routes' `service_tier` and `cache_ttl` to a call table, before it is priced."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import has_any
from routecli.base.diagnostics import Diagnostic
from routecli.base.evidence import EvidenceLevel
from routecli.base.formatting import format_count
from routecli.catalog.call_options import DEFERRED_TIERS
from routecli.catalog.model import ModelInfo
from routecli.catalog.rates import UNBILLED_TIERS
from routecli.catalog.units import CACHE_UNITS
from routecli.replay.ledger import CallTable, SamplingInfluence
from routecli.replay.prompt_cache import ttl_option
from routecli.replay.prompt_cache.recorded_usage import RecordedCacheUsage
from routecli.workload.tables import TaskTable

_ASSUMPTION_MESSAGES = {
    ttl_option.GROWTH_ASSUMED: (
        "assumes for {calls} that each turn starts with the whole previous turn, unless its input "
        "shrank. A changing system prompt would lower the saving. Log `messages` to check it."
    ),
    ttl_option.PREFIX_UNKNOWN: (
        "cannot identify the reusable prefix of {calls} with neither complete `messages` nor a "
        "`conversation`, so its effect is probably understated. Log either field."
    ),
    ttl_option.TIMES_UNKNOWN: "assumes no expiry for {calls} with no `timestamp`.",
    ttl_option.ALREADY_AUTOMATIC: (
        "adds cache reads to {calls} of a model with no charge for cache writes. Such a model "
        "usually caches automatically: if the log only omits `cache_read_tokens`, the bill already "
        "has this saving."
    ),
}


@dataclass
class RouteOptionUpdater:
    """Applies the options of one policy's routes to its calls.

    Attributes:
        segment_models: The model of each `route_path_index`, with its route's options.
        influences: The sampling error that `update_calls` added to the cost.
        warnings: The assumptions that `update_calls` made.
    """

    policy_name: str
    segment_models: list[ModelInfo]
    tasks: TaskTable
    recorded_usage: RecordedCacheUsage | None
    influences: list[SamplingInfluence] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)

    def update_calls(self, calls: CallTable) -> CallTable:
        """Return `calls` with the tiers, latencies and cache counts that the options give."""
        options = [model.options for model in self.segment_models]
        if any(option.service_tier is not None for option in options):
            calls = self._update_tiers(calls)
        if any(option.cache_ttl_s is not None for option in options):
            calls = self._update_cache_counts(calls)
        return calls

    def _update_tiers(self, calls: CallTable) -> CallTable:
        """Set the routes' tiers. A latency from one tier says nothing about batch or flex."""
        segment_tiers = [model.options.service_tier for model in self.segment_models]
        tiers = np.array([-1 if tier is None else tier for tier in segment_tiers], np.int8)
        tiers = tiers[calls.route_path_index]
        is_changed = (tiers >= 0) & (tiers != calls.tier) & ~np.isin(calls.tier, UNBILLED_TIERS)
        has_other_latency = is_changed & (calls.status == call_status.OK)
        is_deferred = np.isin(tiers, DEFERRED_TIERS) | np.isin(calls.tier, DEFERRED_TIERS)
        levels = np.where(is_deferred, EvidenceLevel.UNKNOWN, EvidenceLevel.ASSUMED)
        latency_evidence = np.maximum(calls.latency_evidence, levels * has_other_latency)
        return replace(
            calls,
            tier=np.where(is_changed, tiers, calls.tier),
            logged_cost_usd=np.where(is_changed, np.nan, calls.logged_cost_usd),
            latency_ms=np.where(has_other_latency & is_deferred, np.nan, calls.latency_ms),
            latency_evidence=latency_evidence.astype(np.int8),
        )

    def _update_cache_counts(self, calls: CallTable) -> CallTable:
        segment_ttls_s = [model.options.cache_ttl_s for model in self.segment_models]
        route_ttl_s = np.array(segment_ttls_s, np.float64)[calls.route_path_index]
        cache_fields = (unit.field for unit in CACHE_UNITS)
        calls = calls.copy_columns((*cache_fields, "cost_evidence", "logged_cost_usd"))
        updater = ttl_option.CacheTtlUpdater(calls, route_ttl_s, self.tasks, self.recorded_usage)
        for code in range(int(calls.model[-1]) + 1):
            rows = slice(bisect_left(calls.model, code), bisect_right(calls.model, code))
            if has_any(~np.isnan(route_ttl_s[rows])):
                model = self.segment_models[calls.route_path_index[rows.start]]
                updater.update_model_calls(model, rows)
        lost_cache_usd = np.where(route_ttl_s == 0, 0, calls.lost_cache_usd)
        self.influences += updater.influences
        for warning_code, call_count in updater.assumption_counts.items():
            detail = _ASSUMPTION_MESSAGES[warning_code].format(
                calls=format_count(call_count, "call")
            )
            message = f"Policy {self.policy_name!r}: the replay of `cache_ttl` {detail}"
            values = {"policy": self.policy_name, "call_count": call_count}
            self.warnings.append(Diagnostic(warning_code, message, values))
        return replace(calls, lost_cache_usd=lost_cache_usd)
