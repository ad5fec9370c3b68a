"""Synthetic zip archives, databases and directories of documents."""

import json
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from benchmarks import agent_logs
from benchmarks.logs import Call


def iter_calls(call_count: int, request_chars: int) -> Iterator[Call]:
    return (Call(index, request_chars) for index in range(call_count))


def write_archive(path: Path, call_count: int, request_chars: int) -> None:
    samples = map(agent_logs.build_inspect_sample, iter_calls(call_count, request_chars))
    agent_logs.write_eval_archive(path, samples, agent_logs.EVAL_SPEC)


def write_database(path: Path, call_count: int, request_chars: int) -> None:
    calls = iter_calls(call_count, request_chars)
    messages = (row for call in calls for row in agent_logs.iter_opencode_rows(call))
    agent_logs.write_opencode_database(path, messages)


def write_trajectories(directory: Path, call_count: int, request_chars: int) -> None:
    directory.mkdir()
    for calls in batched(
        iter_calls(call_count, request_chars), agent_logs.CALLS_PER_SESSION, strict=False
    ):
        runs = [run for call in calls for run in agent_logs.iter_mini_swe_agent_rows(call)]
        trajectory = runs[0] | {"messages": [item for run in runs for item in run["messages"]]}
        (directory / f"{calls[0].index}.traj.json").write_text(json.dumps(trajectory, indent=2))
