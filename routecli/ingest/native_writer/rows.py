"""Conversion of a workload to batches of native rows.

Numbers and labels come from the assembled tables. The scan does not retain text, so text fields
are read again from the logs, by locator.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Ints
from routecli.base.arrow import decode_dictionary, make_null_strings
from routecli.base.json_codec import decode_if_json
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.extract.column_mapping import resolve_field_name
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.extract.request_text import RequestTextReader
from routecli.ingest.native_writer.columns import (
    ArrowColumns,
    build_call_columns,
    build_flag_array,
    build_list_array,
    build_task_columns,
    build_task_ids,
    find_recorded_answers,
)
from routecli.ingest.native_writer.redaction import hash_ids, remove_unsafe_finish_reasons
from routecli.ingest.raw_batch import RawBatch, RawColumn
from routecli.workload.chat.text import extract_billable_text
from routecli.workload.tables import Workload

# Columns by field name. A list column holds JSON values of any type.
type NativeBatch = dict[str, RawColumn]
# The calls of each record: its top-level call, then those in its `outcomes`.
type _CallsByLocator = dict[int, list[dict[str, Any]]]

_CALL_TEXT_FIELDS = (
    *("response", "finish_reason", "error"),
    *("score_reason", "request_hash", "call_id"),
)
# With `drop_text`, only these are written.
_REDACTORS_BY_CALL_TEXT_FIELD = {"finish_reason": remove_unsafe_finish_reasons, "call_id": hash_ids}


class NativeBatchIterator:
    """Iterates over a workload in file order, as batches that all have the same schema.

    Each row has the task's recorded answer at the top level, and its other calls in `outcomes`,
    where its earlier attempts are in time order.
    """

    def __init__(
        self, workload: Workload, catalog: ModelCatalog, *, drop_text: bool, hash_task_ids: bool
    ) -> None:
        """Build the columns of `workload`.

        Args:
            workload: The tasks to write. With `drop_text`, its labels must already be redacted.
            catalog: Determines the default `call_type` of each model.
            drop_text: Whether to leave out the text in the log records.
            hash_task_ids: Whether to replace each task's id with a derived id.
        """
        self._workload = workload
        self._drop_text = drop_text
        self._call_text_fields: Sequence[str] = _CALL_TEXT_FIELDS
        task_ids = _build_output_ids(workload, drop_text, hash_task_ids)
        self._task_columns = build_task_columns(workload, task_ids, catalog)
        if drop_text:
            self._call_text_fields = tuple(_REDACTORS_BY_CALL_TEXT_FIELD)
            # With `prompt_chars`, a later scan would treat the task as having searchable text.
            self._task_columns.pop("prompt_chars", None)

        tasks = workload.tasks
        outcomes = workload.outcomes
        self._call_columns = build_call_columns(outcomes)
        is_top_level = find_recorded_answers(outcomes)
        self._top_level_call_indices = np.full(len(tasks), -1)  # By task. -1 if it has none.
        self._top_level_call_indices[outcomes.task[is_top_level]] = np.flatnonzero(is_top_level)

        # Sorting the nested calls in file order makes those of one batch a contiguous slice.
        has_model = outcomes.model.codes >= 0
        nested_indices = np.flatnonzero(~is_top_level & (has_model | outcomes.is_recorded))
        file_order = np.argsort(tasks.locator[outcomes.task[nested_indices]], kind="stable")
        self._nested_call_indices = nested_indices[file_order]
        self._nested_task_locators = tasks.locator[outcomes.task[self._nested_call_indices]]

    def __iter__(self) -> Iterator[NativeBatch]:
        task_locators = self._workload.tasks.locator
        merged_calls = _read_merged_calls(self._workload, self._call_text_fields)
        file_order = np.argsort(task_locators)
        log_batches = self._workload.record_reader.read_batches(task_locators)
        for log_batch, locators, row_indices in log_batches:
            task_indices = file_order[np.searchsorted(task_locators, locators, sorter=file_order)]
            task_records = log_batch.take(row_indices)
            text_lookup = _CallTextLookup(task_records, locators, merged_calls)
            yield self._build_batch(task_indices, task_records, text_lookup)

    def _build_batch(
        self, task_indices: Ints, task_records: RawBatch, text_lookup: _CallTextLookup
    ) -> NativeBatch:
        """Build the rows of the tasks at `task_indices`, whose log records are `task_records`."""
        task_columns: NativeBatch = {
            field: column.take(task_indices) for field, column in self._task_columns.items()
        }
        call_columns = self._take_calls(self._top_level_call_indices[task_indices], text_lookup)
        request_columns = self._build_request_columns(task_indices, task_records)
        batch = task_columns | request_columns | call_columns
        # The task's `input_tokens` takes precedence: it is also set for a task without a call.
        batch |= task_columns
        if len(self._nested_call_indices):
            batch["outcomes"] = self._build_outcomes_column(task_indices, text_lookup)
        return batch

    def _build_outcomes_column(self, task_indices: Ints, text_lookup: _CallTextLookup) -> pa.Array:
        """Build a list of the nested calls of each task at `task_indices`."""
        locators = self._workload.tasks.locator[task_indices]
        start, end = np.searchsorted(self._nested_task_locators, [locators[0], locators[-1] + 1])
        columns = self._take_calls(self._nested_call_indices[start:end], text_lookup)
        del columns["call_id"]  # The schema has this field only at the top level.
        calls = pa.StructArray.from_arrays(
            list(map(decode_dictionary, columns.values())), names=list(columns)
        )
        row_indices = np.searchsorted(locators, self._nested_task_locators[start:end])
        return build_list_array(calls, row_indices, len(task_indices))

    def _build_request_columns(self, task_indices: Ints, task_records: RawBatch) -> NativeBatch:
        """Build the request columns of the tasks at `task_indices` from their `task_records`."""
        parser = ColumnParser.create_lenient(task_records)
        tool_counts = self._workload.tasks.tools[task_indices].astype(int).tolist()
        columns: NativeBatch = {
            "is_provider_id": _parse_flag_column(parser, "is_provider_id"),
            "tools": [count or None for count in tool_counts],
        }
        request_ids = parser.parse_trimmed_strings("request_id")
        if request_ids is None:
            request_ids = make_null_strings(task_records.row_count)
        request_ids = decode_dictionary(request_ids).cast(pa.large_string())
        columns["request_id"] = hash_ids(request_ids) if self._drop_text else request_ids
        if self._drop_text:
            return columns

        if "tools" in task_records.columns:
            logged_tools = map(decode_if_json, task_records.get_values("tools"))
            columns["tools"] = [
                definitions if definitions and isinstance(definitions, list) else count
                for definitions, count in zip(logged_tools, columns["tools"], strict=True)
            ]
        prompts = RequestTextReader(parser).get_prompts(np.arange(task_records.row_count))
        message_lists = parser.parse_json("messages", list)
        if "messages" in task_records.columns:
            # A single user message is redundant with `prompt`.
            message_lists = [
                None if messages == [{"role": "user", "content": prompt}] else messages
                for messages, prompt in zip(message_lists, prompts.to_pylist(), strict=True)
            ]
        return columns | {
            "prompt": prompts,
            "messages": message_lists,
            "params": parser.parse_json("params", dict),
            "is_excerpt": _parse_flag_column(parser, "is_excerpt"),
            "reference": task_records.get_values("reference"),
        }

    def _take_calls(self, call_indices: Ints, text_lookup: _CallTextLookup) -> ArrowColumns:
        """Return the call columns at `call_indices`, with text. Index -1 gives a row of nulls."""
        outcomes = self._workload.outcomes
        has_call = call_indices >= 0
        nullable_indices = pa.array(call_indices, mask=~has_call)
        columns = {
            field: column.take(nullable_indices) for field, column in self._call_columns.items()
        }
        valid_indices = call_indices[has_call]
        locators = outcomes.locator[valid_indices]
        positions = outcomes.position[valid_indices]
        text_indices = pa.array(np.cumsum(has_call) - 1, mask=~has_call)
        for field in self._call_text_fields:
            texts = text_lookup.get_texts(field, locators, positions).take(text_indices)
            if self._drop_text:
                columns[field] = _REDACTORS_BY_CALL_TEXT_FIELD[field](texts)
            elif field != "error":
                columns[field] = texts
            elif field in columns:
                # A failed call keeps its logged message, and falls back to its status name.
                statuses = decode_dictionary(columns[field])
                messages = pc.coalesce(texts, statuses.cast(texts.type))
                columns[field] = pc.if_else(statuses.is_valid(), messages, None)
        return columns


def _build_output_ids(workload: Workload, drop_text: bool, hash_task_ids: bool) -> pa.Array:
    """Build the `id` column. With `hash_task_ids`, it has only derived ids."""
    tasks = workload.tasks
    # Without an id, a task's key is a hash of its prompt and labels, which `drop_text` changes.
    requires_id = np.full(len(tasks), drop_text)
    if hash_task_ids:
        workload = replace(workload, tasks=replace(tasks, explicit_id=None))
    return build_task_ids(workload, requires_id)


def _parse_flag_column(parser: ColumnParser, field: str) -> pa.Array:
    """Parse the boolean `field` as an array that is True where it is set, and otherwise null."""
    flags = parser.parse_flags(field)
    if flags is None:
        return build_flag_array(np.zeros(parser.batch.row_count, bool))
    return build_flag_array(flags == 1)


def _read_merged_calls(workload: Workload, fields: Sequence[str]) -> _CallsByLocator:
    """Read `fields` for the calls that were merged into a task from a different log record."""
    outcomes = workload.outcomes
    is_merged = outcomes.locator != workload.tasks.locator[outcomes.task]
    calls_by_locator = {}
    for locator, record in workload.record_reader.read_records(outcomes.locator[is_merged]):
        calls = (record, *_parse_nested_calls(record.get("outcomes")))
        calls_by_locator[locator] = [
            {field: call[field] for field in fields if field in call} for call in calls
        ]
    return calls_by_locator


class _CallTextLookup:
    """Looks up the text fields of the calls that belong to one batch of tasks."""

    def __init__(
        self, task_records: RawBatch, task_locators: Ints, merged_calls: _CallsByLocator
    ) -> None:
        """Index `task_records` by their ascending `task_locators`."""
        self._parser = ColumnParser.create_lenient(task_records)
        self._task_locators = task_locators
        self._merged_calls = merged_calls
        self._nested_calls_by_row: list[list[dict[str, Any]]] = []
        if "outcomes" in task_records.columns:
            outcome_lists = task_records.get_values("outcomes")
            self._nested_calls_by_row = list(map(_parse_nested_calls, outcome_lists))

    def get_texts(self, field: str, locators: Ints, positions: Ints) -> pa.Array:
        """Return the text of `field` for each call.

        Args:
            field: The name of a call's text field.
            locators: The locator of each call's log record.
            positions: Each call's position in its record. 0 is the top-level call.
        """
        # The modulo keeps an insertion point past the end in range for the comparison.
        last_index = len(self._task_locators) - 1
        row_indices = np.minimum(np.searchsorted(self._task_locators, locators), last_index)
        row_indices[self._task_locators[row_indices] != locators] = -1
        if (row_indices >= 0).all() and not positions.any():
            # Vectorized path: every call is the top-level call of a record in this batch.
            column = self._parser.parse_strings(field, extract_billable_text)
            if column is None:
                return make_null_strings(len(row_indices))
            return column.take(row_indices)

        top_level_values = self._parser.batch.get_values(field)
        texts = []
        for row_index, locator, position in zip(
            row_indices.tolist(), locators.tolist(), positions.tolist(), strict=True
        ):
            if row_index < 0:
                calls = self._merged_calls[locator]
            else:
                calls = [{field: top_level_values[row_index]}]
                if self._nested_calls_by_row:
                    calls += self._nested_calls_by_row[row_index]
            # Auxiliary calls from a usage object follow the listed calls, and have no text.
            value = calls[position].get(field) if position < len(calls) else None
            texts.append(None if value is None else extract_billable_text(value))
        return pa.array(texts, pa.large_string())


def _parse_nested_calls(outcomes: Any) -> list[dict[str, Any]]:
    """Parse a record's `outcomes` value as a list of calls keyed by native field name."""
    calls = decode_if_json(outcomes)
    if not isinstance(calls, list):
        return []
    return [{resolve_field_name(key): value for key, value in call.items()} for call in calls]
