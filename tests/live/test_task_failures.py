import json

import pytest

from tests.loopback import Reply

FAILURES = {
    "400": Reply(status=400, message="The schema has 500 properties."),
    "500": Reply(status=500),
    "timeout": Reply(delay_s=60),
}


def fail_odd_tasks(reply):
    def answer_request(request):
        number = int(request.prompt.removeprefix("Double "))
        return reply if number % 2 else str(2 * number)

    return answer_request


@pytest.mark.parametrize(("name", "task_count"), [("400", 80), ("500", 40), ("timeout", 6)])
def test_persistent_failure_counts_against_the_model(
    name, task_count, server, write_tasks, run_record_json, get_warning_values, cli
):
    server.answer = fail_odd_tasks(FAILURES[name])
    write_tasks(task_count)
    flags = "--retries 1 --timeout 1" if name == "timeout" else ""
    result = run_record_json(flags)
    assert get_warning_values(result, "failed_calls_stored")["call_count"] == task_count / 2
    assert result["answers"][0]["score"] == 0.5
    request_count = len(server.requests)
    run_record_json(flags)
    assert len(server.requests) == request_count
    command = "simulate small tasks.jsonl --outcomes outcomes.jsonl --format json"
    (run,) = json.loads(cli(command).stdout)["policies"]
    assert (run["quality"], run["failed_tasks"]) == (0.5, task_count / 2)


def test_stored_timeout_is_resent_with_a_longer_timeout(
    server, write_tasks, run_record, read_outcomes
):
    server.answer = fail_odd_tasks(FAILURES["timeout"])
    write_tasks(2)
    run_record("--retries 0 --timeout 1")
    assert len(read_outcomes(error="timeout")) == 1
    server.answer = lambda request: "2"
    run_record()
    assert len(read_outcomes()) == len(read_outcomes(score=1)) == 2


def test_rejections_are_stored_if_only_an_earlier_run_has_answers(
    server, write_tasks, run_record, read_outcomes
):
    write_tasks(1)
    run_record()
    server.answer = lambda request: FAILURES["400"]
    write_tasks(41)
    run_record()
    assert len(read_outcomes()) - len(read_outcomes(error=None)) == 40


def test_outage_during_a_run_is_not_stored(server, write_tasks, run_record, read_outcomes):
    server.answer = lambda request: Reply(status=200 if len(server.requests) <= 10 else 503)
    write_tasks(40)
    run_record("--concurrency 1 --retries 0", 3)
    assert len(read_outcomes()) == len(read_outcomes(error=None)) == 10


def test_outage_in_the_last_calls_is_not_stored(server, write_tasks, run_record, read_outcomes):
    server.answer = lambda request: Reply(status=200 if len(server.requests) <= 10 else 503)
    write_tasks(12)
    run_record("--concurrency 1 --retries 1", 3)
    assert len(read_outcomes()) == len(read_outcomes(error=None)) == 10


def test_failure_of_the_last_task_is_stored_after_a_probe(
    server, write_tasks, run_record_json, read_outcomes
):
    server.answer = lambda request: Reply(status=500 if len(server.requests) in (4, 5) else 200)
    write_tasks(4)
    result = run_record_json("--concurrency 1 --retries 1")
    assert (len(read_outcomes()), len(read_outcomes(error=None))) == (4, 3)
    assert len(server.requests) == 6
    assert result["spent_usd"] == pytest.approx(4 * 0.00003)


def test_budget_stop_keeps_a_failing_task_in_the_sample(
    server, write_tasks, run_record_json, read_outcomes
):
    def fail_third_task(request):
        is_third = len(server.requests) >= 3 and request.prompt == server.requests[2].prompt
        return Reply(status=500 if is_third else 200)

    server.answer = fail_third_task
    write_tasks(40)
    result = run_record_json("--concurrency 1 --max-tokens 5 --budget 0.0003", 3)
    assert result["spent_usd"] + result["doubtful_usd"] <= 0.0003
    assert len(read_outcomes()) - len(read_outcomes(error=None)) == 1


def test_rate_limit_is_never_a_task_failure(server, write_tasks, run_record, read_outcomes):
    server.answer = fail_odd_tasks(Reply(status=429))
    write_tasks(4)
    run_record("--retries 1", 3)
    assert len(read_outcomes()) == len(read_outcomes(error=None)) == 2


def test_context_overflow_is_recognized_by_its_code(server, write_tasks, run_record, read_outcomes):
    write_tasks(1)
    server.queue_replies(Reply(status=400, code="context_length_exceeded", message="Too big."))
    run_record()
    assert len(read_outcomes(error="context window exceeded")) == 1


def test_retry_after_ms_takes_precedence(protocol, server, write_tasks, run_record):
    write_tasks(1)
    server.queue_replies(Reply(status=429, retry_after=3600, headers={"retry-after-ms": 300}))
    run_record()
    first_request, second_request = server.requests
    assert second_request.arrived_s - first_request.arrived_s >= 0.3
