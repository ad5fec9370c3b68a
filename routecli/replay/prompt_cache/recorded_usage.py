"""Infer from a log which prompt prefixes are cacheable, as input to the cache simulation."""

from collections.abc import Sequence

import msgspec
import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Floats, Ints, fill_missing_timestamps, has_any
from routecli.catalog.model import ModelInfo
from routecli.catalog.units import CACHE_LIFETIME_UNITS, Unit
from routecli.forecast.outcome_index import OutcomeIndex


class RecordedCacheUsage(msgspec.Struct, frozen=True):
    """How the recorded calls used the prompt cache.

    Each array has one entry per task. Token counts use the recorded model's tokenizer. The
    `previous_*` arrays hold task rows, or -1, and link only tasks that use the cache.

    Attributes:
        uses_cache: Whether the call succeeded, in a conversation that used the cache.
        is_total: Whether the row aggregates several calls.
        outcome_row: The row of the task's reference call in the workload's outcomes, or -1.
        sort_rank: The task's rank when sorted by conversation, then by time.
        model_index: The recorded model, as an index into `model_keys`.
        reports_writes: Whether the recorded provider reports cache writes.
        long_write_tokens: The writes with each longer lifetime that the log uses, by unit.
        uses_long_ttl: Whether the conversation has such writes, by unit.
        prefix_tokens: The length of the prefix that is cached after this call.
        readable_tokens: The cache reads if one model had served the whole conversation.
        shared_prefix_tokens: The prefix that other conversations also send (a system prompt).
        previous_turn: The previous task of the same conversation.
        previous_turn_of_model: The same, among the tasks of the same recorded model.
        previous_task: The previous task of any conversation.
        previous_task_of_model: The same, among the tasks of the same recorded model.
    """

    uses_cache: Bools
    is_total: Bools
    outcome_row: Ints
    time_s: Floats
    conversation_index: Ints
    sort_rank: Ints
    model_index: Ints
    model_keys: list[str]
    input_tokens: Floats
    read_tokens: Floats
    write_tokens: Floats
    long_write_tokens: dict[Unit, Floats]
    reports_writes: Bools
    prefix_tokens: Floats
    readable_tokens: Floats
    shared_prefix_tokens: Floats
    uses_long_ttl: dict[Unit, Bools]
    ttl_s: Floats
    previous_turn: Ints
    previous_turn_of_model: Ints
    previous_task: Ints
    previous_task_of_model: Ints

    def get_model_index(self, model: ModelInfo) -> int:
        """Return the index of `model` in `model_keys`, or -1 if the log does not name it."""
        return self.model_keys.index(model.key) if model.key in self.model_keys else -1


class _RecordedCalls(msgspec.Struct, frozen=True):
    """The cache-related columns of each task's reference call."""

    models: Sequence[ModelInfo]
    model_codes: Ints  # Indices into `models`, which may list one model under several names.
    model_keys: list[str]
    model_index: Ints  # Indices into `model_keys`.
    time_s: Floats
    conversation_index: Ints
    has_conversation_id: Bools
    was_served: Bools
    input_tokens: Floats
    read_tokens: Floats
    write_tokens: Floats
    reports_writes: Bools
    ttl_s: Floats

    def broadcast_to_conversation(self, flags: Bools) -> Bools:
        """Return whether any task of each task's conversation is set in `flags`."""
        is_flagged = np.zeros(self.conversation_index.max() + 1, bool)
        is_flagged[self.conversation_index[flags]] = True
        return is_flagged[self.conversation_index]


class _TaskLinks(msgspec.Struct, frozen=True):
    """The order and the predecessors of tasks, as defined in `RecordedCacheUsage`."""

    is_single_model: bool
    sort_rank: Ints
    previous_turn: Ints
    previous_turn_of_model: Ints
    previous_task: Ints
    previous_task_of_model: Ints


