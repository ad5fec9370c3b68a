"""Read JSON Lines in blocks, or a whole JSON document, with line numbers in error messages.

msgspec decodes bytes directly and rejects a byte order mark, so the readers remove it.
"""

import json
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import msgspec

from routecli.base.errors import InputError
from routecli.base.formatting import truncate_repr
from routecli.ingest.raw_batch import LocationFormatter
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit, SourceFile
lazy from routecli.ingest.extract.record_limits import (
    MIN_CHECKED_BYTES,
    validate_json_record,
    validate_outcome_count,
)

BLOCK_BYTES = 2**20  # Small enough to stay in the CPU cache while it is decoded.
MAX_LINE_BYTES = 128 * 2**20
MAX_DOCUMENT_BYTES = 2 * 2**30
NESTING_LIMIT_MESSAGE = "JSON nesting exceeds the limit of about 900 levels."
JSON_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_ARRAY_START = re.compile(rb"\s*\[")

# Not a `type` statement, because it is also passed as a `row_type` argument.
JsonObject = dict[str, Any]
get_json_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


@dataclass
class DecodedRows[Row]:
    """Decoded rows, a function from a row index to its location, and their encoded size."""

    rows: list[Row]
    format_location: LocationFormatter
    source_bytes: int


@dataclass
class LineBlock:
    """Complete lines that start at byte `offset` of the decompressed `source`."""

    source: SourceFile
    offset: int
    data: bytes

    def format_line_location(self, line_index: int) -> str:
        """Return the `file:line` of the line at `line_index` in this block."""
        return f"{self.source.name}:{self._preceding_line_count + line_index + 1}"

    @cached_property
    def _preceding_line_count(self) -> int:
        line_count = 0
        remaining_bytes = self.offset
        with self.source.open() as stream:
            while remaining_bytes and (data := stream.file.read(min(remaining_bytes, BLOCK_BYTES))):
                line_count += data.count(b"\n")
                remaining_bytes -= len(data)
        return line_count

    def format_row_location(self, row: int) -> str:
        """Return the `file:line` of the non-blank line at index `row` in this block."""
        line_indices = [index for index, line in enumerate(self.data.split(b"\n")) if line.strip()]
        # A line may hold several values, so there can be more rows than lines.
        return self.format_line_location(line_indices[min(row, len(line_indices) - 1)])

    def decode_rows[Row](self, row_type: type[Row], read_context: ReadContext) -> DecodedRows[Row]:
        """Decode every line as `row_type`, and report invalid lines to `read_context`."""
        try:
            rows = get_json_decoder(row_type).decode_lines(self.data)
        except JSON_DECODE_ERRORS:
            return self._decode_each_line(row_type, read_context)
        return DecodedRows(rows, self.format_row_location, len(self.data))

    def _decode_each_line[Row](
        self, row_type: type[Row], read_context: ReadContext
    ) -> DecodedRows[Row]:
        decode = get_json_decoder(row_type).decode_lines
        rows = []
        line_indices = []
        lines = self.data.split(b"\n")
        for line_index, line in enumerate(lines):
            # Concatenated files have a byte order mark at the start of each.
            line = line.removeprefix(BOM_UTF8).strip()
            try:
                line_rows = decode_leniently(decode, line)
            except JSON_DECODE_ERRORS as error:
                is_last_line = line_index == len(lines) - 1
                self._report_invalid_line(line_index, line, error, is_last_line, read_context)
            else:
                rows += line_rows
                line_indices += [line_index] * len(line_rows)
        return DecodedRows(
            rows, lambda row: self.format_line_location(line_indices[row]), len(self.data)
        )

    def _report_invalid_line(
        self,
        line_index: int,
        line: bytes,
        error: Exception,
        is_last_line: bool,
        read_context: ReadContext,
    ) -> None:
        """Report `error`. A truncated last line is only skipped: the log may still be open."""
        format_location = partial(self.format_line_location, line_index)
        if is_last_line and _is_truncation_error(error):
            read_context.diagnostics.record_skipped_row(
                lambda: f"{format_location()}: the last line is truncated."
            )
        else:
            read_context.report_bad_row(
                lambda: f"{format_location()}: {format_decode_error(error, line)}"
            )


