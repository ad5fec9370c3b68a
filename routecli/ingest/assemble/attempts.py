"""Group the distinct calls that share an id into tasks, and find the role of each in its task.

The rules are listed under "Attempts" in docs/workloads.md.
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from routecli.base.arrays import Bools, Floats, Ints
from routecli.ingest.assemble.row_groups import (
    count_in_group,
    count_occurrences,
    fill_from_group,
    find_best_rows,
    find_first_rows,
    has_any_in_group,
    number_groups,
    varies_in_group,
)
from routecli.ingest.assemble.shared_records import SharedRecords

# Beyond these limits, one model's successful calls under one id are not retries of a request.
_MAX_RETRY_DELAY_S = 3600
_MAX_SUCCESSES_PER_MODEL = 5


class CallRole(IntEnum):
    """The relation of a top-level call to its task, in the order of the task's outcome rows."""

    ATTEMPT = 0
    ANSWER = 1
    ALTERNATIVE = 2


def group_attempts(
    calls: SharedRecords, rank_alternatives: Callable[[Ints], Floats]
) -> tuple[Ints, Ints, Ints]:
    """Assign each of `calls`, which are distinct answer calls, to a task.

    Args:
        calls: One record for each call.
        rank_alternatives: Maps outcome rows to numbers. Of the calls that nothing else orders, the
            one with the greatest number is the answer.

    Returns:
        For each call: the index in `calls` of its task's answer, its `CallRole`, and a rank that
        orders the calls of a task by time.
    """
    id_groups = _group_by_id(calls)
    has_failed = calls.has_failed & ~calls.is_sample
    time_s = _compute_sequence_times_s(calls, id_groups, has_failed)
    order = np.lexsort((~has_failed, time_s, id_groups))
    ranks = np.argsort(order)
    tasks = _number_tasks(calls.take(order), id_groups[order], time_s[order], has_failed[order])
    tasks = tasks[ranks]

    precedence = (~calls.is_sample, time_s, ~has_failed)
    answers = find_best_rows(tasks, *precedence)
    is_attempt = ~calls.is_sample & (has_failed | (time_s < time_s[answers]))
    if (is_tied := ~is_attempt & (count_in_group(tasks, ~is_attempt) > 1)).any():
        alternative_ranks = np.zeros(len(calls))
        alternative_ranks[is_tied] = rank_alternatives(calls.call_row[is_tied])
        # A row from the application has more of the request than a row from an experiment.
        request_fields = (~np.isnan(calls.time_s), ~np.isnan(calls.prompt_chars))
        tie_breakers = [column * is_tied for column in (*request_fields, alternative_ranks)]
        answers = find_best_rows(tasks, *precedence, *tie_breakers)
    roles = np.where(is_attempt, CallRole.ATTEMPT, CallRole.ALTERNATIVE)
    roles[answers] = CallRole.ANSWER
    return answers, roles, ranks


def _group_by_id(calls: SharedRecords) -> Ints:
    """Group the `calls` that share an `id` or a `request_id`."""
    # Rows without an id may have equal keys, but only `request_id` relates them.
    key_groups = number_groups(calls.key, np.where(calls.has_id, -1, np.arange(len(calls))))
    has_request = calls.request_key != 0
    # An application that logs a new `request_id` for every retry relates them by `id`.
    links_ids = varies_in_group(number_groups(calls.request_key), key_groups, has_request)
    uses_request = has_request & (links_ids | calls.is_provider_id)
    request_keys = np.where(uses_request, calls.request_key, 0)
    request_keys = fill_from_group(key_groups, request_keys, uses_request)
    return number_groups(request_keys, np.where(request_keys != 0, -1, key_groups))


def _compute_sequence_times_s(calls: SharedRecords, id_groups: Ints, has_failed: Bools) -> Floats:
    """Return the times that order `calls`, with a substitute where a timestamp shows no retry.

    Such a failure comes first. Such a success ties with the last success, or else comes last.
    """
    is_timed = ~np.isnan(calls.time_s) & ~calls.is_sample & ~calls.is_batch
    time_s = np.where(is_timed, calls.time_s, -1.0)
    latest_rows = find_best_rows(id_groups, is_timed & ~has_failed, time_s)
    return np.where(is_timed | has_failed, time_s, time_s[latest_rows])


def _number_tasks(calls: SharedRecords, id_groups: Ints, time_s: Floats, has_failed: Bools) -> Ints:
    """Return the task of each of `calls`, which are sorted by `id_groups` and `time_s`."""
    is_success = ~has_failed
    has_mixed_types = varies_in_group(id_groups, calls.call_type, is_success)
    is_reused = has_mixed_types | _find_reused_ids(calls, id_groups, time_s, is_success)
    # Under a reused id, each success ends a request.
    starts_request = np.ones(len(calls), bool)
    starts_request[1:] = id_groups[1:] != id_groups[:-1]
    starts_request[1:] |= is_reused[1:] & is_success[:-1] & (time_s[1:] != time_s[:-1])
    requests = np.cumsum(starts_request)

    # Simultaneous successes are alternatives if they share an application's id and differ in
    # model. Any other one is a task of its own.
    is_separate = has_mixed_types | calls.is_provider_id | (calls.call_key != 0) | ~calls.has_id
    is_separate |= varies_in_group(id_groups, calls.key, is_success)
    models = np.where(is_separate, -3, calls.model)
    occurrences = count_occurrences(requests, time_s, is_success, models)
    return number_groups(requests, occurrences * is_success)


def _find_reused_ids(
    calls: SharedRecords, id_groups: Ints, time_s: Floats, is_success: Bools
) -> Bools:
    """Return a mask of the `id_groups` whose successful `calls` answer different requests."""
    model_groups = number_groups(id_groups, calls.model)
    delays_s = time_s - time_s[find_first_rows(model_groups, is_success)]
    is_reused = is_success & (calls.is_total | (delays_s > _MAX_RETRY_DELAY_S))
    is_reused |= count_in_group(model_groups, is_success) > _MAX_SUCCESSES_PER_MODEL
    has_input = is_success & (calls.input_tokens > 0)
    is_reused |= varies_in_group(model_groups, calls.input_tokens, has_input)
    has_prompt = is_success & ~np.isnan(calls.prompt_chars)
    is_reused |= varies_in_group(id_groups, calls.prompt_chars, has_prompt)
    # A provider assigns a new id to a retry, so two successes with one id are unrelated.
    key_groups = number_groups(id_groups, calls.key)
    is_reused |= count_in_group(key_groups, is_success & calls.is_provider_id) > 1
    for field, codes in calls.origin_codes.items():
        has_label = is_success & (codes >= 0)
        if field == "conversation":
            has_label &= calls.request_key == 0  # A gateway may generate one for each attempt.
        if has_label.any():
            is_reused |= varies_in_group(id_groups, codes, has_label)
    return has_any_in_group(id_groups, is_reused)
