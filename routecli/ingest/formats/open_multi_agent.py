"""Reader for open-multi-agent traces: its file trace store, span records or `onTrace` events."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import DecodedRows, JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch, get_first_value
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord

_EVENT_TYPES = {"llm_call", "tool_call", "task", "agent", "plan_ready", "routing_decision"}
_SPAN_KINDS_BY_EVENT_TYPE = {"llm_call": "llm", "task": "task"}
_EVENT_ID_KEYS = ("agent", "taskId", "turn", "startMs", "endMs")
# The values of `oma.phase`, and the `phase` that a routing rule matches for each.
_RULE_PHASES = {
    "decomposition": "coordinator",
    "coordinator": "coordinator",
    "synthesis": "synthesis",
    "short-circuit": "short-circuit",
    "delegated": "delegated",
    "worker": "worker",
}
_TASK_METADATA_PREFIX = "oma.task.meta."


@dataclass
class _RunSpans:
    """The spans of one run, buffered until it ends because parents end after their children."""

    spans_by_id: dict[str, JsonObject] = field(default_factory=dict)
    call_spans: list[JsonObject] = field(default_factory=list)


def _matches_format(preview: FilePreview) -> bool:
    """Return whether `preview` holds a trace store, span records or `onTrace` events."""
    headers = preview.normalized_headers
    has_store_header = "oma.file_trace_store" in preview.get_string_values("format")
    has_store_items = "recordType" in preview.get_nested_keys("payload")
    has_span_records = headers >= {"record_type", "run_id", "span_id"}
    has_event_types = bool(preview.get_string_values("type") & _EVENT_TYPES)
    has_events = has_event_types and headers >= {"run_id", "start_ms"}
    return has_store_header or has_store_items or has_span_records or has_events


class _TraceParser:
    """Groups spans by run, and emits the records of a run when it ends."""

    def __init__(self) -> None:
        self.open_runs: defaultdict[str, _RunSpans] = defaultdict(_RunSpans)  # By trace id.
        self.uncommitted_spans: dict[str, list[JsonObject]] = {}  # By the store's batch id.

    def parse_row(self, row: JsonObject) -> list[LogRecord]:
        """Buffer the spans of `row`, and return the records of any run that it ends."""
        row_type = row.get("type")
        if row_type == "batch_item":
            # The payload of a deletion is a list of run ids. Deleted runs were still billed.
            if isinstance(row["payload"], dict):
                self.uncommitted_spans.setdefault(row["batchId"], []).append(row["payload"])
            return []
        if row_type == "batch_commit":
            spans = self.uncommitted_spans.pop(row["batchId"], [])
            return [record for span in spans for record in self._add_span(_normalize_span(span))]
        return self._add_span(_normalize_span(row))

    def _add_span(self, span: JsonObject) -> list[LogRecord]:
        """Add `span` to its run, and return the run's records if `span` ends the run."""
        record_type = span.get("recordType")
        if record_type not in ("span_start", "span_end"):
            return []
        run = self.open_runs[span["traceId"]]
        attributes = span.setdefault("attributes", {})
        if start_record := run.spans_by_id.get(span["spanId"]):
            span = {**start_record, **span, "attributes": start_record["attributes"] | attributes}
        run.spans_by_id[span["spanId"]] = span
        if record_type == "span_end":
            if span["kind"] == "llm":
                run.call_spans.append(span)
            elif span["kind"] == "run":
                return _build_run_records(self.open_runs.pop(span["traceId"]))
        return []


def _normalize_span(row: JsonObject) -> JsonObject:
    """Convert `row` to a span record if it is an `onTrace` call or task event."""
    kind = _SPAN_KINDS_BY_EVENT_TYPE.get(row.get("type", ""))
    if kind is None or "recordType" in row:
        return row
    derived_id = ":".join(str(row.get(key)) for key in _EVENT_ID_KEYS)
    token_counts = row.get("tokens") or {}
    task_metadata = row.get("taskMetadata") or {}
    attributes = {
        "oma.agent.name": row.get("agent"),
        "oma.task.id": row.get("taskId"),
        "oma.task.title": row.get("taskTitle"),
        "oma.task.role": row.get("taskRole"),
        "oma.llm.model": row.get("model"),
        **{f"oma.usage.{name}": count for name, count in token_counts.items()},
        **{_TASK_METADATA_PREFIX + key: value for key, value in task_metadata.items()},
    }
    start_ms = row["startMs"]
    end_ms = row.get("endMs", start_ms)
    return {
        "recordType": "span_end",
        "kind": kind,
        "traceId": row["runId"],
        "spanId": row.get("spanId") or f"{kind}:{derived_id}",
        "startUnixMs": start_ms,
        "durationMs": row.get("durationMs", end_ms - start_ms),
        "attributes": attributes,
    }


