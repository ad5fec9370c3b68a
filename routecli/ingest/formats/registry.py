"""The registry of log formats, and format detection."""

import re

from routecli.base.errors import InputError
from routecli.base.formatting import format_list, format_suggestion
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.file_preview import HEAD_HASH_BYTES, FilePreview
from routecli.ingest.formats import (
    anthropic_reports,
    bedrock,
    claude_code,
    claude_stream,
    codex,
    cursor,
    gateway_logs,
    langfuse,
    langsmith,
    litellm,
    llmrouterbench,
    native,
    open_multi_agent,
    openai_usage,
    openrouter,
    promptfoo,
    provider_batches,
    provider_responses,
    routellm,
)
from routecli.ingest.formats.agents import AGENT_FORMATS
from routecli.ingest.formats.base import LogFormat
from routecli.ingest.formats.otel import reader as otel_reader
from routecli.ingest.sources import SourceFile
lazy from routecli.ingest.column_paths import list_column_paths, unwrap_rows
lazy from routecli.ingest.extract.column_mapping import find_schema_fields
lazy from routecli.ingest.extract.unmapped_columns import format_map_option, guess_usage_field

# Detection uses the first match, so the most general formats come last.
LOG_FORMATS: frozendict[str, LogFormat] = frozendict(
    (log_format.name, log_format)
    for log_format in (
        *AGENT_FORMATS,
        claude_code.FORMAT,
        claude_stream.FORMAT,
        codex.FORMAT,
        open_multi_agent.FORMAT,
        otel_reader.FORMAT,
        langsmith.FORMAT,
        langfuse.FORMAT,
        litellm.FORMAT,
        openrouter.FORMAT,
        openai_usage.FORMAT,
        anthropic_reports.CONSOLE_USAGE_FORMAT,
        anthropic_reports.CONSOLE_COST_FORMAT,
        anthropic_reports.USAGE_API_FORMAT,
        cursor.FORMAT,
        bedrock.FORMAT,
        gateway_logs.HELICONE_FORMAT,
        gateway_logs.PORTKEY_FORMAT,
        gateway_logs.CLOUDFLARE_FORMAT,
        promptfoo.FORMAT,
        llmrouterbench.FORMAT,
        routellm.FORMAT,
        provider_batches.FORMAT,
        provider_responses.FORMAT,
        native.FORMAT,
    )
)
_FORMATS_BY_SIGNATURE = {
    entry.signature: entry for entry in LOG_FORMATS.values() if entry.signature
}
_LOG_EXTENSION = re.compile(
    r"\.(csv|tsv|jsonl|ndjson|parquet|xlsx?)(\.(gz|zst|bz2|xz|zip))?$", re.IGNORECASE
)
# Many files with these extensions are not logs, but one with usage in malformed JSON is.
_AMBIGUOUS_EXTENSION = re.compile(r"\.(json|log)(\.(gz|zst))?$", re.IGNORECASE)
_TOKEN_COUNT_NAME = re.compile(r"tokens|token.?count", re.IGNORECASE)
_JSON_TOKEN_COUNT = re.compile(rb'"\w*(tokens|token_?count)"\s*:\s*\d', re.IGNORECASE)
_ERRORS_BY_MAGIC_BYTES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): (
        "a workbook or a zip archive is not supported. Save it as CSV, or extract it."
    ),
    (b"SQLite format 3\0",): (
        "the only supported SQLite database is OpenCode's. Export the table as CSV."
    ),
    (b"BZh9", b"\xfd7zXZ"): (
        "bzip2 and xz compression are not supported. Decompress the file, or use gzip or zstd."
    ),
}
# Some of these events have a `usage` key, so the native reader would bill each one as a call.
_ERRORS_BY_EVENT_TYPES = {
    ("thread.started", "turn.started", "turn.completed"): (
        "the events of `codex exec --json` cannot be billed: they have no model, and each "
        "aggregates several calls. Pass the rollouts of the same runs, from ~/.codex/sessions."
    ),
    ("message_start", "content_block_delta", "message_delta"): (
        "individual Anthropic stream events cannot be billed: the final token counts have no "
        'message id. Log each final message, or {"response": [EVENT, ...]} on one line.'
    ),
}
_MAX_LISTED_PATHS = 24
_MAX_PATH_LENGTH = 100  # A longer header is probably data.


def detect_format(preview: FilePreview) -> LogFormat | None:
    """Return the format of the file in `preview`, or the one that `--input-format` selects.

    Returns:
        None for a file that was found by directory expansion and is not a readable log.

    Raises:
        InputError: The file is not a readable log, and it was named explicitly or resembles a
            log. Skipping such a file would understate the cost.
    """
    source = preview.source
    requested_format = _get_requested_format(preview.options.input_format)
    is_presumed_log = has_log_name(source)
    is_binary = preview.container in (ContainerFormat.ZIP, ContainerFormat.SQLITE)
    if is_binary and (binary_format := _find_matching_format(preview)):
        return binary_format
    if message := _find_unsupported_container_error(preview):
        if is_presumed_log:
            raise InputError(f"{source.name}: {message}")
        return None

    if not source.is_explicit and _is_report_or_ledger(preview):
        return None  # Reading an earlier run's output beside its logs would bill each call twice.
    if not source.is_explicit and bedrock.is_body_file(preview):
        return None  # The invocation record already counts this call.
    # CSV is the fallback container for any content, so it needs more evidence than the others.
    if preview.container is ContainerFormat.CSV and not bedrock.has_prefixed_lines(preview):
        if is_presumed_log:
            _validate_header_encoding(preview)
        elif not native.has_usage_columns(preview) and not _resembles_log(preview):
            return None
    if requested_format and is_presumed_log:
        return requested_format

    detected_format = _find_matching_format(preview)
    if detected_format in (None, native.FORMAT) and (message := _find_event_type_error(preview)):
        raise InputError(f"{source.name}: {message}")
    if detected_format:
        return requested_format or detected_format
    if source.is_explicit or _resembles_log(preview):
        hint = _format_detection_hint(preview)
        raise InputError(f"{source.name}: unrecognized log format. {hint}")
    return None


