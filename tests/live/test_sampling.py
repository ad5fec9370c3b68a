import json
from collections import Counter
from pathlib import Path

import pytest

from routecli.api.run_context import load_run_context
from routecli.ingest.executors import LocalExecutor
from routecli.live.sampling import draw_task_sample


def test_sample_is_seeded_stratified_and_weighted(write_tasks, run_record, read_outcomes):
    categories = ["rare"] + ["code"] * 25 + ["chat"] * 75
    write_tasks(len(categories), lambda index: {"category": categories[index]})
    run_record("--sample 9")
    first_lines = read_outcomes()
    assert Counter(line["weight"] for line in first_lines) == {1: 1, 12.5: 8}
    assert read_outcomes(id="t0")
    Path("outcomes.jsonl").unlink()
    run_record("--sample 9")
    assert {line["id"] for line in read_outcomes()} == {line["id"] for line in first_lines}
    run_record("--sample 9 --seed 1")
    assert len(read_outcomes()) > 9
    assert sum(line["weight"] for line in read_outcomes()) == pytest.approx(101)


def test_larger_sample_sends_only_the_additional_tasks(server, write_tasks, run_record):
    write_tasks(50, lambda index: {"category": "abc"[index % 3]})
    run_record("--sample 7")
    stdout = run_record("--sample 12").stdout
    assert len(server.requests) == 12
    assert "Completed 5 API calls" in stdout
    assert "Reused 7 outcomes" in stdout


def test_small_sample_is_reported(write_tasks, run_record_json, get_warning_values):
    write_tasks(50)
    result = run_record_json("--sample 7 --dry-run")
    assert get_warning_values(result, "live_sample_too_small") == {
        "sample_size": 7,
        "min_sample_size": 30,
    }


def test_replay_estimates_unsampled_tasks_from_the_sample(write_tasks, run_record, cli):
    write_tasks(
        100, lambda _: {"model": "large", "input_tokens": 10, "output_tokens": 5, "score": 1}
    )
    run_record("--sample 30")
    result = cli("simulate small tasks.jsonl --outcomes outcomes.jsonl --format json")
    summary = json.loads(result.stdout)["policies"][0]
    assert summary["cost_usd"] == pytest.approx(100 * 0.00003, rel=0.01)
    assert summary["evidence"]["quality"] == "estimated"


def test_unsendable_tasks_are_counted_and_excluded(
    server, write_tasks, run_record_json, get_warning_values
):
    overrides = [
        {"prompt": None, "input_tokens": 5},
        {"tools": 3},
        {"tools": 1},
        {"is_excerpt": True},
        {"input_tokens": 3000},
        {"requests": 20, "model": "large", "input_tokens": 20, "output_tokens": 20},
        {},
        {},
    ]
    write_tasks(len(overrides), lambda index: overrides[index])
    result = run_record_json()
    assert sorted(request.prompt for request in server.requests) == ["Double 6", "Double 7"]
    assert get_warning_values(result, "unsendable_tasks")["task_counts"] == {
        "no_text": 1,
        "missing_tool_definitions": 2,
        "excerpt": 1,
        "token_count_mismatch": 1,
        "aggregate_row": 1,
    }


def test_log_without_sendable_tasks_is_an_error(write_file, write_models, run_record):
    write_file("tasks.jsonl", [{"model": "large", "input_tokens": 5, "output_tokens": 5}])
    assert "1 task with no text" in run_record(exit_code=2).stderr


def test_large_log_is_sampled_from_a_stratified_subset(write_file, monkeypatch):
    monkeypatch.setattr("routecli.live.sampling.MAX_LIVE_TASKS", 50)
    tasks = [
        {"prompt": f"Task {index}", "category": "rare" if index == 9 else "common"}
        for index in range(500)
    ]
    workload = load_run_context([], write_file("log.jsonl", tasks), {}).workload
    small_sample = draw_task_sample(workload, 10, seed=0)
    large_sample = draw_task_sample(workload, 50, seed=0)
    assert small_sample.rows.tolist() == large_sample.rows[:10].tolist()
    assert (
        "rare" in workload.tasks.get_label_column("category").take(small_sample.rows).count_values()
    )
    assert large_sample.examined_task_count == 50
    assert not large_sample.is_exhaustive


def test_requests_checked_in_parallel_give_the_same_sample(write_file, monkeypatch):
    monkeypatch.setattr("routecli.live.sendability._TASKS_PER_JOB", 10)
    monkeypatch.setattr("routecli.live.sendability.schedule_preload", lambda *_: None)
    paths = [
        write_file(
            f"log-{part}.jsonl",
            [
                {"prompt": f"Task {part} {index}" if index % 4 else " ", "input_tokens": 9}
                for index in range(20)
            ],
        )
        for part in range(3)
    ]
    workload = load_run_context([], paths, {}).workload
    expected = draw_task_sample(workload, 30, seed=0)
    sample = draw_task_sample(workload, 30, seed=0, executor=LocalExecutor(2))
    assert sample.rows.tolist() == expected.rows.tolist()
    assert sample.is_sendable.sum() == 45
    assert sample.exclusion_counts == expected.exclusion_counts
