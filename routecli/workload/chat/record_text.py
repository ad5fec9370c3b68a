"""The prompt of a task record, for display."""

from collections.abc import Mapping
from typing import Any

from routecli.base.json_codec import decode_if_json
from routecli.workload.chat.text import extract_last_user_text, extract_text


def extract_record_prompt(record: Mapping[str, Any]) -> str:
    """Return the `prompt` of `record`, or else its last user message. Empty if it has no text."""
    content = record.get("prompt") or decode_if_json(record.get("messages"))
    user_text = extract_last_user_text(content) if isinstance(content, list) else None
    return user_text or extract_text(content)
