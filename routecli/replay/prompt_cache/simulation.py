"""Simulate each model's prompt cache over the calls that a policy routes to it."""

from dataclasses import replace

import msgspec
import numpy as np

from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    build_mask,
    has_any,
    make_constant_column,
    take,
    take_with_default,
    to_slice_if_contiguous,
)
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import compute_model_cost_usd
from routecli.catalog.units import CACHE_LIFETIME_UNITS, CACHE_READ, CACHE_WRITE, Unit
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.replay.ledger import CallTable, get_billable_usage
from routecli.replay.prompt_cache.recorded_usage import RecordedCacheUsage
from routecli.workload.schema import CallPurpose


class CacheTokenCounts(msgspec.Struct, frozen=True):
    """The simulated cache usage of each call, in the tokens of the model that receives it."""

    read_tokens: Floats
    write_tokens: Floats
    long_write_tokens: dict[Unit, Floats]  # The part of `write_tokens` with each longer lifetime.
    lost_read_tokens: Floats  # Recorded minus simulated reads. Negative if the routing gains hits.


def apply_cache_simulation(
    calls: CallTable,
    models: list[ModelInfo],
    model_slices: list[slice],
    outcome_index: OutcomeIndex,
    recorded_usage: RecordedCacheUsage,
) -> CallTable:
    """Return `calls` with simulated cache token counts and `lost_cache_usd`.

    `model_slices` gives the rows of `calls` that belong to each of `models`.
    """
    is_simulated = calls.has_purpose(CallPurpose.ANSWER) & (calls.input_tokens > 0)
    is_simulated &= recorded_usage.uses_cache[calls.task]
    is_simulated &= ~calls.is_earlier_attempt
    is_simulated &= ~_has_measured_cache_usage(calls, outcome_index)
    updated_units = (CACHE_READ, CACHE_WRITE, *recorded_usage.long_write_tokens)
    updated_fields = [*(unit.field for unit in updated_units), "lost_cache_usd"]
    rerouted_models = []
    for model, model_slice in zip(models, model_slices, strict=True):
        rows: Array = np.flatnonzero(is_simulated[model_slice]) + model_slice.start
        if len(rows) and not _repeats_recorded_calls(calls, rows, model, recorded_usage):
            rerouted_models.append((model, rows))
    if not rerouted_models:
        return calls

    calls = calls.copy_columns(updated_fields)
    for model, unsorted_rows in rerouted_models:
        # Sort by conversation, then by time, then by the order of calls within a task.
        sort_keys = recorded_usage.sort_rank.take(calls.task[unsorted_rows]) << 31
        sort_keys |= take(calls.sequence_number, unsorted_rows)
        rows = unsorted_rows[np.argsort(sort_keys)]
        tasks = calls.task[rows].astype(np.intp)  # numpy converts other indices on every use.
        counts = simulate_cache(recorded_usage, model, tasks, calls.input_tokens[rows])
        calls.cache_read_tokens[rows] = counts.read_tokens
        calls.cache_write_tokens[rows] = counts.write_tokens
        for unit, write_tokens in counts.long_write_tokens.items():
            calls.get_counts(unit)[rows] = write_tokens

        changed_indices = np.flatnonzero(counts.lost_read_tokens)
        changed_rows = rows[changed_indices]
        lost_cache_usd = _compute_lost_cache_usd(
            calls, changed_rows, counts.lost_read_tokens[changed_indices], model, outcome_index
        )
        calls.lost_cache_usd[changed_rows] = np.nan_to_num(lost_cache_usd)
    return calls


