"""Logs with very many distinct keys."""

import json

import pandas as pd
import pytest

from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.load import load_workload
from routecli.ingest.read_context import ReadOptions
from routecli.workload.features import ScanRequirements
from routecli.workload.metadata_overflow import OVERFLOW_FIELD

ROW_COUNT = 600
CALL = {"model": "gpt-5-mini", "input_tokens": 10, "output_tokens": 5}


def build_metadata(index):
    return {"team": f"team-{index % 2}", f"key_{index}": str(index)}


def build_rows(is_nested=True):
    return [
        {"id": f"t{index}", "timestamp": 1_790_000_000 + index, **CALL}
        | ({"metadata": build_metadata(index)} if is_nested else build_metadata(index))
        for index in range(ROW_COUNT)
    ]


def load_tasks(*paths):
    requirements = ScanRequirements(include_all_metadata=True)
    return load_workload(paths, ModelCatalog(), requirements, ReadOptions()).tasks


def list_metadata_columns(tasks):
    return {field for field in tasks.labels if field.startswith("metadata.")}


def read_json_lines(path):
    with open(path) as file:
        return list(map(json.loads, file))


@pytest.mark.parametrize("is_nested", [True, False])
@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
def test_rare_keys_share_one_column(write_file, is_nested, name):
    rows = build_rows(is_nested)
    tasks = load_tasks(write_file(name, rows if name == "log.jsonl" else json.dumps(rows)))
    assert list_metadata_columns(tasks) == {"metadata.team", OVERFLOW_FIELD}
    assert tasks.get_label_column("metadata.key_7").count_values() == {"7": 1}
    assert tasks.get_label_column("metadata.key_7").get_name(7) == "7"
    assert tasks.get_label_column("metadata.absent").count_values() == {}


def test_columns_do_not_depend_on_container(write_file):
    pd.DataFrame(build_rows(is_nested=False)).to_csv("log.csv", index=False)
    from_csv = load_tasks("log.csv")
    from_json = load_tasks(write_file("log.jsonl", build_rows()))
    assert list_metadata_columns(from_csv) == list_metadata_columns(from_json)
    assert from_csv.labels[OVERFLOW_FIELD].names == from_json.labels[OVERFLOW_FIELD].names


@pytest.mark.parametrize("is_nested", [True, False])
@pytest.mark.parametrize("intermediate", ["first.jsonl", "first.parquet"])
def test_import_keeps_every_key(cli, write_file, is_nested, intermediate):
    write_file("log.jsonl", build_rows(is_nested))
    cli(f"import log.jsonl -o {intermediate}")
    cli(f"import {intermediate} -o second.jsonl")
    imported = [row["metadata"] for row in read_json_lines("second.jsonl")]
    assert imported == [build_metadata(index) for index in range(ROW_COUNT)]


def test_rare_values_are_normalized_like_columns(cli, write_file):
    rows = build_rows()
    rows[0]["metadata"] = {"userName": {"First": " a ", "count": 3.0}, "blank": "", "ids": [1]}
    rows[0] |= {"both": "top level"}
    rows[0]["metadata"]["both"] = "nested"
    write_file("wide.jsonl", rows)
    write_file("narrow.jsonl", rows[:1])
    cli("import wide.jsonl -o wide-out.jsonl")
    cli("import narrow.jsonl -o narrow-out.jsonl")
    assert read_json_lines("wide-out.jsonl")[0] == read_json_lines("narrow-out.jsonl")[0]


def test_attempts_of_one_task_merge_rare_keys(cli, write_file):
    rows = build_rows()
    failed_attempt = {"id": "t3", "timestamp": 1_790_000_002.5, "model": "gpt-5-mini", "error": 500}
    write_file("log.jsonl", [*rows, failed_attempt | {"metadata": {"retry_note": "x"}}])
    cli("import log.jsonl -o out.jsonl")
    imported = {row["id"]: row["metadata"] for row in read_json_lines("out.jsonl")}
    assert imported["t3"] == build_metadata(3) | {"retry_note": "x"}


def test_span_inherits_rare_keys_of_all_ancestors(write_file):
    def build_span(span_id, parent_id, attributes):
        return {
            "traceId": "a" * 32,
            "spanId": span_id,
            "parentSpanId": parent_id,
            "name": "span",
            "startTimeUnixNano": "1790000000000000000",
            "endTimeUnixNano": "1790000001000000000",
            "attributes": [
                {"key": key, "value": {"stringValue": value}} for key, value in attributes.items()
            ],
        }

    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-5-mini",
        "gen_ai.usage.input_tokens": "10",
        "gen_ai.usage.output_tokens": "5",
    }
    spans = [build_span("root", "", {"outer": "a"}), build_span("step", "root", {"inner": "b"})]
    spans += [
        build_span(f"call{index}", "step", call | {f"key_{index}": "c"})
        for index in range(ROW_COUNT)
    ]
    tasks = load_tasks(
        write_file("log.jsonl", [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}])
    )
    assert OVERFLOW_FIELD in tasks.labels
    assert tasks.get_label_column("metadata.outer").count_values() == {"a": ROW_COUNT}
    assert tasks.get_label_column("metadata.inner").count_values() == {"b": ROW_COUNT}
    assert tasks.get_label_column("metadata.key_5").count_values() == {"c": 1}


def test_drop_text_keeps_only_safe_and_named_rare_keys(cli, write_file):
    rows = build_rows()
    rows[1]["metadata"]["env"] = "prod"
    write_file("log.jsonl", rows)
    cli("import log.jsonl -o out.jsonl --drop-text --keep key_2")
    assert [row["metadata"] for row in read_json_lines("out.jsonl")[:3]] == [
        {"team": "team-0"},
        {"team": "team-1", "env": "prod"},
        {"team": "team-0", "key_2": "2"},
    ]


def test_ledger_has_rare_keys_and_rule_matches_one(cli, write_file):
    write_file("log.jsonl", build_rows())
    rules = [{"match": {"metadata.key_4": 4}, "route": "gpt-5-nano"}]
    write_file("policy.yaml", {"rules": rules})
    cli("simulate policy.yaml log.jsonl --ledger ledger.csv")
    ledger = pd.read_csv("ledger.csv")
    assert ledger.loc[ledger["model"] == "gpt-5-nano", "metadata.key_4"].tolist() == [4]
    assert '{"key_9":"9"}' in set(ledger[OVERFLOW_FIELD])


def test_unknown_keys_of_outcomes_are_ignored(cli, write_file):
    rows = [
        {"id": f"t{index}", "outcomes": [CALL | {f"key_{index}": 1}]} for index in range(ROW_COUNT)
    ]
    write_file("log.jsonl", rows)
    cli("import log.jsonl -o out.jsonl")
    assert [row["outcomes"] for row in read_json_lines("out.jsonl")] == [[CALL]] * ROW_COUNT