def _build_run_records(run: _RunSpans) -> list[LogRecord]:
    """Build a record for each call of `run`, with its phase and its task's dependencies."""
    task_spans = {
        _get_task_id(span): span for span in run.spans_by_id.values() if span["kind"] == "task"
    }
    last_call_ids = {_get_task_id(span): _format_call_id(span) for span in run.call_spans}
    dependencies = {
        task_id: _find_dependency_ids(span, run) for task_id, span in task_spans.items()
    }
    non_leaf_ids = set().union(*dependencies.values())

    records = []
    has_task_started = False
    for call_span in run.call_spans:
        task_id = _get_task_id(call_span)
        task_span = task_spans.get(task_id, {}) if task_id else {}
        record = _build_call_record(call_span, task_span.get("attributes", {}))
        record["phase"] = _infer_phase(call_span, run, has_task_started)
        if task_id:
            has_task_started = True
            record["leaf"] = task_id not in non_leaf_ids
            record["depends_on"] = [
                last_call_ids[dependency_id]
                for dependency_id in dependencies.get(task_id, ())
                if dependency_id in last_call_ids
            ]
        records.append(record)
    return records


def _get_task_id(span: JsonObject) -> Any:
    return span["attributes"].get("oma.task.id")


def _format_call_id(span: JsonObject) -> str:
    return f"{span['traceId']}:{span['spanId']}"


def _find_dependency_ids(task_span: JsonObject, run: _RunSpans) -> list[Any]:
    """Return the ids of the tasks in `run` that `task_span` depends on."""
    return [
        _get_task_id(run.spans_by_id[link["spanId"]])
        for link in task_span.get("links") or ()
        if link.get("relation") == "depends_on" and link["spanId"] in run.spans_by_id
    ]


def _infer_phase(call_span: JsonObject, run: _RunSpans, has_task_started: bool) -> str | None:
    """Return the phase of `call_span`: the logged one, or else one inferred from its agent.

    A coordinator call is the synthesis if `has_task_started`, and the planning step otherwise.
    """
    agent_span = run.spans_by_id.get(call_span.get("parentSpanId", ""), {})
    for span in (agent_span, call_span):
        if phase := _RULE_PHASES.get(span.get("attributes", {}).get("oma.phase")):
            return phase
    if call_span["attributes"].get("oma.agent.name") == "coordinator":
        return "synthesis" if has_task_started else "coordinator"
    return "worker" if _get_task_id(call_span) else None


def _build_call_record(call_span: JsonObject, task_attributes: JsonObject) -> LogRecord:
    """Convert `call_span` to a record, with the labels in `task_attributes`."""
    attributes = call_span["attributes"]
    trace_id = call_span["traceId"]
    agent = attributes.get("oma.agent.name")
    task_id = attributes.get("oma.task.id")
    model = get_first_value(attributes, "oma.llm.response_model", "oma.llm.model", "oma.model")
    input_tokens = attributes.get("oma.usage.input_tokens")
    cache_read_tokens = attributes.get("oma.usage.cache_read_input_tokens")
    cache_write_tokens = attributes.get("oma.usage.cache_creation_input_tokens")
    cached_tokens = (cache_read_tokens or 0) + (cache_write_tokens or 0)
    status_code = (call_span.get("status") or {}).get("code", "ok")
    has_failed = status_code != "ok" and not input_tokens
    is_cost_in_usd = attributes.get("oma.cost.currency", "USD") == "USD"
    task_metadata = {
        key.removeprefix(_TASK_METADATA_PREFIX): value
        for key, value in task_attributes.items()
        if key.startswith(_TASK_METADATA_PREFIX)
    }
    return {
        "id": _format_call_id(call_span),
        "is_provider_id": True,
        "timestamp": call_span.get("startUnixMs"),
        "latency_ms": call_span.get("durationMs"),
        "conversation": f"{trace_id}:{call_span.get('parentSpanId') or task_id or agent}",
        "agent": agent,
        "role": task_attributes.get("oma.task.role"),
        "priority": task_attributes.get("oma.task.priority"),
        "model": qualify_model_name(model, attributes.get("oma.llm.provider")),
        "requested_model": attributes.get("oma.llm.model"),
        "input_tokens": input_tokens,
        "output_tokens": attributes.get("oma.usage.output_tokens"),
        "reasoning_tokens": attributes.get("oma.usage.reasoning_output_tokens"),
        "cache_read_tokens": cache_read_tokens,
        "cache_write_tokens": cache_write_tokens,
        "input_excludes_cache": cached_tokens > (input_tokens or 0),
        "cost_usd": attributes.get("oma.cost.amount") if is_cost_in_usd else None,
        "error": str(call_span.get("error") or status_code) if has_failed else None,
        "metadata": {
            "run": call_span.get("runId", trace_id),
            "task": task_attributes.get("oma.task.title", task_id),
            **task_metadata,
        },
    }


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    """Yield the records of each run as it ends, then those of the runs that never ended."""
    parser = _TraceParser()
    file_name = split.source.name
    for decoded in read_json_objects(split, preview, read_context, JsonObject):
        yield build_raw_batch(decoded, parser.parse_row, read_context)
    open_runs = DecodedRows(list(parser.open_runs.values()), lambda row_index: file_name, 0)
    yield build_raw_batch(open_runs, _build_run_records, read_context)

    for batch_id, spans in parser.uncommitted_spans.items():
        message = f"{file_name}: the call's batch {batch_id!r} was never committed."
        for span in spans:
            if span.get("kind") == "llm" and span.get("recordType") == "span_end":
                read_context.diagnostics.record_skipped_row(partial(str, message))


FORMAT = LogFormat("open-multi-agent", _matches_format, _read_batches)
