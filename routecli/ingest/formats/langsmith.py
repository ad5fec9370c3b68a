"""Reader for LangSmith runs: SDK dumps, API pages, nested traces and bulk exports."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from routecli.base.call_type import CallType
from routecli.base.json_codec import decode_if_json
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import (
    LogFormat,
    build_retry_scope,
    coerce_to_object,
    extract_request_settings,
    get_first_value,
    is_nonzero,
    parse_object_field,
    parse_tags,
    read_tabular_batches,
)
from routecli.ingest.formats.endpoints import select_billed_model
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.finish_reason import extract_finish_reason
from routecli.workload.schema import LogRecord, SpanKind
lazy from routecli.ingest.formats.response_billing import extract_traced_billing_fields
lazy from routecli.workload.chat.convert import extract_request_fields, extract_response_fields

_COLUMNS = (
    *("id", "trace_id", "parent_run_id", "run_type", "name", "start_time", "end_time", "error"),
    *("inputs", "outputs", "extra", "tags", "prompt_tokens", "completion_tokens", "total_tokens"),
    *("prompt_token_details", "completion_token_details", "total_cost", "child_runs", "runs"),
)
_DISTINCTIVE_COLUMNS = {"dotted_order", "parent_run_id", "trace_id", "inputs"}
_CALL_RUN_TYPES = ("llm", "embedding")
# LangSmith groups traces into a thread by these metadata keys. A run's `session_id` is its project.
_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")
_INSTRUMENTATION_KEY_PREFIXES = ("ls_", "langgraph_", "checkpoint_", "usage_metadata")
# The catalog's prefix for each `ls_provider` that differs from it.
_PROVIDER_PREFIXES = {
    "amazon_bedrock": "bedrock",
    "google_genai": "gemini",
    "google_vertexai": "vertex_ai",
}


def _matches_format(preview: FilePreview) -> bool:
    keys = preview.normalized_headers | preview.get_nested_keys("runs")
    return "run_type" in keys and bool(keys & _DISTINCTIVE_COLUMNS)


def _iter_runs(row: JsonObject) -> Iterator[JsonObject]:
    """Yield the runs in `row`: an API page of `runs`, or a run with its `child_runs`."""
    is_page = row.get("runs") is not None
    if not is_page:
        yield row
    for run in decode_if_json(row.get("runs" if is_page else "child_runs")) or ():
        yield from _iter_runs(run)


def _parse_run(run: JsonObject, read_context: ReadContext) -> LogRecord:
    """Convert `run` to a span. Other runs than calls repeat their descendants' tokens and cost."""
    run_type = run["run_type"]
    extra = parse_object_field(run, "extra")
    metadata = coerce_to_object(extra.get("metadata"))
    record: LogRecord = {
        "span": run["id"],
        "parent_span": run.get("parent_run_id"),
        "span_kind": SpanKind.TOOL if run_type == "tool" else SpanKind.WRAPPER,
        "conversation": get_first_value(metadata, *_THREAD_KEYS),
        "agent": metadata.get("langgraph_node"),
    }
    if read_context.requires_metadata:
        record["metadata"] = _extract_metadata(run, metadata)
    if run_type in _CALL_RUN_TYPES:
        parameters = coerce_to_object(extra.get("invocation_params"))
        record |= _parse_call(run, metadata, parameters, read_context)
        record["retry_scope"] = build_retry_scope(record["parent_span"], record)
    return record


def _extract_metadata(run: JsonObject, metadata: JsonObject) -> JsonObject:
    """Return the name and tags of `run`, and the application's keys in its `metadata`."""
    custom_metadata = {
        key: value
        for key, value in metadata.items()
        if not key.startswith(_INSTRUMENTATION_KEY_PREFIXES) and key not in _THREAD_KEYS
    }
    return {
        "name": run.get("name") if run["run_type"] in _CALL_RUN_TYPES else None,
        "trace_name": None if run.get("parent_run_id") else run.get("name"),
        **parse_tags(run.get("tags")),
        **custom_metadata,
    }


