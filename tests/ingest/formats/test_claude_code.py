"""The `claude-code` format."""

import json

import pytest

from tests.ingest.formats.builders import build_assistant_row, build_transcript_row


def build_user_row(content, **fields):
    return build_transcript_row("user", {"role": "user", "content": content}, **fields)


def format_compact_lines(rows):
    """Serialize `rows` without spaces, as Claude Code does, so that the line filter applies."""
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


@pytest.mark.parametrize("use_small_splits", [False, True])
def test_content_blocks_merge_into_one_call_with_final_usage(
    import_tasks, request, use_small_splits
):
    if use_small_splits:
        request.getfixturevalue("small_splits")
    rows = [
        build_user_row("Hi"),
        build_assistant_row("m1", output_tokens=1, stop_reason=None),
        build_assistant_row("m1", output_tokens=80, stop_reason=None),
        build_assistant_row("m1", output_tokens=80),
    ]
    tasks = import_tasks(rows)
    assert tasks.get_column("output_tokens") == [80]
    assert (tasks[0]["input_tokens"], tasks[0]["cache_read_tokens"]) == (1000, 990)
    assert tasks.result.merged_rows == 2
    assert tasks.warning_values == {}


def test_response_without_stop_reason_warns_of_partial_output(import_tasks):
    tasks = import_tasks([build_assistant_row("m1", output_tokens=1, stop_reason=None)])
    assert tasks.warning_values["partial_output_tokens"] == {"count": 1}


def test_prompt_ignores_tool_results_and_injected_messages(import_tasks):
    rows = [
        build_user_row("Fix it"),
        build_assistant_row("m1"),
        build_user_row([{"tool_use_id": "t1", "type": "tool_result", "content": "Traceback"}]),
        build_user_row("Caveat", isMeta=True),
        build_user_row("[Request interrupted by user]"),
        build_assistant_row("m2"),
    ]
    tasks = import_tasks(format_compact_lines(rows))
    assert tasks.get_column("prompt") == ["Fix it", "Fix it"]
    assert tasks.get_column("is_excerpt") == [True, True]


@pytest.mark.parametrize("serialize", [list, format_compact_lines])
def test_nested_and_synthetic_usage_is_not_billed(import_tasks, serialize):
    rows = [
        build_transcript_row("progress", data={"message": build_assistant_row("inner")}),
        build_user_row("x", toolUseResult={"usage": {"input_tokens": 9, "output_tokens": 9}}),
        build_assistant_row("m0", model="<synthetic>"),
        build_assistant_row("m1"),
    ]
    assert import_tasks(serialize(rows)).get_column("id") == ["m1"]


def test_line_filter_keeps_tool_call_with_progress_type_in_input(import_tasks):
    row = build_assistant_row("m1")
    row["message"]["content"] = [{"type": "tool_use", "input": {"type": "progress"}}]
    assert import_tasks(format_compact_lines([row])).get_column("id") == ["m1"]


def test_agent_rule_matches_only_subagent_calls(write_file, import_tasks, simulate_report):
    subagent_row = build_assistant_row("m2", isSidechain=True, agentId="a1")
    compaction_row = build_assistant_row("m3", isSidechain=True, agentId="acompact-1")
    write_file("logs/s1.jsonl", [build_user_row("Go"), build_assistant_row("m1")])
    write_file("logs/s1/subagents/a.jsonl", [subagent_row])
    write_file("logs/s1/subagents/b.jsonl", [compaction_row])
    write_file("logs/s1/subagents/a.meta.json", '{"agentType": "Explore"}')
    assert import_tasks("logs").get_column("conversation") == ["s1", "s1/a1", "s1/acompact-1"]

    policy = {"rules": [{"match": {"agent": "subagent"}, "route": "small"}]}
    model_totals = simulate_report("logs", policy)["policies"][0]["models"]
    call_counts = {model: totals["calls"] for model, totals in model_totals.items()}
    assert call_counts == {"large": 2, "small": 1}


def test_unpaired_surrogate_is_replaced(import_tasks):
    rows = [build_user_row("cut \ud83d"), build_assistant_row("m1", text="also \ud83d")]
    assert import_tasks(format_compact_lines(rows)).get_column("prompt") == ["cut ?"]


def test_native_log_that_starts_with_parent_uuid_is_not_a_transcript(write_file, import_tasks):
    row = {"parentUuid": None, "model": "large", "input_tokens": 7, "output_tokens": 1}
    path = write_file("calls.jsonl", format_compact_lines([row]))
    assert import_tasks(path).get_column("input_tokens") == [7]
