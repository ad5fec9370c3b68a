"""Grouping of the rows that share an id: attempts, alternatives, copies and reused ids."""

import json

import pytest

START_S = 1_796_119_200
USAGE = {"input_tokens": 1000, "output_tokens": 100}


def build_row(model, offset_s=None, **fields):
    """Build a row with the id `r1`. It has `USAGE` unless `fields` has an `error`."""
    timestamp = {} if offset_s is None else {"timestamp": START_S + offset_s}
    usage = {} if "error" in fields else USAGE
    return {"id": "r1", "model": model, **timestamp, **usage, **fields}


def build_provider_row(offset_s, **fields):
    return build_row("large", offset_s, is_provider_id=True, **fields)


@pytest.fixture
def get_totals(write_file, simulate_report):
    """Return the task count, and the recorded calls, failed tasks and cost, of `rows`."""

    def compute_totals(rows):
        report = simulate_report(write_file("log.jsonl", rows), "recorded")
        recorded = report["recorded"]
        cost_usd = round(recorded["cost_usd"], 9)
        return report["workload"]["tasks"], recorded["calls"], recorded["failed_tasks"], cost_usd

    return compute_totals


TOTALS_CASES = {
    "untimed fallback": ([build_row("large", error=503), build_row("small")], (1, 2, 0, 0.0014)),
    "escalation": ([build_row("small", 0), build_row("large", 5)], (1, 2, 0, 0.0294)),
    "same-model retry": ([build_row("large", 0), build_row("large", 5)], (1, 2, 0, 0.056)),
    "repeated error": (
        [build_row("large", 0, error=503), build_row("large", 1, error=503), build_row("large", 2)],
        (1, 3, 0, 0.028),
    ),
    "failed escalation": (
        [build_row("small", 0), build_row("large", 5, error=500)],
        (1, 2, 1, 0.0014),
    ),
    "shared request_id": (
        [
            build_row("large", 0, id="a", request_id="q", error=429),
            build_row("small", 1, id="b", request_id="q"),
        ],
        (1, 2, 0, 0.0014),
    ),
    "request_id for each attempt": (
        [build_row("large", 0, request_id="a", error=429), build_row("small", 1, request_id="b")],
        (1, 2, 0, 0.0014),
    ),
    "request_id of several steps": (
        [
            build_row("small", 0, id="a", request_id="q", prompt="Plan"),
            build_row("large", 1, id="b", request_id="q", prompt="Execute"),
        ],
        (2, 2, 0, 0.0294),
    ),
    "request_id without order": (
        [build_row("small", id="a", request_id="q"), build_row("large", id="b", request_id="q")],
        (2, 2, 0, 0.0294),
    ),
    "embedding under the id of a chat call": (
        [build_row("small", call_type="embedding"), build_row("large")],
        (2, 2, 0, 0.0294),
    ),
    "id reused on the next day": (
        [build_row("large", 0), build_row("large", 86_399, error=503), build_row("large", 86_400)],
        (2, 3, 0, 0.056),
    ),
    "constant id": ([build_row("large", offset_s) for offset_s in range(6)], (6, 6, 0, 0.168)),
    "copies of attempts": ([build_row("small", 0), build_row("large", 5)] * 2, (1, 2, 0, 0.0294)),
    "forked session": ([build_provider_row(0), build_provider_row(9000)], (1, 1, 0, 0.028)),
    "reused provider id with a copy": (
        [build_provider_row(0), build_provider_row(1, input_tokens=2000), build_provider_row(900)],
        (2, 2, 0, 0.076),
    ),
    "copy without cache counts": (
        [build_provider_row(0), build_provider_row(1, input_tokens=3000, cache_read_tokens=2000)],
        (1, 1, 0, 0.032),
    ),
    "partial copy": (
        [
            build_provider_row(0, input_tokens=5, output_tokens=1, is_partial=True),
            build_provider_row(1),
        ],
        (1, 1, 0, 0.028),
    ),
}


