"""The terminal view of `routecli import`."""

from collections.abc import Iterator

from routecli.base.formatting import format_count, format_list
from routecli.render.document import Block, Headline
from routecli.results.import_logs import ImportResult

_MAX_LISTED_ITEMS = 20


def build_import_blocks(result: ImportResult) -> Iterator[Block]:
    """Yield a summary of what the import in `result` wrote, read and redacted."""
    yield Headline(
        f"Wrote {format_count(result.tasks, 'task')} with {format_count(result.calls, 'call')} "
        f"to {result.path} ({_format_file_size(result.size_bytes)})."
    )
    file_counts = (format_count(count, f"{name} file") for name, count in result.files.items())
    yield (
        f"Read {format_list(file_counts, _MAX_LISTED_ITEMS)}. "
        f"Merged {format_count(result.merged_rows, 'row')} that duplicated a call or extended a "
        f"task, and skipped {format_count(result.skipped_rows, 'row')}."
    )
    if result.dropped_text:
        yield (
            "Dropped prompts, messages, responses, references, tool definitions, request "
            "parameters and error messages, so keyword rules and live calls cannot use this file."
        )
    if result.dropped_metadata:
        yield (
            "Dropped metadata that is not known to be safe: "
            f"{format_list(result.dropped_metadata, _MAX_LISTED_ITEMS)}. "
            f"To keep a field, pass --keep {result.dropped_metadata[0]}."
        )
    if result.dropped_text and result.kept_metadata:
        yield f"Kept metadata: {format_list(result.kept_metadata, _MAX_LISTED_ITEMS)}."


def _format_file_size(size_bytes: int) -> str:
    if size_bytes > 1e6:
        return f"{size_bytes / 1e6:,.1f} MB"
    return f"{max(size_bytes / 1e3, 1):.0f} kB"
