"""Extraction of the finish reason from any provider's response body."""

from typing import Any

_FINISH_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason")


def extract_finish_reason(body: Any) -> Any:
    """Return the finish reason of the first choice in the decoded response `body`, or None."""
    if not isinstance(body, dict):
        return None
    choices: Any = body.get("choices") or body.get("candidates")
    has_choice = choices and isinstance(choices, list) and isinstance(choices[0], dict)
    choice = choices[0] if has_choice else body
    for key in _FINISH_REASON_KEYS:
        if finish_reason := choice.get(key):
            return finish_reason
    # The Responses API has a status, and a reason only if that status is `incomplete`.
    details = body.get("incomplete_details")
    return (isinstance(details, dict) and details.get("reason")) or body.get("status")