def find_format_by_signature(
    source: SourceFile, content: bytes | None
) -> tuple[LogFormat, bytes] | None:
    """Return the format whose `signature` matches `source`, and the first bytes of `source`.

    This is several times faster than `detect_format`. `content` is the file, if it is already read.
    """
    if not source.name.endswith(".jsonl") or source.stamp is None:
        return None
    if content is None:
        with source.open() as stream:
            if stream.is_compressed:
                return None
            content = stream.file.read(HEAD_HASH_BYTES)
    for signature, log_format in _FORMATS_BY_SIGNATURE.items():
        if signature.match(content):
            return log_format, content[:HEAD_HASH_BYTES]
    return None


def has_log_name(source: SourceFile) -> bool:
    """Return whether `source` was named explicitly or has the extension of a log."""
    return source.is_explicit or bool(_LOG_EXTENSION.search(source.name))


def is_outcomes_file(preview: FilePreview) -> bool:
    """Return whether the file in `preview` was written by `record`."""
    if not preview.records or "request_hash" not in preview.records[0]:
        return False
    keys = preview.normalized_headers
    return keys >= {"id", "model"} and keys.isdisjoint(("timestamp", "prompt", "messages"))


def _get_requested_format(input_format: str | None) -> LogFormat | None:
    """Look up the `--input-format` value `input_format`, if one was given."""
    if not input_format:
        return None
    if input_format not in LOG_FORMATS:
        suggestion = format_suggestion(input_format, LOG_FORMATS)
        hint = suggestion or f" Valid formats: {', '.join(LOG_FORMATS)}."
        raise InputError(f"unknown --input-format {input_format!r}.{hint}")
    return LOG_FORMATS[input_format]


def _resembles_log(preview: FilePreview) -> bool:
    """Return whether the unrecognized file in `preview` has a log's extension and usage."""
    name = preview.source.name
    if not _LOG_EXTENSION.search(name):
        is_candidate = _AMBIGUOUS_EXTENSION.search(name) and not preview.is_json
        return bool(is_candidate and _JSON_TOKEN_COUNT.search(preview.head))
    has_usage_column = any(map(_TOKEN_COUNT_NAME.search, preview.headers))
    if "model" in find_schema_fields(preview.headers, preview.options.column_map):
        has_usage_column |= any(map(guess_usage_field, preview.headers))
    return has_usage_column or bool(_JSON_TOKEN_COUNT.search(preview.head))


def _validate_header_encoding(preview: FilePreview) -> None:
    """Raise InputError if the first line of `preview` is not UTF-8. Readers check the rest."""
    try:
        preview.head.partition(b"\n")[0].decode()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{preview.source.name}: not UTF-8 text (byte {error.object[error.start]:#04x} on "
            "line 1). Save the file as UTF-8, not UTF-16 or Latin-1."
        ) from None


def _is_report_or_ledger(preview: FilePreview) -> bool:
    return preview.source.name.endswith(".md") or "cost_evidence" in preview.normalized_headers


def _find_matching_format(preview: FilePreview) -> LogFormat | None:
    for log_format in LOG_FORMATS.values():
        if log_format.matches_format(preview):
            return log_format
    return None


def _find_unsupported_container_error(preview: FilePreview) -> str | None:
    """Return an error message if `preview` starts with an unsupported container's magic bytes."""
    for magic_bytes, message in _ERRORS_BY_MAGIC_BYTES.items():
        if preview.head.startswith(magic_bytes):
            return message
    return None


def _find_event_type_error(preview: FilePreview) -> str | None:
    """Return an error message if the rows of `preview` are events that cannot be billed."""
    if "model" in find_schema_fields(preview.headers, preview.options.column_map):
        return None
    row_types = preview.get_string_values("type")
    for event_types, message in _ERRORS_BY_EVENT_TYPES.items():
        if not row_types.isdisjoint(event_types):
            return message
    return None


def _format_detection_hint(preview: FilePreview) -> str:
    """Describe the contents of the unrecognized file in `preview`, and how to map its columns."""
    if preview.container is ContainerFormat.CSV and b"\0" in preview.head:
        return "The file is binary. Supported containers: JSON, JSON Lines, CSV and Parquet."
    if preview.container is ContainerFormat.CSV and _JSON_TOKEN_COUNT.search(preview.head):
        return "The file contains JSON, but does not start with it. Remove the text before it."
    paths = list_column_paths(unwrap_rows(preview))
    if not paths:
        return "The file contains no JSON objects. Write one object per call."
    paths = [path for path in paths if len(path) <= _MAX_PATH_LENGTH]
    paths.sort(key=lambda path: guess_usage_field(path) is None)
    paths_by_field = {guess_usage_field(path): path for path in reversed(paths)}
    options = [
        format_map_option(field, paths_by_field.get(field, "COLUMN"))
        for field in ("input_tokens", "output_tokens")
    ]
    if "model" not in find_schema_fields(paths, preview.options.column_map):
        options.append(format_map_option("model", "COLUMN"))
    noun = "Keys" if preview.is_json else "Columns"
    return (
        f"{noun} found: {format_list(map(repr, paths), _MAX_LISTED_PATHS)}. Map those that hold "
        f"token counts or text, as in {' '.join(options)}."
    )
