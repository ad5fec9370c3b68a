"""Helpers that the readers of agent logs share."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import msgspec

from routecli.ingest.containers import json_reader
from routecli.ingest.containers.json_reader import (
    JSON_DECODE_ERRORS,
    DecodedRows,
    decode_leniently,
    format_decode_error,
    get_json_decoder,
)
from routecli.ingest.formats.base import is_unique_id
from routecli.ingest.read_context import ReadContext

NULL = msgspec.Raw(b"null")


def decode_raw(raw: msgspec.Raw, value_type: Any = Any) -> Any:
    """Decode `raw`, whose decoding was deferred, as `value_type`."""
    return get_json_decoder(value_type).decode(raw)


def qualify_call_id(call_id: str | None, scope: str | None) -> str | None:
    """Prefix `call_id` with `scope` if it is too short to be globally unique."""
    return call_id if not call_id or is_unique_id(call_id) else f"{scope}:{call_id}"


def decode_documents[Row](
    documents: Iterable[tuple[str, bytes]], row_type: type[Row], read_context: ReadContext
) -> Iterator[DecodedRows[Row]]:
    """Decode `documents`, pairs of a location and JSON, in batches of about `BLOCK_BYTES`."""
    decode: Callable[[bytes], list[Row]] = get_json_decoder(row_type).decode_lines
    rows: list[Row] = []
    locations: list[str] = []
    size_bytes = 0
    for location, data in documents:
        try:
            document_rows = decode_leniently(decode, data)
        except JSON_DECODE_ERRORS as error:
            message = f"{location}: {format_decode_error(error, data)}"
            read_context.report_bad_row(partial(str, message))
            continue
        rows += document_rows
        locations += [location] * len(document_rows)
        size_bytes += len(data)
        if size_bytes > json_reader.BLOCK_BYTES:
            yield DecodedRows(rows, locations.__getitem__, size_bytes)
            rows = []
            locations = []
            size_bytes = 0
    if rows:
        yield DecodedRows(rows, locations.__getitem__, size_bytes)
