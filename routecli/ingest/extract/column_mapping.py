"""Map a file's column headers to schema fields: by name, by a known synonym, or by `--map`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from routecli.base.errors import InputError
from routecli.base.identifiers import to_snake_case
from routecli.base.json_codec import decode_if_json
from routecli.ingest.raw_batch import RawBatch, RawColumn, to_value_list
from routecli.ingest.read_context import ReadContext
from routecli.workload.schema import RECORD_FIELDS, to_metadata_field

# Anthropic's names for cached tokens, which its `input_tokens` excludes.
_ANTHROPIC_CACHE_HEADERS = frozenset({"cache_read_input_tokens", "cache_creation_input_tokens"})
# In order of precedence. A synonym fills the nulls that the field's own column leaves.
_SYNONYMS_BY_FIELD = frozendict(
    input_tokens=(
        *("prompt_tokens", "tokens_in", "tokens_input", "tokens_prompt", "in_tokens"),
        *("input_token_count", "prompt_token_count", "num_input_tokens", "num_prompt_tokens"),
        *("total_input_tokens", "total_prompt_tokens"),
    ),
    output_tokens=(
        *("completion_tokens", "tokens_out", "tokens_output", "tokens_completion", "out_tokens"),
        *("output_token_count", "completion_token_count", "num_output_tokens"),
        *("num_completion_tokens", "total_output_tokens", "total_completion_tokens"),
        *("response_tokens", "generated_tokens"),
    ),
    total_tokens=("tokens_used", "tokens_total", "total_token_count"),
    cache_read_tokens=(
        "cached_tokens",
        "input_cached_tokens",
        "cached_input_tokens",
        "cache_read_input_tokens",
        "cached_prompt_tokens",
        "tokens_cached",
    ),
    cache_write_tokens=("cache_creation_input_tokens",),
    usage=("usage_metadata",),
    timestamp=("created_at", "datetime", "start_time", "ts", "date", "day", "time"),
    conversation=("conversation_id", "session_id"),
    model=("model_name", "model_version"),
    cost_usd=(
        *("cost", "spend", "total_cost_usd", "total_cost", "spend_usd", "amount_usd"),
        *("estimated_cost_usd", "estimated_cost", "price_usd", "price"),
    ),
    requests=("num_model_requests", "num_requests", "n_requests", "request_count", "api_requests"),
    role=("task_role",),
    priority=("task_priority",),
)
# The next three are keyed by `_get_header_key`.
_SCHEMA_FIELDS = {field.replace("_", ""): field for field in RECORD_FIELDS}
_SYNONYM_FIELDS = {
    synonym.replace("_", ""): field
    for field, synonyms in _SYNONYMS_BY_FIELD.items()
    for synonym in synonyms
}
_SYNONYM_RANKS = {key: rank for rank, key in enumerate(_SYNONYM_FIELDS, start=1)}
# Flattening an API response with pandas gives headers such as `usage.prompt_tokens`.
_USAGE_PREFIX = re.compile(r"^usage\.(\w+_details\.)?(?=\w+_tokens$)")
_TIME_OF_DAY = re.compile(r"\d?\d:\d\d")


@lru_cache(maxsize=4096)
def _get_header_key(header: str) -> str:
    """Normalize `header` for comparison: lower case, no word separators and no `usage.` prefix."""
    return _USAGE_PREFIX.sub("", to_snake_case(header)).replace("_", "")


@lru_cache(maxsize=4096)
def resolve_field_name(header: str) -> str:
    """Return the schema field that `header` names, or else its `metadata.` field."""
    key = _get_header_key(header)
    return _SCHEMA_FIELDS.get(key) or _SYNONYM_FIELDS.get(key) or to_metadata_field(header)


@lru_cache(maxsize=4096)
def _normalize_path(path: str) -> str:
    """Convert each segment of the dotted `path` to snake case."""
    return ".".join(map(to_snake_case, path.split(".")))


def is_synonym(header: str) -> bool:
    """Return whether `header` resolves to a schema field, but is not that field's own name."""
    field = resolve_field_name(header)
    return field != header and field in RECORD_FIELDS


def is_mapped_header(header: str, column_map: Mapping[str, str]) -> bool:
    """Return whether `column_map` reads the column `header`, or a value nested in it."""
    prefix = f"{_normalize_path(header)}."
    return any(f"{_normalize_path(column)}.".startswith(prefix) for column in column_map.values())


def find_schema_fields(headers: Iterable[str], column_map: Mapping[str, str]) -> set[str]:
    """Return the schema fields that `headers` provide, by name or through `column_map`."""
    fields = set()
    for header in headers:
        fields.add(resolve_field_name(header))
        for field, column in column_map.items():
            if is_mapped_header(header, {field: column}):
                fields.add(field)
    return fields.intersection(RECORD_FIELDS)


