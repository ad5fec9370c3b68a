"""Find the records that are copies of one call, and keep the most complete copy of each call.

The rules are listed under "Ids and duplicates" in docs/workloads.md.
"""

import numpy as np

from routecli.base.arrays import Bools, HashKeys, Ints
from routecli.ingest.assemble.row_groups import (
    count_occurrences,
    fill_from_group,
    find_best_rows,
    find_first_rows,
    has_any_in_group,
    hash_rows,
    number_groups,
    varies_in_group,
)
from routecli.ingest.assemble.shared_records import SharedRecords
from routecli.workload.schema import AUXILIARY_PURPOSES, CallPurpose
from routecli.workload.tables import OutcomeTable

# Two logs of one call may record its start and its end, but their timestamps are this close.
_MAX_COPY_DELAY_S = 60


def identify_calls(records: SharedRecords) -> tuple[Ints, Bools]:
    """Group `records` into the copies of one call. `is_provider_id` must be equal for each key.

    Returns:
        The group of each record, and whether a gateway reused its provider id for other calls.
    """
    has_provider_id = records.is_provider_id
    identities = np.arange(len(records), dtype=np.uint64)  # Without an id, every row is a call.
    is_reused = np.zeros(len(records), bool)

    rows = np.flatnonzero(has_provider_id & records.is_answer)
    identities[rows], is_reused[rows] = _hash_provider_calls(records.take(rows))
    identities[has_provider_id & ~records.is_answer] = 0
    rows = np.flatnonzero(records.has_id & ~has_provider_id)
    identities[rows] = _hash_application_calls(records.take(rows))
    return number_groups(records.key, records.is_answer, identities), is_reused


def _hash_application_calls(records: SharedRecords) -> HashKeys:
    """Hash what identifies each of `records` under an id that the application may reuse."""
    usage_hashes = hash_rows(
        records.key, records.model, records.input_tokens, records.output_tokens, records.status
    )
    call_keys = fill_from_group(
        number_groups(usage_hashes), records.call_key, records.call_key != 0
    )
    content_hashes = hash_rows(
        usage_hashes,
        records.time_s,
        np.where(records.call_row < 0, records.prompt_chars, 0),
        np.where(np.isnan(records.output_tokens), records.cost_usd, 0),
    )
    # A different `request_id` distinguishes two rows, but a missing one does not.
    request_keys = fill_from_group(
        number_groups(content_hashes), records.request_key, records.request_key != 0
    )
    return np.where(
        call_keys != 0,
        hash_rows(call_keys, records.has_failed),
        hash_rows(content_hashes, request_keys),
    )


def _hash_provider_calls(records: SharedRecords) -> tuple[HashKeys, Bools]:
    """Hash what identifies each of `records` under a provider id, and flag the reused ids."""
    call_keys = fill_from_group(
        number_groups(records.key, records.has_failed), records.call_key, records.call_key != 0
    )
    groups = number_groups(records.key, call_keys, records.has_failed)
    has_input = records.input_tokens > 0
    is_final = has_input & ~np.isnan(records.output_tokens)
    is_final &= ~records.is_partial & ~records.has_failed & ~records.is_total
    is_reused = _find_reused_ids(records, groups, is_final)

    # A record that was written before its call ended joins a final one with the same input.
    input_tokens = fill_from_group(groups, records.input_tokens, has_input)
    input_groups = number_groups(groups, input_tokens)
    output_tokens = fill_from_group(input_groups, records.output_tokens, is_final)
    output_tokens[~has_any_in_group(input_groups, is_final)] = 0
    usage_groups = number_groups(input_groups, output_tokens)
    request_keys = fill_from_group(usage_groups, records.request_key, records.request_key != 0)
    identities = hash_rows(groups, np.where(is_reused, hash_rows(usage_groups, request_keys), 0))

    # A gateway may log every failed attempt under the id of the request.
    failure_hashes = hash_rows(groups, records.model, records.time_s, records.status)
    identities = np.where(records.has_failed, failure_hashes, identities)
    # The start of a span has no result, so it belongs to a failure if there is no success.
    has_result = records.has_failed | ~np.isnan(records.output_tokens) | (records.cost_usd > 0)
    key_groups = number_groups(records.key)
    has_success = has_any_in_group(key_groups, has_result & ~records.has_failed)
    is_resolved = has_result | has_success | (records.call_key != 0)
    return fill_from_group(key_groups, identities, is_resolved), is_reused


