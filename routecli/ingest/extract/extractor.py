"""Convert a raw batch to two Arrow tables without text: one of tasks and one of their calls."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Floats, HashKeys, Ints
from routecli.base.arrow import is_present, make_null_strings, match_regexes
from routecli.base.identifiers import normalize_label
from routecli.base.json_codec import decode_if_json
from routecli.ingest.extract.call_columns import (
    encode_enum_column,
    expand_usage_objects,
    extract_call_columns,
)
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.extract.metadata_columns import extract_metadata_columns
from routecli.ingest.extract.rare_keys import drop_unknown_keys
from routecli.ingest.extract.record_limits import (
    MAX_DEPENDENCIES_PER_TASK,
    MAX_OUTCOMES_PER_TASK,
    OUTCOME_LIMIT_MESSAGE,
)
from routecli.ingest.extract.request_text import RequestTextReader
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.workload.features import (
    PromptContains,
    PromptFeature,
    PromptMatches,
)
from routecli.workload.keyword_search import match_keyword_lists
from routecli.workload.prefix_hashes import PrefixHashes
from routecli.workload.schema import (
    AUXILIARY_PURPOSES,
    LABEL_FIELDS,
    PURPOSES,
    SPAN_KINDS,
    CallPurpose,
    CallRecord,
)
from routecli.workload.task_keys import hash_row_contents, hash_task_ids
lazy from routecli.ingest.extract.column_mapping import is_synonym, normalize_column_names


def extract_tables(
    batch: RawBatch, locators: Ints, extraction_plan: ExtractionPlan, read_context: ReadContext
) -> ExtractedTables:
    """Validate `batch` and extract its tasks and calls. Invalid rows go to `read_context`."""
    parser = ColumnParser(batch, read_context)
    auxiliary_calls = expand_usage_objects(parser)
    request_reader = RequestTextReader(parser)
    rows = np.arange(batch.row_count, dtype=np.int32)
    call_columns = extract_call_columns(
        parser, request_reader, rows, extraction_plan.response_features
    )
    task_columns = _extract_task_columns(parser, request_reader, call_columns, extraction_plan)
    task_columns["locator"] = locators

    calls = pa.table({**call_columns, "task": rows})
    input_tokens = call_columns["input_tokens"]
    has_call = _find_rows_with_call(call_columns)
    if not has_call.all():
        calls = calls.filter(has_call)
        # For a row without a call, the logged count of an outcome precedes a count of the text.
        logged_tokens = parser.parse_counts("input_tokens")
        is_logged = logged_tokens is not None and ~np.isnan(logged_tokens)
        input_tokens = np.where(has_call | is_logged, input_tokens, np.nan)
    nested_calls = _extract_nested_calls(
        parser, auxiliary_calls, request_reader, input_tokens, extraction_plan
    )
    if nested_calls is not None:
        calls = pa.concat_tables([calls, nested_calls], promote_options="default")
        calls = calls.take(np.argsort(calls["task"].to_numpy(), kind="stable"))
    task_columns["input_tokens"] = _fill_task_input_tokens(input_tokens, calls, request_reader)
    return ExtractedTables(pa.table(task_columns), calls).filter_tasks(~parser.is_rejected)


def extract_optional_columns(
    batch: RawBatch, locators: Ints, extraction_plan: ExtractionPlan, read_context: ReadContext
) -> ExtractedTables:
    """Extract only the metadata and prompt features of `batch`, with no calls."""
    parser = ColumnParser(batch, read_context)
    columns = _compute_optional_columns(parser, RequestTextReader(parser), extraction_plan)
    no_calls = pa.table({"task": np.empty(0, np.int32)})
    tables = ExtractedTables(pa.table({**columns, "locator": locators}), no_calls)
    return tables.filter_tasks(~parser.is_rejected)


def _compute_optional_columns(
    parser: ColumnParser, request_reader: RequestTextReader, extraction_plan: ExtractionPlan
) -> dict[str, Any]:
    """Compute the metadata and prompt features of `extraction_plan` that the batch has."""
    columns: dict[str, Any] = extract_metadata_columns(parser, extraction_plan.requirements)
    prompts = request_reader.prompts or make_null_strings(parser.batch.row_count)
    columns |= _compute_prompt_features(prompts, extraction_plan)
    for name, feature in extraction_plan.features.items():
        if isinstance(feature, PrefixHashes):
            columns[name] = request_reader.compute_prefix_hashes()
    return {name: column for name, column in columns.items() if column is not None}


def _find_rows_with_call(call_columns: dict[str, Any]) -> Bools:
    """Return a mask of the rows that have output tokens, a model or a cost at the top level."""
    has_call: Bools = ~np.isnan(call_columns["output_tokens"])
    if "model" in call_columns:
        has_call |= is_present(call_columns["model"])
    if "cost_usd" in call_columns:
        has_call |= call_columns["cost_usd"] > 0
    return has_call


def _extract_task_columns(
    parser: ColumnParser,
    request_reader: RequestTextReader,
    call_columns: dict[str, Any],
    extraction_plan: ExtractionPlan,
) -> dict[str, Any]:
    """Parse the task fields that `parser.batch` has, and compute task keys and prompt features."""
    prompts = request_reader.prompts
    columns: dict[str, Any] = {
        "id": parser.parse_trimmed_strings("id"),
        "time_s": parser.parse_timestamps_s("timestamp"),
        "tools": request_reader.tool_counts,
        "leaf": parser.parse_flags("leaf"),
    }
    for field in LABEL_FIELDS:
        columns[field] = parser.parse_categorical(field)
    columns |= request_reader.compute_length_columns()
    columns |= _extract_link_columns(parser)
    columns |= _compute_optional_columns(parser, request_reader, extraction_plan)
    if (is_provider_id := parser.parse_flags("is_provider_id")) is not None:
        columns["is_provider_id"] = is_provider_id == 1
    if "depends_on" in parser.batch.columns:
        dependency_ids = parser.parse_cells("depends_on", _parse_id_list)
        columns["depends_on"] = pa.array(dependency_ids, pa.list_(pa.string()))
    columns["key"] = _compute_task_keys(columns, call_columns, prompts, parser.batch.row_count)
    return {name: column for name, column in columns.items() if column is not None}


def _compute_task_keys(
    task_columns: dict[str, Any],
    call_columns: dict[str, Any],
    prompts: pa.Array | None,
    row_count: int,
) -> HashKeys:
    """Hash each task's `id`, or its contents if it has no `id`."""
    ids = task_columns["id"]
    if ids is not None and not ids.null_count:
        return hash_task_ids(ids)
    content_columns = [
        task_columns["time_s"],
        task_columns["conversation"],
        task_columns["category"],
        prompts,
        call_columns.get("model"),
        call_columns["input_tokens"],
        call_columns["output_tokens"],
    ]
    content_keys = hash_row_contents(content_columns, row_count)
    if ids is None:
        return content_keys
    return np.where(is_present(ids), hash_task_ids(ids), content_keys)


