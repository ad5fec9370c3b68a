"""Synthetic logs in each input format. Every call has the same token counts."""

import csv
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.harness import write_jsonl

type Row = dict[str, Any]
type RowGenerator = Callable[[Call], Iterator[Row]]

MODEL = "gpt-4o"
INPUT_TOKENS = 1200
OUTPUT_TOKENS = 300
START_S = 1_796_083_200  # 2026-12-01T00:00:00Z
SECONDS_PER_DAY = 86_400

_WORDS = 'the test fails because def return self value "key": import error line file\n \t{ } ( ) é'
_CORPUS = " ".join(random.Random(0).choices(_WORDS.split(" "), k=400_000))
_OPENAI_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    "prompt_tokens_details": {"cached_tokens": 0},
}
_TOKEN_COUNTS = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}


def generate_text(seed: int, char_count: int) -> str:
    """Return `char_count` characters of the corpus, at an offset determined by `seed`."""
    start = seed * 7919 % (len(_CORPUS) - char_count)
    return _CORPUS[start : start + char_count]


def format_timestamp(time_s: float) -> str:
    timestamp = datetime.fromtimestamp(time_s, UTC).isoformat(timespec="milliseconds")
    return timestamp.replace("+00:00", "Z")


@dataclass(frozen=True)
class Call:
    """One synthetic API call, determined by its `index` in the log and its request size."""

    index: int
    request_chars: int

    @property
    def id(self) -> str:
        return f"chatcmpl-{self.index:024x}"

    @property
    def time_s(self) -> int:
        return START_S + self.index * 2

    @property
    def timestamp(self) -> str:
        return format_timestamp(self.time_s)

    @property
    def prompt(self) -> str:
        return generate_text(self.index, self.request_chars)

    @property
    def messages(self) -> list[Row]:
        return [
            {"role": "system", "content": generate_text(0, self.request_chars * 3 // 4)},
            {"role": "user", "content": generate_text(self.index, self.request_chars // 4)},
        ]

    @property
    def response_text(self) -> str:
        return generate_text(self.index + 1, self.request_chars // 4)

    @property
    def response_body(self) -> Row:
        message = {"role": "assistant", "content": self.response_text}
        return {
            "id": self.id,
            "object": "chat.completion",
            "created": self.time_s,
            "model": MODEL,
            "choices": [{"message": message, "finish_reason": "stop"}],
            "usage": _OPENAI_USAGE,
        }


def iter_native_rows(call: Call) -> Iterator[Row]:
    yield {
        "id": call.id,
        "timestamp": call.timestamp,
        "model": MODEL,
        **_TOKEN_COUNTS,
        "prompt": call.prompt,
        "response": call.response_text,
    }


def iter_api_rows(call: Call) -> Iterator[Row]:
    yield {"request": {"model": MODEL, "messages": call.messages}, "response": call.response_body}


def iter_batch_rows(call: Call) -> Iterator[Row]:
    body = call.response_body
    # A batch result has no request, so the response carries the text instead.
    body["choices"][0]["message"]["content"] = call.prompt
    yield {"custom_id": f"request-{call.index}", "response": {"status_code": 200, "body": body}}


def iter_litellm_rows(call: Call) -> Iterator[Row]:
    key_metadata = {f"user_api_key_{index}": None for index in range(30)}
    prices = {f"price_{index}": None for index in range(200)}
    yield {
        "id": call.id,
        "call_type": "acompletion",
        "status": "success",
        "custom_llm_provider": "openai",
        "startTime": call.time_s,
        "endTime": call.time_s + 1.5,
        "model": MODEL,
        "metadata": key_metadata | {"usage_object": _OPENAI_USAGE},
        "response_cost": 0.006,
        "messages": call.messages,
        "response": call.response_body,
        "model_map_information": {"model_map_value": prices},
    }


def iter_otel_rows(call: Call) -> Iterator[Row]:
    def build_span(id_digit: str, parent_id_digit: str, attributes: Row) -> Row:
        key_values = []
        for key, value in attributes.items():
            value_type = "stringValue" if isinstance(value, str) else "intValue"
            key_values.append({"key": key, "value": {value_type: str(value)}})
        return {
            "traceId": f"{call.index:032x}",
            "spanId": id_digit * 16,
            "parentSpanId": parent_id_digit * 16,
            "startTimeUnixNano": str(call.time_s * 10**9),
            "endTimeUnixNano": str((call.time_s + 1) * 10**9),
            "name": "chat",
            "attributes": key_values,
        }

    usage = {f"gen_ai.usage.{name}": count for name, count in _TOKEN_COUNTS.items()}
    chat_attributes = {
        "gen_ai.request.model": MODEL,
        "gen_ai.input.messages": msgspec.json.encode(call.messages).decode(),
        "gen_ai.completion": call.response_text,
    }
    agent_attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helpdesk"}
    spans = [
        build_span("2", "1", chat_attributes | usage),
        build_span("1", "", agent_attributes | usage),
    ]
    yield {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "bench"}, "spans": spans}]}]}