def _parse_call(
    run: JsonObject, metadata: JsonObject, parameters: JsonObject, read_context: ReadContext
) -> LogRecord:
    """Extract the call fields of `run`, whose invocation has `metadata` and `parameters`."""
    inputs = parse_object_field(run, "inputs")
    outputs = parse_object_field(run, "outputs")
    generation = coerce_to_object(_get_first_item(_get_first_item(outputs.get("generations"))))
    message = _unwrap_message(generation.get("message") or {})
    llm_output = coerce_to_object(outputs.get("llm_output"))
    response_metadata = {
        **llm_output,
        **coerce_to_object(generation.get("generation_info")),
        **coerce_to_object(message.get("response_metadata")),
    }
    usage = _select_usage(run, outputs, llm_output, message)
    requested_model = (
        metadata.get("ls_model_name")
        or get_first_value(parameters, "model", "model_name", "model_id")
        or inputs.get("model")
    )
    served_model = get_first_value(response_metadata, "model_name", "model") or outputs.get("model")
    provider = metadata.get("ls_provider")
    record: LogRecord = {
        "id": run["id"],
        "is_provider_id": True,
        "span_kind": SpanKind.CALL if usage else SpanKind.ATTEMPT,
        "trace": run.get("trace_id"),
        "timestamp": run.get("start_time"),
        "end_timestamp": run.get("end_time"),
        "model": qualify_model_name(
            select_billed_model(served_model, requested_model),
            _PROVIDER_PREFIXES.get(provider or "", provider),
        ),
        "requested_model": requested_model,
        "call_type": CallType.EMBEDDING if run["run_type"] == "embedding" else None,
        "usage": usage,
        **extract_traced_billing_fields(response_metadata or outputs, parameters or inputs),
        "cost_usd": run.get("total_cost"),
        **extract_request_settings(parameters, read_context),
        # Missing token counts are estimated from the full text.
        **_extract_request(inputs, parameters, read_context.requires_all_fields or not usage),
    }
    if run.get("error") and not outputs:
        record["error"] = run["error"]
        return record
    if not outputs and not usage:
        record["is_partial"] = True  # The run had not finished.
    if outputs and (read_context.requires_responses or not usage):
        record |= extract_response_fields(message or generation or outputs)
    record["finish_reason"] = extract_finish_reason(response_metadata or outputs)
    return record


def _select_usage(
    run: JsonObject, outputs: JsonObject, llm_output: JsonObject, message: JsonObject
) -> Any:
    """Return the most detailed usage object of `run`, or None if it has no token counts."""
    run_usage = None
    if is_nonzero(run.get("prompt_tokens")) or is_nonzero(run.get("completion_tokens")):
        run_usage = {
            "input_tokens": run.get("prompt_tokens"),
            "output_tokens": run.get("completion_tokens"),
            "total_tokens": run.get("total_tokens"),
            "input_token_details": parse_object_field(run, "prompt_token_details"),
            "output_token_details": parse_object_field(run, "completion_token_details"),
        }
        if run_usage["input_token_details"] or run_usage["output_token_details"]:
            return run_usage
    return (
        message.get("usage_metadata")
        or outputs.get("usage_metadata")
        or outputs.get("usage")
        or llm_output.get("token_usage")
        or llm_output.get("usage")
        or run_usage
    )


def _extract_request(
    inputs: JsonObject, parameters: JsonObject, include_messages: bool
) -> LogRecord:
    """Extract the request fields from `inputs`, which are LangChain's or a provider's body."""
    messages = inputs.get("messages") or inputs.get("prompts")
    conversation = _get_first_item(messages)
    if isinstance(conversation, list):  # LangChain logs a batch of one conversation.
        messages = list(map(_unwrap_message, conversation))
    return extract_request_fields({**parameters, **inputs, "messages": messages}, include_messages)


def _get_first_item(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else None


def _unwrap_message(message: JsonObject) -> JsonObject:
    """Return the fields of `message`, which LangChain may have serialized as a constructor call."""
    if "lc" not in message:
        return message
    return {**message["kwargs"], "type": _parse_message_type(message["id"][-1])}


@lru_cache(maxsize=64)
def _parse_message_type(class_name: str) -> str:
    return class_name.removesuffix("Chunk").removesuffix("Message").lower()


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    run_types: set[str] = set()

    def parse_row(row: JsonObject) -> Iterator[LogRecord]:
        has_nested_runs = row.get("runs") is not None or row.get("child_runs")
        for run in _iter_runs(row) if has_nested_runs else (row,):
            if run["run_type"] in _CALL_RUN_TYPES or is_nonzero(run.get("total_tokens")):
                run_types.add(run["run_type"])
            yield _parse_run(run, read_context)

    yield from read_tabular_batches(split, preview, read_context, _COLUMNS, parse_row)
    if run_types and run_types.isdisjoint(_CALL_RUN_TYPES):
        read_context.diagnostics.count_warning(
            "langsmith_calls_missing",
            f"{split.source.name} has only parent runs, whose token totals name no model and are "
            "not billed. Export the runs with run_type llm too.",
            file=split.source.name,
        )


FORMAT = LogFormat("langsmith", _matches_format, _read_batches, has_independent_rows=True)
