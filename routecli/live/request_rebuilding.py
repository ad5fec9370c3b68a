"""Reconstruction of a task's request from its log record."""

from enum import StrEnum
from typing import Any

from routecli.base.json_codec import decode_if_json
from routecli.workload.chat.convert import convert_request
from routecli.workload.chat.params import extract_request_params
from routecli.workload.chat.request import ChatRequest
from routecli.workload.chat.text import extract_billable_text


class ExclusionReason(StrEnum):
    """Why a task cannot be sent. Each value completes the phrase "12 tasks with ..."."""

    NO_TEXT = "no text"
    AGGREGATE_ROW = "aggregated usage instead of a single call"
    NOT_CHAT = "a `call_type` other than chat"
    CLIENT_ERROR = "a logged client error, which stays an error under any policy"
    EXCERPT = "text that was logged without its system prompt, history or tools"
    MISSING_TOOL_DEFINITIONS = "a tool count or tool names, but no tool definitions"
    TOKEN_COUNT_MISMATCH = (
        "far more `input_tokens` than the text contains, as when the system prompt is not logged"
    )
    UNSUPPORTED_CONTENT = "a file, an image URL, or a provider-specific tool or message"
    ENDS_WITH_ASSISTANT_MESSAGE = "an assistant message as the last message"


def rebuild_request(
    record: dict[str, Any], input_tokens: float, tool_count: float
) -> ChatRequest | ExclusionReason:
    """Rebuild the request in a task's `record`, or return the reason why it cannot be sent.

    `input_tokens` and `tool_count` are the task's values in the workload, and may be NaN.
    """
    messages = decode_if_json(record.get("messages")) or record.get("prompt")
    if messages is None or (isinstance(messages, str) and not messages.strip()):
        return ExclusionReason.NO_TEXT
    if str(record.get("is_excerpt")).strip().lower() in ("true", "1", "1.0", "yes"):
        return ExclusionReason.EXCERPT
    tools = decode_if_json(record.get("tools")) if tool_count > 0 else []
    if not isinstance(tools, list) or not all(map(_is_tool_definition, tools)):
        return ExclusionReason.MISSING_TOOL_DEFINITIONS
    if not isinstance(messages, list):
        messages = [extract_billable_text(messages)]

    converted = convert_request(messages, tools, for_sending=True)
    if converted.unsupported_parts:
        return ExclusionReason.UNSUPPORTED_CONTENT
    if not converted.messages:
        return ExclusionReason.NO_TEXT
    if converted.messages[-1]["role"] == "assistant":
        return ExclusionReason.ENDS_WITH_ASSISTANT_MESSAGE
    params = extract_request_params({"reasoning_effort": record.get("reasoning_effort")})
    params |= extract_request_params(record.get("params"))
    request = ChatRequest(converted.messages, converted.tools, params)
    if not request.is_plausible_token_count(input_tokens):
        return ExclusionReason.TOKEN_COUNT_MISMATCH
    return request


def _is_tool_definition(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.keys() != {"name"}
