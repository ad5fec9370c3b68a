"""Reader for the batch API files of OpenAI, Groq, Anthropic, Gemini and Vertex AI.

A result and its request get the same task id, so assembly joins input and output files.
"""

from collections.abc import Iterator
from functools import partial

from routecli.base.call_type import parse_call_type
from routecli.base.json_codec import encode_json
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import (
    LogFormat,
    build_raw_batch,
    coerce_to_object,
    get_first_value,
)
from routecli.ingest.formats.provider_responses import parse_response_body
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord
lazy from routecli.ingest.formats.response_billing import extract_refusal_charge
lazy from routecli.workload.chat.convert import extract_request_fields

_PAYLOAD_KEYS = ("body", "params", "response", "result")
_RESULT_KEYS = {"response", "result", "error"}


def _matches_format(preview: FilePreview) -> bool:
    """Return whether the rows of `preview` are batch requests or batch results."""
    headers = preview.normalized_headers
    is_gemini = "key" in headers and (
        "contents" in preview.get_nested_keys("request")
        or "candidates" in preview.get_nested_keys("response")
    )
    is_vertex = headers >= {"processed_time", "request", "response"}
    has_custom_id = "custom_id" in headers and any(map(preview.get_nested_keys, _PAYLOAD_KEYS))
    return is_gemini or is_vertex or has_custom_id


def _parse_row(read_context: ReadContext, row: JsonObject) -> list[LogRecord]:
    """Convert the request or result in `row` to a record. Failed results are skipped."""
    is_google_row = "request" in row or "key" in row
    task_id = row.get("key") if is_google_row else row["custom_id"]
    request = get_first_value(row, "body", "params", "request")
    if _RESULT_KEYS.isdisjoint(row):
        request = coerce_to_object(request)
        return [
            {
                "id": task_id,
                "call_type": parse_call_type(row.get("url")),
                "requested_model": request.get("model"),
                **extract_request_fields(request, include_messages=True),
            }
        ]

    response = coerce_to_object(row.get("response"))
    result = coerce_to_object(row.get("result"))
    body = coerce_to_object(result.get("message") or response.get("body", response))
    record = parse_response_body(body, read_context)
    has_failed = (
        response.get("status_code", 200) != 200
        or result.get("type", "succeeded") != "succeeded"
        or row.get("error")
        # Vertex AI's `status` is an error message, and is empty on success.
        or (row.get("status") and not record["usage"])
    )
    if has_failed:
        read_context.diagnostics.count_warning(
            "batch_failed_results_skipped",
            "Batch results skipped and not billed because they failed or expired: {count}.",
        )
        return []

    if request:
        record |= extract_request_fields(request, read_context.requires_all_fields)
    record["service_tier"] = "batch"  # The response body reports `default`.
    for auxiliary_call in record.get("outcomes") or ():
        auxiliary_call["service_tier"] = "batch"
    if "processed_time" in row:
        record["model"] = qualify_model_name(record["model"], "vertex_ai")
    record |= extract_refusal_charge(record, body.get("stop_details"))
    if task_id is not None:
        # Different batches may reuse a task id, so `call_id` keeps their results distinct.
        record["call_id"] = record.get("call_id") or record["id"] or encode_json(record["usage"])
        record["id"] = task_id
        record["is_provider_id"] = None
    return [record]


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    for decoded in read_json_objects(split, preview, read_context, JsonObject):
        yield build_raw_batch(decoded, partial(_parse_row, read_context), read_context)


FORMAT = LogFormat("batch", _matches_format, _read_batches, has_independent_rows=True)