def iter_langfuse_rows(call: Call) -> Iterator[Row]:
    yield {
        "id": call.id,
        "trace_id": f"trace-{call.index // 4}",
        "type": "GENERATION",
        "start_time": call.timestamp,
        "end_time": format_timestamp(call.time_s + 1),
        "provided_model_name": MODEL,
        "usage_details": {"input": INPUT_TOKENS, "output": OUTPUT_TOKENS},
        "input": msgspec.json.encode(call.messages).decode(),
        "output": call.response_text,
    }


def iter_openrouter_rows(call: Call) -> Iterator[Row]:
    yield {
        "generation_id": f"gen-{call.time_s}-{call.index:020x}",
        "created_at": call.timestamp.removesuffix("Z").replace("T", " "),
        "cost_total": 0.006,
        "tokens_prompt": INPUT_TOKENS,
        "tokens_completion": OUTPUT_TOKENS,
        "model_permaslug": f"openai/{MODEL}",
        "provider_name": "OpenAI",
        "variant": "standard",
        "finish_reason_normalized": "stop",
        "generation_time_ms": 1500,
        "app_name": "helpdesk",
        "api_key_name": "production",
    }


def iter_openai_usage_rows(call: Call) -> Iterator[Row]:
    start_s = START_S + call.index * 60
    yield {
        "start_time": start_s,
        "end_time": start_s + 60,
        "project_id": "proj_helpdesk",
        "model": MODEL,
        "batch": False,
        "num_model_requests": 2,
        **_TOKEN_COUNTS,
        "input_cached_tokens": 0,
    }


def iter_claude_stream_rows(call: Call) -> Iterator[Row]:
    session = {"session_id": f"session-{call.index}", "timestamp": call.timestamp}
    content = [{"type": "tool_result", "content": call.prompt}]
    yield {"type": "system", "subtype": "init", **session}
    yield {"type": "user", "message": {"role": "user", "content": content}, **session}
    yield {
        "type": "result",
        "uuid": call.id,
        "usage": _TOKEN_COUNTS,
        "modelUsage": {MODEL: {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS}},
        **session,
    }


def iter_codex_rows(call: Call) -> Iterator[Row]:
    def build_row(row_type: str, **payload: Any) -> Row:
        return {"timestamp": call.timestamp, "type": row_type, "payload": payload}

    if call.index == 0:
        yield build_row("session_meta", id="one-long-session")
    if call.index % 20 == 0:
        yield build_row("turn_context", model=MODEL)
        yield build_row("event_msg", type="user_message", message=generate_text(call.index, 300))
    yield build_row("response_item", type="function_call", arguments=call.response_text)
    yield build_row("response_item", type="function_call_output", output=call.prompt)
    cumulative_counts = {name: count * (call.index + 1) for name, count in _TOKEN_COUNTS.items()}
    usage = {"total_token_usage": cumulative_counts, "last_token_usage": _TOKEN_COUNTS}
    yield build_row("event_msg", type="token_count", info=usage)


def iter_open_multi_agent_rows(call: Call) -> Iterator[Row]:
    def build_span(kind: str, id_digit: str, parent_id_digit: str | None, attributes: Row) -> Row:
        return {
            "runId": f"run-{call.index}",
            "traceId": f"{call.index:032x}",
            "spanId": id_digit * 16,
            "startUnixMs": call.time_s * 1000,
            "durationMs": 1500,
            "recordType": "span_end",
            "kind": kind,
            "parentSpanId": parent_id_digit * 16 if parent_id_digit else None,
            "status": {"code": "ok"},
            "attributes": attributes,
        }

    usage = {f"oma.usage.{name}": count for name, count in _TOKEN_COUNTS.items()}
    yield build_span("llm", "3", "2", {"oma.llm.model": MODEL, "oma.agent.name": "writer", **usage})
    yield build_span("agent", "2", "1", {"oma.phase": "short-circuit", **usage})
    yield build_span("run", "1", None, {})


def iter_promptfoo_rows(call: Call) -> Iterator[Row]:
    usage = {"prompt": INPUT_TOKENS, "completion": OUTPUT_TOKENS}
    yield {
        "provider": {"id": f"openai:{MODEL}"},
        "testIdx": call.index,
        "prompt": {"raw": call.prompt, "label": "v1"},
        "response": {"output": call.response_text, "tokenUsage": usage},
        "score": 1,
    }


def iter_llmrouterbench_rows(call: Call) -> Iterator[Row]:
    yield {
        "origin_query": f"{call.index} {call.prompt}",
        "raw_output": call.response_text,
        "score": 1,
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
    }


def iter_routellm_rows(call: Call) -> Iterator[Row]:
    yield {"prompt": call.prompt, MODEL: True, f"{MODEL}_response": call.response_text}


def write_log(path: Path, iter_rows: RowGenerator, call_count: int, request_chars: int) -> None:
    """Write `call_count` calls of `request_chars` characters, in the format of `iter_rows`.

    The extension of `path` selects CSV, a single JSON document or JSON Lines.
    """
    rows = (row for index in range(call_count) for row in iter_rows(Call(index, request_chars)))
    if path.suffix == ".csv":
        column_names = list(next(iter_rows(Call(0, request_chars))))
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, column_names)
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".json":
        path.write_bytes(msgspec.json.encode({"model_name": MODEL, "records": list(rows)}))
    else:
        write_jsonl(path, rows)
