import socket

import pytest

from tests.loopback import CONTEXT_OVERFLOW_REPLY, QUOTA_EXHAUSTED_REPLY, Loopback, Reply

TRANSIENT_ERRORS = {
    **{str(status): Reply(status=status) for status in (408, 409, 429, 500, 502, 503, 504, 529)},
    "disconnect": Reply(disconnects=True),
    "reset": Reply(resets=True),
    "invalid JSON": Reply(raw=b"<html>Sign in</html>"),
    "empty object": Reply(raw=b"{}"),
}


@pytest.mark.parametrize("error_name", TRANSIENT_ERRORS)
def test_transient_error_is_sent_once_and_retried_by_the_next_run(
    error_name, protocol, server, write_tasks, run_record_json, read_outcomes, get_warning_values
):
    write_tasks(1)
    server.queue_replies(TRANSIENT_ERRORS[error_name])
    result = run_record_json("--retries 0", 3)
    assert get_warning_values(result, "incomplete_calls")["call_count"] == 1
    assert len(server.requests) == 1
    assert not read_outcomes()
    run_record_json()
    assert len(read_outcomes()) == 1


def test_response_without_choices_is_retried(server, write_tasks, run_record_json, read_outcomes):
    write_tasks(1)
    server.queue_replies(Reply(has_choices=False))
    assert run_record_json()["retries"] == 1
    assert read_outcomes()[0]["response"]


@pytest.mark.parametrize("slow_reply", [Reply(delay_s=60), Reply(byte_delay_s=0.05)])
def test_timeout_covers_the_whole_call(slow_reply, server, write_tasks, run_record):
    write_tasks(1)
    server.queue_replies(slow_reply)
    result = run_record("--timeout 0.3 --retries 0", 3)
    assert "--timeout 0.3" in result.stderr
    assert "may have cost up to" in result.stdout


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply(status=status) for status in (401, 402, 403)),
        QUOTA_EXHAUSTED_REPLY,
        Reply(status=400, message="Your credit balance is too low to access the API."),
    ],
)
def test_invalid_key_or_exhausted_quota_stops_the_provider_after_one_call(
    reply, protocol, server, write_tasks, run_record, read_outcomes
):
    server.answer = lambda request: reply
    write_tasks(20)
    result = run_record("--model medium --concurrency 16", 3)
    assert len(server.requests) == 1
    assert not read_outcomes()
    assert reply.message in result.stderr


def test_quota_error_with_retry_delay_is_a_rate_limit(server, write_tasks, run_record):
    write_tasks(1)
    server.queue_replies(
        Reply(status=429, message=f"{QUOTA_EXHAUSTED_REPLY.message} Please retry in 0.01s.")
    )
    run_record()
    assert len(server.requests) == 2


def test_exhausted_quota_does_not_stop_other_providers(
    write_models, write_tasks, run_record, read_outcomes
):
    write_tasks(4)
    with Loopback(lambda request: QUOTA_EXHAUSTED_REPLY) as exhausted_server:
        write_models(medium={"base_url": exhausted_server.url})
        run_record("--model medium", 3)
    assert len(read_outcomes()) == len(read_outcomes(model="small")) == 4


def test_refused_connection_stops_the_model_at_no_cost(write_models, write_tasks, run_record_json):
    write_tasks(20)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        write_models(small={"base_url": f"http://127.0.0.1:{closed_socket.getsockname()[1]}/v1"})
        result = run_record_json(exit_code=3)
    assert any("6 consecutive failures (cannot connect" in reason for reason in result["missing"])
    assert result["doubtful_usd"] == 0


def test_context_overflow_is_stored_as_a_failed_outcome(
    protocol, server, write_tasks, run_record, read_outcomes
):
    write_tasks(1)
    server.queue_replies(CONTEXT_OVERFLOW_REPLY)
    run_record()
    run_record()
    assert len(server.requests) == len(read_outcomes(error="context window exceeded")) == 1


def test_overflow_caused_by_max_tokens_is_not_stored(
    server, write_tasks, run_record, read_outcomes
):
    write_tasks(1)
    message = "This model's maximum context length is 2048 tokens (10 + 4096 in the completion)."
    server.queue_replies(Reply(status=400, message=message))
    assert "lower --max-tokens" in run_record(exit_code=3).stderr
    assert not read_outcomes()