def read_line_blocks(split: FileSplit, content: bytes | None = None) -> Iterable[LineBlock]:
    """Return the lines that start within `split`, in blocks of about `BLOCK_BYTES`.

    `content` is the whole file, if it is already read.
    """
    if content is not None and split.end_offset is None:
        return [LineBlock(split.source, 0, content.removeprefix(BOM_UTF8))]
    return _iter_line_blocks(split)


def _iter_line_blocks(split: FileSplit) -> Iterator[LineBlock]:
    source = split.source
    with source.open() as stream:
        file = stream.file
        # Data appended after the file was listed is ignored, so that a reread gives the same rows.
        has_known_size = source.size_bytes and not stream.is_compressed
        file_end = source.size_bytes if has_known_size else sys.maxsize
        split_end = split.end_offset or file_end

        offset = split.start_offset
        if offset:
            # Skip the rest of a line that started in the previous split.
            file.seek(offset - 1)
            offset += len(file.readline(MAX_LINE_BYTES)) - 1
        elif file.peek(len(BOM_UTF8)).startswith(BOM_UTF8):
            offset = len(file.read(len(BOM_UTF8)))

        while offset < split_end and (data := file.read(min(BLOCK_BYTES, split_end - offset))):
            line_rest = b""
            if not data.endswith(b"\n"):
                line_rest = file.readline(min(MAX_LINE_BYTES, file_end - offset - len(data)))
            block = LineBlock(source, offset, data + line_rest)
            if len(line_rest) >= MIN_CHECKED_BYTES:  # Only the last line can exceed a block.
                format_location = partial(block.format_line_location, data.count(b"\n"))
                if len(line_rest) == MAX_LINE_BYTES:
                    raise InputError(
                        f"{format_location()}: the line exceeds the limit of "
                        f"{MAX_LINE_BYTES // 2**20} MB. Write one record on each line."
                    )
                validate_json_record(block.data[data.rfind(b"\n") + 1 :], format_location)
            yield block
            offset += len(block.data)


def read_document_rows[Row](
    source: SourceFile,
    content: bytes | None,
    envelope_key: str | None,
    row_type: type[Row],
    read_context: ReadContext,
) -> Iterator[DecodedRows[Row]]:
    """Decode the objects of a JSON document as `row_type`, in batches of about `BLOCK_BYTES`.

    The file may hold one or more objects or arrays, or objects with an array at `envelope_key`.
    `content` is the whole file, if it is already read.
    """
    data = _read_document_bytes(source) if content is None else content.removeprefix(BOM_UTF8)
    validate_outcome_count(data, lambda: source.name)
    if not envelope_key and (single_row := _decode_single_object(data, row_type)):
        yield DecodedRows(single_row, partial(_format_item_location, source, [0]), len(data))
        return
    items = _split_document_items(source, data, envelope_key)
    rows: list[Row] = []
    item_indices: list[int] = []
    size_bytes = 0
    for item_index, item in enumerate(items):
        if len(item) >= MIN_CHECKED_BYTES:
            validate_json_record(
                bytes(item), partial(_format_item_location, source, [item_index], 0)
            )
        try:
            rows.append(get_json_decoder(row_type).decode(item))
            item_indices.append(item_index)
        except JSON_DECODE_ERRORS as error:
            location = _format_item_location(source, [item_index], 0)
            message = f"{location}: {format_decode_error(error, b'')}"
            read_context.report_bad_row(partial(str, message))
        size_bytes += len(item)
        if size_bytes > BLOCK_BYTES or item_index == len(items) - 1:
            format_location = partial(_format_item_location, source, item_indices)
            yield DecodedRows(rows, format_location, size_bytes)
            rows = []
            item_indices = []
            size_bytes = 0