def compute_recorded_cache_usage(outcome_index: OutcomeIndex) -> RecordedCacheUsage | None:
    """Infer the cache usage of the workload in `outcome_index`, or None if its log has none."""
    workload = outcome_index.workload
    reference_calls = workload.reference_calls
    if not len(workload.outcomes):
        return None
    if not (
        has_any(reference_calls.cache_read_tokens) or has_any(reference_calls.cache_write_tokens)
    ):
        return None

    calls = _collect_recorded_calls(outcome_index)
    prefix_tokens, has_cache_activity = _infer_cached_prefixes(calls)
    uses_cache = calls.broadcast_to_conversation(has_cache_activity) & calls.was_served
    prefix_tokens *= uses_cache
    links = _link_tasks(calls, uses_cache)
    readable_tokens = calls.read_tokens
    if not links.is_single_model:
        prefix_tokens, readable_tokens = _undo_model_switches(
            calls, links, prefix_tokens, is_uncached_turn=uses_cache & ~has_cache_activity
        )
    long_write_tokens = {}
    uses_long_ttl = {}
    ttl_s = calls.ttl_s
    for unit in CACHE_LIFETIME_UNITS:
        if has_any(write_tokens := reference_calls.get_counts(unit)):
            long_write_tokens[unit] = write_tokens
            uses_long_ttl[unit] = calls.broadcast_to_conversation(write_tokens > 0)
            ttl_s = np.maximum(ttl_s, uses_long_ttl[unit] * (unit.cache_ttl_s or 0))
    return RecordedCacheUsage(
        uses_cache=uses_cache,
        is_total=workload.tasks.is_total,
        outcome_row=workload.reference_call_index,
        time_s=calls.time_s,
        conversation_index=calls.conversation_index,
        sort_rank=links.sort_rank,
        model_index=calls.model_index,
        model_keys=calls.model_keys,
        input_tokens=calls.input_tokens,
        read_tokens=calls.read_tokens,
        write_tokens=calls.write_tokens,
        long_write_tokens=long_write_tokens,
        reports_writes=calls.reports_writes,
        prefix_tokens=prefix_tokens,
        readable_tokens=readable_tokens,
        shared_prefix_tokens=_infer_shared_prefixes(calls, uses_cache & (links.previous_turn < 0)),
        uses_long_ttl=uses_long_ttl,
        ttl_s=ttl_s,
        previous_turn=links.previous_turn,
        previous_turn_of_model=links.previous_turn_of_model,
        previous_task=links.previous_task,
        previous_task_of_model=links.previous_task_of_model,
    )


def _collect_recorded_calls(outcome_index: OutcomeIndex) -> _RecordedCalls:
    """Gather the reference calls of `outcome_index`. A failed call has no cache tokens."""
    workload = outcome_index.workload
    tasks = workload.tasks
    calls = workload.reference_calls
    models = outcome_index.logged_models
    model_codes = outcome_index.reference_call_models.codes
    model_keys, index_by_code = np.unique([model.key for model in models], return_inverse=True)

    input_tokens = np.nan_to_num(tasks.input_tokens)
    has_succeeded = (workload.reference_call_index >= 0) & (calls.status == call_status.OK)
    was_served = has_succeeded & (input_tokens > 0)
    write_tokens = calls.cache_write_tokens * was_served
    charges_for_writes = np.array([model.charges_for_cache_writes for model in models])
    return _RecordedCalls(
        models=models,
        model_codes=model_codes,
        model_keys=model_keys.tolist(),
        model_index=index_by_code[model_codes],
        time_s=fill_missing_timestamps(tasks.time_s),
        conversation_index=tasks.conversation_index,
        has_conversation_id=tasks.get_label_column("conversation").codes >= 0,
        was_served=was_served,
        input_tokens=input_tokens,
        read_tokens=calls.cache_read_tokens * was_served,
        write_tokens=write_tokens,
        reports_writes=charges_for_writes[model_codes] | (write_tokens > 0),
        ttl_s=np.array([model.cache_ttl_s for model in models])[model_codes],
    )


def _infer_cached_prefixes(calls: _RecordedCalls) -> tuple[Floats, Bools]:
    """Return the tokens cached after each of `calls`, and whether it read or wrote any."""
    reported_tokens = calls.read_tokens + calls.write_tokens
    # A provider that reports no writes caches each whole prompt for the next turn.
    prefix_tokens = np.where(calls.reports_writes, reported_tokens, calls.input_tokens)
    prefix_tokens *= calls.was_served
    has_cache_activity = reported_tokens > 0

    # Without reported writes or a conversation id, only the next call's read shows what was cached.
    rows = np.flatnonzero(~calls.reports_writes & ~calls.has_conversation_id & calls.was_served)
    if len(rows):
        implied_tokens = np.minimum(_find_next_read_tokens(calls, rows), calls.input_tokens)
        prefix_tokens[rows] = np.maximum(calls.read_tokens, implied_tokens)[rows]
        has_cache_activity[rows] = prefix_tokens[rows] > 0
    return prefix_tokens, has_cache_activity


