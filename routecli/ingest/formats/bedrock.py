"""Reader for Amazon Bedrock's model invocation logs, as S3 or CloudWatch Logs delivers them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from routecli.base.json_codec import decode_if_json
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JsonObject, read_line_blocks
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import (
    LogFormat,
    build_raw_batch,
    coerce_to_object,
    read_tabular_batches,
)
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord
lazy from routecli.ingest.formats.logged_bodies import parse_logged_bodies

_SCHEMA_TYPE = "ModelInvocationLog"
# CloudWatch holds a record under a message key, in the events of a page or the rows of a query.
_MESSAGE_KEYS = ("@message", "message")
_EVENT_LIST_KEYS = ("events", "logEvents", "results")
# An export task and `aws logs tail` start each line with its time, and possibly its stream.
_LINE_PREFIX = re.compile(rb"^\d{4}-\d\d-\d\dT\S+ (?:[^\s{]+ )?(?=\{)", re.MULTILINE)
_BODY_FILE_PATH = re.compile(r"BedrockModelInvocationLogs[/\\].*[/\\]data[/\\]")
_MODEL_ARN = re.compile(r"arn:.*:(?:inference-profile|foundation-model)/(.+)")
# These resources name no model, and are billed at the rates of the one that answers.
_INDIRECT_ARN = re.compile(r":(application-inference-profile|(default-)?prompt-router|prompt)/")
_HTTP_CODES_BY_ERROR = frozendict(ThrottlingException="429", InternalServerException="500")
_CACHE_READ_KEY = "cacheReadInputTokenCount"
_CACHE_WRITE_KEY = "cacheWriteInputTokenCount"
# A usage object with one of these keys states its own cache counts.
_DETAILED_USAGE_KEYS = (
    *("cache_read_input_tokens", "cache_creation_input_tokens", "prompt_tokens_details"),
    *("cacheReadInputTokens", "cacheWriteInputTokens", "input_tokens_details"),
)
_GUARDRAIL_ACTION_KEY = "amazon-bedrock-guardrailAction"


def is_body_file(preview: FilePreview) -> bool:
    """Return whether `preview` is a large body that S3 stores apart from its invocation record."""
    return bool(_BODY_FILE_PATH.search(preview.source.name))


def has_prefixed_lines(preview: FilePreview) -> bool:
    """Return whether `preview` is text in which a timestamp precedes each invocation record."""
    return bool(_LINE_PREFIX.match(preview.head)) and _SCHEMA_TYPE.encode() in preview.head


def _matches_format(preview: FilePreview) -> bool:
    if _SCHEMA_TYPE.encode() not in preview.head:
        return False
    if not preview.is_json:
        return has_prefixed_lines(preview) or "message" in preview.normalized_headers
    return any(_iter_invocations(preview.records))


def _iter_invocations(value: Any) -> Iterator[JsonObject]:
    """Yield the invocation records in `value`, which may be any of CloudWatch's wrappers."""
    value = decode_if_json(value)
    if isinstance(value, list):
        for item in value:
            yield from _iter_invocations(item)
    elif isinstance(value, dict):
        if value.get("schemaType") == _SCHEMA_TYPE:
            yield value
        elif value.get("field") == "@message":  # A cell of a Logs Insights result.
            yield from _iter_invocations(value.get("value"))
        else:
            for key in (*_MESSAGE_KEYS, *_EVENT_LIST_KEYS):
                yield from _iter_invocations(value.get(key))
    elif isinstance(value, str) and value.startswith("{") and _SCHEMA_TYPE in value:
        yield {}  # A truncated record, which the parser reports.


def _parse_row(read_context: ReadContext, row: JsonObject) -> list[LogRecord]:
    """Convert the invocation records in `row`. Other log events are skipped and counted."""
    if "modelId" in row:
        return [_parse_invocation(row, read_context)]
    invocations = list(_iter_invocations(row))
    if not invocations and row.keys().isdisjoint(_EVENT_LIST_KEYS):
        read_context.diagnostics.count_warning(
            "bedrock_other_events_skipped",
            "Log events skipped because they are not Bedrock model invocations: {count}.",
        )
    return [_parse_invocation(invocation, read_context) for invocation in invocations]