def _format_item_location(source: SourceFile, item_indices: list[int], row: int) -> str:
    return f"{source.name}, record {item_indices[row] + 1}"


def _decode_single_object[Row](data: bytes, row_type: type[Row]) -> list[Row]:
    """Decode `data` in one pass if it is exactly one valid `row_type`, or else return `[]`."""
    if _ARRAY_START.match(data):
        return []
    try:
        return [get_json_decoder(row_type).decode(data)]
    except JSON_DECODE_ERRORS:
        return []


def _split_document_items(
    source: SourceFile, data: bytes, envelope_key: str | None
) -> list[msgspec.Raw]:
    """Split `data`, the documents of `source`, into one undecoded item for each row."""
    is_array = _ARRAY_START.match(data)
    document_type: Any
    if envelope_key:
        document_type = msgspec.defstruct(
            "Page", [("rows", list[msgspec.Raw])], rename={"rows": envelope_key}
        )
    else:
        document_type = list[msgspec.Raw] if is_array else msgspec.Raw
    try:
        documents = decode_leniently(msgspec.json.Decoder(document_type).decode_lines, data)
    except JSON_DECODE_ERRORS as error:
        line_number = data.count(b"\n", 0, _get_error_offset(error, data)) + 1
        message = format_decode_error(error, data)
        raise InputError(f"{source.name}:{line_number}: {message}") from None
    if envelope_key:
        return [item for document in documents for item in document.rows]
    if is_array:
        return [item for document in documents for item in document]
    return documents


def _read_document_bytes(source: SourceFile) -> bytes:
    """Read all of `source`. Raise `InputError` if it exceeds `MAX_DOCUMENT_BYTES`."""
    if source.size_bytes <= MAX_DOCUMENT_BYTES:
        with source.open() as stream:
            # `read` allocates its whole limit, so the listed size is tried before the maximum.
            data = b"" if stream.is_compressed else stream.file.read(source.size_bytes)
            if stream.file.peek(1):
                data += stream.file.read(MAX_DOCUMENT_BYTES + 1 - len(data))
        if len(data) <= MAX_DOCUMENT_BYTES:
            return data.removeprefix(BOM_UTF8)
    raise InputError(
        f"{source.name}: the JSON document exceeds the limit of {MAX_DOCUMENT_BYTES // 2**30} GB. "
        "Convert it to JSON Lines, which has no file size limit."
    )


def decode_leniently[Row](decode: Callable[[bytes], list[Row]], data: bytes) -> list[Row]:
    """Call `decode`, also accepting `NaN`, `Infinity` and lone surrogate escapes in `data`.

    msgspec rejects these, but Python writes the first two and JavaScript the last. `NaN` becomes
    null, `Infinity` a string, and a lone surrogate `?`.
    """
    try:
        return decode(data)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        try:
            value = json.loads(data.decode(), parse_constant=_replace_json_constant)
        except ValueError:
            raise error from None
        return decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _replace_json_constant(constant: str) -> str | None:
    return None if constant == "NaN" else constant


def _is_truncation_error(error: Exception) -> bool:
    return "truncated" in str(error)


def _get_error_offset(error: Exception, data: bytes) -> int:
    """Return the byte offset in `data` at which msgspec raised `error`, or 0 if it is unknown."""
    if match := re.search(r"\(byte (\d+)\)", str(error)):
        return int(match[1])
    return len(data) if _is_truncation_error(error) else 0


def format_decode_error(error: Exception, data: bytes) -> str:
    """Describe `error`, with an excerpt of `data` for a syntax error."""
    if isinstance(error, RecursionError):
        return NESTING_LIMIT_MESSAGE
    if isinstance(error, UnicodeDecodeError) or "Invalid UTF-8" in str(error):
        return "not UTF-8 text. Save the file as UTF-8."
    if isinstance(error, msgspec.ValidationError):
        return f"{error}."
    offset = _get_error_offset(error, data)
    excerpt = data[max(offset - 30, 0) : offset + 12].decode(errors="replace")
    return f"not valid JSON, near {truncate_repr(excerpt)}."