def _find_next_read_tokens(calls: _RecordedCalls, rows: Ints) -> Floats:
    """Return, per task, the cache reads of the same model's next call among `rows` in the TTL."""
    task_count = len(calls.time_s)
    rows_by_model = _sort_by_model(rows, calls.model_index)
    previous_rows = _find_previous_rows(rows_by_model, task_count, calls.model_index)
    is_within_ttl = calls.time_s - calls.time_s[previous_rows] <= calls.ttl_s
    next_rows = np.flatnonzero((previous_rows >= 0) & is_within_ttl)
    next_read_tokens = np.zeros(task_count)
    next_read_tokens[previous_rows[next_rows]] = calls.read_tokens[next_rows]
    return next_read_tokens


def _link_tasks(calls: _RecordedCalls, uses_cache: Bools) -> _TaskLinks:
    """Order the `calls` that are set in `uses_cache`, and find the predecessors of each."""
    task_count = len(uses_cache)
    conversation_index = calls.conversation_index
    model_index = calls.model_index
    rows = np.flatnonzero(uses_cache)
    # Rows are in time order, so this key sorts by conversation and then by time.
    rows_by_conversation = rows[np.argsort(conversation_index[rows].astype(np.int64) << 32 | rows)]
    sort_rank = np.zeros(task_count, np.int64)
    sort_rank[rows_by_conversation] = np.arange(len(rows))
    previous_turn = _find_previous_rows(rows_by_conversation, task_count, conversation_index)
    previous_task = _find_previous_rows(rows, task_count)

    is_single_model = bool((model_index[rows] == model_index[rows[:1]]).all())
    previous_turn_of_model = previous_turn
    previous_task_of_model = previous_task
    if not is_single_model:
        turns_by_model = _sort_by_model(rows_by_conversation, model_index)
        previous_turn_of_model = _find_previous_rows(
            turns_by_model, task_count, conversation_index, model_index
        )
        rows_by_model = _sort_by_model(rows, model_index)
        previous_task_of_model = _find_previous_rows(rows_by_model, task_count, model_index)
    return _TaskLinks(
        is_single_model=is_single_model,
        sort_rank=sort_rank,
        previous_turn=previous_turn,
        previous_turn_of_model=previous_turn_of_model,
        previous_task=previous_task,
        previous_task_of_model=previous_task_of_model,
    )


def _undo_model_switches(
    calls: _RecordedCalls, links: _TaskLinks, prefix_tokens: Floats, is_uncached_turn: Bools
) -> tuple[Floats, Floats]:
    """Return the prefix and readable tokens if one model had served each whole conversation.

    `is_uncached_turn` marks the `calls` that neither read nor wrote, in conversations that did.
    Where the recorded model was unable to cache such a turn, another model could cache all of it.
    """
    previous_turn = links.previous_turn
    has_switched = previous_turn != links.previous_turn_of_model
    min_cacheable_tokens = np.array(
        [model.cache_min_tokens if model.has_prompt_cache else np.inf for model in calls.models]
    )
    was_uncacheable = calls.broadcast_to_conversation(has_switched) & is_uncached_turn
    was_uncacheable &= calls.input_tokens < min_cacheable_tokens[calls.model_codes]
    prefix_tokens = np.where(was_uncacheable, calls.input_tokens, prefix_tokens)

    is_avoidable_miss = has_switched | was_uncacheable | was_uncacheable[previous_turn]
    is_avoidable_miss &= previous_turn >= 0
    reusable_tokens = np.minimum(prefix_tokens[previous_turn], prefix_tokens)
    return prefix_tokens, np.maximum(calls.read_tokens, is_avoidable_miss * reusable_tokens)


def _infer_shared_prefixes(calls: _RecordedCalls, is_first_turn: Bools) -> Floats:
    """Return, per task, what its conversation's first turn read: a prefix that another wrote."""
    first_turns = np.flatnonzero(is_first_turn)
    tokens_by_conversation = np.zeros(calls.conversation_index.max() + 1)
    tokens_by_conversation[calls.conversation_index[first_turns]] = calls.read_tokens[first_turns]
    return tokens_by_conversation[calls.conversation_index]


def _sort_by_model(rows: Ints, model_index: Ints) -> Ints:
    """Sort `rows` stably by `model_index`. NumPy sorts 16-bit integers in linear time."""
    return rows[np.argsort(model_index[rows].astype(np.uint16), kind="stable")]


def _find_previous_rows(sorted_rows: Ints, task_count: int, *key_columns: Ints) -> Ints:
    """Return each task's predecessor in `sorted_rows` if all `key_columns` match, or else -1."""
    predecessors = np.r_[-1, sorted_rows[:-1]][: len(sorted_rows)]
    for column in key_columns:
        keys = column[sorted_rows]
        predecessors[1:][keys[1:] != keys[:-1]] = -1
    previous_rows = np.full(task_count, -1, np.int32)
    previous_rows[sorted_rows] = predecessors
    return previous_rows
