"""Detect a file's container format, and decode its first JSON objects, from its leading bytes."""

import re
from enum import Enum, auto
from typing import Any

from pydantic_core import from_json

from routecli.ingest.containers.json_reader import (
    JSON_DECODE_ERRORS,
    MAX_LINE_BYTES,
    JsonObject,
    get_json_decoder,
)

MAX_JSON_PREVIEW_BYTES = 4 * 2**20
_MAX_PREVIEW_RECORDS = 20
_OBJECT_ON_SECOND_LINE = re.compile(rb'[^\n]*\n\s*\{"[^"\n]+":[^\n]*\}\r?(\n|$)')
_FIRST_TWO_NON_SPACE_BYTES = re.compile(rb"\s*(\S?)\s*(\S?)")
_SURROGATE_ESCAPE_PREFIX = re.compile(r"\\u[dD][89a-fA-F]")


class ContainerFormat(Enum):
    """How a file stores its rows, independently of the log format of those rows."""

    JSON_LINES = auto()
    JSON = auto()  # A whole document, which is read into memory.
    CSV = auto()
    PARQUET = auto()
    ZIP = auto()  # An archive of JSON documents. Only the reader of its log format opens it.
    SQLITE = auto()


def detect_text_container(head: bytes, is_explicit: bool) -> ContainerFormat:
    """Detect the container of a text file from `head`, which ends at a line boundary.

    `is_explicit` is whether the user named the file.
    """
    leading_bytes = _FIRST_TWO_NON_SPACE_BYTES.match(head)
    assert leading_bytes, "the pattern matches any input"
    first_byte, second_byte = leading_bytes.groups()
    if first_byte == b"[" and second_byte in b'{["]0123456789':
        return ContainerFormat.JSON
    if first_byte == b"{":
        is_json_lines = _is_json_lines(head, leading_bytes.start(1))
        return ContainerFormat.JSON_LINES if is_json_lines else ContainerFormat.JSON
    # A non-JSON first line is then reported as an invalid row instead of read as a CSV header.
    if is_explicit and _OBJECT_ON_SECOND_LINE.match(head):
        return ContainerFormat.JSON_LINES
    return ContainerFormat.CSV


def _is_json_lines(head: bytes, brace_offset: int) -> bool:
    """Distinguish JSON Lines from an indented document that starts at `brace_offset`."""
    line_end = head.find(b"\n", brace_offset)
    if line_end < 0:
        return len(head) < MAX_LINE_BYTES
    # An indented document neither ends its first line with `}` nor starts its second with `{`.
    line_tail = head[max(brace_offset, line_end - 100) : line_end]
    return line_tail.rstrip().endswith(b"}") or head.startswith(b"{", line_end + 1)


def decode_first_records(head: bytes, container: ContainerFormat) -> list[JsonObject]:
    """Decode the first JSON objects in `head`. The last one may be truncated."""
    if container not in (ContainerFormat.JSON, ContainerFormat.JSON_LINES):
        return []
    head = head[:MAX_JSON_PREVIEW_BYTES].lstrip()
    if container is ContainerFormat.JSON:
        # A file may hold several indented documents, as jq prints them.
        first_document = head.partition(b"\n}")[0]
        return select_first_objects(_decode_partial_json(first_document))
    records = []
    for line in head.split(b"\n", _MAX_PREVIEW_RECORDS)[:_MAX_PREVIEW_RECORDS]:
        records += select_first_objects(_decode_partial_json(line))
    return records


def select_first_objects(value: Any) -> list[JsonObject]:
    """Return the non-empty objects at the start of the array `value`, or `value` if it is one."""
    items = value[:_MAX_PREVIEW_RECORDS] if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict) and item]


def _decode_partial_json(data: bytes) -> Any:
    """Decode a possibly truncated JSON value. Return None if `data` is malformed.

    Malformed data is reported later by the reader, which knows the line number.
    """
    if not data:
        return None
    try:
        return get_json_decoder(Any).decode(data)
    except JSON_DECODE_ERRORS:
        # The partial parser rejects lone surrogates, and format detection does not need them.
        text = _SURROGATE_ESCAPE_PREFIX.sub(r"\\u00", data.decode(errors="ignore"))
    try:
        return from_json(text, allow_partial=True)
    except ValueError:
        return None
