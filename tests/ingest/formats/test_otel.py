"""The `otel` format."""

import base64
import json
import re

import pandas as pd
import pytest

USAGE_ATTRIBUTES = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
CHAT_ATTRIBUTES = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "large"}
CALL_ATTRIBUTES = CHAT_ATTRIBUTES | USAGE_ATTRIBUTES


def build_span(span_id, attributes, parent_id=None, **overrides):
    """Build an OTLP span from the integers `span_id` and `parent_id`, and a dict of attributes."""
    key_values = [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in attributes.items()
    ]
    return {
        "traceId": "ab" * 16,
        "spanId": f"{span_id:016x}",
        "parentSpanId": f"{parent_id:016x}" if parent_id else "",
        "startTimeUnixNano": "1796115600000000000",
        "endTimeUnixNano": 1796115601500000000,
        "attributes": key_values,
        **overrides,
    }


def build_export(*spans, scope="sdk"):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]}


def test_only_innermost_span_is_billed_across_files(write_file, import_tasks):
    agent_attributes = USAGE_ATTRIBUTES | {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "helper",
        "session.id": "c1",
    }
    agent = build_span(1, agent_attributes)
    wrapper = build_span(2, {}, parent_id=1)
    outer_call = build_span(3, CALL_ATTRIBUTES, parent_id=2)
    inner_call = build_span(4, CALL_ATTRIBUTES, parent_id=3)
    write_file("logs/a.jsonl", [build_export(agent, wrapper)])
    write_file("logs/b.jsonl", [build_export(inner_call), build_export(outer_call)])
    (task,) = import_tasks("logs")
    assert (task["agent"], task["conversation"], task["latency_ms"]) == ("helper", "c1", 1500)
    assert task["id"].endswith(inner_call["spanId"])


def test_call_nested_under_tool_span_is_billed_separately(import_tasks):
    export = build_export(
        build_span(1, CALL_ATTRIBUTES),
        build_span(2, {"gen_ai.operation.name": "execute_tool"}, parent_id=1),
        build_span(3, CALL_ATTRIBUTES, parent_id=2),
    )
    assert len(import_tasks([export])) == 2


def test_parent_cycle_terminates(import_tasks):
    export = build_export(
        build_span(1, {}, parent_id=2),
        build_span(2, {}, parent_id=1),
        build_span(3, CALL_ATTRIBUTES, parent_id=1),
    )
    assert len(import_tasks([export])) == 1


def test_span_with_base64_ids_matches_hex_copy_from_tempo(write_file, import_tasks):
    span = build_span(1, CALL_ATTRIBUTES)
    base64_ids = {
        key: base64.b64encode(bytes.fromhex(span[key])).decode() for key in ("traceId", "spanId")
    }
    tempo_batch = {"resource": {}, "instrumentationLibrarySpans": [{"spans": [span]}]}
    write_file("logs/a.json", json.dumps([build_export(span | base64_ids)], indent=2))
    write_file("logs/b.json", json.dumps({"batches": [tempo_batch]}))
    tasks = import_tasks("logs")
    assert len(tasks) == 1
    assert tasks.result.files == {"otel": 2}


def test_snake_case_otlp_matches_camel_case(import_tasks):
    spans = [build_span(1, CALL_ATTRIBUTES), build_span(2, CALL_ATTRIBUTES, parent_id=1)]
    camel_case = json.dumps(build_export(*spans)) + "\n"
    snake_case = re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", camel_case)
    tasks = import_tasks(snake_case)
    assert tasks == import_tasks(camel_case)
    assert tasks.get_column("latency_ms") == [1500]


def test_exclusive_cache_count_is_inferred_per_emitter(import_tasks):
    def build_cached_span(span_id, cache_read_tokens):
        cache_attributes = {"gen_ai.usage.cache_read.input_tokens": cache_read_tokens}
        return build_span(span_id, CALL_ATTRIBUTES | cache_attributes)

    exclusive_export = build_export(build_cached_span(1, 400), build_cached_span(2, 5000))
    inclusive_export = build_export(build_cached_span(3, 400), scope="other")
    tasks = import_tasks([exclusive_export, inclusive_export])
    assert tasks.get_column("input_tokens") == [1400, 6000, 1000]


def test_openinference_span_from_python_sdk_is_parsed(import_tasks):
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "large",
        "llm.token_count.prompt": 1000,
        "llm.token_count.completion": 100,
        "llm.token_count.prompt_details.cache_read": 600,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Hi",
        "llm.tools.0.tool.json_schema": '{"type": "function", "function": {"name": "f"}}',
        "llm.output_messages.0.message.content": "Hello",
        "metadata": '{"team": "shop"}',
    }
    span = {"context": {"trace_id": "0xab", "span_id": "0x01"}, "attributes": attributes}
    (task,) = import_tasks(json.dumps(span, indent=4) + "\n")
    assert (task["prompt"], task["response"], len(task["tools"])) == ("Hi", "Hello", 1)
    assert (task["input_tokens"], task["cache_read_tokens"]) == (1000, 600)
    assert task["metadata"] == {"team": "shop"}


