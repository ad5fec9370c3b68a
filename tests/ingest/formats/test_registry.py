"""Format detection."""

import pytest

from tests.ingest.formats.builders import build_chat_completion


@pytest.mark.parametrize(
    ("first_type", "last_type", "expected_source"),
    [
        ("thread.started", "turn.completed", "codex exec --json"),
        ("message_start", "message_delta", "Anthropic"),
    ],
)
def test_unbillable_events_are_rejected(
    write_file, get_input_error, first_type, last_type, expected_source
):
    events = [{"type": first_type}, {"type": last_type, "usage": {"output_tokens": 9}}]
    assert expected_source in get_input_error(write_file("logs/events.jsonl", events))

    write_file("logs/calls.jsonl", [build_chat_completion()])
    assert expected_source in get_input_error("logs")


@pytest.mark.parametrize(("encoding", "invalid_byte"), [("utf-16", "0xff"), ("latin-1", "0xe9")])
def test_non_utf8_header_is_rejected_only_with_log_extension(
    write_file, import_tasks, get_input_error, encoding, invalid_byte
):
    content = "model,entrée\nlarge,5\n".encode(encoding)
    write_file("logs/calls.jsonl", [build_chat_completion()])
    write_file("logs/notes.txt", content)
    assert len(import_tasks("logs")) == 1

    write_file("logs/usage.csv", content)
    message = get_input_error("logs")
    assert message.startswith("logs/usage.csv: not UTF-8")
    assert invalid_byte in message