def simulate_cache(
    recorded_usage: RecordedCacheUsage, model: ModelInfo, tasks: Ints, input_tokens: Floats
) -> CacheTokenCounts:
    """Simulate the cache of `model` over a sequence of calls.

    Args:
        recorded_usage: The cache usage of the log.
        model: The model that receives the calls.
        tasks: The task of each call, sorted by `recorded_usage.sort_rank`. All use the cache.
        input_tokens: The input of each call, as counted by the tokenizer of `model`.
    """
    is_recorded_model = recorded_usage.model_index[tasks] == recorded_usage.get_model_index(model)
    recorded_reads = recorded_usage.read_tokens[tasks]
    recorded_writes = recorded_usage.write_tokens[tasks]
    token_ratio = input_tokens / np.maximum(recorded_usage.input_tokens[tasks], 1)
    if not model.has_prompt_cache:
        # The model's own recorded counts are kept, although they are billed at the input rate.
        scale = is_recorded_model * token_ratio
        return CacheTokenCounts(
            read_tokens=recorded_reads * scale,
            write_tokens=recorded_writes * scale,
            long_write_tokens={
                unit: tokens[tasks] * scale
                for unit, tokens in recorded_usage.long_write_tokens.items()
            },
            lost_read_tokens=np.zeros(len(tasks)),
        )

    simulator = _CacheSimulator(recorded_usage, model, tasks, is_recorded_model)
    # The calls within an aggregate row warm each other's cache on any model.
    reads = np.where(
        recorded_usage.is_total[tasks], recorded_reads, simulator.compute_read_tokens()
    )
    is_as_recorded = is_recorded_model & (reads == recorded_reads)
    min_cacheable_tokens = model.cache_min_tokens / np.maximum(token_ratio, 1e-12)
    reads = np.where((reads >= min_cacheable_tokens) | is_as_recorded, reads, 0)

    prefix_tokens = recorded_usage.prefix_tokens[tasks]
    is_cacheable = prefix_tokens >= min_cacheable_tokens
    writes = np.where(is_cacheable, prefix_tokens - reads, 0)
    if not model.charges_for_cache_writes:
        writes *= recorded_usage.reports_writes[tasks]
    writes = np.where(is_as_recorded, recorded_writes, writes)
    return CacheTokenCounts(
        read_tokens=reads * token_ratio,
        write_tokens=writes * token_ratio,
        long_write_tokens=simulator.split_long_writes(writes * token_ratio),
        lost_read_tokens=np.where(is_cacheable, recorded_reads - reads, 0) * token_ratio,
    )


class _CacheSimulator(msgspec.Struct, frozen=True):
    """One model's cache over the calls for `tasks`. Counts use the recorded model's tokenizer."""

    recorded_usage: RecordedCacheUsage
    model: ModelInfo
    tasks: Ints
    is_recorded_model: Bools

    def compute_read_tokens(self) -> Floats:
        """Return the tokens that each call reads, ignoring the minimum cacheable length."""
        usage = self.recorded_usage
        tasks = self.tasks
        conversation_index = usage.conversation_index[tasks]
        previous_tasks = np.r_[-1, tasks[:-1]]
        previous_tasks[1:][conversation_index[1:] != conversation_index[:-1]] = -1
        is_warm, has_expired_early = self._check_expiry(tasks, previous_tasks)

        # The recorded reads apply where this model has the same history as the recorded one had.
        previous_turn = usage.previous_turn[tasks]
        follows_log = (previous_tasks == previous_turn) & ~has_expired_early
        follows_log &= usage.readable_tokens[tasks] == usage.read_tokens[tasks]
        keeps_recorded_reads = previous_turn >= 0
        keeps_recorded_reads &= previous_tasks == usage.previous_turn_of_model[tasks]
        keeps_recorded_reads &= self.is_recorded_model | follows_log

        cached_tokens = np.where(is_warm, usage.prefix_tokens[previous_tasks], 0)
        may_read_shared = ~keeps_recorded_reads & (
            usage.shared_prefix_tokens[tasks] > cached_tokens
        )
        if may_read_shared.any():
            with_shared_tokens = np.maximum(cached_tokens, self._compute_shared_read_tokens())
            cached_tokens = np.where(may_read_shared, with_shared_tokens, cached_tokens)
        simulated_reads = np.minimum(usage.readable_tokens[tasks], cached_tokens)
        return np.where(keeps_recorded_reads, usage.read_tokens[tasks], simulated_reads)

    def split_long_writes(self, write_tokens: Floats) -> dict[Unit, Floats]:
        """Return the part of `write_tokens` with each longer TTL, in the recorded proportion."""
        usage = self.recorded_usage
        recorded_writes = usage.write_tokens[self.tasks]
        offered_units = self.model.list_cache_lifetimes().values()
        tokens_by_unit = {}
        for unit, long_writes in usage.long_write_tokens.items():
            fraction = np.where(
                recorded_writes > 0,
                long_writes[self.tasks] / np.maximum(recorded_writes, 1e-12),
                usage.uses_long_ttl[unit][self.tasks],
            )
            is_offered = self.is_recorded_model | (unit in offered_units)
            tokens_by_unit[unit] = write_tokens * fraction * is_offered
        return tokens_by_unit

    def _compute_shared_read_tokens(self) -> Floats:
        """Return what each call can read of a prefix that other conversations keep cached."""
        usage = self.recorded_usage
        time_order = np.argsort(self.tasks)
        tasks = self.tasks[time_order]
        previous_tasks = np.r_[-1, tasks[:-1]]
        is_warm, has_expired_early = self._check_expiry(tasks, previous_tasks)

        recorded_previous = usage.previous_task_of_model[tasks]
        follows_log = (previous_tasks >= 0) & ~has_expired_early
        follows_log &= previous_tasks == recorded_previous
        follows_log &= previous_tasks == usage.previous_task[tasks]
        is_at_least_as_recent = previous_tasks >= recorded_previous
        keeps_recorded_reads = follows_log | (
            self.is_recorded_model[time_order] & is_at_least_as_recent
        )

        # A running maximum of the prefix length. The offset resets it at each cold call.
        offset = np.cumsum(~is_warm) * (usage.prefix_tokens.max() + 1)
        longest_prefix = np.maximum.accumulate(usage.prefix_tokens[tasks] + offset) - offset
        cached_tokens = np.where(is_warm, np.r_[0, longest_prefix[:-1]], 0)
        max_read_tokens = np.where(keeps_recorded_reads, np.inf, cached_tokens)
        read_tokens = np.empty(len(tasks))
        read_tokens[time_order] = np.minimum(usage.shared_prefix_tokens[tasks], max_read_tokens)
        return read_tokens

    def _check_expiry(self, tasks: Ints, previous_tasks: Ints) -> tuple[Bools, Bools]:
        """Check the cache entries of `previous_tasks` at the times of `tasks`.

        Returns:
            Whether each entry is still cached, and whether it has expired under a TTL that is
            shorter than the recorded model's.
        """
        usage = self.recorded_usage
        model = self.model
        was_recorded_model = usage.model_index[previous_tasks] == usage.get_model_index(model)
        offered_units = model.list_cache_lifetimes().values()
        ttl_s: Floats | float = model.cache_ttl_s
        for unit, uses_ttl in usage.uses_long_ttl.items():
            has_ttl = uses_ttl[previous_tasks] & (was_recorded_model | (unit in offered_units))
            ttl_s = np.maximum(ttl_s, has_ttl * (unit.cache_ttl_s or 0))
        is_within_ttl = usage.time_s[tasks] - usage.time_s[previous_tasks] <= ttl_s
        is_warm = (previous_tasks >= 0) & is_within_ttl
        return is_warm, ~is_warm & (ttl_s < usage.ttl_s[previous_tasks])


