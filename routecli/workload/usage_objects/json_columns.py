"""A columnar view of a batch of usage objects. Every array has one element per object."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Floats
from routecli.base.identifiers import to_snake_case
from routecli.workload.schema import CallRecord

type Counts = dict[str, Floats]  # By native field name.

EMPTY_OBJECT: dict[str, Any] = {}


class JsonObjectColumns:
    """A columnar view of JSON objects. Paths are dotted snake_case, and match keys in any case."""

    def __init__(self, objects: Sequence[Mapping[str, Any]]) -> None:
        self.objects = objects
        self._keys_by_name: dict[str, list[str]] = {}
        for key in set().union(*objects):
            self._keys_by_name.setdefault(to_snake_case(key), []).append(key)
        self._nested_views: dict[str, JsonObjectColumns] = {}
        self._numbers_by_path: dict[str, Floats | None] = {}

    def get_values(self, path: str) -> list[Any] | None:
        """Return each object's value at `path`, or None if no object has that path."""
        name, _, nested_path = path.partition(".")
        if name not in self._keys_by_name:
            return None
        if nested_path:
            return self._get_nested_view(name).get_values(nested_path)
        first_key, *other_keys = self._keys_by_name[name]
        values = [row.get(first_key) for row in self.objects]
        for key in other_keys:
            values = [row.get(key, value) for row, value in zip(self.objects, values, strict=True)]
        return values

    def _get_nested_view(self, name: str) -> JsonObjectColumns:
        """Return a cached view of the objects under the key `name`."""
        if name not in self._nested_views:
            values = self.get_values(name) or ()
            self._nested_views[name] = JsonObjectColumns(
                [value if type(value) is dict else EMPTY_OBJECT for value in values]
            )
        return self._nested_views[name]

    def get_numbers(self, *paths: str) -> Floats:
        """Return each object's first nonzero number at `paths`, or NaN if it has none of them.

        Raises:
            TypeError: A value is not a finite number.
        """
        columns = self._list_number_columns(paths)
        if not columns:
            return np.full(len(self.objects), np.nan)
        result = columns[0].copy()
        for numbers in columns[1:]:
            result = np.where(np.isnan(numbers) | (np.abs(result) > 0), result, numbers)
        return result

    def _list_number_columns(self, paths: Sequence[str]) -> list[Floats]:
        """Return the cached numbers at each of `paths` that any object has."""
        columns = []
        for path in paths:
            if path not in self._numbers_by_path:
                self._numbers_by_path[path] = self._parse_numbers(path)
            if (numbers := self._numbers_by_path[path]) is not None:
                columns.append(numbers)
        return columns

    def _parse_numbers(self, path: str) -> Floats | None:
        """Convert the values at `path` to numbers, or return None if no object has that path."""
        values = self.get_values(path)
        if values is None:
            return None
        try:
            numbers = np.array(values, np.float64)
        except ValueError:
            raise TypeError(f"{path} is not a number") from None
        if numbers.ndim > 1 or np.isinf(numbers).any():
            raise TypeError(f"{path} is not a finite number")
        return numbers

    def get_counts(self, *paths: str) -> Floats:
        """Return `get_numbers(*paths)` with 0 in place of NaN."""
        return replace_nan_with_zero(self.get_numbers(*paths))

    def get_nonzero_counts(self, paths_by_field: Mapping[str, Sequence[str]]) -> Counts:
        """Return the counts of each field in `paths_by_field` that is nonzero in any object."""
        counts = {
            field: self.get_counts(*paths)
            for field, paths in paths_by_field.items()
            if self._list_number_columns(paths)
        }
        return {field: column for field, column in counts.items() if column.any()}

    def sum_entries(self, path: str, label_key: str, count_key: str) -> Counts:
        """Sum `count_key` over each object's list at `path`, by the lowercase `label_key` value."""
        row_indices = []
        entries = []
        for row_index, row_entries in enumerate(self.get_values(path) or ()):
            # Gemini's list `promptTokensDetails` has the same path as an object of OpenAI's.
            if type(row_entries) is list:
                row_indices += [row_index] * len(row_entries)
                entries += row_entries
        if not entries:
            return {}
        entry_columns = JsonObjectColumns(entries)
        entry_counts = entry_columns.get_counts(count_key)
        labels = np.array([str(label) for label in entry_columns.get_values(label_key) or ()])
        sums: Counts = {}
        for label in set(labels.tolist()):
            label_sums = np.bincount(
                row_indices, entry_counts * (labels == label), minlength=len(self.objects)
            )
            sums[label.lower()] = sums.get(label.lower(), 0) + label_sums.astype(np.float64)
        return sums

    def has_number(self, *paths: str) -> Bools:
        """Return a mask of the objects that have a number at any of `paths`."""
        return ~np.isnan(self.get_numbers(*paths))


def replace_nan_with_zero(numbers: Floats) -> Floats:
    return np.where(np.isnan(numbers), 0, numbers)


def extract_call_record(columns: Mapping[str, Any], row_index: int) -> CallRecord:
    """Return the non-null values in row `row_index` of `columns`, with integral counts as ints."""
    record: dict[str, Any] = {}
    for field, column in columns.items():
        value = column[row_index]
        if isinstance(value, pa.Scalar):
            value = value.as_py()
        if value is not None:
            is_integral_count = field.endswith("_tokens") and value % 1 == 0
            record[field] = int(value) if is_integral_count else value
    return cast(CallRecord, record)
