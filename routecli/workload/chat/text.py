"""Text extraction from chat messages in the OpenAI, Anthropic, Gemini and LangChain formats."""

from typing import Any

from routecli.base.json_codec import encode_json

_ROLE_ALIASES = {"human": "user", "ai": "assistant", "model": "assistant"}
_LANGCHAIN_MESSAGE_TYPES = ("human", "ai", "system", "tool")
_TEXT_PART_TYPES = (None, "text", "input_text", "output_text")
_MEDIA_TYPES = ("image", "audio", "file", "document")


def extract_last_user_text(messages: list[Any]) -> str | None:
    """Return the text of the last user message, skipping those with only tool results."""
    for message in reversed(messages):
        if isinstance(message, str):
            return message
        if isinstance(message, dict) and get_message_role(message) == "user":
            text = extract_user_text(get_message_content(message))
            if text:
                return text
    return None


def get_message_role(message: dict[str, Any]) -> str | None:
    """Return OpenAI's name for the role of `message`, or None if it has no role."""
    role = message.get("role")
    if role is None and message.get("type") in _LANGCHAIN_MESSAGE_TYPES:
        role = message["type"]
    if role is None:
        is_untyped_text = "text" in message and "type" not in message
        return "user" if "parts" in message or is_untyped_text else None
    role = str(role).lower()
    return _ROLE_ALIASES.get(role, role)


def get_message_content(message: dict[str, Any]) -> Any:
    """Return the first of the `content`, `parts` and `text` fields that `message` has."""
    if "content" in message:
        return message["content"]
    return message.get("parts", message.get("text"))


def extract_user_text(content: Any) -> str:
    """Return the text of a user message's `content`, without coding agents' system reminders."""
    texts = []
    for part in content if isinstance(content, list) else (content,):
        text = extract_text(part)
        if text and not text.startswith("<system-reminder>"):
            texts.append(text)
    return "\n".join(texts)


def extract_text(content: Any) -> str:
    """Join the text parts of `content`, omitting tool calls, tool results and images."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(extract_text, content)))
    if isinstance(content, dict) and content.get("type") in _TEXT_PART_TYPES:
        if "text" in content:
            return extract_text(content["text"])
        return extract_text(content.get("content", content.get("parts")))
    return ""


def extract_billable_text(value: Any) -> str:
    """Join all the text in `value`, including tool calls and tool results but not media."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(extract_billable_text, value)))
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    if any(media_type in str(value.get("type")) for media_type in _MEDIA_TYPES):
        return ""
    parts = [value.get(key) for key in ("text", "content", "parts", "tool_calls")]
    if any(parts) or "role" in value:
        return extract_billable_text(parts)
    return encode_json(value)
