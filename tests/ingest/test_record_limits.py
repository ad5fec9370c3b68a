"""The limits on the outcomes and the JSON values of one record."""

import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routecli.base import json_size
from routecli.base.errors import InputError
from routecli.base.json_codec import decode_if_json
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.extract.record_limits import MAX_OUTCOMES_PER_TASK
from routecli.ingest.load import load_workload
from routecli.ingest.read_context import ReadOptions
from routecli.workload.features import ScanRequirements

VALID_LINE = '{"model": "gpt-5-mini", "input_tokens": 1, "output_tokens": 1}\n'
texts = st.text('\\",[]{}a')
json_values = st.recursive(texts, lambda items: st.lists(items) | st.dictionaries(texts, items))


def load_log(path):
    return load_workload([path], ModelCatalog(), ScanRequirements(), ReadOptions())


def format_empty_objects(count):
    return "[" + "{}," * (count - 1) + "{}]"


@given(st.lists(json_values, min_size=2, max_size=5))
def test_item_count_agrees_with_decoder(items):
    data = json.dumps(items).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_size, "_CHUNK_BYTES", 7)
        assert json_size.has_more_items(data, len(items) - 1)
        assert not json_size.has_more_items(data, len(items))


def test_excess_outcomes_are_rejected_before_decoding(write_file):
    line = f'{{"id": "a", "outcomes": {format_empty_objects(2_000_000)}}}\n'
    path = write_file("log.jsonl", VALID_LINE * 300 + line)
    load_log(write_file("warm-up.jsonl", VALID_LINE))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"log\.jsonl:301: .*100,000 calls"):
            load_log(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 15 * len(line)  # The decoded objects alone take 24 times the text.


@pytest.mark.parametrize("count", [MAX_OUTCOMES_PER_TASK + 1, 500_000])
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("log.jsonl", '{"id": "a", "outcomes": ITEMS}\n'),
        ("log.json", '[{"id": "a", "outcomes": ITEMS}]'),
        ("log.json", '{\n "id": "a",\n "outcomes": ITEMS\n}'),
        ("log.csv", 'id,outcomes\na,"ITEMS"\n'),
    ],
)
def test_outcome_limit_applies_to_text_containers(write_file, name, template, count):
    path = write_file(name, template.replace("ITEMS", format_empty_objects(count)))
    with pytest.raises(InputError, match="100,000 calls"):
        load_log(path)


def test_outcome_limit_applies_to_parquet_lists(tmp_path):
    calls = [{"model": "gpt-5-mini"}]
    table = pa.table({"id": ["a", "b"], "outcomes": [calls, calls * (MAX_OUTCOMES_PER_TASK + 1)]})
    pq.write_table(table, tmp_path / "log.parquet")
    with pytest.raises(InputError, match=r"row 2: column 'outcomes'.*100,000 calls"):
        load_log(tmp_path / "log.parquet")


def test_outcomes_at_limit_are_read(write_file):
    calls = [{"model": "gpt-5-mini", "output_tokens": 1}] * MAX_OUTCOMES_PER_TASK
    path = write_file("log.jsonl", [{"id": "a", "input_tokens": 1, "outcomes": calls}])
    assert len(load_log(path).outcomes) == MAX_OUTCOMES_PER_TASK


def test_value_limit_applies_to_any_array(write_file):
    items = format_empty_objects(json_size.MAX_RECORD_VALUES // 2 + 1)
    path = write_file("log.jsonl", VALID_LINE * 300 + f'{{"messages": {items}}}\n')
    with pytest.raises(InputError, match=r"log\.jsonl:301: .*10,000,000 JSON values"):
        load_log(path)
    assert decode_if_json(items) is items


def test_punctuation_in_text_is_not_counted():
    prompt = '\\",{' * json_size.MAX_RECORD_VALUES
    assert not json_size.exceeds_value_limit(json.dumps({"prompt": prompt}).encode())


@pytest.mark.parametrize("dependencies", [["a"] * 100_001, "a," * 100_001], ids=["list", "text"])
def test_dependency_limit_applies_to_lists_and_text(write_file, dependencies):
    path = write_file("log.jsonl", [json.loads(VALID_LINE) | {"depends_on": dependencies}])
    with pytest.raises(InputError, match="100,000 ids"):
        load_log(path)
