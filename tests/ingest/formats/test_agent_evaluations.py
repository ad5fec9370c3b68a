"""The readers of Inspect AI logs and mini-swe-agent trajectories, and their binary containers."""

import json
import os
import random
import zipfile
from compression import zstd
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import pytest

import routecli
from benchmarks import agent_logs
from benchmarks.logs import Call

SPEC = {"task": "sums", "model": "large", "eval_id": "first"}
USAGE = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}


def build_model_event(usage=USAGE, second=0, **fields):
    event = {"event": "model", "model": "large", "timestamp": f"2026-12-10T12:00:{second:02}Z"}
    return (
        event | {"input": [{"role": "user", "content": "2+2"}], "output": {"usage": usage}} | fields
    )


def build_sample(*events, value="C", **fields):
    sample = {"id": 1, "epoch": 1, "scores": {"match": {"value": value}}}
    return sample | {"events": list(events), "model_usage": {"large": USAGE}} | fields


def write_archive(*samples, name="log.eval", spec=SPEC, compression=zipfile.ZIP_ZSTANDARD):
    agent_logs.write_eval_archive(Path(name), samples, spec, compression)
    return Path(name)


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_sample_is_conversation_with_score_on_last_call(import_tasks, compression):
    tool_event = {"event": "tool", "id": "t", "type": "function", "input": 3}
    sample = build_sample(build_model_event(), tool_event, build_model_event(second=1))
    tasks = import_tasks(write_archive(sample, name="renamed.bin", compression=compression))
    assert tasks.get_column("score") == [None, 1]
    assert tasks.get_column("input_tokens") == [1000, 1000]
    assert len(set(tasks.get_column("conversation"))) == 1
    assert tasks[0]["metadata"]["task_id"] == "sums/1"


def test_epochs_and_models_are_separate_runs_of_one_task(import_tasks):
    samples = [build_sample(build_model_event(), epoch=epoch) for epoch in (1, 2)]
    other_spec = SPEC | {"model": "small", "eval_id": "second"}
    other_log = write_archive(samples[0], name="b.eval", spec=other_spec)
    tasks = import_tasks(write_archive(*samples), other_log)
    assert len(set(tasks.get_column("conversation"))) == 3
    assert {task["metadata"]["task_id"] for task in tasks} == {"sums/1"}


def test_sample_copied_to_retry_or_json_log_is_billed_once(import_tasks):
    sample = build_sample(build_model_event(uuid="e" * 22), uuid="s" * 22)
    document = {"version": 2, "eval": SPEC | {"eval_id": "retry"}, "samples": [sample]}
    Path("retry.json").write_text(json.dumps(document, indent=2))
    assert len(import_tasks("retry.json")) == 1
    assert len(import_tasks(write_archive(sample), "retry.json")) == 1


@pytest.mark.parametrize(("total", "expected"), [(1500, 1400), (1100, 1000), (0, 1400)])
def test_total_shows_whether_input_includes_cache(import_tasks, total, expected):
    event = build_model_event(USAGE | {"input_tokens_cache_read": 400, "total_tokens": total})
    assert import_tasks(write_archive(build_sample(event))).get_column("input_tokens") == [expected]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("I", 0), ("P", 0.5), (True, 1), ("0.25", 0.25), ({"f1": 0.75}, 0.75), (7, None), ("B", None)],
)
def test_score_value(import_tasks, value, expected):
    tasks = import_tasks(write_archive(build_sample(build_model_event(), value=value)))
    assert tasks.get_column("score") == [expected]
    assert ("scores_out_of_range" in tasks.warning_values) == (expected is None)


def test_scorer_calls_and_cache_replays_cost_nothing(simulate_report):
    scorer_span = {"event": "span_begin", "id": "a", "type": "scorer"}
    nested_span = {"event": "span_begin", "id": "b", "parent_id": "a"}
    events = [build_model_event(cache="read"), build_model_event(second=1)]
    sample = build_sample(*events, scorer_span, nested_span, build_model_event(span_id="b"))
    report = simulate_report(write_archive(sample))
    single_call = simulate_report(write_archive(build_sample(build_model_event())))
    assert report["workload"]["tasks"] == 2
    assert report["recorded"]["cost_usd"] == single_call["recorded"]["cost_usd"] > 0


def test_pooled_messages_and_attachments_are_resolved(import_tasks):
    pool = [{"role": "user", "content": text} for text in ("unused", "attachment://k")]
    event = build_model_event(input=[], input_refs=[[1, 2]])
    sample = build_sample(event, events_data={"messages": pool}, attachments={"k": "Long text"})
    [task] = import_tasks(write_archive(sample))
    assert task["prompt"] == "Long text"
    assert "is_excerpt" not in task


def test_sample_without_events_is_billed_from_totals(import_tasks):
    [task] = import_tasks(write_archive(build_sample()))
    assert (task["input_tokens"], task["is_total"], task["score"]) == (1000, True, 1)


def write_zstd_member(compressed, declared_data):
    """Write a log whose sample holds `compressed`, with the size and CRC of `declared_data`."""
    with zipfile.ZipFile("log.eval", "w") as archive:
        archive.writestr("header.json", json.dumps({"eval": SPEC}))
        archive.writestr("samples/1_epoch_1.json", compressed)
        member = archive.infolist()[-1]
        member.compress_type = zipfile.ZIP_ZSTANDARD
        member.file_size = len(declared_data)
        member.CRC = crc32(declared_data)
    return "log.eval"