def normalize_column_names(batch: RawBatch, read_context: ReadContext | None = None) -> None:
    """Rename the columns of `batch` to field names, in place. `read_context` supplies `--map`."""
    mapped_columns: dict[str, RawColumn] = {}
    mapped_headers: set[str] = set()
    if read_context:
        mapped_columns = extract_mapped_columns(batch, read_context)
        column_map = read_context.options.column_map
        # A score can also be the check, so mapping `check_passed` reassigns no column.
        reassigning_fields = mapped_columns.keys() - {"check_passed"}
        mapped_headers = {to_snake_case(column_map[field]) for field in reassigning_fields}
    _merge_date_and_time_columns(batch)

    columns_by_header = batch.columns
    batch.columns = {}
    first_header_by_field: dict[str, str] = {}
    for header in sorted(columns_by_header, key=_get_header_rank):
        field = resolve_field_name(header)
        key = _get_header_key(header)
        # A column that `--map` assigns to one field no longer fills the field of its own name.
        is_reassigned = to_snake_case(header) in mapped_headers and field in RECORD_FIELDS
        if field in mapped_columns or not key or is_reassigned:
            continue
        column = columns_by_header[header]
        first_header = first_header_by_field.setdefault(field, header)
        if first_header != header and _get_header_key(first_header) == key:
            _reject_conflicting_values(batch, field, first_header, header, column)
        batch.fill_nulls(field, column)
    batch.columns |= mapped_columns
    if _uses_anthropic_cache_headers(first_header_by_field):
        batch.columns["input_excludes_cache"] = [True] * batch.row_count


def _get_header_rank(header: str) -> int:
    """Return the precedence of `header`: 0 for a field's own name, and higher for synonyms."""
    return _SYNONYM_RANKS.get(_get_header_key(header), 0)


def extract_mapped_columns(batch: RawBatch, read_context: ReadContext) -> dict[str, RawColumn]:
    """Return the columns of `batch` that `--map` names, by field, and record which were found."""
    diagnostics = read_context.diagnostics
    mapped_columns = {}
    for field, path in read_context.options.column_map.items():
        column = _find_column(batch, path)
        if column is None:
            diagnostics.available_headers |= dict.fromkeys(batch.columns)
        else:
            mapped_columns[field] = column
            if field not in diagnostics.mapped_fields:
                diagnostics.mapped_fields += (field,)
    return mapped_columns


def map_record_columns(
    batch: RawBatch, source_rows: Sequence[Any], read_context: ReadContext
) -> dict[str, RawColumn]:
    """Return the `--map` columns by field, from `batch` or else from its `source_rows`.

    `source_rows` has the decoded row that each record of `batch` was converted from.
    """
    objects = [row if isinstance(row, dict) else {} for row in source_rows]
    source_batch = RawBatch.from_records(objects, batch.format_location)
    source_columns = extract_mapped_columns(source_batch, read_context)
    return source_columns | extract_mapped_columns(batch, read_context)


def _find_column(batch: RawBatch, path: str) -> RawColumn | None:
    """Return the column named `path`, or the values at that dotted path inside a JSON column."""
    if path in batch.columns:  # `Cost` and `Cost ($)` are equal in snake case.
        return batch.columns[path]
    path = _normalize_path(path)
    for header, column in batch.columns.items():
        if _normalize_path(header) == path:
            return column
    for header in batch.columns:
        prefix = f"{_normalize_path(header)}."
        if path.startswith(prefix):
            nested_path = path.removeprefix(prefix)
            values = [_get_nested_value(value, nested_path) for value in batch.get_values(header)]
            if any(value is not None for value in values):
                return values
    return None


def _get_nested_value(value: Any, path: str) -> Any:
    """Follow `path`, of snake-case keys and array indices, into `value`. None if it is absent."""
    value = decode_if_json(value)
    if not isinstance(value, dict | list):
        return None
    children: Iterable[tuple[Any, Any]]
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        name = _normalize_path(str(key))  # A key may itself contain dots.
        if path == name:
            return child
        if path.startswith(f"{name}."):
            nested_value = _get_nested_value(child, path.removeprefix(f"{name}."))
            if nested_value is not None:
                return nested_value
    return None


def _merge_date_and_time_columns(batch: RawBatch) -> None:
    """Append the time of day in a `time` column to the values of the `date` column."""
    headers_by_key = {_get_header_key(header): header for header in batch.columns}
    if "date" not in headers_by_key or "time" not in headers_by_key:
        return
    dates = batch.get_values(headers_by_key["date"])
    times = batch.get_values(headers_by_key["time"])
    batch.columns[headers_by_key["date"]] = [
        f"{date} {time}" if date and _TIME_OF_DAY.match(str(time)) else date
        for date, time in zip(dates, times, strict=True)
    ]


def _reject_conflicting_values(
    batch: RawBatch, field: str, first_header: str, second_header: str, second_column: RawColumn
) -> None:
    """Raise `InputError` if a row has different values under two spellings of one header."""
    value_pairs = zip(batch.get_values(field), to_value_list(second_column), strict=True)
    for row, (first_value, second_value) in enumerate(value_pairs):
        if first_value is not None and second_value is not None and first_value != second_value:
            raise InputError(
                f"{batch.format_location(row)}: {first_header!r} and {second_header!r} both map "
                f"to the field {field}, and their values differ. Remove one of them."
            )


def _uses_anthropic_cache_headers(header_by_field: Mapping[str, str]) -> bool:
    """Return whether the headers are Anthropic's, whose `input_tokens` excludes cached tokens."""

    def get_header(field: str) -> str:
        return to_snake_case(header_by_field.get(field, "")).removeprefix("usage.")

    cache_headers = {get_header("cache_read_tokens"), get_header("cache_write_tokens")}
    has_anthropic_header = bool(cache_headers & _ANTHROPIC_CACHE_HEADERS)
    return has_anthropic_header and get_header("input_tokens") == "input_tokens"