def _parse_invocation(invocation: JsonObject, read_context: ReadContext) -> LogRecord:
    """Convert one `invocation` record to a call."""
    model_id = invocation["modelId"]
    request = invocation.get("input") or {}
    response = invocation.get("output") or {}
    response_body = response.get("outputBodyJson")
    record = parse_logged_bodies(request.get("inputBodyJson"), response_body, read_context)
    record |= {
        "id": invocation.get("requestId"),
        "is_provider_id": True,
        "timestamp": invocation.get("timestamp"),
        "model": _resolve_model(model_id, record.get("model")),
        "requested_model": _strip_arn(model_id),
    }
    if error_code := invocation.get("errorCode"):
        record["error"] = _HTTP_CODES_BY_ERROR.get(error_code, error_code)
    _add_token_counts(record, request, response)
    if "input_tokens" not in record and not record.get("usage"):
        is_blocked = _is_blocked_by_guardrail(response_body)
        if is_blocked:
            record["finish_reason"] = "guardrail_intervened"
        if is_blocked or record.get("error"):
            record |= {"input_tokens": 0, "output_tokens": 0}
    if read_context.requires_metadata:
        record["metadata"] = {
            "account_id": invocation.get("accountId"),
            "region": invocation.get("region"),
            "identity": coerce_to_object(invocation.get("identity")).get("arn"),
            "operation": invocation.get("operation"),
            **coerce_to_object(invocation.get("requestMetadata")),
        }
    return record


def _add_token_counts(record: LogRecord, request: JsonObject, response: JsonObject) -> None:
    """Give `record` the log's own counts, unless the response's usage object has more detail."""
    usage = coerce_to_object(record.get("usage"))
    # Nova's usage objects have the same names for the cache counts as the log.
    read_tokens = request.get(_CACHE_READ_KEY) or usage.get(_CACHE_READ_KEY)
    write_tokens = request.get(_CACHE_WRITE_KEY) or usage.get(_CACHE_WRITE_KEY)
    has_cache_counts = read_tokens or write_tokens
    if usage and not (has_cache_counts and usage.keys().isdisjoint(_DETAILED_USAGE_KEYS)):
        return
    input_tokens = request.get("inputTokenCount", usage.get("inputTokens"))
    if input_tokens is not None:
        record |= {
            "usage": None,
            "input_tokens": input_tokens,
            # An embedding has no output count.
            "output_tokens": response.get("outputTokenCount", usage.get("outputTokens", 0)),
            "cache_read_tokens": read_tokens,
            "cache_write_tokens": write_tokens,
            "input_excludes_cache": True,
        }


def _is_blocked_by_guardrail(response_body: Any) -> bool:
    """Return whether a guardrail intervened in `response_body`, an object or a list of events."""
    events = response_body if isinstance(response_body, list) else [response_body]
    return any(
        event.get(_GUARDRAIL_ACTION_KEY) == "INTERVENED"
        or event.get("stopReason") == "guardrail_intervened"
        for event in map(coerce_to_object, events)
    )


@lru_cache(maxsize=1024)
def _strip_arn(model_id: str) -> str:
    match = _MODEL_ARN.fullmatch(model_id)
    return match[1] if match else model_id


def _resolve_model(model_id: str, response_model: str | None) -> str | None:
    """Return the model of `model_id`. If it names none, return `response_model`, if any."""
    if response_model and _INDIRECT_ARN.search(model_id):
        model_id = response_model
    return qualify_model_name(_strip_arn(model_id), "bedrock")


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    parse_row = partial(_parse_row, read_context)
    if has_prefixed_lines(preview):
        for block in read_line_blocks(split):
            json_block = replace(block, data=_LINE_PREFIX.sub(b"", block.data))
            decoded = json_block.decode_rows(JsonObject, read_context)
            yield build_raw_batch(decoded, parse_row, read_context)
    elif preview.container in (ContainerFormat.CSV, ContainerFormat.PARQUET):
        yield from read_tabular_batches(split, preview, read_context, ["message"], parse_row)
    else:
        for decoded in read_json_objects(split, preview, read_context, JsonObject):
            yield build_raw_batch(decoded, parse_row, read_context)


FORMAT = LogFormat("bedrock", _matches_format, _read_batches, has_independent_rows=True)
