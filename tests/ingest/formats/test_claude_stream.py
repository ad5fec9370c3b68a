"""The `claude-stream` format."""

from tests.ingest.formats.builders import build_assistant_row

PARTIAL_ASSISTANT_EVENT = {
    "type": "assistant",
    "session_id": "s1",
    "message": build_assistant_row("m1", output_tokens=3, stop_reason=None)["message"],
}


def build_result_event(uuid, main_tokens, tokens_by_model):
    """Build a result with the main agent's `main_tokens` and the cumulative `tokens_by_model`."""
    return {
        "type": "result",
        "subtype": "success",
        "session_id": "s1",
        "uuid": uuid,
        "usage": {
            "input_tokens": main_tokens,
            "output_tokens": main_tokens,
            "cache_creation": {"ephemeral_1h_input_tokens": 50},
        },
        "modelUsage": {
            model: {"inputTokens": count, "outputTokens": count, "cacheCreationInputTokens": count}
            for model, count in tokens_by_model.items()
        },
    }


def test_result_totals_are_billed_with_1h_cache_writes_on_main_model(import_tasks):
    result_event = build_result_event("r1", 100, {"large[1m]": 100, "small": 700})
    tasks = import_tasks([PARTIAL_ASSISTANT_EVENT, result_event])
    assert tasks.get_column("model") == ["large", "small"]
    assert tasks.get_column("agent") == ["main", "subagent"]
    assert tasks.get_column("cache_write_1h_tokens") == [50, None]
    assert tasks.get_column("is_total") == [True, True]


def test_cumulative_and_reset_totals_give_per_turn_counts(import_tasks):
    first_turn = build_result_event("r1", 100, {"large": 100})
    cumulative_turn = build_result_event("r2", 150, {"large": 250})
    reset_turn = build_result_event("r2", 150, {"large": 150})
    assert import_tasks([first_turn, cumulative_turn]).get_column("output_tokens") == [100, 150]
    assert import_tasks([first_turn, reset_turn]).get_column("output_tokens") == [100, 150]


def test_stream_without_result_warns_of_partial_output(import_tasks):
    tasks = import_tasks([PARTIAL_ASSISTANT_EVENT])
    assert tasks.get_column("output_tokens") == [3]
    assert tasks.warning_values["partial_output_tokens"] == {"count": 1}


def test_transcript_supersedes_stream_totals_of_same_session(write_file, import_tasks):
    stream = write_file("a.jsonl", [build_result_event("r1", 100, {"large": 100})])
    transcript = write_file("b.jsonl", [build_assistant_row("m1")])
    tasks = import_tasks(stream, transcript)
    assert tasks.get_column("id") == ["m1"]
    assert tasks.warning_values["session_totals_skipped"] == {"count": 1, "cost_usd": None}
