"""Synthetic Claude Code sessions with the mix of rows of a public sample of real transcripts.

The sample has 53 rows in three files: a main agent (39 kB), a subagent (127 kB) and a compaction
(27 kB). Each `iter_*_rows` function has the row types, mean sizes and token counts of one of them.
"""

import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import write_jsonl
from benchmarks.logs import SECONDS_PER_DAY, START_S, Row
from benchmarks.transcript_rows import TranscriptBuilder, sample_uuid

MAIN_MODEL = "claude-opus-4-6"
SUBAGENT_MODEL = "claude-sonnet-4-5-20250929"
PROJECT_COUNT = 20
DAY_COUNT = 60
PRE_TOOL_HOOK_COUNT = 3
CALLS_PER_SESSION = 8
MEAN_SESSION_BYTES = 193_000


def iter_main_rows(builder: TranscriptBuilder) -> Iterator[Row]:
    yield builder.build_snapshot()
    yield builder.build_progress("SessionStart")
    yield builder.build_progress("SessionStart")
    yield builder.build_typed_prompt(27)

    builder.start_call(cached_tokens=17_900, new_tokens=7900, output_tokens=27)
    yield builder.build_tool_use(90)
    yield from (builder.build_progress("PreToolUse") for _ in range(PRE_TOOL_HOOK_COUNT))
    yield builder.build_queue_operation("enqueue", content="/help")
    yield builder.build_queue_operation("remove")
    yield builder.build_tool_result(140, copy_bytes=80)

    builder.start_call(cached_tokens=25_800, new_tokens=200, output_tokens=1)
    yield builder.build_text(83)
    yield builder.build_tool_use(120)
    yield from (builder.build_progress("PreToolUse") for _ in range(PRE_TOOL_HOOK_COUNT))
    yield builder.build_tool_result(155, copy_bytes=210)
    yield builder.build_interruption()

    yield builder.build_snapshot()
    yield builder.build_prompt(245, is_meta=True)
    yield from map(builder.build_prompt, (126, 69))
    yield from map(builder.build_local_command, (126, 65))
    yield builder.build_snapshot()
    yield builder.build_typed_prompt(121)

    builder.start_call(cached_tokens=18_000, new_tokens=8500, output_tokens=11)
    yield builder.build_text(2)
    yield builder.build_thinking(155, signature_bytes=440)
    yield from map(builder.build_tool_use, (64, 17))
    yield builder.build_progress("PostToolUse")
    yield builder.build_tool_result(44, copy_bytes=60)
    yield builder.build_tool_result(3060, copy_bytes=3000)

    builder.start_call(cached_tokens=26_500, new_tokens=1100, output_tokens=25)
    yield builder.build_tool_use(44)
    yield builder.build_progress("PostToolUse")
    yield builder.build_tool_result(2980, copy_bytes=2160)
    builder.finish_call(extra_output_tokens=148)
    yield builder.build_tool_use(215)
    yield builder.build_tool_result(1150, copy_bytes=1230)
    yield builder.build_interruption()


def iter_subagent_rows(builder: TranscriptBuilder) -> Iterator[Row]:
    yield builder.build_prompt(426)

    builder.start_call(cached_tokens=0, new_tokens=12_100, output_tokens=1)
    yield builder.build_text(145)
    yield builder.build_tool_use(185)
    yield builder.build_progress("PostToolUse")
    yield builder.build_tool_result(36_800)

    builder.start_call(cached_tokens=12_100, new_tokens=9900, output_tokens=1)
    yield builder.build_text(105)
    yield builder.build_tool_use(325)
    yield builder.build_progress("PostToolUse")
    yield builder.build_tool_result(78_200)

    builder.start_call(cached_tokens=22_000, new_tokens=20_100, output_tokens=1)
    yield builder.build_text(3470)


def iter_compaction_rows(builder: TranscriptBuilder) -> Iterator[Row]:
    yield builder.build_prompt(1600, is_meta=True)
    yield builder.build_prompt(330, is_meta=True)
    yield builder.build_prompt(8580)
    builder.start_call(cached_tokens=166_800, new_tokens=2500, output_tokens=6)
    yield builder.build_text(13_950)


def write_session(directory: Path, session_index: int, length_factor: int = 1) -> int:
    """Write the three files of session `session_index` under `directory`, and return their size.

    Each file is `length_factor` times as long as its counterpart in the sample.
    """
    rng = random.Random(session_index)
    session_id = sample_uuid(rng)
    project_name = f"project-{session_index % PROJECT_COUNT}"
    project_directory = directory / "projects" / project_name
    subagent_directory = project_directory / session_id / "subagents"
    subagent_directory.mkdir(parents=True)
    start_s = START_S + rng.randrange(DAY_COUNT * SECONDS_PER_DAY)
    agents = (
        (None, MAIN_MODEL, iter_main_rows),
        (f"a{rng.randbytes(3).hex()}", SUBAGENT_MODEL, iter_subagent_rows),
        (f"acompact-{rng.randbytes(3).hex()}", MAIN_MODEL, iter_compaction_rows),
    )
    written_bytes = 0
    for agent_id, model, iter_rows in agents:
        session_fields = {
            "cwd": f"/home/user/source/{project_name}",
            "sessionId": session_id,
            "version": "2.1.39",
            "gitBranch": "develop",
            **({"agentId": agent_id} if agent_id else {}),
            "slug": "synthetic-benchmark-run",
        }
        builder = TranscriptBuilder(rng, session_fields, model, start_s)
        if agent_id:
            path = subagent_directory / f"agent-{agent_id}.jsonl"
        else:
            path = project_directory / f"{session_id}.jsonl"
        write_jsonl(path, (row for _ in range(length_factor) for row in iter_rows(builder)))
        written_bytes += path.stat().st_size
    return written_bytes


def write_sessions(
    directory: Path, total_bytes: int, length_factor: int = 1, first_index: int = 0
) -> None:
    """Write sessions from `first_index` on under `directory`, until they total `total_bytes`."""
    written_bytes = 0
    session_index = first_index
    while written_bytes < total_bytes:
        written_bytes += write_session(directory, session_index, length_factor)
        session_index += 1
