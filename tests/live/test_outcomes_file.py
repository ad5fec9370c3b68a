import json
import os
import signal
import subprocess
import sys
import threading
import time
from codecs import BOM_UTF8
from collections import Counter
from pathlib import Path

import pytest

from routecli.catalog.catalog import ModelCatalog
from routecli.live.outcomes_file import OutcomesFile
from tests.loopback import Reply

OUTCOMES_PATH = Path("outcomes.jsonl")


def test_killed_run_resumes_without_resending_stored_calls(
    server, write_tasks, run_record, read_outcomes
):
    write_tasks(30)
    is_halfway = threading.Event()

    def stall_after_half(request):
        if len(server.requests) >= 16:
            is_halfway.set()
            return Reply(delay_s=60)
        return Reply()

    server.answer = stall_after_half
    arguments = ["record", "tasks.jsonl", "--model", "small", "--budget", "1", "--concurrency", "4"]
    command = [sys.executable, "-c", "from routecli.cli import main; main()", *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            assert is_halfway.wait(120)
            assert "another run is writing outcomes.jsonl" in run_record(exit_code=2).stderr
        finally:
            process.kill()
    stored_prompts = {f"Double {line['id'].removeprefix('t')}" for line in read_outcomes()}
    assert len(stored_prompts) >= 12
    server.answer = lambda request: Reply()
    run_record()
    request_counts = Counter(request.prompt for request in server.requests)
    assert {request_counts[prompt] for prompt in stored_prompts} == {1}
    expected_ids = sorted(f"t{index}" for index in range(30))
    assert sorted(line["id"] for line in read_outcomes()) == expected_ids


@pytest.fixture
def default_sigint_handler():
    """Handle SIGINT even in a background job, which inherits it as ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX signals")
@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize(("signal_count", "expected_outcome_count"), [(1, 3), (2, 2)])
def test_first_sigint_waits_for_in_flight_calls_and_second_cancels_them(
    signal_count,
    expected_outcome_count,
    server,
    write_tasks,
    run_record_json,
    read_outcomes,
    monkeypatch,
):
    was_interrupted = threading.Event()
    monkeypatch.setattr(
        "routecli.cli.live_progress.TerminalProgressListener.on_interrupt",
        lambda *_: was_interrupted.set(),
    )

    def interrupt_third_call(request):
        if len(server.requests) != 3:
            return Reply()
        for _ in range(signal_count):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            was_interrupted.wait(60)
            time.sleep(0.5)  # The main thread must leave its handler of the first signal.
        return Reply(delay_s=60 * (signal_count - 1))

    write_tasks(10)
    server.answer = interrupt_third_call
    assert run_record_json("--concurrency 1", 3)["stopped"] == "interrupted"
    assert len(server.requests) == 3
    assert len(read_outcomes()) == expected_outcome_count
    run_record_json()
    assert len(server.requests) == 13 - expected_outcome_count


def test_last_line_truncated_at_any_byte_is_discarded(write_file):
    complete_line = b'{"id":"a","model":"large"}\n'
    last_line = (
        '{"id":"b","model":"large","selected":true,"score":1e-3,"response":"日本\\n\\u0001"}'
    )
    for length in range(len(last_line.encode())):
        write_file(OUTCOMES_PATH, complete_line + last_line.encode()[:length])
        OutcomesFile(OUTCOMES_PATH, ModelCatalog()).save_changes()
        assert OUTCOMES_PATH.read_bytes() == complete_line


@pytest.mark.parametrize(("removed_byte_count", "expected_call_count"), [(1, 4), (40, 5)])
def test_run_resumes_from_a_truncated_file(
    removed_byte_count, expected_call_count, server, write_tasks, run_record, read_outcomes
):
    write_tasks(4)
    run_record("--sample 2")
    OUTCOMES_PATH.write_bytes(OUTCOMES_PATH.read_bytes()[:-removed_byte_count])
    run_record()
    assert len(read_outcomes()) == 4
    assert len(server.requests) == expected_call_count


@pytest.mark.parametrize(
    "content",
    [
        "my notes",
        '{"id":"a","model":"large"}{"id":"b"}',
        '{"id":"a","model":"large","prompt":"hi"}',
        "[1]\n",
    ],
)
def test_file_with_other_content_is_not_modified(content, server, write_tasks, run_record):
    write_tasks(1)
    OUTCOMES_PATH.write_text(content)
    assert "outcomes.jsonl:1:" in run_record(exit_code=2).stderr
    assert OUTCOMES_PATH.read_text() == content
    assert not server.requests


def test_user_written_lines_are_preserved(write_tasks, write_file, run_record, read_outcomes):
    write_tasks(2)
    user_line = {"id": "external", "model": "large", "score": 0.5, "note": "日本語"}
    write_file(OUTCOMES_PATH, BOM_UTF8 + json.dumps(user_line).encode() + b"\r\n\r\n")
    run_record()
    assert read_outcomes(id="external") == [user_line]


def test_changed_request_is_resent(
    server, write_tasks, run_record_json, read_outcomes, get_warning_values
):
    write_tasks(3)
    run_record_json()
    write_tasks(3, lambda index: {"prompt": "Double 21"} if index == 1 else {})
    assert get_warning_values(run_record_json(), "stale_outcomes") == {"call_count": 1}
    assert len(server.requests) == 4
    assert "42" in read_outcomes(id="t1")[0]["response"]
    assert len(read_outcomes()) == 3


@pytest.mark.parametrize("settings", [{"params": {"seed": 1}}, {"litellm_model": "openai/small-2"}])
def test_outcomes_are_superseded_and_reactivated_when_settings_change(
    settings, write_models, server, write_tasks, run_record, read_outcomes
):
    write_tasks(4)
    run_record()
    original_lines = read_outcomes()
    write_models(small=settings)
    run_record("--sample 2")
    assert len(server.requests) == 6
    assert len(read_outcomes()) == 2
    write_models()
    run_record()
    assert len(server.requests) == 6
    assert read_outcomes() == original_lines


def test_replay_ignores_superseded_outcomes(server, write_tasks, run_record, cli):
    write_tasks(1)
    server.queue_replies(Reply(output_tokens=50), Reply(output_tokens=70))
    for flags in ("", "--max-tokens 100", ""):
        run_record(flags)
    result = cli("simulate small tasks.jsonl --outcomes outcomes.jsonl --format json")
    assert json.loads(result.stdout)["policies"][0]["output_tokens"] == 50


def test_changed_base_url_does_not_supersede_outcomes(
    write_models, server, write_tasks, run_record
):
    write_tasks(2)
    run_record()
    write_models(small={"base_url": f"{server.root}/moved/v1"})
    run_record()
    assert len(server.requests) == 2
