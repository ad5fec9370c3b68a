"""The assemble stage: merge the scanned partitions into a workload that has each call once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.allocator import release_freed_memory
from routecli.base.arrays import (
    Ints,
    build_mask,
    equals_scalar,
    find_true_rows,
    has_any,
    intersect_masks,
    make_constant_column,
    reuse_if_equal,
    take,
    to_slice_if_contiguous,
    unite_masks,
)
from routecli.base.arrow import to_bool_array
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list, format_usd
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.ingest.assemble.alternatives import build_alternatives_warning, rank_alternatives
from routecli.ingest.assemble.arrow_to_numpy import ColumnConverter, build_outcome_table
from routecli.ingest.assemble.attempts import CallRole
from routecli.ingest.assemble.call_types import resolve_call_types
from routecli.ingest.assemble.dependencies import build_dependency_edges
from routecli.ingest.assemble.excluded_calls import iter_failed_output_warnings
from routecli.ingest.assemble.overlapping_reports import drop_overlapping_reports
from routecli.ingest.assemble.run_scoped_ids import scope_ids_to_runs
from routecli.ingest.assemble.shared_records import RecordIds, collect_shared_records
from routecli.ingest.assemble.span_trees import select_call_spans
from routecli.ingest.assemble.task_order import sort_task_rows
from routecli.ingest.assemble.telemetry_copies import link_telemetry_copies
from routecli.ingest.assemble.uncounted_totals import report_uncounted_totals
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.read_context import ScanDiagnostics, build_scan_warnings
from routecli.ingest.retry_chains import link_retries
from routecli.ingest.scan import ScanPlan, ScanResult
from routecli.workload.features import PromptFeature
from routecli.workload.schema import AUXILIARY_PURPOSES, LABEL_FIELDS, METADATA_PREFIX, CallPurpose
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable, Workload, take_rows
from routecli.workload.task_keys import hash_task_ids
lazy from routecli.ingest.assemble.record_merging import (
    merge_calls,
    merge_task_fields,
    select_source_rows,
)
lazy from routecli.ingest.assemble.task_assignment import TaskAssignment, assign_tasks

_MAX_EXAMPLE_IDS = 3


def assemble_workload(
    scan_plan: ScanPlan,
    scan_result: ScanResult,
    extraction_plan: ExtractionPlan,
    catalog: ModelCatalog,
) -> Workload:
    """Merge the scanned records into tasks, sort them by time, and resolve their dependencies.

    Args:
        scan_plan: Becomes the workload's `record_reader`.
        scan_result: The scanned tables. Its `partitions` list is emptied to free memory.
        extraction_plan: Names the feature columns.
        catalog: Supplies the aliases, call types and prices of the logged models.
    """
    diagnostics = scan_result.diagnostics
    records, calls = _consume_partitions(scan_plan, scan_result, extraction_plan)
    tasks, outcomes = _build_tables(records, calls, extraction_plan)
    release_freed_memory(len(tasks))
    models = [catalog.resolve_model(name) for name in outcomes.model.names]
    tasks, outcomes = resolve_call_types(tasks, outcomes, models)

    outcomes = _mark_recorded_calls(outcomes)
    depends_on = records.pop_arrow("depends_on")
    logged_leaf = records.pop_numpy("leaf")
    warnings = build_scan_warnings(diagnostics)

    kept_rows = np.arange(len(tasks))
    merged_row_count = 0
    ids = _pop_record_ids(records, tasks, depends_on)
    if task_field := scan_plan.options.task_by:
        tasks = scope_ids_to_runs(tasks, outcomes, ids.is_provider_id, task_field)
        depends_on = None  # The order of the calls in a run is not replayed.
    if assignment := _assign_shared_records(tasks, outcomes, ids, models):
        warnings += _build_id_warnings(tasks, assignment)
        tasks = merge_task_fields(tasks, assignment)
        logged_leaf = take(logged_leaf, select_source_rows(assignment, ~np.isnan(logged_leaf)))
        if depends_on is not None:
            source_rows = select_source_rows(assignment, to_bool_array(depends_on.is_valid()))
            depends_on = take_rows(depends_on, source_rows)
        outcomes = merge_calls(outcomes, assignment, models, len(tasks))
        if warning := build_alternatives_warning(tasks, outcomes, models):
            warnings.append(warning)
        is_merged = assignment.rows != assignment.primary_rows
        kept_rows = np.delete(kept_rows, assignment.rows[is_merged])
        attempt_groups = assignment.call_groups[assignment.roles == CallRole.ATTEMPT]
        merged_row_count = int(is_merged.sum()) - len(np.unique(attempt_groups))
    has_merged_rows = len(kept_rows) < len(tasks)
    warnings += iter_failed_output_warnings(tasks, outcomes, models)

    sorted_rows = sort_task_rows(tasks, outcomes, kept_rows)
    selection = to_slice_if_contiguous(sorted_rows)
    if assignment or not isinstance(selection, slice):
        tasks, outcomes = _reorder_tables(tasks, outcomes, sorted_rows)
        logged_leaf = take(logged_leaf, selection)
        depends_on = take_rows(depends_on, selection)

    outcomes = replace(
        outcomes, is_selected=unite_masks(outcomes.is_selected, outcomes.is_recorded)
    )
    edges = build_dependency_edges(
        tasks, None if depends_on is None else depends_on.combine_chunks()
    )
    has_dependents = build_mask(edges[:, 1], len(tasks))
    tasks = replace(
        _copy_recorded_call_fields(tasks, outcomes, has_merged_rows),
        has_dependencies=build_mask(edges[:, 0], len(tasks)),
        leaf=np.where(np.isnan(logged_leaf), ~has_dependents, logged_leaf == 1),
    )
    return Workload(
        tasks=tasks,
        outcomes=outcomes,
        dependencies=edges,
        record_reader=scan_plan,
        formats=dict(scan_result.file_counts_by_format),
        skipped_rows=diagnostics.skipped_rows,
        merged_rows=merged_row_count + diagnostics.merged_rows,
        warnings=tuple(warnings),
    )


def _consume_partitions(
    scan_plan: ScanPlan, scan_result: ScanResult, extraction_plan: ExtractionPlan
) -> tuple[ColumnConverter, ColumnConverter]:
    """Move the partitions of `scan_result` into converters for the records and for their calls."""
    diagnostics = scan_result.diagnostics
    file_counts = scan_result.file_counts_by_format
    if scan_result.partitions:
        metadata_fields = extraction_plan.requirements.metadata_fields
        tables = ExtractedTables.concatenate_tables(scan_result.partitions, metadata_fields)
        scan_result.partitions.clear()
        tables = link_telemetry_copies(tables, file_counts)
        tables, duplicate_span_count = select_call_spans(tables)
        diagnostics.merged_rows += duplicate_span_count
        tables = _drop_redundant_session_totals(link_retries(tables), diagnostics)
        tables = drop_overlapping_reports(tables, file_counts, diagnostics)
        report_uncounted_totals(tables.calls, diagnostics)
        if len(tables.tasks):
            return ColumnConverter([tables.tasks]), ColumnConverter([tables.calls])
    source_names = format_list(source.name for source in scan_plan.sources)
    warning_messages = [warning.message for warning in build_scan_warnings(diagnostics)]
    raise InputError(" ".join([f"{source_names}: no tasks found.", *warning_messages]))


def _drop_redundant_session_totals(
    tables: ExtractedTables, diagnostics: ScanDiagnostics
) -> ExtractedTables:
    """Remove the total rows of sessions whose calls are also logged individually.

    A coding agent may write a session's calls to one log, and their totals to another.
    """
    tasks = tables.tasks
    calls = tables.calls
    column_names = {*tasks.column_names, *calls.column_names}
    if not column_names >= {"is_total", "is_provider_id", "conversation"}:
        return tables
    total_rows = calls["task"].to_numpy()[to_bool_array(calls["is_total"])]
    is_total = build_mask(total_rows, len(tasks))
    is_provider_id = to_bool_array(tasks["is_provider_id"])
    sessions = tasks["conversation"].cast(pa.string())
    sessions_with_calls = sessions.filter(is_provider_id & ~is_total).drop_null().unique()
    has_individual_calls = to_bool_array(pc.is_in(sessions, sessions_with_calls))
    is_redundant = is_provider_id & is_total & has_individual_calls
    cost_usd = None
    if "cost_usd" in calls.column_names:
        is_skipped_call = is_redundant[calls["task"].to_numpy()]
        cost_usd = float(np.nansum(calls["cost_usd"].to_numpy()[is_skipped_call]))
    diagnostics.count_warning(
        "session_totals_skipped",
        "Skipped {count} of the total rows, because the calls of their sessions are also logged "
        f"individually. Their logged cost is {format_usd(cost_usd) if cost_usd else 'unknown'}.",
        count=int(is_redundant.sum()),
        cost_usd=cost_usd or None,
    )
    return tables.filter_tasks(~is_redundant)


def _build_tables(
    records: ColumnConverter, calls: ColumnConverter, extraction_plan: ExtractionPlan
) -> tuple[TaskTable, OutcomeTable]:
    """Convert `records` and `calls` to tables with one task for each record, in file order."""
    record_rows = calls.pop_numpy("task", 0, np.int32)
    is_total_call = calls.pop_numpy("is_total", False, bool)
    tasks = _build_task_table(records, extraction_plan)
    locators = take(tasks.locator, to_slice_if_contiguous(record_rows))
    outcomes = _renumber_models(build_outcome_table(calls, record_rows, locators, extraction_plan))
    if has_any(is_total_call) or has_any(outcomes.requests > 1):
        total_rows = record_rows[is_total_call | (outcomes.requests > 1)]
        tasks = replace(tasks, is_total=build_mask(total_rows, len(tasks)))
    return tasks, outcomes


def _build_task_table(records: ColumnConverter, extraction_plan: ExtractionPlan) -> TaskTable:
    """Convert `records`, leaving `leaf`, `has_dependencies` and `is_total` false."""
    all_false = make_constant_column(False, records.row_count, bool)
    # The order of the columns, and which empty ones exist, depend on the scan cache.
    labels = {field: records.pop_categorical(field) for field in LABEL_FIELDS}
    for name in sorted(records.get_column_names()):
        if name.startswith(METADATA_PREFIX) and (column := records.pop_categorical(name)).names:
            labels[name] = column
    return TaskTable(
        key=records.pop_numpy("key", 0, np.uint64),
        explicit_id=records.pop_arrow("id"),
        locator=records.pop_numpy("locator", 0, np.int64),
        time_s=records.pop_numpy("time_s"),
        input_tokens=records.pop_numpy("input_tokens"),
        tools=records.pop_numpy("tools", 0.0, np.float32),
        prompt_chars=records.pop_numpy("prompt_chars", dtype=np.float32),
        wide_share=records.pop_numpy("wide_share", dtype=np.float32),
        leaf=all_false,
        has_dependencies=all_false,
        is_total=all_false,
        labels=labels,
        features={
            feature: records.pop_feature(name)
            for name, feature in extraction_plan.features.items()
            if isinstance(feature, PromptFeature)
        },
    )


def _pop_record_ids(
    records: ColumnConverter, tasks: TaskTable, depends_on: pa.ChunkedArray | None
) -> RecordIds:
    """Remove the identifier columns that remain in `records`."""
    if tasks.explicit_id is None:
        has_id = make_constant_column(False, len(tasks), bool)
    else:
        has_id = to_bool_array(tasks.explicit_id.is_valid())
    request_keys = records.pop_numpy("request_id", 0, np.uint64)
    if depends_on is not None and has_any(request_keys):
        # A task that another depends on is a step of the request, and not an attempt at it.
        dependency_keys = hash_task_ids(pc.list_flatten(depends_on).combine_chunks())
        request_keys = np.where(np.isin(tasks.key, dependency_keys), 0, request_keys)
    return RecordIds(
        has_id=has_id,
        is_provider_id=records.pop_numpy("is_provider_id", False, bool),
        call_key=records.pop_numpy("call_id", 0, np.uint64),
        request_key=request_keys,
    )


def _assign_shared_records(
    tasks: TaskTable, outcomes: OutcomeTable, ids: RecordIds, models: Sequence[ModelInfo]
) -> TaskAssignment | None:
    """Assign the records that share one of their `ids` to tasks, or return None if none do."""
    shared_records = collect_shared_records(tasks, outcomes, ids, models)
    if shared_records is None:
        return None
    return assign_tasks(shared_records, partial(rank_alternatives, tasks, outcomes, models))


def _build_id_warnings(tasks: TaskTable, assignment: TaskAssignment) -> list[Diagnostic]:
    """Warn about the ids that `assignment` found on different calls or requests."""
    warnings = []
    if len(rows := assignment.rows[assignment.is_id_collision]):
        ids = tasks.get_ids(rows[:_MAX_EXAMPLE_IDS])
        warnings.append(
            Diagnostic(
                "duplicate_task_id",
                f"The `id` of a different call is reused by {format_count(len(rows), 'row')} "
                f"({format_list(ids)}). Each counts as a separate task, and outcomes with such "
                "an id are joined to its first task.",
                {"count": len(rows), "ids": ids},
            )
        )
    if len(rows := assignment.rows[assignment.is_ambiguous_request]):
        ids = list(dict.fromkeys(tasks.get_ids(rows[:_MAX_EXAMPLE_IDS])))
        warnings.append(
            Diagnostic(
                "ambiguous_batch_request_id",
                f"{format_count(len(rows), 'batch request')} share a custom_id with a different "
                f"request ({format_list(ids)}), so their results are billed but have no prompt. "
                "To keep the prompts, import one batch at a time.",
                {"count": len(rows), "ids": ids},
            )
        )
    return warnings


def _reorder_tables(
    tasks: TaskTable, outcomes: OutcomeTable, sorted_rows: Ints
) -> tuple[TaskTable, OutcomeTable]:
    """Keep the `sorted_rows` of `tasks`, and sort `outcomes` and the label codes to match."""
    new_task_rows = np.empty(len(tasks), np.int32)
    new_task_rows[sorted_rows] = np.arange(len(sorted_rows))
    outcomes = replace(outcomes, task=new_task_rows[outcomes.task])
    outcomes = outcomes.take(to_slice_if_contiguous(np.argsort(outcomes.task, kind="stable")))
    outcomes = _renumber_models(outcomes)
    tasks = tasks.take(to_slice_if_contiguous(sorted_rows))
    labels = {field: column.renumber_codes() for field, column in tasks.labels.items()}
    return replace(tasks, labels=labels), outcomes


def _renumber_models(outcomes: OutcomeTable) -> OutcomeTable:
    """Number the models of top-level calls before those that only nested calls have."""
    row_order = None
    if has_any(outcomes.position):
        row_order = np.argsort(outcomes.position > 0, kind="stable")
    return replace(outcomes, model=outcomes.model.renumber_codes(row_order))


def _mark_recorded_calls(outcomes: OutcomeTable) -> OutcomeTable:
    """Set `is_recorded` on each top-level answer call, attempt and auxiliary call."""
    is_top_level = equals_scalar(outcomes.position, 0)
    is_recorded = intersect_masks(is_top_level, outcomes.has_purpose(CallPurpose.ANSWER))
    for purpose in (*AUXILIARY_PURPOSES, CallPurpose.ATTEMPT):
        is_recorded = unite_masks(is_recorded, outcomes.has_purpose(purpose))
    return replace(outcomes, is_recorded=is_recorded)


def _copy_recorded_call_fields(
    tasks: TaskTable, outcomes: OutcomeTable, has_merged_rows: bool
) -> TaskTable:
    """Copy each recorded call's model to its task, and its input tokens if rows were merged."""
    is_answer = outcomes.has_purpose(CallPurpose.ANSWER)
    call_rows = find_true_rows(intersect_masks(outcomes.is_recorded, is_answer))
    task_rows = to_slice_if_contiguous(outcomes.task[call_rows])
    model_codes: Ints = np.full(len(tasks), -1, np.int32)
    model_codes[task_rows] = outcomes.model.codes[call_rows]
    input_tokens = tasks.input_tokens
    if has_merged_rows:
        # The provider's count replaces one that was computed from a request record's text.
        call_tokens = outcomes.input_tokens[call_rows]
        input_tokens = input_tokens.copy()
        input_tokens[task_rows] = np.where(call_tokens > 0, call_tokens, input_tokens[task_rows])
    model_codes = reuse_if_equal(model_codes, outcomes.model.codes)
    input_tokens = reuse_if_equal(input_tokens, outcomes.input_tokens)
    labels = {**tasks.labels, "model": CategoricalColumn(model_codes, outcomes.model.names)}
    return replace(tasks, labels=labels, input_tokens=input_tokens)
