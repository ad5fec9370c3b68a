"""Conversion of span attributes to record fields.

Supports the current and the legacy GenAI semantic conventions, and OpenInference.
"""

import re
from typing import Any

from routecli.base.call_type import parse_call_type
from routecli.base.json_codec import decode_if_json
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.formats.base import (
    coerce_to_object,
    extract_request_settings,
    get_first_value,
    parse_tags,
)
from routecli.ingest.formats.endpoints import parse_endpoint, select_billed_model
from routecli.ingest.formats.otel.usage import extract_billing_fields, extract_token_counts
from routecli.ingest.read_context import ReadContext
from routecli.workload.chat.convert import extract_request_fields, extract_response_fields
from routecli.workload.schema import LogRecord, SpanKind

# Lists of objects that were flattened into indexed attributes, keyed by attribute prefix.
type _IndexedLists = dict[str, list[JsonObject]]

# Each tuple of keys is in order of precedence.
_OPERATION_KEYS = (
    "gen_ai.operation.name",
    "openinference.span.kind",
    "llm.request.type",
    "traceloop.span.kind",
)
_MODEL_KEYS = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "embedding.model_name",
    "ai.model.id",
)
_CONVERSATION_KEYS = (
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.session_id",
)
_PROVIDER_KEYS = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
_ENDPOINT_KEYS = ("server.address", "gen_ai.openai.api_base", "url.full")
_COST_KEYS = ("llm.cost.total", "gen_ai.usage.cost", "operation.cost")
_INPUT_MESSAGE_KEYS = ("gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt")
_OUTPUT_MESSAGE_KEYS = ("gen_ai.output.messages", "ai.response.text", "gen_ai.completion")
_FINISH_REASON_KEYS = (
    "gen_ai.response.finish_reasons",
    "gen_ai.completion.0.finish_reason",
    "llm.output_messages.0.message.finish_reason",
    "llm.finish_reason",
    "ai.response.finishReason",
)
_ENVIRONMENT_KEYS = ("deployment.environment.name", "deployment.environment")

_CALL_OPERATIONS = {"chat", "text_completion", "generate_content", "completion", "llm"}
_AGENT_OPERATIONS = {"invoke_agent", "agent"}
_TOOL_OPERATIONS = {"execute_tool", "tool"}
# These ids identify one call in any log. Others, such as an Assistants run id, span several calls.
_UNIQUE_RESPONSE_ID = re.compile(r"(chatcmpl-|msg_|resp_|gen-).{16}")
_INDEXED_KEY_PATTERN = re.compile(
    r"(gen_ai\.prompt|llm\.input_messages|gen_ai\.completion|llm\.output_messages"
    r"|llm\.request\.functions|llm\.tools)\.(\d+)\.(?:message\.|tool\.)?(.+)"
)
_PARAMETER_PREFIXES = (
    "gen_ai.request.",
    "gen_ai.openai.request.",
    "openai.request.",
    "llm.request.",
)
_NON_TEXT_PART_KEY = re.compile("tool_call|image")
_STANDARD_PREFIXES = (
    *("gen_ai.", "llm.", "input.", "output.", "openinference.", "embedding.", "retrieval."),
    *("http.", "url.", "server.", "net.", "network.", "client.", "user_agent.", "db.", "rpc."),
    *("code.", "thread.", "error.", "exception.", "otel.", "logfire.", "traceloop.", "openai."),
    *("tool.", "ai.", "gcp.", "session.", "tag.", "metadata"),
)
_CUSTOM_METADATA_PREFIXES = ("traceloop.association.", "metadata.")


