"""Applies the routes' `cache_ttl` to the cache counts of a call table."""

from dataclasses import dataclass, field

import numpy as np

from routecli.base.arrays import Bools, Floats, Ints, fill_missing_timestamps, has_any
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.model import ModelInfo
from routecli.catalog.rates import ServiceTier
from routecli.catalog.units import CACHE_LIFETIME_UNITS, CACHE_READ, CACHE_UNITS, CACHE_WRITE
from routecli.replay.ledger import CallTable, SamplingInfluence
from routecli.replay.prompt_cache.recorded_usage import RecordedCacheUsage
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import TaskTable
lazy from routecli.replay.prompt_cache.call_sequence import CallSequence
lazy from routecli.replay.prompt_cache.lifetimes import LifetimeReplay, ReadBasis, replay_lifetimes
lazy from routecli.replay.prompt_cache.text_prefixes import find_text_prefixes

_EVIDENCE_BY_BASIS = np.array(
    [EvidenceLevel.MEASURED, EvidenceLevel.ESTIMATED, EvidenceLevel.ASSUMED, EvidenceLevel.ASSUMED],
    np.int8,
)
# The warning codes of the assumptions.
GROWTH_ASSUMED = "cache_growth_assumed"
PREFIX_UNKNOWN = "cache_prefix_unknown"
TIMES_UNKNOWN = "cache_without_timestamps"
ALREADY_AUTOMATIC = "cache_already_automatic"


