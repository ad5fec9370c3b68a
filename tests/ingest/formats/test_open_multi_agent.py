"""The `open-multi-agent` format."""

START_MS = 1796115600000


def build_span_end(kind, span_id, parent_id, attributes, dependency_ids=()):
    """Build a `span_end` record. Each key of `attributes` gets the prefix `oma.`."""
    return {
        "recordType": "span_end",
        "runId": "r",
        "traceId": "t",
        "kind": kind,
        "spanId": span_id,
        "parentSpanId": parent_id,
        "startUnixMs": START_MS,
        "links": [{"spanId": linked_id, "relation": "depends_on"} for linked_id in dependency_ids],
        "attributes": {f"oma.{key}": value for key, value in attributes.items()},
    }


def build_agent_spans(name, parent_id, phase=None, task_id=None):
    """Build the span of one call, followed by the span of the agent `name` that made it."""
    usage = {"usage.input_tokens": 1000, "usage.output_tokens": 100}
    call_attributes = {"phase": "turn", "llm.model": "large", "agent.name": name}
    return [
        build_span_end("llm", f"call-{name}", name, call_attributes | usage | {"task.id": task_id}),
        build_span_end("agent", name, parent_id, {"phase": phase, **usage}),
    ]


def build_task_spans(name, dependency_ids=()):
    span_id = f"task-{name}"
    attributes = {"task.id": name, "task.role": name}
    return [
        *build_agent_spans(name, span_id, task_id=name),
        build_span_end("task", span_id, "run", attributes, dependency_ids),
    ]


def build_event(event_type, offset_ms, agent, **fields):
    return {
        "type": event_type,
        "runId": "r",
        "agent": agent,
        "model": "large",
        "tokens": {"input_tokens": 1000, "output_tokens": 100},
        "startMs": START_MS + offset_ms,
        "endMs": START_MS + offset_ms + 900,
        **fields,
    }


def test_trace_store_yields_routing_labels_of_committed_calls(import_tasks):
    spans = [
        *build_agent_spans("planner", "run", phase="decomposition"),
        *build_task_spans("reader"),
        *build_task_spans("writer", dependency_ids=["task-reader"]),
        *build_agent_spans("closer", "run", phase="synthesis"),
        build_span_end("run", "run", None, {}),
    ]
    rows = [
        {"type": "file_header", "format": "oma.file_trace_store"},
        *({"type": "batch_item", "batchId": "b", "payload": span} for span in spans),
        {"type": "batch_commit", "batchId": "b"},
        {"type": "batch_item", "batchId": "uncommitted", "payload": spans[0]},
    ]
    tasks = import_tasks(rows)
    assert tasks.get_column("phase") == ["coordinator", "worker", "worker", "synthesis"]
    assert tasks.get_column("role") == [None, "reader", "writer", None]
    assert tasks.get_column("depends_on") == [None, None, ["t:call-reader"], None]
    assert tasks.get_column("leaf") == [None, False, None, None]
    (error,) = tasks.warning_values["invalid_rows_skipped"]["errors"]
    assert "'uncommitted'" in error


def test_phase_is_inferred_from_event_order(import_tasks):
    events = [
        build_event("llm_call", 0, "coordinator"),
        build_event("llm_call", 1, "dev", taskId="a"),
        build_event("agent", 1, "dev"),
        build_event("llm_call", 2, "coordinator"),
    ]
    tasks = import_tasks(events)
    assert tasks.get_column("phase") == ["coordinator", "worker", "synthesis"]
    assert tasks.get_column("latency_ms") == [900] * 3
