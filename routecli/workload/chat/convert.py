"""Conversion of any provider's chat requests and responses to OpenAI's Chat Completions format."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from routecli.base.identifiers import to_snake_case
from routecli.base.json_codec import decode_if_json, encode_json
from routecli.workload.chat.json_schema import convert_schema
from routecli.workload.chat.params import extract_reasoning_effort, extract_request_params
from routecli.workload.chat.text import (
    extract_billable_text,
    extract_last_user_text,
    extract_text,
    get_message_content,
    get_message_role,
)
from routecli.workload.finish_reason import extract_finish_reason
from routecli.workload.schema import LogRecord

type Message = dict[str, Any]

_MESSAGE_KEYS = ("messages", "input", "contents", "prompt")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
# These refer to context that the provider stores, so the log has only a part of the request.
_STORED_CONTEXT_KEYS = ("previous_response_id", "conversation", "cachedContent", "cached_content")
_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)
_CALL_ID_KEYS = ("call_id", "tool_use_id", "toolUseId", "id", "name")

_TEXT_TYPES = ("text", "input_text", "output_text")
_IMAGE_TYPES = ("image_url", "input_image", "image")
_TOOL_CALL_TYPES = ("tool_use", "tool_call", "function_call")
_TOOL_RESULT_TYPES = (
    "tool_result",
    "tool_call_response",
    "function_call_output",
    "function_response",
)
# Reasoning is signed for the model that wrote it, and cache markers are provider-specific.
_OMITTED_TYPES = ("thinking", "redacted_thinking", "reasoning", "cache_point")
_SENDABLE_ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True)
class ConvertedRequest:
    """A request in OpenAI's format. It is incomplete if `unsupported_parts` is not empty."""

    messages: list[Message]
    tools: list[Message]
    unsupported_parts: list[Any]


def convert_request(
    messages: Iterable[Any], tools: Iterable[dict[str, Any]], *, for_sending: bool
) -> ConvertedRequest:
    """Convert logged messages and tool definitions to OpenAI's format.

    Stored request hashes are computed from the result, so any change to it makes live runs
    send the affected requests again.

    Args:
        messages: Messages in the OpenAI, Anthropic, Gemini, Bedrock or LangChain format.
        tools: Tool definitions in any of these formats.
        for_sending: If False, produce a workload record: join a message's text parts, copy
            whatever is already in OpenAI's format, and report other images as unsupported. If
            True, produce a request that any provider accepts: keep text parts separate, convert
            inline images, normalize every field, drop empty messages, and report linked images
            and unknown roles as unsupported.
    """
    converter = _RequestConverter(for_sending)
    converted_messages = [
        converted for message in messages for converted in converter.convert_message(message)
    ]
    if for_sending:
        converted_messages = _merge_parallel_tool_calls(converted_messages)
        _deduplicate_tool_call_ids(converted_messages)
    converted_tools = [converter.convert_tool(tool) for tool in tools]
    return ConvertedRequest(converted_messages, converted_tools, converter.unsupported_parts)


def extract_request_fields(request: Any, include_messages: bool) -> LogRecord:
    """Extract the prompt, the tool count and the reasoning effort from the body of a `request`.

    With `include_messages`, also return the converted messages, the tool definitions instead of
    their count, `params`, and `is_excerpt` if a part of the request could not be converted.
    """
    request = decode_if_json(request)
    has_parameters = isinstance(request, dict)
    if not has_parameters:
        request = {"messages": request} if isinstance(request, list) else {"prompt": request}
    messages = _get_first_truthy(request, _MESSAGE_KEYS)
    if isinstance(messages, str):
        messages = [messages]
    if not isinstance(messages, list):
        return {}
    tools = _extract_tool_definitions(request)
    fields: LogRecord = {"prompt": extract_last_user_text(messages), "tools": len(tools)}
    if reasoning_effort := extract_reasoning_effort(request):
        fields["reasoning_effort"] = reasoning_effort
    if not include_messages:
        return fields
    if has_parameters and (params := extract_request_params(request)):
        fields["params"] = params
    if isinstance(config := request.get("config"), dict):  # The arguments of Gemini's SDKs.
        request = config | request
    if system_prompt := extract_text(_get_first_truthy(request, _SYSTEM_KEYS)):
        messages = [{"role": "system", "content": system_prompt}, *messages]
    converted = convert_request(messages, tools, for_sending=False)
    has_stored_context = any(map(request.get, _STORED_CONTEXT_KEYS))
    fields["messages"] = converted.messages
    fields["tools"] = converted.tools or 0
    fields["is_excerpt"] = True if has_stored_context or converted.unsupported_parts else None
    return fields


