"""Claude Code's telemetry and transcripts of the same session."""

import json

import pytest


def build_transcript_row(message_id, input_tokens, output_tokens, **fields):
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return {
        "type": "assistant",
        "parentUuid": None,
        "sessionId": "s1",
        "timestamp": "2026-12-10T12:00:00Z",
        "message": {"id": message_id, "model": "large", "usage": usage},
        **fields,
    }


def build_event(index, input_tokens, has_request_id, **fields):
    attributes = {
        "session.id": "s1",
        "model": "large",
        "input_tokens": input_tokens,
        "output_tokens": 100,
        **({"request_id": f"req_{index}"} if has_request_id else {}),
        **fields,
    }
    return {
        "timeUnixNano": str((1796904000 + index) * 10**9),
        "body": {"stringValue": "claude_code.api_request"},
        "attributes": [
            {"key": key, "value": {"stringValue": str(value)}} for key, value in attributes.items()
        ],
    }


@pytest.mark.parametrize("has_request_id", [True, False])
@pytest.mark.parametrize("id_prefix", ["msg_01" + "a" * 21, "relay"])
def test_call_in_both_logs_is_billed_once(cli, write_file, models, has_request_id, id_prefix):
    transcript = [
        build_transcript_row(f"{id_prefix}1", 1000, 100),
        build_transcript_row(f"{id_prefix}2", 2000, 1, agentId="a1"),  # A partial output count.
        build_transcript_row(f"{id_prefix}3", 3000, 100),
    ]
    events = [
        build_event(1, 1000, has_request_id),
        build_event(2, 2000, has_request_id, query_source="agent:builtin"),
        build_event(3, 500, has_request_id, query_source="generate_title"),
        build_event(4, 1000, has_request_id, **{"session.id": "s2"}),
    ]
    write_file("logs/transcript.jsonl", transcript)
    write_file(
        "logs/telemetry.jsonl", [{"resourceLogs": [{"scopeLogs": [{"logRecords": events}]}]}]
    )

    span = {"name": "claude_code.llm_request", "traceId": "t1", "spanId": "a1"}
    span["attributes"] = events[0]["attributes"]
    write_file("logs/spans.jsonl", [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}])

    report = json.loads(cli(f"report logs --models {models} --format json").stdout)

    assert report["recorded"]["calls"] == 5
    assert report["recorded"]["cost_usd"] == pytest.approx((7500 * 20 + 500 * 80) / 1e6)