def parse_span_attributes(
    attributes: JsonObject,
    resource: JsonObject,
    library: str,
    error: str | None,
    read_context: ReadContext,
) -> LogRecord:
    """Convert a span's flattened `attributes` to a record, without span ids or timestamps.

    Args:
        attributes: The span's attributes.
        resource: The attributes of the span's resource.
        library: The name and version of the instrumentation library.
        error: The span's error message, or None if its status is not an error.
        read_context: Determines which optional fields are extracted.

    Returns:
        The record. Its `agent` is an empty string for an agent span without an agent name.
    """
    operation = str(get_first_value(attributes, *_OPERATION_KEYS)).lower()
    is_agent = operation in _AGENT_OPERATIONS
    agent_name = get_first_value(attributes, "gen_ai.agent.name", "agent.name")
    record: LogRecord = {
        "span_kind": SpanKind.TOOL if operation in _TOOL_OPERATIONS else SpanKind.WRAPPER,
        "conversation": get_first_value(attributes, *_CONVERSATION_KEYS),
        "agent": agent_name or ("" if is_agent else None),
    }
    if read_context.requires_metadata:
        record["metadata"] = _extract_metadata(attributes, resource)
    token_counts = extract_token_counts(attributes)
    model = get_first_value(attributes, *_MODEL_KEYS)
    is_call = token_counts or (model and operation in _CALL_OPERATIONS)
    if not is_call:
        return record

    provider = get_first_value(attributes, *_PROVIDER_KEYS)
    endpoint = parse_endpoint(get_first_value(attributes, *_ENDPOINT_KEYS))
    parameters = _extract_parameters(attributes)
    response_id = str(attributes.get("gen_ai.response.id"))
    record |= {
        "id": response_id if _UNIQUE_RESPONSE_ID.match(response_id) else None,
        "span_kind": SpanKind.CALL if token_counts else SpanKind.ATTEMPT,
        "model": qualify_model_name(
            select_billed_model(model, parameters.get("model")), endpoint.provider or provider
        ),
        "requested_model": parameters.get("model"),
        "request_id": attributes.get("litellm.call_id"),
        "call_type": parse_call_type(operation),
        "emitter": f"{library} {provider}",
        "cost_usd": get_first_value(attributes, *_COST_KEYS),
        "is_total": is_agent or operation == "chain" or None,
        **token_counts,
    }
    if endpoint.region:
        record["inference_geo"] = endpoint.region
    record |= extract_billing_fields(attributes, parameters, token_counts)
    if error and not token_counts.get("output_tokens"):
        record["error"] = f"{attributes.get('error.type', '')} {error}".strip()

    # Missing token counts are estimated from the full text.
    indexed_lists = _unflatten_indexed_lists(attributes)
    include_messages = read_context.requires_all_fields or not token_counts
    record |= _extract_request(attributes, indexed_lists, include_messages)
    if read_context.requires_responses or not token_counts:
        record |= _extract_response(attributes, indexed_lists)
    record["finish_reason"] = _extract_finish_reason(attributes)
    return record | extract_request_settings(parameters, read_context)


def _extract_parameters(attributes: JsonObject) -> JsonObject:
    """Return the request's parameters in `attributes`, under the names that an API request uses."""
    parameters = {
        key.partition("request.")[2]: value
        for key, value in attributes.items()
        if key.startswith(_PARAMETER_PREFIXES)
    }
    if "choice.count" in parameters:
        parameters["n"] = parameters["choice.count"]
    if "stop_sequences" in parameters:  # Tempo and Jaeger store an array as JSON text.
        parameters["stop_sequences"] = decode_if_json(parameters["stop_sequences"])
    schema = coerce_to_object(parameters.get("structured_output_schema"))
    if str(schema.get("type")).startswith("json_"):  # Some emitters store the whole setting.
        parameters["response_format"] = schema
    elif schema:
        parameters["response_json_schema"] = schema.get("schema", schema)
    elif attributes.get("gen_ai.output.type") == "json":
        parameters["response_mime_type"] = "application/json"
    return parameters | coerce_to_object(attributes.get("llm.invocation_parameters"))


