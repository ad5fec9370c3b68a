"""Home-made logs: synonyms, unused usage columns, suggested `--map` options and padded rows."""

import json
import re
import shlex

import pytest

COUNTS = {"model": "large", "input_tokens": 1000, "output_tokens": 100}


def parse_suggested_map(message):
    """Return the `column_map` of the `--map` options in `message` that name a real column."""
    options = re.findall(r"--map (\w+=(?:'[^']*'|\S*\w))", message)
    pairs = (shlex.split(option)[0].split("=", 1) for option in options)
    return {field: column for field, column in pairs if column != "COLUMN"}


def test_common_names_need_no_map(import_tasks):
    tasks = import_tasks(
        "ts,model,tokens_in,tokens_out,cached_prompt_tokens,amount_usd\n"
        "2026-12-01T09:00:00Z,large,1000,100,600,0.5\n"
    )
    fields = ("input_tokens", "output_tokens", "cache_read_tokens", "cost_usd")
    assert [tasks[0][field] for field in fields] == [1000, 100, 600, 0.5]
    assert tasks[0]["timestamp"].startswith("2026-12-01T09")
    assert not tasks.warning_values


@pytest.mark.parametrize(
    ("row", "field"),
    [
        ({"model": "large", "Billed Context Tokens": 7, "output_tokens": 1}, "input_tokens"),
        ({"model": "large", "input_tokens": 9, "stats": {"gen.tok (out)": 7}}, "output_tokens"),
        (COUNTS | {"thinking_tokens": 7}, "reasoning_tokens"),
        (COUNTS | {"tokens_written_to_cache": 7}, "cache_write_tokens"),
        (COUNTS | {"metadata": {"llm_cost": 7}}, "cost_usd"),
    ],
)
def test_suggested_map_uses_the_column(import_tasks, row, field):
    column_map = parse_suggested_map(import_tasks([row]).warning_text)
    tasks = import_tasks([row], column_map=column_map)
    assert tasks[0][field] == 7
    assert not tasks.warning_values


@pytest.mark.parametrize(
    "column",
    [
        "max_tokens",
        "tokens_per_second",
        "time_to_first_token",
        "cost_center",
        "system_prompt_tokens",
    ],
)
def test_unbillable_column_has_no_warning(import_tasks, column):
    assert not import_tasks([COUNTS | {column: 7}]).warning_values


@pytest.mark.parametrize(
    "content",
    [
        "Prompt Tok (billed),Completion Tok (billed)\n1000,100\n",
        [{"llm": {"stats": {"prompt_toks": 1000, "completion_toks": 100}}}],
        [{"steps": [{"prompt_toks": 1000, "completion_toks": 100}]}] * 2,
        json.dumps({"calls": [{"prompt_toks": 1000, "completion_toks": 100}] * 2}, indent=2),
    ],
)
def test_detection_error_suggests_working_map(import_tasks, get_input_error, content):
    tasks = import_tasks(content, column_map=parse_suggested_map(get_input_error(content)))
    assert {(task["input_tokens"], task["output_tokens"]) for task in tasks} == {(1000, 100)}


def test_map_reads_source_key_of_any_json_format(import_tasks):
    row = {"schemaType": "ModelInvocationLog", "modelId": "large", "input": {"inputTokenCount": 9}}
    tasks = import_tasks([row | {"caller": {"team": "shop"}}], column_map={"agent": "caller.team"})
    assert tasks.get_column("agent") == ["shop"]


@pytest.mark.usefixtures("small_splits")
def test_large_wrapper_on_one_line_is_read_once(import_tasks):
    assert len(import_tasks(json.dumps({"calls": [COUNTS] * 50}) + "\n")) == 50


@pytest.mark.parametrize(
    "text",
    [
        "model,input_tokens\nlarge,1\nlarge,2,,\nlarge,3\n",
        "model,input_tokens,,\nlarge,1\nlarge,2,,\nlarge,3,\n",
    ],
)
def test_empty_surplus_cells_are_ignored(import_tasks, text):
    assert import_tasks(text).get_column("input_tokens") == [1, 2, 3]


def test_padded_row_in_later_block_keeps_every_row(import_tasks, monkeypatch):
    monkeypatch.setattr("routecli.ingest.containers.csv_reader.MAX_ROW_BYTES", 64)
    rows = [f"large,{count}{',' * (count == 40)}\n" for count in range(1, 60)]
    tasks = import_tasks("model,input_tokens\n" + "".join(rows))
    assert tasks.get_column("input_tokens") == list(range(1, 60))


def test_surplus_cell_with_value_is_an_error(get_input_error):
    text = "model,input_tokens\nlarge,1,\nlarge,2,000\n"
    assert get_input_error(text, name="log.csv").startswith("log.csv:3: the row has 3 cells")


def test_map_turns_synonym_into_metadata(import_tasks):
    (task,) = import_tasks([COUNTS | {"price": "low"}], column_map={"metadata.price": "price"})
    assert (task["metadata"], task.get("cost_usd")) == ({"price": "low"}, None)