def _find_reused_ids(records: SharedRecords, groups: Ints, is_final: Bools) -> Bools:
    """Return a mask of the `groups` whose `is_final` records cannot be copies of one call."""
    # One log of a call may omit the cached tokens that another includes.
    has_different_inputs = varies_in_group(groups, records.input_tokens, is_final)
    has_different_inputs &= varies_in_group(
        groups, records.input_tokens - records.cached_tokens, is_final
    )
    has_request = is_final & (records.request_key != 0)
    has_different_requests = varies_in_group(groups, records.request_key, has_request)
    delays_s = records.time_s - records.time_s[find_first_rows(groups)]
    has_different_results = varies_in_group(groups, records.output_tokens, is_final)
    has_different_results |= has_any_in_group(groups, delays_s > _MAX_COPY_DELAY_S)
    return has_different_inputs | (has_different_requests & has_different_results)


def select_distinct_calls(
    calls: OutcomeTable, record_rows: Ints, call_groups: Ints, model_ids: Ints, is_priced: Bools
) -> Ints:
    """Return the rows of `calls` to keep: the most complete copy of each call, in order.

    Args:
        calls: The calls of the merged tasks, whose `task` and `purpose` are final.
        record_rows: The record that each call came from.
        call_groups: The `identify_calls` group of that record.
        model_ids: For each call, an integer that is equal for all aliases of its model.
        is_priced: Whether the catalog has prices for each call's model.
    """
    is_attempt = calls.has_purpose(CallPurpose.ATTEMPT)
    is_nested = calls.position > 0
    is_own_call = ~is_nested & (is_attempt | calls.has_purpose(CallPurpose.ANSWER))
    all_rows = np.arange(len(calls))
    identities = np.where(is_own_call, call_groups, -1 - all_rows)
    rows = _select_best_copies(calls, all_rows, identities, is_priced)
    if is_own_call.all():
        return rows

    is_auxiliary = np.any([calls.has_purpose(purpose) for purpose in AUXILIARY_PURPOSES], axis=0)
    attempt_hashes = hash_rows(calls.status, calls.input_tokens, calls.output_tokens)
    hashes = hash_rows(
        calls.task,
        model_ids,
        calls.purpose,
        calls.context.codes,
        calls.reasoning_effort.codes,
        np.where(is_attempt, attempt_hashes, is_nested),
        np.where(is_auxiliary, call_groups, 0),
    )[rows]
    # Similar calls from one source, such as two compactions in a record, are different calls.
    sources = np.where(is_own_call, -1, record_rows)[rows]
    identities = hash_rows(hashes, count_occurrences(hashes, sources))
    return _select_best_copies(calls, rows, identities, is_priced)


def _select_best_copies(
    calls: OutcomeTable, rows: Ints, identities: Ints | HashKeys, is_priced: Bools
) -> Ints:
    """Keep one of the `rows` with equal `identities`, in the position of the first."""
    # The criteria in ascending order of precedence, below the number of output tokens.
    flags = (
        ~np.isnan(calls.cost_usd),
        ~np.isnan(calls.latency_ms),
        ~np.isnan(calls.score),
        is_priced,
        calls.cache_read_tokens + calls.cache_write_tokens > 0,
        ~calls.is_partial,
        calls.status != 0,
    )
    completeness = np.nan_to_num(calls.output_tokens, nan=-1) * 2 ** len(flags)
    for index, flag in enumerate(flags):
        completeness += flag * 2**index
    groups = number_groups(identities)
    indices = np.arange(len(rows))
    best_indices = find_best_rows(groups, completeness[rows], -indices)
    return rows[best_indices[find_first_rows(groups) == indices]]
