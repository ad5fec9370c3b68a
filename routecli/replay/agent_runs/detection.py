"""Detect a per-call log of several models' agent runs that is read without `--task-by`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from routecli.base.arrays import Ints, build_mask, has_any, sum_by_group
from routecli.base.diagnostics import Diagnostic
from routecli.ingest.assemble.row_groups import find_first_rows
from routecli.workload.schema import METADATA_PREFIX, CallPurpose, to_metadata_field
from routecli.workload.tables import Workload

# A run is scored once, so at most this share of a log of runs is scored.
_MAX_SCORED_SHARE = 0.5
# Paired by id, another model's run covers at least this share of the turns. A sample covers less.
_MIN_PAIRED_SHARE = 0.4
# The field's name is found by rereading records, which must stay cheap.
_MAX_PROBED_TASKS = 100_000
_MAX_PROBED_RUNS = 2000
_MIN_SHARED_VALUES_PER_RUN = 0.02
_MAX_REPLICATE_COUNT = 8  # A value with more runs of one model is a team or a category.
# Without scores, only its name shows that a field identifies a task.
_TASK_FIELD_PATTERN = re.compile(r"metadata\.(task|issue|instance|problem)(_id)?")


def guard_ungrouped_runs(workload: Workload) -> Workload:
    """Warn if `workload` holds several models' runs, and prevent estimates from paired turns."""
    outcomes = workload.outcomes
    if len(outcomes.model.names) < 2:
        return workload
    paired_rows = _find_unrelated_paired_turns(workload)
    if len(paired_rows):
        is_selected = outcomes.is_selected.copy()
        is_selected[paired_rows] = True
        workload = replace(workload, outcomes=replace(outcomes, is_selected=is_selected))
    field = _guess_task_field(workload, paired_rows)
    if not field and not len(paired_rows):
        return workload
    message = (
        "This log seems to hold whole agent runs of several models. Turn N of one run is not the "
        "request of turn N of another, so no model is estimated from them. To compare the runs, "
        f"pass --task-by {field or 'FIELD, the field that names the task, such as metadata.task'}."
    )
    return workload.add_warnings(Diagnostic("ungrouped_agent_runs", message, {"field": field}))


def _find_unrelated_paired_turns(workload: Workload) -> Ints:
    """Return the outcomes that share an id with another model's call only as the same turn number.

    Samples of a logged request differ: the production model answers every turn of a conversation,
    and each graded answer has its own score.
    """
    outcomes = workload.outcomes
    no_rows = np.empty(0, np.int64)
    if len(outcomes) == len(workload.tasks):
        return no_rows
    is_logged = (outcomes.position == 0) & (outcomes.locator >= 0) & np.isnan(outcomes.weight)
    is_logged &= outcomes.has_purpose(CallPurpose.ANSWER) | outcomes.has_purpose(
        CallPurpose.ATTEMPT
    )
    rows = np.flatnonzero(is_logged & (outcomes.status == 0))
    call_counts = np.bincount(outcomes.task[rows], minlength=len(workload.tasks))
    if np.mean(call_counts > 1) < _MIN_PAIRED_SHARE:
        return no_rows
    model_codes = outcomes.model.codes[rows] + 1
    model_call_counts = np.bincount(model_codes)
    scored_counts = sum_by_group(model_codes, ~np.isnan(outcomes.score[rows]))
    is_logged_model = model_call_counts > 0
    scored_shares = scored_counts[is_logged_model] / model_call_counts[is_logged_model]
    if has_any(scored_shares > _MAX_SCORED_SHARE):
        return no_rows
    has_conversations = bool(workload.tasks.get_label_column("conversation").names)
    has_varying_lengths = model_call_counts.max() < len(workload.tasks)
    has_run_scores = bool(scored_shares.all())
    signal_count = has_conversations + int(has_varying_lengths) + has_run_scores
    return rows if signal_count >= 2 else no_rows


def _guess_task_field(workload: Workload, paired_rows: Ints) -> str | None:
    """Return the field whose values seem to name the tasks of several models' runs, if any.

    `paired_rows` are the outcomes that `_find_unrelated_paired_turns` found.
    """
    tasks = workload.tasks
    outcomes = workload.outcomes
    if len(tasks) > _MAX_PROBED_TASKS:
        return None
    is_scored = ~np.isnan(outcomes.score) | ~np.isnan(outcomes.check_passed)
    is_logged = outcomes.is_recorded | build_mask(paired_rows, len(outcomes))
    scored_rows = np.flatnonzero(is_scored & is_logged)
    if len(scored_rows) > _MAX_SCORED_SHARE * is_logged.sum():
        return None
    if len(scored_rows):
        return next(iter(_rank_shared_fields(workload, scored_rows)), None)
    if workload.formats.keys() != {"routecli"} or not tasks.get_label_column("conversation").names:
        return None
    first_turns = np.unique(find_first_rows(tasks.conversation_index))
    first_calls = workload.reference_call_index[first_turns]
    fields = _rank_shared_fields(workload, first_calls[first_calls >= 0])
    return next(filter(_TASK_FIELD_PATTERN.fullmatch, fields), None)


def _rank_shared_fields(workload: Workload, outcome_rows: Ints) -> list[str]:
    """List the fields with values that several models share, with the most such values first.

    `outcome_rows` has one call of each run.
    """
    calls = workload.outcomes.take(outcome_rows)
    if len(np.unique(calls.model.codes)) < 2:
        return []
    calls = calls.take(np.arange(0, len(calls), len(calls) // _MAX_PROBED_RUNS + 1))
    records = dict(workload.read_records(np.unique(calls.task)))
    conversations = workload.tasks.get_label_column("conversation")
    run_counts: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for row, model_code in zip(calls.task.tolist(), calls.model.codes.tolist(), strict=True):
        for field, value in _iter_metadata(records[row]):
            run_counts[field, value][model_code] += 1
        if conversation := conversations.get_name(row):
            run_counts["conversation", conversation][model_code] += 1
    shared_value_counts = Counter(
        field
        for (field, _), counts in sorted(run_counts.items())
        if len(counts) > 1 and max(counts.values()) <= _MAX_REPLICATE_COUNT
    )
    min_value_count = max(2, _MIN_SHARED_VALUES_PER_RUN * len(calls))
    return [field for field, count in shared_value_counts.most_common() if count >= min_value_count]


def _iter_metadata(record: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the field name and the text of each scalar metadata value of `record`."""
    metadata = {key: value for key, value in record.items() if key.startswith(METADATA_PREFIX)}
    if isinstance(record.get("metadata"), Mapping):
        metadata |= record["metadata"]
    for key, value in metadata.items():
        if isinstance(value, str | int):
            yield to_metadata_field(key), str(value)