def test_zstd_member_with_several_frames(import_tasks):
    data = json.dumps(build_sample(build_model_event())).encode()
    frames = zstd.compress(data[:50]) + zstd.compress(data[50:])
    assert len(import_tasks(write_zstd_member(frames, data))) == 1


def test_member_with_false_size_is_rejected(get_input_error):
    assert "CRC" in get_input_error(write_zstd_member(zstd.compress(b" " * 10**6), b"{}"))


@pytest.mark.parametrize("limit", ["MAX_MEMBER_BYTES", "MIN_EXPANSION_LIMIT_BYTES"])
def test_oversized_archive_is_rejected(get_input_error, monkeypatch, limit):
    monkeypatch.setattr("routecli.ingest.containers.zip_reader.MAX_EXPANSION_RATIO", 2)
    monkeypatch.setattr(f"routecli.ingest.containers.zip_reader.{limit}", 5000)
    sample = build_sample(build_model_event(), target="x" * 10**5)
    assert "exceeds the limit" in get_input_error(write_archive(sample))


def test_truncated_archive_in_directory_is_an_error(get_input_error):
    Path("logs").mkdir()
    Path("logs/a.eval").write_bytes(write_archive(build_sample()).read_bytes()[:-40])
    assert "a.eval" in get_input_error("logs")


def test_shared_archive(import_tasks, shared):
    tasks = import_tasks(shared / "logs/inspect-ai/generated.eval")
    assert sorted(tasks.get_column("score")) == [0, 1]


@pytest.mark.parametrize("file_name", ["log.eval", "opencode.db"])
def test_corrupted_binary_log_does_not_crash(import_tasks, file_name):
    path = Path(file_name)
    call = Call(0, 20)
    if path.suffix == ".eval":
        write_archive(agent_logs.build_inspect_sample(call))
    else:
        agent_logs.write_opencode_database(path, agent_logs.iter_opencode_rows(call))
    assert len(import_tasks(path)) == 1
    data = path.read_bytes()
    offsets = [offset for offset, byte in enumerate(data) if byte]
    for seed in range(int(os.environ.get("FUZZ_ROUNDS", 12))):
        rng = random.Random(seed)
        offset = rng.choice(offsets)
        path.write_bytes(data[:offset] + rng.randbytes(1) + data[offset + 1 :])
        with suppress(routecli.InputError):
            assert len(import_tasks(path, skip_bad_rows=seed % 2 == 0)) == 1


def build_reply(index, **extra):
    usage = {"prompt_tokens": 1000 * index, "completion_tokens": 100}
    response = {"id": f"c{index}", "created": 1_796_904_000 + index, "model": "large"}
    return {"role": "assistant", "extra": {"response": response | {"usage": usage}} | extra}


def write_trajectory(path, *replies, instance_cost=0):
    trajectory = {
        "info": {"model_stats": {"instance_cost": instance_cost, "api_calls": len(replies)}},
        "messages": [{"role": "user", "content": "Fix the build"}, *replies],
        "instance_id": "app-1",
    }
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(trajectory, indent=2))
    return path


def test_trajectories_are_scored_from_results_file(import_tasks):
    for run, is_resolved in [("a", True), ("b", False)]:
        write_trajectory(f"runs/{run}/trajs/app-1/app-1.traj.json", build_reply(1), build_reply(2))
        results = {"app-1": {"resolved": is_resolved}}
        Path(f"runs/{run}/per_instance_details.json").write_text(json.dumps(results))
    write_trajectory("runs/b/trajs/app-1/app-1.traj.json", build_reply(1), build_reply(3))
    tasks = import_tasks("runs")
    scores = [(task["input_tokens"], task.get("score")) for task in tasks]
    assert scores == [(1000, None), (2000, 1), (1000, None), (3000, 0)]
    assert len(set(tasks.get_column("conversation"))) == 2
    assert {task["metadata"]["task_id"] for task in tasks} == {"app-1"}


def test_trajectory_reads_every_kind_of_response(import_tasks):
    format_error = build_reply(1) | {"role": "user"}
    compaction = {"role": "user", "extra": {"compaction": {"response": build_reply(2)}}}
    response = build_reply(3)["extra"]["response"] | {"object": "response"}
    tasks = import_tasks(write_trajectory("a.json", format_error, compaction, response))
    assert tasks.get_column("input_tokens") == [1000, 2000, 3000]
    assert tasks.get_column("agent") == ["main", "compaction", "main"]
    assert tasks.get_column("score") == [None] * 3


def test_unsaved_response_keeps_its_logged_cost(import_tasks):
    replies = [build_reply(1, cost=0.25), build_reply(2, response="ModelResponse(...)")]
    tasks = import_tasks(write_trajectory("a.json", *replies, instance_cost=1))
    assert sorted(tasks.get_column("cost_usd")) == [0.25, 0.75]
    assert tasks.warning_values["trajectory_usage_missing"] == {"count": 1}


def test_trajectory_is_detected_when_info_exceeds_preview(import_tasks):
    path = write_trajectory("a.json", build_reply(1))
    trajectory = json.loads(path.read_text())
    trajectory["info"] |= {"submission": "+ line\n" * 5000, "resolved": True}
    path.write_text(json.dumps(trajectory, indent=2))
    assert import_tasks(path).get_column("score") == [1]
