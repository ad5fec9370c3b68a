"""The `cursor` format."""

import pytest

HEADER = (
    "Date,Kind,Model,Input (w/ Cache Write),Input (w/o Cache Write),Cache Read,Output Tokens,Cost\n"
)


def format_row(minute=0, kind="Included", model="large", cost="0.41"):
    return f'2026-12-01T09:0{minute}:00.000Z,"{kind}",{model},"2,000",300,10000,45,{cost}\n'


def test_disjoint_counts_are_added(import_tasks):
    (task,) = import_tasks(HEADER + format_row())
    fields = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")
    assert [task[field] for field in fields] == [12_300, 2000, 10_000, 45]
    assert (task["cost_usd"], task["is_charged"], task["is_total"]) == (0.41, True, True)


def test_uncharged_rows_are_skipped(import_tasks):
    kinds = ("Errored, Not Charged", "Errored, No\xa0Charge", "Aborted, Not Charged", "On-Demand")
    tasks = import_tasks(HEADER + "".join(format_row(*row) for row in enumerate(kinds)))
    assert tasks.get_column("metadata") == [{"kind": "On-Demand"}]
    assert tasks.warning_values["cursor_uncharged_rows_skipped"] == {"count": 3}


def test_cost_without_amount_is_unknown(import_tasks):
    rows = [
        format_row(0, cost="Included"),
        format_row(1, kind="User API Key", cost="0.00"),
        format_row(2, cost="$1.50"),
    ]
    assert import_tasks(HEADER + "".join(rows)).get_column("cost_usd") == [None, None, 1.5]


@pytest.mark.parametrize(
    ("name", "expected_model", "expected_effort"),
    [
        ("claude-4.5-opus-high-thinking", "claude-opus-4-5", "high"),
        ("claude-4.5-sonnet", "claude-sonnet-4-5", None),
        ("gpt-5-low", "gpt-5", "low"),
        ("house-model-high", "house-model-high", None),
    ],
)
def test_model_name_is_converted(import_tasks, name, expected_model, expected_effort):
    (task,) = import_tasks(HEADER + format_row(model=name))
    assert (task["model"], task.get("reasoning_effort")) == (expected_model, expected_effort)


def test_overlapping_exports_count_each_row_once(write_file, import_tasks):
    first_path = write_file("a.csv", HEADER + format_row(1) + format_row(0))
    second_path = write_file("b.csv", HEADER + format_row(2) + format_row(1))
    assert len(import_tasks(first_path, second_path)) == 3


def test_invalid_count_reports_its_line(get_input_error):
    text = HEADER + format_row(0) + format_row(1).replace(",300,", ",many,")
    assert get_input_error(text, name="log.csv").startswith("log.csv:3: input_w_o_cache_write")


def test_unlabelled_row_of_sums_is_an_error(get_input_error):
    text = HEADER + format_row() + ",,,2000,300,10000,45,0.41\n"
    assert get_input_error(text, name="log.csv").startswith("log.csv:3: the row has neither")