@dataclass
class CacheTtlUpdater:
    """Rewrites the cache counts and `cost_evidence` of `calls`, which must be writable.

    Attributes:
        route_ttl_s: The `cache_ttl` of each call, or NaN if its route sets none.
        influences: The sampling error of the estimated reads, in USD.
        assumption_counts: The number of calls that rest on each assumption, by warning code.
    """

    calls: CallTable
    route_ttl_s: Floats
    tasks: TaskTable
    recorded_usage: RecordedCacheUsage | None
    influences: list[SamplingInfluence] = field(default_factory=list)
    assumption_counts: dict[str, int] = field(default_factory=dict)

    def update_model_calls(self, model: ModelInfo, model_slice: slice) -> None:
        """Replay the cache of `model`, whose calls are at `model_slice`."""
        calls = self.calls
        is_sent = calls.input_tokens[model_slice] > 0
        is_sent &= calls.tier[model_slice] != ServiceTier.CACHED
        is_answer = calls.has_purpose(CallPurpose.ANSWER)[model_slice]
        is_turn = is_sent & is_answer & ~calls.is_earlier_attempt[model_slice]
        if is_turn.any():
            turn_rows = np.flatnonzero(is_turn) + model_slice.start
            order = np.lexsort((calls.sequence_number[turn_rows], calls.task[turn_rows]))
            self._update_turns(model, model_slice, turn_rows[order])
        # A compaction call keeps its reads, unless the cache is off.
        is_other = is_sent & ~is_turn & ~np.isnan(self.route_ttl_s[model_slice])
        other_rows = np.flatnonzero(is_other) + model_slice.start
        ttl_s = self.route_ttl_s[other_rows]
        read_tokens = calls.cache_read_tokens[other_rows] * (ttl_s > 0)
        write_tokens = calls.cache_write_tokens[other_rows] * (ttl_s > 0)
        self._set_counts(model, other_rows, read_tokens, write_tokens, ttl_s)

    def _update_turns(self, model: ModelInfo, model_slice: slice, rows: Ints) -> None:
        """Replay the answer calls at `rows`, which are in time order."""
        calls = self.calls
        sequence = self._build_sequence(model, rows)
        replay = replay_lifetimes(sequence, find_text_prefixes(sequence, self.tasks))
        # A provider that caches automatically reports no writes, except for a paid lifetime.
        reports_writes = sequence.ttl_s > model.cache_ttl_s
        reports_writes |= model.charges_for_cache_writes | (calls.cache_write_tokens[rows] > 0)
        write_tokens = (replay.prefix_tokens - replay.read_tokens) * reports_writes
        is_updated = ~np.isnan(self.route_ttl_s[rows])
        is_updated |= replay.read_tokens != sequence.base_read_tokens
        self._set_counts(
            model,
            rows[is_updated],
            replay.read_tokens[is_updated],
            write_tokens[is_updated],
            sequence.ttl_s[is_updated],
        )

        evidence = _EVIDENCE_BY_BASIS[replay.basis]
        for code, is_assumed in self._find_assumptions(sequence, replay).items():
            if call_count := int(is_assumed.sum()):
                self.assumption_counts[code] = self.assumption_counts.get(code, 0) + call_count
                evidence[is_assumed] = EvidenceLevel.ASSUMED
        calls.cost_evidence[rows] = np.maximum(calls.cost_evidence[rows], evidence)
        if replay.influence.any():
            self.influences.append(_convert_influence_to_usd(sequence, replay, model_slice))

    def _build_sequence(self, model: ModelInfo, rows: Ints) -> CallSequence:
        calls = self.calls
        task_rows = calls.task[rows].astype(np.intp)  # numpy converts other indices on every use.
        conversation_indices = self.tasks.conversation_index[task_rows].astype(np.intp)
        read_tokens = calls.cache_read_tokens[rows]
        write_tokens = calls.cache_write_tokens[rows]
        has_cache_tokens = read_tokens + write_tokens > 0
        uses_cache = _broadcast_to_conversations(has_cache_tokens, conversation_indices)
        if self.recorded_usage:
            uses_cache |= self.recorded_usage.uses_cache[task_rows]
        prefix_tokens = read_tokens + write_tokens
        if not model.charges_for_cache_writes and not write_tokens.any():
            # The cache is automatic, so it holds every request, and a call without reads missed.
            uses_cache |= has_cache_tokens.any()
            prefix_tokens = calls.input_tokens[rows] * uses_cache

        base_ttl_s = uses_cache * float(model.cache_ttl_s)
        for unit in CACHE_LIFETIME_UNITS:
            has_long_writes = getattr(calls, unit.field)[rows] > 0
            if unit.cache_ttl_s and has_long_writes.any():
                is_long = _broadcast_to_conversations(has_long_writes, conversation_indices)
                base_ttl_s[is_long] = unit.cache_ttl_s
        route_ttl_s = self.route_ttl_s[rows]
        return CallSequence(
            model=model,
            tasks=task_rows,
            time_s=fill_missing_timestamps(self.tasks.time_s)[task_rows],
            conversation_codes=self.tasks.get_label_column("conversation").codes[task_rows],
            input_tokens=calls.input_tokens[rows],
            base_read_tokens=read_tokens,
            base_prefix_tokens=prefix_tokens,
            base_ttl_s=base_ttl_s,
            ttl_s=np.where(np.isnan(route_ttl_s), base_ttl_s, route_ttl_s),
        )

    def _find_assumptions(self, sequence: CallSequence, replay: LifetimeReplay) -> dict[str, Bools]:
        """Return a mask of the calls that rest on each assumption, by warning code."""
        has_new_ttl = (sequence.ttl_s != sequence.base_ttl_s) & (sequence.ttl_s > 0)
        is_turned_on = (sequence.base_ttl_s == 0) & (replay.read_tokens > 0)
        return {
            GROWTH_ASSUMED: replay.basis == ReadBasis.GROWTH,
            PREFIX_UNKNOWN: replay.basis == ReadBasis.NO_PREFIX,
            TIMES_UNKNOWN: has_new_ttl & np.isnan(self.tasks.time_s[sequence.tasks]),
            ALREADY_AUTOMATIC: is_turned_on & (not sequence.model.charges_for_cache_writes),
        }

    def _set_counts(
        self, model: ModelInfo, rows: Ints, read_tokens: Floats, write_tokens: Floats, ttl_s: Floats
    ) -> None:
        """Set the cache counts at `rows`, with the writes at the rate of their `ttl_s`."""
        calls = self.calls
        priced_units = model.list_cache_lifetimes().values()
        counts = {CACHE_READ: read_tokens, CACHE_WRITE: write_tokens}
        for unit in CACHE_UNITS:
            if unit.cache_ttl_s:
                is_priced = unit in priced_units
                counts[unit] = write_tokens * (ttl_s == unit.cache_ttl_s) * is_priced
            elif unit not in counts and has_any(column := getattr(calls, unit.field)):
                counts[unit] = np.minimum(column[rows], read_tokens)  # Cached audio or images.
        for unit, values in counts.items():
            column = getattr(calls, unit.field)
            calls.logged_cost_usd[rows[column[rows] != values]] = np.nan
            column[rows] = values


def _broadcast_to_conversations(flags: Bools, conversation_indices: Ints) -> Bools:
    """Return whether any call with the same one of `conversation_indices` is set in `flags`."""
    is_flagged = np.zeros(conversation_indices.max() + 1, bool)
    is_flagged[conversation_indices[flags]] = True
    return is_flagged[conversation_indices]


def _convert_influence_to_usd(
    sequence: CallSequence, replay: LifetimeReplay, model_slice: slice
) -> SamplingInfluence:
    """Convert the error of the reads in `replay` to USD. Each read replaces a write."""
    card = sequence.model.get_rate_card()
    assert card, "a model with a prompt cache has rates"
    write_unit = sequence.model.list_cache_lifetimes().get(float(sequence.ttl_s.max()), CACHE_WRITE)
    usd_per_mtok = card.get_base_rate(CACHE_READ.name) - card.get_base_rate(write_unit.name)
    usd_per_token = usd_per_mtok / CACHE_READ.count_per_rate
    indices = np.flatnonzero(replay.influence)
    return SamplingInfluence(
        call_rows=model_slice,
        metric="cost_usd",
        tasks=sequence.tasks[indices],
        influence=replay.influence[indices] * usd_per_token,
        prior_variance=replay.residual_variance * usd_per_token**2,
    )
