"""Tests of the column expressions that table formats share."""

from typing import Any

import pytest

from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.formats.table_format import map_labels
from routecli.ingest.raw_batch import RawBatch, to_value_list
from routecli.ingest.read_context import ReadContext, ReadOptions


@pytest.mark.parametrize(
    ("values", "expected_labels"),
    [
        ([200, 429, None, 200], ["200", "429", None, "200"]),
        ([True, None, False], ["true", None, "false"]),
        ([1, True, 2.0, " 3 "], ["1", "true", "2", "3"]),
        ([2**70, 1], [str(2**70), "1"]),
        (["a", "a"], ["a", "a"]),
        (["a", None], ["a", None]),
    ],
)
def test_map_labels_passes_each_value_as_a_string(
    values: list[Any], expected_labels: list[str | None]
) -> None:
    batch = RawBatch({"status": values}, len(values), str)
    parser = ColumnParser(batch, ReadContext(ReadOptions()))

    labels = map_labels(lambda label: label, "status").evaluate(parser)

    assert labels is not None
    assert to_value_list(labels) == expected_labels