def _extract_finish_reason(attributes: JsonObject) -> Any:
    """Return the finish reason of the first choice in `attributes`, or None."""
    finish_reasons = decode_if_json(get_first_value(attributes, *_FINISH_REASON_KEYS))
    return next(iter(finish_reasons), None) if isinstance(finish_reasons, list) else finish_reasons


def _extract_request(
    attributes: JsonObject, indexed_lists: _IndexedLists, include_messages: bool
) -> LogRecord:
    """Extract the request fields from JSON-valued `attributes`, or else from `indexed_lists`."""
    flat_messages = (
        indexed_lists.get("gen_ai.prompt") or indexed_lists.get("llm.input_messages") or []
    )
    messages = decode_if_json(get_first_value(attributes, *_INPUT_MESSAGE_KEYS))
    if not messages:
        messages = list(map(_unflatten_message, flat_messages))
    if not messages:
        fields = extract_request_fields(attributes.get("input.value"), include_messages)
        fields["is_excerpt"] = True
        return fields

    tools = (
        get_first_value(attributes, "gen_ai.tool.definitions", "ai.prompt.tools")
        or indexed_lists.get("llm.request.functions")
        or [tool.get("json_schema") for tool in indexed_lists.get("llm.tools", ())]
    )
    system = decode_if_json(attributes.get("gen_ai.system_instructions"))
    request = {"messages": messages, "system": system, "tools": tools}
    fields = extract_request_fields(request, include_messages)
    # Only the text of flattened messages is read: emitters encode other parts inconsistently.
    if any(_NON_TEXT_PART_KEY.search(key) for message in flat_messages for key in message):
        fields["is_excerpt"] = True
    return fields


def _extract_response(attributes: JsonObject, indexed_lists: _IndexedLists) -> LogRecord:
    """Extract the response text from `attributes` or `indexed_lists`."""
    flat_messages = (
        indexed_lists.get("gen_ai.completion") or indexed_lists.get("llm.output_messages") or []
    )
    response = get_first_value(attributes, *_OUTPUT_MESSAGE_KEYS)
    return extract_response_fields(response or list(map(_unflatten_message, flat_messages)))


def _unflatten_indexed_lists(attributes: JsonObject) -> _IndexedLists:
    """Group the indexed keys of `attributes`, such as `gen_ai.prompt.0.role`, into object lists."""
    items_by_prefix: dict[str, dict[int, JsonObject]] = {}
    for key, value in attributes.items():
        if match := _INDEXED_KEY_PATTERN.match(key):
            prefix, index, item_key = match.groups()
            items = items_by_prefix.setdefault(prefix, {})
            items.setdefault(int(index), {})[item_key] = value
    return {
        prefix: [items[index] for index in sorted(items)]
        for prefix, items in items_by_prefix.items()
    }


def _unflatten_message(flat_message: JsonObject) -> JsonObject:
    """Convert `flat_message`, whose keys are dotted paths, to a chat message."""
    text_parts = [
        text for key, text in flat_message.items() if key.endswith("message_content.text")
    ]
    content: Any = flat_message.get("content", text_parts)
    if isinstance(content, str) and content.startswith('[{"type"'):
        content = decode_if_json(content)
    return {"role": flat_message.get("role", "user"), "content": content}


def _extract_metadata(attributes: JsonObject, resource: JsonObject) -> JsonObject:
    """Combine the service and environment of `resource` with the custom `attributes` and tags."""
    custom_attributes = {
        key.removeprefix("traceloop.association.properties."): value
        for key, value in attributes.items()
        if not key.startswith(_STANDARD_PREFIXES) or key.startswith(_CUSTOM_METADATA_PREFIXES)
    }
    return {
        "service": resource.get("service.name"),
        "environment": get_first_value(resource, *_ENVIRONMENT_KEYS),
        **custom_attributes,
        **coerce_to_object(attributes.get("metadata")),
        **parse_tags(attributes.get("tag.tags")),
    }