def _extract_link_columns(parser: ColumnParser) -> dict[str, Any]:
    """Extract the columns that relate a record to others. Ids are hashed, with 0 for null."""
    columns: dict[str, Any] = {}
    for field in ("call_id", "request_id", "retry_scope", "span", "parent_span", "emitter"):
        if (ids := parser.parse_trimmed_strings(field)) is not None:
            columns[field] = hash_task_ids(ids) * is_present(ids)
    # Null is encoded as 0, so the index is shifted: after the subtraction, -1 means no span.
    kind_codes = encode_enum_column(parser, "span_kind", lambda name: SPAN_KINDS.index(name) + 1)
    if kind_codes is not None:
        null_ids = np.zeros(parser.batch.row_count, np.uint64)
        columns.setdefault("span", null_ids)
        columns.setdefault("parent_span", null_ids)
        columns["span_kind"] = kind_codes - 1
        columns["trace"] = parser.parse_categorical("trace")
    return columns


def _parse_id_list(value: Any) -> list[str]:
    """Parse `value` as a JSON array of ids, or as ids separated by `,`, `;` or `|`."""
    value = decode_if_json(value)
    ids = value
    if not isinstance(value, list):
        ids = re.split(r"[,;|]", normalize_label(value), maxsplit=MAX_DEPENDENCIES_PER_TASK)
    if len(ids) > MAX_DEPENDENCIES_PER_TASK:
        raise ValueError(f"exceeds the limit of {MAX_DEPENDENCIES_PER_TASK:,} ids per task")
    return [task_id for task_id in map(normalize_label, ids) if task_id]


def _compute_prompt_features(prompts: pa.Array, extraction_plan: ExtractionPlan) -> dict[str, Any]:
    """Compute the plan's prompt features. All regexes, and all keyword lists, match together."""
    features = extraction_plan.features.items()
    patterns = {
        name: feature.pattern for name, feature in features if isinstance(feature, PromptMatches)
    }
    pattern_matches = match_regexes(prompts, list(patterns.values()))
    columns = dict(zip(patterns, pattern_matches, strict=True))

    keyword_lists = {
        name: feature.keywords for name, feature in features if isinstance(feature, PromptContains)
    }
    keyword_matches = match_keyword_lists(prompts, list(keyword_lists.values()))
    columns |= {name: keyword_matches[keywords] for name, keywords in keyword_lists.items()}

    for name, feature in features:
        if isinstance(feature, PromptFeature) and name not in columns:
            values = feature.compute_values(prompts)
            if isinstance(values, np.ndarray) and values.ndim == 2:
                values = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            columns[name] = values
    return columns