def _repeats_recorded_calls(
    calls: CallTable, rows: Ints, model: ModelInfo, recorded_usage: RecordedCacheUsage
) -> bool:
    """Return whether `rows` of `calls` are exactly the cached calls that the log has for `model`.

    The cache of `model` then has its recorded history, and a simulation would change no count.
    """
    is_recorded = recorded_usage.model_index == recorded_usage.get_model_index(model)
    is_recorded &= recorded_usage.uses_cache
    if np.count_nonzero(is_recorded) != len(rows):
        return False
    selection = to_slice_if_contiguous(rows)
    tasks = calls.task[selection].astype(np.intp)
    return (
        np.array_equal(build_mask(tasks, len(is_recorded)), is_recorded)
        and np.array_equal(calls.outcome_row[selection], recorded_usage.outcome_row[tasks])
        and np.array_equal(calls.input_tokens[selection], recorded_usage.input_tokens[tasks])
    )


def _has_measured_cache_usage(calls: CallTable, outcome_index: OutcomeIndex) -> Bools:
    """Mark the `calls` whose outcome, logged beside the reference call, has cache counts."""
    workload = outcome_index.workload
    if len(workload.outcomes) == len(workload.tasks) and has_any(workload.outcomes.is_recorded):
        return make_constant_column(False, len(calls), bool)
    is_alternative = calls.outcome_row != workload.reference_call_index[calls.task]
    is_from_log = take_with_default(workload.outcomes.locator, calls.outcome_row, -1) >= 0
    has_cache_tokens = calls.cache_read_tokens + calls.cache_write_tokens > 0
    return np.asarray(is_alternative & is_from_log & has_cache_tokens)


def _compute_lost_cache_usd(
    calls: CallTable,
    rows: Ints,
    lost_read_tokens: Floats,
    model: ModelInfo,
    outcome_index: OutcomeIndex,
) -> Floats:
    """Return what `rows` of `calls` would save if `lost_read_tokens` were reads, not writes."""
    usage = get_billable_usage(calls, rows, outcome_index)
    write_tokens = np.maximum(usage.cache_write_tokens - lost_read_tokens, 0)
    write_fraction = write_tokens / np.maximum(usage.cache_write_tokens, 1e-12)
    usage_without_loss = replace(
        usage,
        cache_read_tokens=usage.cache_read_tokens + lost_read_tokens,
        cache_write_tokens=write_tokens,
        **{unit.field: usage.get_counts(unit) * write_fraction for unit in CACHE_LIFETIME_UNITS},
    )
    return compute_model_cost_usd(model, usage) - compute_model_cost_usd(model, usage_without_loss)
