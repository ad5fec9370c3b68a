"""The leading bytes and records of a file, from which its log format is detected."""

from codecs import BOM_UTF8
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader, BytesIO
from typing import cast

from routecli.base.identifiers import to_snake_case
from routecli.ingest.containers import json_reader
from routecli.ingest.containers.detection import (
    MAX_JSON_PREVIEW_BYTES,
    ContainerFormat,
    decode_first_records,
    detect_text_container,
    select_first_objects,
)
from routecli.ingest.containers.json_reader import MAX_LINE_BYTES, JsonObject
from routecli.ingest.read_context import ReadOptions
from routecli.ingest.sources import DecompressedStream, SourceFile
lazy from routecli.ingest.containers.csv_reader import CsvLayout, detect_csv_layout
lazy from routecli.ingest.containers.parquet_reader import read_parquet_headers
lazy from routecli.ingest.extract.column_mapping import find_schema_fields

HEAD_HASH_BYTES = 4 * 2**10  # Every preview has at least this much of its file.
_HEAD_BYTES = 16 * 2**10
_CONTAINERS_BY_MAGIC_BYTES = {
    b"PAR1": ContainerFormat.PARQUET,
    b"PK\x03\x04": ContainerFormat.ZIP,
    b"SQLite format 3\0": ContainerFormat.SQLITE,
}
# The keys under which a paginated API response or a wrapper object holds its array of rows.
_ENVELOPE_KEYS = ("data", "tasks", "rows", "result")


@dataclass
class FilePreview:
    """The start of one source file.

    Attributes:
        source: The file.
        options: The read options, whose `column_map` affects header detection.
        head: The first decompressed bytes, without a byte order mark.
        is_compressed: Whether the file is compressed with gzip or zstd.
        container: The detected container format.
        records: The first objects of a JSON file. The last one may be truncated.
        envelope_key: The key of the array of rows, if a wrapper object holds them.
        content: All the bytes of a small file, so that its reader need not open it again.
    """

    source: SourceFile
    options: ReadOptions
    head: bytes
    is_compressed: bool
    container: ContainerFormat
    records: list[JsonObject]
    envelope_key: str | None
    content: bytes | None

    @classmethod
    def from_source(cls, source: SourceFile, options: ReadOptions) -> FilePreview:
        """Read the start of `source`, and detect its container format."""
        return cls.from_content(source, options, read_small_file(source))

    @classmethod
    def from_content(
        cls, source: SourceFile, options: ReadOptions, content: bytes | None
    ) -> FilePreview:
        """Preview `source`, for which `read_small_file` returned `content`."""
        with source.open() if content is None else _open_content(content) as stream:
            head = stream.file.read(_HEAD_BYTES).removeprefix(BOM_UTF8)
            container = _detect_binary_container(head)
            if container is None:
                head += stream.file.readline(MAX_LINE_BYTES)
                container = detect_text_container(head, source.is_explicit)
            records = decode_first_records(head, container)
            if container is ContainerFormat.JSON and not _is_agent_document(head, records):
                head += stream.file.read(MAX_JSON_PREVIEW_BYTES)
                records = decode_first_records(head, container)
        envelope_key = _find_envelope_key(records[0]) if records else None
        if envelope_key:
            container = ContainerFormat.JSON
            records = select_first_objects(records[0][envelope_key])
        is_compressed = stream.is_compressed
        return cls(source, options, head, is_compressed, container, records, envelope_key, content)

    @property
    def is_json(self) -> bool:
        return self.container in (ContainerFormat.JSON_LINES, ContainerFormat.JSON)

    @cached_property
    def csv_layout(self) -> CsvLayout:
        """The delimiter and header row of a CSV file."""
        column_map = self.options.column_map
        return detect_csv_layout(
            self.head, lambda headers: len(find_schema_fields(headers, column_map))
        )

    @cached_property
    def headers(self) -> list[str]:
        """The column names of a CSV or Parquet file, or the keys of `records`."""
        if self.is_json:
            return list(dict.fromkeys(key for record in self.records for key in record))
        if self.container is ContainerFormat.PARQUET:
            return read_parquet_headers(self.source)
        return self.csv_layout.headers if self.container is ContainerFormat.CSV else []

    @cached_property
    def normalized_headers(self) -> set[str]:
        """`headers` in snake case."""
        return set(map(to_snake_case, self.headers))

    def get_string_values(self, key: str) -> set[str]:
        """Return the string values that `records` have under `key`."""
        values = (record.get(key) for record in self.records)
        return {value for value in values if isinstance(value, str)}

    def get_nested_keys(self, key: str) -> set[str]:
        """Return the keys of the objects, or arrays of objects, that `records` have under `key`."""
        nested_keys: set[str] = set()
        for record in self.records:
            for nested_object in select_first_objects(record.get(key)):
                nested_keys.update(nested_object)
        return nested_keys


def read_small_file(source: SourceFile) -> bytes | None:
    """Return the bytes of `source`, if it is a local, uncompressed file of at most one block."""
    return source.read_if_uncompressed() if source.size_bytes <= json_reader.BLOCK_BYTES else None


def _open_content(content: bytes) -> nullcontext[DecompressedStream]:
    return nullcontext(DecompressedStream(cast(BufferedReader, BytesIO(content)), False))


def _detect_binary_container(head: bytes) -> ContainerFormat | None:
    """Return the container whose magic bytes start `head`, or None for a text file."""
    for magic_bytes, container in _CONTAINERS_BY_MAGIC_BYTES.items():
        if head.startswith(magic_bytes):
            return container
    return None


def _is_agent_document(head: bytes, records: list[JsonObject]) -> bool:
    """Return whether `head`, decoded as `records`, starts an agent's session.

    Its first keys identify its format. A directory holds thousands of these, and a longer preview
    would parse each of them twice.
    """
    match records:
        case [{"projectHash": _} | {"info": {"model_stats": _} | {"projectID": _, "version": _}}]:
            return not head.lstrip().startswith(b"[")
    return False


def _find_envelope_key(record: JsonObject) -> str | None:
    """Return the key under which `record` wraps an array of rows, unless it is itself a row."""
    for key in _ENVELOPE_KEYS:
        rows = record.get(key)
        if isinstance(rows, list) and select_first_objects(rows):
            present_keys = [name for name, value in record.items() if value is not None]
            row_fields = find_schema_fields(present_keys, {}) - {"metadata", "timestamp"}
            return None if row_fields else key
    return None
