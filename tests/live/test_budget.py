import os
from pathlib import Path

import pytest

import routecli
from routecli.live.progress import LiveProgressListener
from tests.loopback import Reply


def test_budget_is_required_for_live_calls_only(write_tasks, cli):
    write_tasks(1)
    assert "--budget USD" in cli("record tasks.jsonl --model small", 2).stderr
    assert "--budget USD" in cli("simulate small tasks.jsonl --live", 2).stderr
    assert "only with --live" in cli("simulate small tasks.jsonl --budget 1", 2).stderr


def test_dry_run_prints_cost_and_hosts_without_side_effects(server, write_tasks, run_record):
    write_tasks(10, lambda _: {"model": "large", "output_tokens": 1000})
    original_files = os.listdir()
    stdout = run_record("--dry-run").stdout
    assert f"sent to 127.0.0.1:{server.server_port}" in stdout
    assert "$0.0401" in stdout  # Ten calls of 10 tokens at $1 and 1,000 at $4 per million.
    assert not server.requests
    assert os.listdir() == original_files


def test_estimate_above_the_budget_is_reported(write_tasks, run_record_json, get_warning_values):
    write_tasks(10, lambda _: {"model": "large", "output_tokens": 1000})
    result = run_record_json("--dry-run --budget 0.01")
    expected_values = {"expected_cost_usd": pytest.approx(0.0401), "budget_usd": 0.01}
    assert get_warning_values(result, "estimate_exceeds_budget") == expected_values


def test_nothing_is_sent_if_the_estimate_is_declined(server, write_tasks):
    class DecliningListener(LiveProgressListener):
        def confirm_estimate(self, estimate):
            return False

    write_tasks(3)
    live = routecli.Live(budget_usd=1)
    result = routecli.record(
        "small", "tasks.jsonl", live, listener=DecliningListener(), models="models.yaml"
    )
    assert not result.is_complete
    assert not server.requests
    assert not Path("outcomes.jsonl").exists()


@pytest.mark.parametrize(
    ("flags", "stdin", "expected_call_count"),
    [("", "n\n", 0), ("", "", 0), ("", "y\n", 1), ("--yes", "", 1)],
)
def test_terminal_prompts_for_confirmation(
    flags, stdin, expected_call_count, server, write_tasks, run_record, monkeypatch
):
    monkeypatch.setattr("routecli.cli.live_progress._is_interactive", lambda: True)
    write_tasks(1)
    result = run_record(flags, 0 if expected_call_count else 3, input=stdin)
    assert ("[y/N]" in result.stderr) == (not flags)
    assert len(server.requests) == expected_call_count


def test_concurrent_calls_at_maximum_cost_stay_within_the_budget(
    server, write_tasks, run_record, read_outcomes
):
    server.answer = lambda request: Reply(output_tokens=request.max_tokens, delay_s=0.05)
    write_tasks(100)
    result = run_record("--budget 0.1 --max-tokens 1000 --concurrency 32", 3)
    billed_usd = len(server.requests) * (10 + 4 * 1000) / 1e6
    assert 0.095 < billed_usd <= 0.1
    assert server.max_in_flight_count > 1
    assert len(read_outcomes()) == len(server.requests)
    assert "up to $0.00417" in result.stderr


def test_unused_reservation_is_released(server, write_tasks, run_record):
    write_tasks(20)
    run_record("--budget 0.005 --max-tokens 1000")  # Enough for one reservation at a time.
    assert len(server.requests) == 20
    assert server.max_in_flight_count == 1


def test_run_resumes_after_the_budget_is_exhausted(server, write_tasks, run_record, read_outcomes):
    server.answer = lambda request: Reply(output_tokens=1000)
    write_tasks(8)
    run_record("--budget 0.021 --max-tokens 1000", 3)
    assert len(read_outcomes()) == 5
    run_record("--budget 0.021 --max-tokens 1000")
    expected_prompts = [f"Double {index}" for index in range(8)]
    assert sorted(request.prompt for request in server.requests) == expected_prompts


def test_reservations_grow_if_the_server_ignores_max_tokens(server, write_tasks, run_record):
    server.answer = lambda request: Reply(output_tokens=10_000)
    write_tasks(20)
    run_record("--budget 0.2 --max-tokens 10 --concurrency 20", 3)
    assert len(server.requests) == 4  # At $0.04001 each.


def test_possibly_billed_call_counts_against_the_budget(server, write_tasks, run_record_json):
    server.answer = lambda request: Reply(disconnects=True)
    write_tasks(5)
    result = run_record_json("--budget 0.01 --max-tokens 1000", 3)
    assert len(server.requests) == 2
    assert result["doubtful_usd"] == pytest.approx(2 * 0.00417)


def test_rejected_call_costs_nothing(server, write_tasks, run_record_json):
    server.queue_replies(*[Reply(status=503)] * 3)
    write_tasks(1)
    result = run_record_json("--budget 0.005 --max-tokens 1000")
    assert result["retries"] == 3
    assert result["doubtful_usd"] == 0


def test_free_model_runs_with_a_zero_budget(write_models, write_tasks, run_record, read_outcomes):
    write_models(small={"input_usd_per_mtok": 0, "output_usd_per_mtok": 0})
    write_tasks(3)
    run_record("--budget 0")
    assert len(read_outcomes()) == 3


def test_reservation_includes_the_response_schema(write_models, server, write_tasks, run_record):
    schema = {"name": "answer", "schema": {"description": "word " * 4000}}
    write_models(
        small={"params": {"response_format": {"type": "json_schema", "json_schema": schema}}}
    )
    write_tasks(1)
    result = run_record("--budget 0.002 --max-tokens 10", 3)  # The schema alone costs $0.004.
    assert "exceeds --budget 0.002" in result.stderr
    assert not server.requests
