"""Log rows that the tests of several formats share."""

import csv
import io

CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
LOOKUP_FUNCTION = {
    "name": "lookup",
    "description": "Finds an order",
    "parameters": {"type": "object"},
}
GEMINI_REQUEST = {
    "systemInstruction": {"parts": [{"text": "Be brief"}]},
    "tools": [{"functionDeclarations": [LOOKUP_FUNCTION]}],
    "contents": [
        {"parts": [{"text": "Where is it?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "lookup", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "lookup", "response": "Sent"}}]},
    ],
}
GEMINI_RESPONSE = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}}],
    "usageMetadata": {
        "promptTokenCount": 1000,
        "candidatesTokenCount": 30,
        "thoughtsTokenCount": 70,
    },
    "modelVersion": "large",
}


def build_chat_completion(call_id="chatcmpl-0123456789abcdef", **overrides):
    choice = {"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}
    return {
        "id": call_id,
        "object": "chat.completion",
        "created": 1796115600,
        "model": "large",
        "choices": [choice],
        "usage": CHAT_USAGE,
        "service_tier": "default",
        **overrides,
    }


def build_anthropic_message():
    return {
        "id": "msg_0123456789abcdef",
        "type": "message",
        "role": "assistant",
        "model": "large",
        "content": [{"type": "text", "text": "Hello"}],
        "usage": {"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 100},
    }


def build_transcript_row(row_type, message=None, **fields):
    """Build a Claude Code transcript row. Key order matters to the reader's line filter."""
    return {
        "parentUuid": None,
        "sessionId": "s1",
        **fields,
        "type": row_type,
        "message": message,
        "timestamp": "2026-12-01T09:00:00Z",
    }


def build_assistant_row(
    call_id, output_tokens=100, stop_reason="end_turn", model="large", text="Done.", **fields
):
    """Build the Claude Code transcript row of one text block of a response."""
    usage = {"input_tokens": 10, "cache_read_input_tokens": 990, "output_tokens": output_tokens}
    message = {
        "id": call_id,
        "model": model,
        "stop_reason": stop_reason,
        "usage": usage,
        "content": [{"type": "text", "text": text}],
    }
    return build_transcript_row("assistant", message, **fields)


def format_csv(rows, delimiter=","):
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()
