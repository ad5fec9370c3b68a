"""Join `--outcomes` files, which hold one call on each line, to the tasks of a workload."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Ints, make_constant_column
from routecli.base.arrow import is_present
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list
from routecli.ingest.assemble.arrow_to_numpy import ColumnConverter, build_outcome_table
from routecli.ingest.assemble.unmatched_sample import (
    MAX_REQUEST_SIZE_RATIO,
    build_unmatched_sample,
    find_usable_outcomes,
    parse_task_features,
)
from routecli.ingest.extract.call_columns import expand_usage_objects, extract_call_columns
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.extract.request_text import RequestTextReader
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext, build_scan_warnings
from routecli.ingest.sources import SourceFile
from routecli.ingest.split_reader import read_outcome_batches
from routecli.workload.table_concatenation import concatenate_outcomes
from routecli.workload.tables import OutcomeTable, Workload
from routecli.workload.task_features import MIN_SAMPLE_SIZE, UNDESCRIBED_LOCATOR, TaskFeatures


@dataclass
class _UnmatchedOutcomes:
    """The outcomes whose `id` matches no task, and the `task_features` of each."""

    tables: list[pa.Table]
    task_features: list[TaskFeatures | None]


def join_outcomes(
    workload: Workload, sources: Sequence[SourceFile], extraction_plan: ExtractionPlan
) -> Workload:
    """Append the calls in `sources` to `workload.outcomes`, matching them to tasks by `id`.

    A random sample of other logs becomes `workload.unmatched_sample`. The other outcomes that match
    no task produce a warning, or an `InputError` if no outcome can be used.
    """
    options = replace(workload.record_reader.options, column_map={}, input_format="routecli")
    read_context = ReadContext(options)
    matched_tables = []
    unmatched = _UnmatchedOutcomes([], [])
    for source in sources:
        for batch in read_outcome_batches(source, read_context):
            parser = ColumnParser(batch, read_context)
            task_features = parse_task_features(parser)
            table = _extract_outcomes(parser, workload, extraction_plan)
            is_matched = table["task"].to_numpy() >= 0
            matched_tables.append(table.filter(is_matched & ~parser.is_rejected))
            unmatched_rows = np.flatnonzero(~is_matched & ~parser.is_rejected)
            if len(unmatched_rows):
                unmatched.tables.append(table.take(unmatched_rows))
                unmatched.task_features += [task_features[row] for row in unmatched_rows.tolist()]

    diagnostics = read_context.diagnostics
    workload = replace(workload, skipped_rows=workload.skipped_rows + diagnostics.skipped_rows)
    workload = workload.add_warnings(*build_scan_warnings(diagnostics))
    has_matches = any(map(len, matched_tables))
    if has_matches:
        new_outcomes = _convert_outcomes(matched_tables, extraction_plan)
        workload = replace(workload, outcomes=concatenate_outcomes(workload.outcomes, new_outcomes))
    if not unmatched.tables:
        return workload
    file_names = [source.name for source in sources]
    return _add_unmatched_outcomes(workload, unmatched, file_names, has_matches, extraction_plan)


def _convert_outcomes(tables: Sequence[pa.Table], extraction_plan: ExtractionPlan) -> OutcomeTable:
    calls = ColumnConverter(tables)
    task_rows = calls.pop_numpy("task", 0, np.int32)
    locators = make_constant_column(-1, calls.row_count, np.int64)
    return build_outcome_table(calls, task_rows, locators, extraction_plan)


def _add_unmatched_outcomes(
    workload: Workload,
    unmatched: _UnmatchedOutcomes,
    file_names: list[str],
    has_matches: bool,
    extraction_plan: ExtractionPlan,
) -> Workload:
    """Add the usable `unmatched` outcomes to `workload` as a sample, and report the others."""
    outcomes = _convert_outcomes(unmatched.tables, extraction_plan)
    rows = np.flatnonzero(find_usable_outcomes(outcomes, unmatched.task_features, workload))
    files_text = format_list(file_names)
    if not len(rows) and not has_matches:
        raise InputError(
            f"{files_text}: none of the {len(outcomes):,} `id` values matches a task. Check that "
            "--outcomes was recorded from these logs. Outcomes from other logs are used only if "
            f"they are a random sample, with a `weight`, of at least {MIN_SAMPLE_SIZE} tasks, "
            f"whose `input_tokens` are within a factor of {MAX_REQUEST_SIZE_RATIO} of these."
        )
    if ignored_count := len(outcomes) - len(rows):
        message = (
            f"{files_text}: ignored {format_count(ignored_count, 'outcome')} whose `id` matches "
            "no task."
        )
        values = {"count": ignored_count, "files": file_names}
        workload = workload.add_warnings(Diagnostic("unmatched_outcomes", message, values))
    if not len(rows):
        return workload

    all_ids = [task_id for table in unmatched.tables for task_id in table["id"].to_pylist()]
    task_ids = [all_ids[row] for row in rows.tolist()]
    task_features = [unmatched.task_features[row] for row in rows.tolist()]
    sample = build_unmatched_sample(
        outcomes.take(rows), task_ids, task_features, workload, extraction_plan
    )
    warning = _build_other_logs_warning(sample, file_names)
    return replace(workload, unmatched_sample=sample).add_warnings(warning)


def _build_other_logs_warning(sample: Workload, file_names: list[str]) -> Diagnostic:
    """Say that estimates use `sample`, and whether its population could be checked."""
    task_count = len(sample.tasks)
    undescribed_count = int((sample.tasks.locator == UNDESCRIBED_LOCATOR).sum())
    message = (
        f"{format_list(file_names)}: the `id` of {format_count(task_count, 'sampled task')} "
        "matches no task in these logs. Estimates use them as a sample of the same traffic from "
        "another period."
    )
    if undescribed_count:
        message += (
            " Without `task_features`, their labels cannot be compared with these tasks: remove "
            "the file from --outcomes if it was recorded from other traffic."
        )
    values = {"task_count": task_count, "undescribed_count": undescribed_count, "files": file_names}
    return Diagnostic("sample_from_other_logs", message, values)


def _extract_outcomes(
    parser: ColumnParser, workload: Workload, extraction_plan: ExtractionPlan
) -> pa.Table:
    """Extract the calls of `parser.batch`. Their `task` column is -1 for an unknown `id`."""
    task_ids = _parse_task_ids(parser)
    task_rows = workload.tasks.find_rows_by_id(task_ids)
    expand_usage_objects(parser)
    _add_request_text(parser.batch, task_rows, workload, extraction_plan)
    batch_rows = np.arange(parser.batch.row_count)
    columns = extract_call_columns(
        parser, RequestTextReader(parser), batch_rows, extraction_plan.response_features
    )
    return pa.table({**columns, "task": task_rows, "id": task_ids})


def _parse_task_ids(parser: ColumnParser) -> pa.Array:
    """Return the `id` of each outcome. Reject the outcomes without an `id` or a `model`."""
    nulls = pa.nulls(parser.batch.row_count, pa.string())
    required_columns = {
        field: parser.parse_trimmed_strings(field) or nulls for field in ("id", "model")
    }
    for field, column in required_columns.items():
        for row in np.flatnonzero(~is_present(column)).tolist():
            parser.reject_row(row, f"the outcome has no `{field}`")
    return required_columns["id"]


def _add_request_text(
    batch: RawBatch, task_rows: Ints, workload: Workload, extraction_plan: ExtractionPlan
) -> None:
    """Copy request text from the logs into `batch`, where a token count or a feature needs it."""
    lacks_input_tokens = np.array([tokens is None for tokens in batch.get_values("input_tokens")])
    is_answer = np.array([purpose in (None, "answer") for purpose in batch.get_values("purpose")])
    features = extraction_plan.response_features.values()
    needs_text = lacks_input_tokens & is_answer
    needs_text |= any(feature.requires_prompt for feature in features)
    needs_text &= (task_rows >= 0) & ~np.isnan(workload.tasks.prompt_chars[task_rows])
    if not needs_text.any():
        return
    records_by_task = dict(workload.read_records(np.unique(task_rows[needs_text])))
    records = [records_by_task.get(row, {}) for row in np.where(needs_text, task_rows, -1).tolist()]
    for field in ("prompt", "messages", "tools", "is_excerpt"):
        batch.columns[field] = [record.get(field) for record in records]