@pytest.mark.parametrize("step", [1, -1], ids=["forward", "reversed"])
@pytest.mark.parametrize(("rows", "expected"), TOTALS_CASES.values(), ids=TOTALS_CASES)
def test_rows_with_shared_id_give_expected_totals(get_totals, rows, expected, step):
    assert get_totals(rows[::step]) == expected


def test_task_has_time_of_first_attempt_and_id_of_last(import_tasks):
    rows = [
        build_row("small", 9, id="c", request_id="q", requested_model="backup"),
        build_row("middle", 4, id="b", request_id="q", error=500),
        build_row("large", 0, id="a", request_id="q", error=503, requested_model="chat"),
    ]
    (task,) = import_tasks(rows)
    assert (task["id"], task["model"], task["requested_model"]) == ("c", "small", "chat")
    assert task["timestamp"].startswith("2026-12-01T10:00:00")
    attempts = [(call["model"], call["purpose"]) for call in task["outcomes"]]
    assert attempts == [("large", "attempt"), ("middle", "attempt")]


def test_imported_attempts_and_their_source_rows_count_once(import_tasks, get_totals):
    rows = [build_row("large", 0, error=503), build_row("small", 1), build_row("large", 5)]
    assert get_totals([*import_tasks(rows), *rows]) == (1, 3, 0, 0.0294)


@pytest.mark.parametrize("step", [1, -1])
def test_alternatives_warning_states_excluded_cost(write_file, simulate_report, step):
    rows = [build_row("large"), build_row("small"), build_row("unknown")]
    report = simulate_report(write_file("log.jsonl", rows[::step]))
    assert report["recorded"]["cost_usd"] == pytest.approx(0.028)
    values_by_code = {warning["code"]: warning["values"] for warning in report["diagnostics"]}
    assert values_by_code["alternatives_not_billed"] == {
        "count": 2,
        "cost_usd": pytest.approx(0.0014),
        "unpriced_count": 1,
        "models": ["small", "unknown"],
    }


def test_model_that_answers_every_id_is_recorded_among_alternatives(get_totals):
    rows = [build_row("large"), build_row("small"), build_row("small", id="r2")]
    assert get_totals(rows) == (2, 2, 0, 0.0028)


@pytest.mark.parametrize("step", [1, -1])
def test_span_start_joins_its_end_that_has_a_response_id(get_totals, step):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "middle"}
    start = {
        "name": "chat",
        "context": {"trace_id": "t1", "span_id": "a"},
        "start_time": "2026-12-10T12:00:00Z",
        "attributes": attributes,
    }
    result = {
        "gen_ai.response.id": "chatcmpl-0123456789abcdef01",
        "gen_ai.response.model": "large",
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
    }
    end = start | {"end_time": "2026-12-10T12:00:02Z", "attributes": attributes | result}
    assert get_totals([start, end][::step]) == (1, 1, 0, 0.028)


def test_only_generated_conversation_of_one_task_is_dropped(import_tasks):
    shared_uuid, single_uuid = (f"{digit * 8}-0000-4000-8000-{'0' * 12}" for digit in "12")
    names = [shared_uuid, shared_uuid, single_uuid, "ticket-7"]
    rows = [build_row("large", id=index, conversation=name) for index, name in enumerate(names)]
    conversations = import_tasks(rows).get_column("conversation")
    assert conversations == [shared_uuid, shared_uuid, None, "ticket-7"]


def test_inspect_bills_each_attempt_to_its_model(write_file, models, cli):
    write_file("log.jsonl", [build_row("small", 0), build_row("large", 5)])
    profile = json.loads(cli(f"inspect log.jsonl --models {models} --format json").stdout)
    fields = ("recorded_calls", "earlier_attempts", "recorded_cost_usd")
    assert [profile["models"]["small"][field] for field in fields] == pytest.approx([1, 1, 0.0014])
    assert [profile["models"]["large"][field] for field in fields] == pytest.approx([1, 0, 0.028])
    assert profile["workload"]["merged_rows"] == 0