def extract_response_fields(body: Any) -> LogRecord:
    """Extract the text, including tool calls, and the finish reason from a response `body`."""
    body = decode_if_json(body)
    if not isinstance(body, dict):
        return {"response": extract_billable_text(body) or None}
    choices = _get_first_truthy(body, ["choices", "candidates"])
    choice = choices[0] if isinstance(choices, list) and isinstance(choices[0], dict) else body
    # In the Responses API, which has `output`, `text` holds settings instead of content.
    content_keys = ("message", "content", "output" if "output" in choice else "text")
    content = _get_first_truthy(choice, content_keys)
    if isinstance(content, dict):
        content = content.get("message", content)
    elif isinstance(content, list):
        content = [part for part in content if _get_part_type(part) not in _OMITTED_TYPES]
    return {
        "response": extract_billable_text(content or choice.get("tool_calls")) or None,
        "finish_reason": extract_finish_reason(body),
    }


class _RequestConverter:
    """Converts the elements of one request, and collects those that it cannot convert."""

    def __init__(self, for_sending: bool) -> None:
        self._for_sending = for_sending
        self.unsupported_parts: list[Any] = []

    def convert_message(self, message: Any) -> list[Message]:
        """Convert `message`. Each tool result that it contains becomes a separate message."""
        if not isinstance(message, dict):
            self._reject_for_sending(message, not isinstance(message, str))
            message = {"role": "user", "content": extract_text(message)}
        role = get_message_role(message)
        content = get_message_content(message)
        if role is None:  # An item of the Responses API.
            role = "assistant"
            content = [message]
        if self._for_sending:
            return self._convert_message_for_sending(message, role, content)
        tool_fields = {
            key: message[key] for key in ("tool_calls", "tool_call_id") if message.get(key)
        }
        if isinstance(content, list):
            return self._convert_parts(role, content, tool_fields)
        return [{"role": role, "content": extract_text(content), **tool_fields}]

    def convert_tool(self, tool: dict[str, Any]) -> Message:
        """Convert the definition of a `tool` to a function tool."""
        if "function" in tool and not self._for_sending:
            return tool
        function = tool.get("function", tool.get("toolSpec", tool))
        if not isinstance(function, dict) or "name" not in function:
            self.unsupported_parts.append(tool)
            return tool
        schema = decode_if_json(_get_first_truthy(function, _SCHEMA_KEYS))
        if isinstance(schema, dict) and schema.keys() == {"json"}:  # Bedrock's wrapper.
            schema = schema["json"]
        schema = convert_schema(schema)
        # The key order is part of the judge's prompt, and therefore of its request hash.
        optional_fields = {
            "description": function.get("description"),
            "strict": function.get("strict"),
            "parameters": schema,
        }
        # A provider's built-in tool, such as web search, has no schema and no cost limit.
        if self._for_sending:
            is_built_in = tool.get("type") not in (None, "function", "custom")
            optional_fields["parameters"] = schema or {"type": "object", "properties": {}}
        else:
            is_built_in = schema is None and tool.get("type") not in (None, "function")
        if is_built_in:
            self.unsupported_parts.append(tool)
            return tool
        present_fields = {key: value for key, value in optional_fields.items() if value}
        return {"type": "function", "function": {"name": function["name"], **present_fields}}

    def _convert_message_for_sending(
        self, message: Message, role: str, content: Any
    ) -> list[Message]:
        """Normalize the role, the tool fields and the content of `message`."""
        if role == "developer":
            role = "system"
        self._reject_for_sending(message, role not in _SENDABLE_ROLES)
        if role == "tool" and "tool_call_id" in message:
            return [self._convert_tool_result(message["tool_call_id"], message)]
        tool_calls = message.get("tool_calls") or []
        if not isinstance(tool_calls, list):
            tool_calls = [tool_calls]
        tool_fields = {"tool_calls": list(map(self._convert_tool_call, tool_calls))}
        if not isinstance(content, list):
            content = [content] if content else []
        return self._convert_parts(role, content, tool_fields if tool_calls else {})

    def _convert_parts(
        self, role: str, parts: list[Any], tool_fields: dict[str, Any]
    ) -> list[Message]:
        """Convert a message's `parts` to its tool results, followed by the rest of the message."""
        content_parts: list[Message] = []
        tool_calls: list[Message] = []
        tool_results: list[Message] = []
        for part in parts:
            part_type = _get_part_type(part)
            if part_type in _TEXT_TYPES:
                content_parts.append(self._convert_text(part))
            elif part_type in _IMAGE_TYPES:
                content_parts += self._convert_image(part, part_type)
            elif part_type in _TOOL_CALL_TYPES:
                tool_calls.append(self._convert_tool_call(_unwrap_part(part)))
            elif part_type in _TOOL_RESULT_TYPES:
                result = _unwrap_part(part)
                call_id = _get_first_as_text(result, _CALL_ID_KEYS)
                tool_results.append(self._convert_tool_result(call_id, result))
            elif part_type not in _OMITTED_TYPES:
                self.unsupported_parts.append(part)
        if not (content_parts or tool_calls or tool_fields):
            return tool_results
        self._reject_for_sending(parts, role == "tool")  # It has no `tool_call_id`.
        message = {"role": role, "content": self._build_content(content_parts), **tool_fields}
        if tool_calls:
            message["tool_calls"] = _merge_tool_calls(message.get("tool_calls"), tool_calls)
        return [*tool_results, message]

    def _build_content(self, parts: list[Message]) -> str | list[Message] | None:
        """Return the `content` field for the converted `parts`."""
        if any(part["type"] != "text" for part in parts):
            return parts
        if self._for_sending and len(parts) != 1:
            return parts or None
        return extract_text(parts)

    def _convert_text(self, part: Any) -> Message:
        text = part.get("text", part.get("content")) if isinstance(part, dict) else part
        self._reject_for_sending(part, not isinstance(text, str))
        return {"type": "text", "text": extract_text(part)}

    def _convert_image(self, part: dict[str, Any], part_type: str) -> list[Message]:
        """Convert an image `part` to one `image_url` part, or to none if it is unsupported."""
        if part_type == "image_url" and not self._for_sending:
            return [part]
        image = _extract_image(part) if self._for_sending else None
        if image is None:
            self.unsupported_parts.append(part)
            return []
        # For a provider that accepts no links, litellm would fetch the URL from this machine.
        self._reject_for_sending(part, not image["url"].startswith("data:"))
        return [{"type": "image_url", "image_url": image}]

    def _convert_tool_call(self, call: Any) -> Message:
        function = (call.get("function") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            self.unsupported_parts.append(call)
            return {}
        call_id = _get_first_as_text(call, _CALL_ID_KEYS)
        name = _get_first_as_text(function, ["name"])
        self._reject_for_sending(call, not (call_id and name))
        default_arguments = "{}" if self._for_sending else ""
        arguments = _get_first_as_text(function, ["arguments", "input", "args"], default_arguments)
        return {
            "id": call_id,
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }

    def _convert_tool_result(self, call_id: str, result: dict[str, Any]) -> Message:
        content = result.get("content", result.get("output", result.get("parts")))
        if _contains_media(content):
            self.unsupported_parts.append(result)  # A tool message can hold only text.
        if self._for_sending and content is not None:
            text = extract_billable_text(content)
        else:
            text = extract_text(result.get("content")) or _get_first_as_text(
                result, ["content", "output", "response", "result"]
            )
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def _reject_for_sending(self, part: Any, is_invalid: bool) -> None:
        """Report `part` as unsupported if it `is_invalid` and the request is to be sent."""
        if is_invalid and self._for_sending:
            self.unsupported_parts.append(part)


def _merge_tool_calls(field_calls: Any, part_calls: list[Message]) -> list[Message]:
    """Combine a message's `tool_calls` field with its tool call parts. LangChain logs both."""
    part_call_ids = [call.get("id") for call in part_calls]
    other_calls = [
        call
        for call in (field_calls if isinstance(field_calls, list) else [])
        if isinstance(call, dict) and call.get("id") not in part_call_ids
    ]
    return other_calls + part_calls


def _merge_parallel_tool_calls(messages: list[Message]) -> list[Message]:
    """Merge a turn's tool calls, which the Responses API logs separately, into one message."""
    merged: list[Message] = []
    for message in messages:
        has_only_tool_calls = "tool_calls" in message and not message["content"]
        if has_only_tool_calls and merged and merged[-1]["role"] == "assistant":
            merged[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
        else:
            merged.append(message)
    return merged


def _deduplicate_tool_call_ids(messages: list[Message]) -> None:
    """Give a unique ID to each tool call in `messages` and to its result, in place.

    Gemini's calls have no ID, so the function's name is used. Results are in the calls' order.
    """
    use_counts: Counter[str] = Counter()
    pending_ids: dict[str, deque[str]] = defaultdict(deque)
    for message in messages:
        if new_ids := pending_ids.get(str(message.get("tool_call_id"))):
            message["tool_call_id"] = new_ids.popleft()
        if "tool_calls" in message:
            pending_ids.clear()
        for call in filter(None, message.get("tool_calls", ())):
            logged_id = call["id"]
            use_counts[logged_id] += 1
            is_repeated_name = logged_id == call["function"]["name"] and use_counts[logged_id] > 1
            if is_repeated_name or logged_id in pending_ids:
                call["id"] = f"{logged_id}_{use_counts[logged_id]}"
            pending_ids[logged_id].append(call["id"])


def _extract_tool_definitions(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the tools of `request`, with Gemini's groups of declarations flattened."""
    tools = request.get("tools") or request.get("functions")
    config = request.get("toolConfig") or request.get("config")
    if not tools and isinstance(config, dict):
        tools = config.get("tools")
    if not tools:
        return []
    tools = decode_if_json(tools)
    definitions: list[Any] = []
    for tool in map(decode_if_json, tools if isinstance(tools, list) else ()):
        if isinstance(tool, dict):
            declarations = tool.get("functionDeclarations") or tool.get("function_declarations")
            definitions += declarations or [tool]
    return [definition for definition in definitions if isinstance(definition, dict)]


def _extract_image(part: dict[str, Any]) -> dict[str, Any] | None:
    """Return OpenAI's `image_url` object for an image `part`, or None if it has no URL or data."""
    image = part.get("image_url")
    source = part.get("source")
    if image is None and isinstance(source, dict):
        image = source.get("url")
        if not image and "media_type" in source and "data" in source:
            image = f"data:{source['media_type']};base64,{source['data']}"
    if not isinstance(image, dict):
        image = {"url": image}
    return image if isinstance(image.get("url"), str) else None


def _contains_media(content: Any) -> bool:
    """Return whether the `content` of a tool result has an image or a document."""
    return isinstance(content, list) and any(
        isinstance(part, dict) and part.get("type") in ("image", "document") for part in content
    )


def _get_part_type(part: Any) -> str:
    """Return the type of a content `part`. In Gemini and Bedrock, it is the part's only key."""
    if not isinstance(part, dict):
        return "text"
    if part.get("thought"):
        return "thinking"
    if part_type := part.get("type"):
        return str(part_type)
    keys = (to_snake_case(key) for key, value in part.items() if value is not None)
    return next((key for key in keys if key != "thought_signature"), "text")


def _unwrap_part(part: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `part`, which Gemini and Bedrock nest under the part's type."""
    if "type" in part:
        return part
    return next((value for value in part.values() if isinstance(value, dict)), part)


def _get_first_truthy(fields: dict[str, Any], keys: Iterable[str]) -> Any:
    for key in keys:
        if value := fields.get(key):
            return value
    return None


def _get_first_as_text(fields: dict[str, Any], keys: Iterable[str], default: str = "") -> str:
    """Return the first non-null value of `keys` in `fields`, as JSON unless it is a string."""
    value = next((fields[key] for key in keys if fields.get(key) is not None), default)
    return value if isinstance(value, str) else encode_json(value)
