"""Extract the validated call columns (tokens, cost, latency, score) from a raw batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Floats, Ints, iter_groups
from routecli.base.arrow import is_present, make_null_strings
from routecli.base.call_status import parse_error_status
from routecli.catalog.model_facts import find_model_facts
from routecli.catalog.rates import parse_region, parse_service_tier
from routecli.catalog.sources.genai_prices_source import strip_version_suffix
from routecli.catalog.token_counting import TokenizerName, count_tokens
from routecli.catalog.units import COUNT_FIELDS
from routecli.ingest.extract.column_parser import MAX_COUNT, ColumnParser
from routecli.ingest.extract.request_text import RequestTextReader
from routecli.ingest.extract.token_totals import (
    add_cache_tokens_to_input,
    apply_stated_totals,
    validate_token_subtotals,
)
from routecli.workload.chat.text import extract_billable_text
from routecli.workload.features import ResponseBatch, ResponseFeature
from routecli.workload.schema import (
    PURPOSES,
    CallPurpose,
    CallRecord,
    is_truncation_reason,
)
lazy from routecli.ingest.extract.text_answers import fill_text_output_tokens
lazy from routecli.workload.usage_objects import parse_usage_objects


def expand_usage_objects(parser: ColumnParser) -> dict[int, list[CallRecord]]:
    """Fill the token columns of `parser.batch` from its provider `usage` objects.

    Returns:
        The auxiliary calls (such as compactions) that the usage objects list, by row.
    """
    batch = parser.batch
    if "usage" not in batch.columns:
        return {}
    batch.columns["usage"] = parser.parse_json("usage", dict)
    try:
        usage_objects = batch.get_values("usage")
        usage = parse_usage_objects(usage_objects)
    except ValueError:
        # Parse one object at a time to reject the invalid rows, then parse the rest together.
        usage_objects = parser.parse_cells("usage", _validate_usage_object)
        usage = parse_usage_objects(usage_objects)
    own_costs = batch.get_values("cost_usd") if "is_charged" in usage.columns else []
    for field, column in usage.columns.items():
        if field == "is_charged":  # It describes only the cost in the usage object.
            rows = zip(column, own_costs, usage.columns["cost_usd"], strict=True)
            column = [flag if own in (None, stated) else None for flag, own, stated in rows]
        batch.fill_nulls(field, column)
    if "model" in batch.columns:
        fill_text_output_tokens(batch, usage_objects)
    return usage.auxiliary_calls


def _validate_usage_object(usage_object: Any) -> Any:
    """Return `usage_object`, or raise `ValueError` if it cannot be parsed."""
    parse_usage_objects([usage_object])
    return usage_object


def extract_call_columns(
    parser: ColumnParser,
    request_reader: RequestTextReader,
    task_rows: Ints,
    features: dict[str, ResponseFeature],
    logged_input_tokens: Floats | None = None,
) -> dict[str, Any]:
    """Extract one call from each row of `parser.batch`.

    Args:
        parser: The batch of calls.
        request_reader: The text of the tasks' requests, from which missing counts are computed.
        task_rows: For each call, its task's row in `request_reader` and `logged_input_tokens`.
        features: The response features to compute, by column name.
        logged_input_tokens: The input tokens that the log states for each task, or NaN.

    Returns:
        The columns by name. `input_tokens` and `output_tokens` are always present; other fields
        that the batch lacks are omitted.
    """
    columns = _parse_call_fields(parser)
    add_cache_tokens_to_input(columns)
    if (total_tokens := parser.parse_counts("total_tokens")) is not None:
        apply_stated_totals(columns, total_tokens)
    _fill_latency_from_timestamps(parser, columns)
    validate_token_subtotals(parser, columns)
    is_input_missing = np.isnan(columns.get("input_tokens", np.nan))
    _count_missing_tokens(parser, columns, request_reader, task_rows)
    if logged_input_tokens is not None:
        # A logged prompt is often only part of the request, so a logged count takes precedence
        # over a count of the text.
        counted_tokens = columns["input_tokens"]
        logged_tokens = logged_input_tokens[task_rows]
        is_answer = columns.get("purpose", 0) == PURPOSES.index(CallPurpose.ANSWER)
        use_logged = is_input_missing & is_answer & ~np.isnan(counted_tokens + logged_tokens)
        columns["input_tokens"] = np.where(use_logged, logged_tokens, counted_tokens)
    for name, feature in features.items():
        values = _compute_response_feature(feature, parser, columns, request_reader, task_rows)
        if values is not None:
            columns[name] = values
    return columns


def _parse_call_fields(parser: ColumnParser) -> dict[str, Any]:
    """Parse the call fields that `parser.batch` has."""
    columns: dict[str, Any] = {}
    for field in (*COUNT_FIELDS, "context_tokens", "requests"):
        columns[field] = parser.parse_counts(field)
    for field in ("cost_usd", "latency_ms", "weight", "sequential_max_sample", "cost_checkpoints"):
        columns[field] = parser.parse_numbers(field, MAX_COUNT)
    for field in ("score", "confidence"):
        columns[field] = parser.parse_numbers(field, max_value=1)
    for field in ("model", "context", "scored_by", "population", "reasoning_effort"):
        columns[field] = parser.parse_categorical(field)
    columns["tier"] = encode_enum_column(parser, "service_tier", parse_service_tier)
    columns["status"] = encode_enum_column(parser, "error", parse_error_status)
    columns["purpose"] = encode_enum_column(parser, "purpose", _parse_purpose)
    columns["region"] = encode_enum_column(parser, "inference_geo", parse_region)
    truncation_codes = encode_enum_column(parser, "finish_reason", is_truncation_reason)
    if truncation_codes is not None and truncation_codes.any():
        columns["is_truncated"] = truncation_codes == 1
    for field in ("selected", "is_total", "is_partial", "is_charged", "input_excludes_cache"):
        if (flags := parser.parse_flags(field)) is not None:
            columns[field] = flags == 1
    columns["check_passed"] = parser.parse_flags("check_passed")
    return {field: column for field, column in columns.items() if column is not None}


def encode_enum_column(
    parser: ColumnParser, field: str, parse_code: Callable[[str], int]
) -> Ints | None:
    """Map each value of `field` to `parse_code(value)`, and each null to 0.

    The rows for which `parse_code` raises `ValueError` are rejected.
    """
    labels = parser.parse_categorical(field)
    if labels is None:
        return None
    label_indices = labels.indices.fill_null(-1).to_numpy()
    codes = np.zeros(len(labels.dictionary) + 1, np.int16)  # Nulls index the extra last element.
    for index, name in enumerate(labels.dictionary.to_pylist()):
        try:
            codes[index] = parse_code(name)
        except ValueError as error:
            parser.reject_rows(label_indices == index, field, str(error))
    return np.asarray(codes[label_indices])


def _parse_purpose(name: str) -> int:
    if name.lower() not in PURPOSES:
        raise ValueError(f"is not one of {', '.join(PURPOSES)}")
    return PURPOSES.index(CallPurpose(name.lower()))


def _fill_latency_from_timestamps(parser: ColumnParser, columns: dict[str, Any]) -> None:
    """Set each missing `latency_ms` to `end_timestamp - timestamp`, unless that is negative."""
    if (end_s := parser.parse_timestamps_s("end_timestamp")) is None:
        return
    if (start_s := parser.parse_timestamps_s("timestamp")) is None:
        return
    elapsed_ms = np.round((end_s - start_s) * 1000, 3)
    logged_ms = columns.get("latency_ms", np.nan)
    use_elapsed = (elapsed_ms >= 0) & np.isnan(logged_ms)
    columns["latency_ms"] = np.where(use_elapsed, elapsed_ms, logged_ms)


def _count_missing_tokens(
    parser: ColumnParser,
    columns: dict[str, Any],
    request_reader: RequestTextReader,
    task_rows: Ints,
) -> None:
    """Fill the missing token counts in `columns` by tokenizing the request and response text."""
    row_count = parser.batch.row_count
    unknown_counts = np.full(row_count, np.nan)
    input_tokens: Floats = columns.get("input_tokens", unknown_counts).copy()
    output_tokens: Floats = columns.get("output_tokens", unknown_counts).copy()
    columns["input_tokens"] = input_tokens
    columns["output_tokens"] = output_tokens

    needs_input_count = np.isnan(input_tokens)
    needs_output_count = np.isnan(output_tokens)
    responses = None
    if needs_output_count.any():
        responses = parser.parse_strings("response", extract_billable_text)
    needs_output_count &= responses is not None and is_present(responses)
    models = columns.get("model")
    # A row with neither a model nor any output is a request without a call. Its count is part of
    # its derived id, which outcomes files store, only if its file has a `model` column.
    has_output = needs_output_count | ~np.isnan(output_tokens)
    if models is None:
        needs_input_count &= has_output
    elif models.null_count:
        request_rows = task_rows[needs_input_count & ~has_output & ~is_present(models)]
        if not np.isnan(request_reader.count_input_tokens(request_rows, None)).all():
            parser.read_context.require_single_file()
    if "purpose" in columns and "status" in columns:
        # A failed attempt without a count was not billed for the text of the request.
        is_attempt = columns["purpose"] == PURPOSES.index(CallPurpose.ATTEMPT)
        needs_input_count &= ~(is_attempt & (columns["status"] != 0))
    if not needs_input_count.any() and not needs_output_count.any():
        return

    if models is None:
        model_codes = np.full(row_count, -1)
    else:
        model_codes = models.indices.fill_null(-1).to_numpy()
    for model_code, rows in iter_groups(model_codes):
        tokenizer, scale = None, 1.0
        if models is not None and model_code >= 0:
            tokenizer, scale = _select_tokenizer(models.dictionary[model_code].as_py(), parser)
        input_rows = rows[needs_input_count[rows]]
        if len(input_rows):
            counts = request_reader.count_input_tokens(task_rows[input_rows], tokenizer)
            input_tokens[input_rows] = np.round(counts * scale)
        output_rows = rows[needs_output_count[rows]]
        if responses is not None and len(output_rows):
            response_texts = responses.take(output_rows).to_pylist()
            output_tokens[output_rows] = np.round(count_tokens(response_texts, tokenizer) * scale)
            if "reasoning_tokens" in columns:
                reasoning_tokens = columns["reasoning_tokens"][output_rows]
                output_tokens[output_rows] += np.nan_to_num(reasoning_tokens)


def _select_tokenizer(model_name: str, parser: ColumnParser) -> tuple[TokenizerName | None, float]:
    """Return the tokenizer and token scale of `model_name`, from the user's entry if it has one."""
    user_tokenizers = parser.read_context.options.user_tokenizers
    lower_name = model_name.lower()
    unprefixed_name = lower_name.rpartition("/")[2]
    for name in (lower_name, unprefixed_name, strip_version_suffix(unprefixed_name)):
        if name in user_tokenizers:
            return user_tokenizers[name]
    facts = find_model_facts(model_name)
    return facts.tokenizer, facts.token_scale


def _compute_response_feature(
    feature: ResponseFeature,
    parser: ColumnParser,
    columns: dict[str, Any],
    request_reader: RequestTextReader,
    task_rows: Ints,
) -> pa.Array | None:
    """Compute `feature` for the calls that have its purpose, with null for the other calls.

    Returns None if there is no such call, or the batch has no response fields.
    """
    purposes = columns.get("purpose", np.zeros(parser.batch.row_count))
    has_purpose = purposes == PURPOSES.index(CallPurpose(feature.purpose))
    responses = parser.parse_strings("response", extract_billable_text)
    finish_reasons = parser.parse_strings("finish_reason")
    if not has_purpose.any() or (responses is None and finish_reasons is None):
        return None
    rows = np.flatnonzero(has_purpose)
    nulls = make_null_strings(len(rows))
    response_batch = ResponseBatch(
        nulls if responses is None else responses.take(rows),
        nulls if finish_reasons is None else finish_reasons.take(rows),
        request_reader.get_prompts(task_rows[rows]) if feature.requires_prompt else nulls,
    )
    value_indices = pa.array(np.cumsum(has_purpose) - 1, mask=~has_purpose)
    return pa.array(feature.compute_values(response_batch)).take(value_indices)