def _extract_nested_calls(
    parser: ColumnParser,
    auxiliary_calls: dict[int, list[CallRecord]],
    request_reader: RequestTextReader,
    input_tokens: Floats,
    extraction_plan: ExtractionPlan,
) -> pa.Table | None:
    """Extract the calls in each row's `outcomes` and `auxiliary_calls`, or return None.

    `input_tokens` is the count of each row's top-level call. An invalid call rejects its row.
    """
    batch = parser.batch
    if "outcomes" not in batch.columns and not auxiliary_calls:
        return None
    calls, call_rows, positions = _flatten_nested_calls(parser, auxiliary_calls)
    if not calls:
        return None
    calls = drop_unknown_keys(calls)
    call_batch = RawBatch.from_records(calls, lambda index: batch.format_location(call_rows[index]))
    call_batch.has_decimal_comma = batch.has_decimal_comma
    if any(map(is_synonym, call_batch.columns)):
        # The spelling of the keys decides whether `input_tokens` includes the cached tokens.
        parser.read_context.require_single_file()
    normalize_column_names(call_batch)
    call_parser = ColumnParser(call_batch, parser.read_context)
    expand_usage_objects(call_parser)

    # `input_tokens` includes cached tokens, but also counts computed from text. Mask those out.
    logged_input_tokens = parser.parse_counts("input_tokens")
    if logged_input_tokens is not None:
        logged_input_tokens = np.where(np.isnan(logged_input_tokens), np.nan, input_tokens)
    task_rows = np.array(call_rows, np.int32)
    features = extraction_plan.response_features
    columns = extract_call_columns(
        call_parser, request_reader, task_rows, features, logged_input_tokens
    )
    _reject_calls_without_model(call_parser, columns)
    parser.is_rejected[task_rows[call_parser.is_rejected]] = True
    return pa.table({**columns, "task": task_rows, "position": np.array(positions, np.int32)})


def _flatten_nested_calls(
    parser: ColumnParser, auxiliary_calls: dict[int, list[CallRecord]]
) -> tuple[list[dict[str, Any]], list[int], list[int]]:
    """Return all nested calls, the row of each, and its one-based position within that row."""
    models = parser.batch.get_values("model")
    calls = []
    call_rows = []
    positions = []
    for row, outcomes in enumerate(parser.parse_json("outcomes", list)):
        row_calls = list(outcomes or ())
        if len(row_calls) > MAX_OUTCOMES_PER_TASK:
            parser.reject_row(row, OUTCOME_LIMIT_MESSAGE)
            continue
        for auxiliary_call in auxiliary_calls.get(row, ()):
            row_calls.append(auxiliary_call | {"model": auxiliary_call["model"] or models[row]})
        for position, call in enumerate(row_calls, start=1):
            if not isinstance(call, dict):
                parser.reject_row(row, f"item {position} of `outcomes` is not a JSON object")
                continue
            calls.append(call)
            call_rows.append(row)
            positions.append(position)
    return calls, call_rows, positions


def _reject_calls_without_model(call_parser: ColumnParser, columns: dict[str, Any]) -> None:
    """Reject the nested calls that have no `model`, except auxiliary calls."""
    if "model" in columns:
        has_model = is_present(columns["model"])
    else:
        has_model = np.zeros(call_parser.batch.row_count, bool)
    for row in np.flatnonzero(~has_model).tolist():
        is_auxiliary_call = (
            "purpose" in columns and PURPOSES[columns["purpose"][row]] in AUXILIARY_PURPOSES
        )
        if not is_auxiliary_call:
            call_parser.reject_row(row, "an item of `outcomes` has no `model`")


def _fill_task_input_tokens(
    input_tokens: Floats, calls: pa.Table, request_reader: RequestTextReader
) -> Floats:
    """Fill each NaN of `input_tokens` from the task's first answer call, or else from its text."""
    task_tokens = input_tokens.copy()
    if not np.isnan(task_tokens).any():
        return task_tokens
    task_rows = calls["task"].to_numpy()
    call_tokens = calls["input_tokens"].to_numpy()
    is_source = np.isnan(task_tokens[task_rows]) & ~np.isnan(call_tokens)
    if "purpose" in calls.column_names:
        is_source &= calls["purpose"].fill_null(0).to_numpy() == PURPOSES.index(CallPurpose.ANSWER)
    # The last assignment to an index wins, so reversing selects each task's first call.
    task_tokens[task_rows[is_source][::-1]] = call_tokens[is_source][::-1]
    uncounted_rows = np.flatnonzero(np.isnan(task_tokens))
    task_tokens[uncounted_rows] = request_reader.count_input_tokens(uncounted_rows, None)
    return task_tokens
