"""Flatten user-defined keys into label columns such as `metadata.team`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from routecli.base.call_type import CALL_TYPES
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.extract.metadata_limit import SparseRows, build_overflow_column
from routecli.ingest.extract.rare_keys import MAX_UNCONDITIONAL_COLUMNS, find_rare_keys
from routecli.ingest.raw_batch import RawBatch
from routecli.workload.features import ScanRequirements
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.schema import METADATA_ALIAS_FIELDS, METADATA_PREFIX, to_metadata_field

_MAX_NESTING_DEPTH = 4  # A more deeply nested object is kept as one JSON value.


def extract_metadata_columns(
    parser: ColumnParser, requirements: ScanRequirements
) -> dict[str, pa.Array]:
    """Return the metadata fields that `requirements` selects, as categorical columns.

    Nested objects are flattened into dotted field names, which modifies `parser.batch`. With
    `include_all_metadata`, the rare keys of a batch that has very many go to `OVERFLOW_FIELD`.
    """
    if not requirements.metadata_fields and not requirements.include_all_metadata:
        return {}
    batch = parser.batch
    flattener = _MetadataFlattener(batch, requirements)
    for field, column in list(batch.columns.items()):
        may_hold_objects = isinstance(column, list) or pa.types.is_struct(column.type)
        if not may_hold_objects or not requirements.requires_metadata_field(field):
            continue
        values = batch.get_values(field)
        if dict in set(map(type, values)):
            del batch.columns[field]
            flattener.flatten_field(field, values)
    if "metadata" in batch.columns:
        flattener.flatten_objects("", parser.parse_json("metadata", dict))
    flattener.add_aliases()

    fields: Iterable[str] = requirements.metadata_fields
    if requirements.include_all_metadata:
        fields = filter(requirements.requires_metadata_field, batch.columns)
    columns = {field: parser.parse_categorical(field) for field in fields if field in batch.columns}
    if sparse_rows := flattener.parse_rare_values():
        columns[OVERFLOW_FIELD] = build_overflow_column(sparse_rows, batch.row_count)
    return columns


class _MetadataFlattener:
    """Adds the nested metadata of a batch to its columns, and collects the values of rare keys."""

    def __init__(self, batch: RawBatch, requirements: ScanRequirements) -> None:
        self._batch = batch
        self._requirements = requirements
        self._rare_values: list[tuple[int, str, Any]] = []  # A row, a field and its value.

    def add_aliases(self) -> None:
        """Fill the nulls of each requested `metadata.FIELD` from the batch's column `FIELD`."""
        batch = self._batch
        named_requirements = replace(self._requirements, include_all_metadata=False)
        for field in METADATA_ALIAS_FIELDS:
            alias = METADATA_PREFIX + field
            if field not in batch.columns:
                continue
            if named_requirements.requires_metadata_field(alias):
                self.flatten_field(alias, batch.get_values(field))
            elif field == "call_type" and self._requirements.include_all_metadata:
                # The `call_type` label keeps only the standard names, so others would be lost.
                names = [None if name in CALL_TYPES else name for name in batch.get_values(field)]
                if any(names):
                    self.flatten_field(alias, names)

    def flatten_field(self, field: str, values: list[Any]) -> None:
        """Store the scalars of `values` in the column `field`, and its objects in `field.KEY`."""
        if field.count(".") <= _MAX_NESTING_DEPTH and dict in map(type, values):
            self.flatten_objects(f"{field}.", values)
            values = [None if type(value) is dict else value for value in values]
            if values.count(None) == len(values):
                return
        self._batch.fill_nulls(field, values)

    def flatten_objects(self, prefix: str, values: list[Any]) -> None:
        """Add a column `prefix + key` for each required key of the objects in `values`."""
        objects = [value if type(value) is dict else {} for value in values]
        keys = dict.fromkeys(chain.from_iterable(objects))
        rare_keys: set[str] = set()
        column_count = len(self._batch.columns) + len(keys)
        if self._requirements.include_all_metadata and column_count > MAX_UNCONDITIONAL_COLUMNS:
            rare_keys = find_rare_keys(objects)
            self._collect_rare_values(prefix, objects, rare_keys)
        for key in keys:
            if key in rare_keys:
                continue
            field = to_metadata_field(prefix + key)
            if self._requirements.requires_metadata_field(field):
                self.flatten_field(field, [json_object.get(key) for json_object in objects])

    def parse_rare_values(self) -> SparseRows:
        """Convert the values of the rare keys to labels, exactly as a column's are converted."""
        if not self._rare_values:
            return {}
        values = [value for _, _, value in self._rare_values]
        value_batch = RawBatch({"value": values}, len(values), str)
        labels = ColumnParser.create_lenient(value_batch).parse_categorical("value")
        assert labels is not None
        sparse_rows: SparseRows = {}
        label_list = labels.cast(pa.large_string()).to_pylist()
        for (row, field, _), label in zip(self._rare_values, label_list, strict=True):
            if label is not None:
                key = field.removeprefix(METADATA_PREFIX)
                sparse_rows.setdefault(row, {}).setdefault(key, label)
        return sparse_rows

    def _collect_rare_values(
        self, prefix: str, objects: list[dict[str, Any]], rare_keys: set[str]
    ) -> None:
        for row, json_object in enumerate(objects):
            for key, value in json_object.items():
                if key in rare_keys:
                    scalars = _iter_scalars(to_metadata_field(prefix + key), value)
                    self._rare_values += [(row, field, scalar) for field, scalar in scalars]


def _iter_scalars(field: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the fields and values into which the one `value` of `field` is flattened."""
    if type(value) is dict and field.count(".") <= _MAX_NESTING_DEPTH:
        for key, child in value.items():
            yield from _iter_scalars(to_metadata_field(f"{field}.{key}"), child)
    else:
        yield field, value