def test_nested_error_spans_are_one_failed_call(import_tasks):
    status = {"code": 2, "message": "Rate limit reached"}
    export = build_export(
        build_span(1, CHAT_ATTRIBUTES, status=status),
        build_span(2, CHAT_ATTRIBUTES, parent_id=1, status=status),
    )
    assert import_tasks([export]).get_column("error") == ["Rate limit reached"]


@pytest.mark.parametrize(
    ("attribute", "expected_field"),
    [
        ("ai.usage.cachedInputTokens", "cache_read_tokens"),
        ("ai.usage.inputTokenDetails.cacheWriteTokens", "cache_write_tokens"),
        ("gen_ai.usage.details.cache_read_input_tokens", "cache_read_tokens"),
        ("gen_ai.usage.cache_write_input_tokens", "cache_write_tokens"),
        ("gen_ai.usage.input_tokens.cache_write", "cache_write_tokens"),
    ],
)
def test_cache_attribute_aliases_are_recognized(import_tasks, attribute, expected_field):
    ignored = {"ai.usage.inputTokenDetails.noCacheTokens": 900, "gen_ai.usage.uncached_tokens": 9}
    span = build_span(1, CALL_ATTRIBUTES | ignored | {attribute: 100})
    (task,) = import_tasks([build_export(span)])
    counts = {field: value for field, value in task.items() if field.endswith("_tokens")}
    assert counts == {"input_tokens": 1000, "output_tokens": 100, expected_field: 100}


def test_embedding_nested_under_call_is_billed_separately(import_tasks):
    embedding_attributes = {"gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 5}
    export = build_export(
        build_span(1, CALL_ATTRIBUTES),
        build_span(2, embedding_attributes, parent_id=1),
        build_span(3, embedding_attributes, parent_id=2),
    )
    assert import_tasks([export]).get_column("input_tokens") == [1000, 5]


def build_jaeger_span(span_id, parent_id):
    return {
        "traceID": "ab",
        "spanID": span_id,
        "references": [{"refType": "CHILD_OF", "spanID": parent_id}] if parent_id else [],
        "startTime": 1796115600000000,
        "duration": 1500000,
        "tags": [{"key": key, "value": value} for key, value in CALL_ATTRIBUTES.items()],
    }


def build_javascript_span(span_id, parent_id):
    return {
        "traceId": "ab",
        "spanId": span_id,
        "parentSpanContext": {"spanId": parent_id} if parent_id else None,
        "startTime": [1796115600, 0],
        "endTime": [1796115601, 500000000],
        "attributes": CALL_ATTRIBUTES,
    }


def build_phoenix_span(span_id, parent_id):
    return {
        "context.trace_id": "ab",
        "context.span_id": span_id,
        "parent_id": parent_id,
        "start_time": pd.Timestamp("2026-12-01T09:00:00Z"),
        "end_time": pd.Timestamp("2026-12-01T09:00:01.5Z"),
        "attributes.llm.model_name": "large",
        "attributes.llm.token_count.prompt": 1000.0,
        "attributes.llm.input_messages": [{"message.role": "user", "message.content": "Hi"}],
    }


@pytest.mark.parametrize(
    ("build_row", "serialize"),
    [
        (build_jaeger_span, lambda spans: [{"data": [{"traceID": "ab", "spans": spans}]}]),
        (build_javascript_span, list),
        (build_phoenix_span, lambda spans: pd.DataFrame(spans).to_parquet()),
        (build_phoenix_span, lambda spans: pd.DataFrame(spans).to_csv()),
    ],
    ids=["jaeger", "javascript", "phoenix_parquet", "phoenix_csv"],
)
def test_non_otlp_span_encodings_are_parsed(import_tasks, build_row, serialize):
    (task,) = import_tasks(serialize([build_row("01", None), build_row("02", "01")]))
    assert (task["id"], task["model"], task["input_tokens"]) == ("ab:02", "large", 1000)
    assert (task["timestamp"], task["latency_ms"]) == ("2026-12-01T09:00:00Z", 1500)


def test_phoenix_nested_messages_yield_prompt(import_tasks):
    parquet = pd.DataFrame([build_phoenix_span("01", None)]).to_parquet()
    assert import_tasks(parquet).get_column("prompt") == ["Hi"]
