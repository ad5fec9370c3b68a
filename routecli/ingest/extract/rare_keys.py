"""Keep the time and memory of a log with very many keys proportional to the values present."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from routecli.base.json_codec import decode_if_json
from routecli.ingest.extract.column_parser import is_null_cell
from routecli.workload.schema import METADATA_PREFIX
lazy from routecli.ingest.extract.column_mapping import is_mapped_header, resolve_field_name

# Up to this many keys each get a column, however rare they are.
MAX_UNCONDITIONAL_COLUMNS = 200
MAX_COLUMNS = 1000
_MIN_ROW_SHARE = 0.01
# The native reader takes Cohere's token counts from this top-level key.
_RESERVED_KEYS = {"meta"}


def select_frequent_keys(row_counts: Mapping[str, int], total_row_count: int) -> set[str]:
    """Select the keys that get a column, given the number of rows that have each key."""
    min_row_count = _MIN_ROW_SHARE * total_row_count
    frequent_keys = [key for key, count in row_counts.items() if count >= min_row_count]
    frequent_keys.sort(key=lambda key: (-row_counts[key], key))
    return set(frequent_keys[:MAX_COLUMNS])


def find_rare_keys(objects: Sequence[Iterable[str]]) -> set[str]:
    """Return the keys of `objects` that are too rare to get a column."""
    row_counts = Counter(chain.from_iterable(objects))
    return row_counts.keys() - select_frequent_keys(row_counts, len(objects))


def nest_rare_keys(
    rows: Sequence[dict[str, Any]], keys: Collection[str], column_map: Mapping[str, str]
) -> list[str]:
    """Move the rare unrecognized `keys` of `rows` into each row's `metadata`, in place.

    Both spellings give the same metadata field, but a top-level key costs a column.

    Args:
        rows: Native records, whose keys are not yet normalized.
        keys: The distinct keys of `rows` that the caller reads.
        column_map: The `--map` pairs. The keys that they read are not moved.

    Returns:
        The keys to read instead of `keys`.
    """
    if len(keys) <= MAX_UNCONDITIONAL_COLUMNS or "metadata" in column_map:
        return list(keys)
    fields_by_key = {key: resolve_field_name(key) for key in keys}
    metadata_key = next((key for key in keys if fields_by_key[key] == "metadata"), "metadata")
    moved_keys = {
        key
        for key in (find_rare_keys(rows) - _RESERVED_KEYS) & fields_by_key.keys()
        if fields_by_key[key].startswith(METADATA_PREFIX) and not is_mapped_header(key, column_map)
    }
    if not moved_keys:
        return list(keys)
    for row in rows:
        metadata = decode_if_json(row.get(metadata_key))
        moved_values = {
            key: value for key, value in row.items() if key in moved_keys and value is not None
        }
        if is_null_cell(metadata):
            metadata = {}
        # A value that is not an object is left for the parser to reject.
        if moved_values and isinstance(metadata, dict):
            # The top-level value comes first and is not replaced, so that it takes precedence.
            row[metadata_key] = moved_values | metadata | moved_values
    return list(dict.fromkeys([*(key for key in keys if key not in moved_keys), metadata_key]))


def drop_unknown_keys(calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Remove the keys of nested `calls` that name no field, if there are very many keys."""
    keys = set(chain.from_iterable(calls))
    if len(keys) <= MAX_UNCONDITIONAL_COLUMNS:
        return calls
    known_keys = {key for key in keys if not resolve_field_name(key).startswith(METADATA_PREFIX)}
    return [{key: value for key, value in call.items() if key in known_keys} for call in calls]
