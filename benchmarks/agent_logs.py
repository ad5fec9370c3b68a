"""Synthetic logs of coding agents and evaluations. Every call has the same token counts."""

import sqlite3
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks.logs import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Call, Row, RowGenerator

CALLS_PER_SESSION = 50
EVAL_SPEC = {"task": "synthetic", "model": f"openai/{MODEL}", "eval_id": "e" * 22}

_OPENCODE_SCHEMA = """
    CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT, time_created INTEGER,
        time_updated INTEGER, data TEXT);
    CREATE INDEX message_order ON message (session_id, time_created, id);
    CREATE TABLE part (message_id TEXT, data TEXT);
    CREATE INDEX part_message ON part (message_id);
"""


def get_session_id(call: Call) -> str:
    return f"session-{call.index // CALLS_PER_SESSION}"


def encode_attributes(attributes: Row) -> list[Row]:
    """Encode `attributes` as OTLP key-value pairs."""
    return [
        {"key": key, "value": {"intValue" if type(value) is int else "stringValue": str(value)}}
        for key, value in attributes.items()
    ]


def iter_claude_otel_rows(call: Call) -> Iterator[Row]:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "duration_ms": 1500}
    attributes_by_event = {
        "user_prompt": {"prompt": call.prompt},
        "api_request": {"model": MODEL, "request_id": call.id, **usage},
        "tool_result": {"tool_name": "Bash", "tool_input": call.response_text},
    }
    events = [
        {
            "timeUnixNano": str(call.time_s * 10**9),
            "body": {"stringValue": f"claude_code.{name}"},
            "attributes": encode_attributes(
                {"event.name": name, "session.id": get_session_id(call), **attributes}
            ),
        }
        for name, attributes in attributes_by_event.items()
    ]
    scope_logs = {"scope": {"name": "com.anthropic.claude_code.events"}, "logRecords": events}
    resource = {"attributes": encode_attributes({"service.name": "claude-code"})}
    yield {"resourceLogs": [{"resource": resource, "scopeLogs": [scope_logs]}]}


def iter_gemini_cli_rows(call: Call) -> Iterator[Row]:
    if call.index % CALLS_PER_SESSION == 0:
        yield {"sessionId": get_session_id(call), "projectHash": "0" * 64, "kind": "main"}
    yield {"id": f"user-{call.index}", "type": "user", "content": [{"text": call.response_text}]}
    reply = {
        "id": call.id,
        "timestamp": call.timestamp,
        "type": "gemini",
        "content": call.response_text,
        "model": MODEL,
        "tokens": {"input": INPUT_TOKENS, "output": OUTPUT_TOKENS, "cached": 0, "thoughts": 0},
    }
    yield reply
    yield {"$set": {"lastUpdated": call.timestamp}}
    yield reply | {"toolCalls": [{"name": "read_file", "result": [{"text": call.prompt}]}]}


def iter_opencode_rows(call: Call) -> Iterator[Row]:
    """Yield the `{info, parts}` of a user message and of its reply."""
    session = {"sessionID": get_session_id(call), "time": {"created": call.time_s * 1000}}
    tokens = {"input": INPUT_TOKENS, "output": OUTPUT_TOKENS, "cache": {"read": 0, "write": 0}}
    text_part = {"type": "text", "text": call.response_text}
    yield {"info": {"id": f"ask-{call.index}", "role": "user", **session}, "parts": [text_part]}
    reply = {"id": call.id, "role": "assistant", "modelID": MODEL, "providerID": "openai"}
    tool_part = {"type": "tool", "tool": "read", "state": {"output": call.prompt}}
    yield {
        "info": {**reply, **session, "agent": "build", "cost": 0, "tokens": tokens},
        "parts": [text_part, tool_part, {"type": "step-finish", "tokens": tokens}],
    }


def iter_copilot_cli_rows(call: Call) -> Iterator[Row]:
    """Yield a whole session for `call`, because only a shutdown event has an input count."""
    usage = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS}
    data_by_type = {
        "session.start": {"sessionId": call.id, "selectedModel": MODEL},
        "assistant.message": {"content": call.response_text, "outputTokens": OUTPUT_TOKENS},
        "tool.execution_complete": {"result": {"content": call.prompt}},
        "session.shutdown": {"modelMetrics": {MODEL: {"requests": {"count": 1}, "usage": usage}}},
    }
    for event_type, data in data_by_type.items():
        identifiers = {"id": f"{call.id}-{event_type}", "parentId": None}
        yield {"type": event_type, "data": data, **identifiers, "timestamp": call.timestamp}


def build_inspect_sample(call: Call) -> Row:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    reply = {"role": "assistant", "content": call.response_text}
    choices = [{"message": reply, "stop_reason": "stop"}]
    output = {"model": MODEL, "choices": choices, "usage": usage}
    event = {"event": "model", "uuid": call.id, "timestamp": call.timestamp, "working_time": 1.5}
    return {
        "id": call.index,
        "epoch": 1,
        "messages": [*call.messages, reply],
        "output": output,
        "scores": {"match": {"value": "C"}},
        "model_usage": {EVAL_SPEC["model"]: usage},
        "events": [event | {"model": EVAL_SPEC["model"], "input": call.messages, "output": output}],
    }


def iter_inspect_rows(call: Call) -> Iterator[Row]:
    yield {"version": 2, "eval": EVAL_SPEC, "samples": [build_inspect_sample(call)]}


def iter_mini_swe_agent_rows(call: Call) -> Iterator[Row]:
    extra = {"response": call.response_body, "cost": 0.006}
    reply = {"role": "assistant", "content": call.response_text, "extra": extra}
    yield {
        "info": {"model_stats": {"instance_cost": 0.006, "api_calls": 1}, "resolved": True},
        "messages": [*call.messages, reply],
        "trajectory_format": "mini-swe-agent-1.1",
        "instance_id": f"instance-{call.index}",
    }


def write_eval_archive(
    path: Path, samples: Iterable[Row], spec: Row, compression: int = zipfile.ZIP_ZSTANDARD
) -> None:
    """Write an Inspect AI archive of `samples`, whose header has the evaluation `spec`."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for sample in samples:
            name = f"samples/{sample['id']}_epoch_{sample['epoch']}.json"
            archive.writestr(name, msgspec.json.encode(sample))
        archive.writestr("header.json", msgspec.json.encode({"version": 2, "eval": spec}))


def write_opencode_database(path: Path, messages: Iterable[Row]) -> None:
    """Write `messages`, which are `{info, parts}` objects, to OpenCode's tables."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(_OPENCODE_SCHEMA)
        for message in messages:
            info = dict(message["info"])
            message_id = info.pop("id")
            session_id = info.pop("sessionID")
            time_ms = info["time"]["created"]
            row = (message_id, session_id, time_ms, time_ms, msgspec.json.encode(info).decode())
            connection.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", row)
            parts = [(message_id, msgspec.json.encode(part).decode()) for part in message["parts"]]
            connection.executemany("INSERT INTO part VALUES (?, ?)", parts)


# A format whose files are documents has one on each line here.
AGENT_LOGS: dict[str, RowGenerator] = {
    "claude-otel.jsonl": iter_claude_otel_rows,
    "gemini-cli.jsonl": iter_gemini_cli_rows,
    "opencode.jsonl": iter_opencode_rows,
    "copilot-cli.jsonl": iter_copilot_cli_rows,
    "inspect-ai.jsonl": iter_inspect_rows,
    "mini-swe-agent.jsonl": iter_mini_swe_agent_rows,
}
