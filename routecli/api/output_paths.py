"""Checks that an output path neither overwrites an input nor becomes one."""

import os
from collections.abc import Iterable
from pathlib import Path

from routecli.api.options import PathName
from routecli.base.atomic_write import reject_settings_overwrite
from routecli.base.errors import InputError
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.registry import detect_format
from routecli.workload.tables import RecordReader


def reject_input_overwrite(
    output_path: Path, input_paths: Iterable[PathName], reader: RecordReader | None = None
) -> None:
    """Raise an `InputError` if `output_path` is one of `input_paths` or a log of `reader`."""
    if not output_path.is_file():
        return
    reject_settings_overwrite(output_path)
    is_input = any(_is_same_file(output_path, input_path) for input_path in input_paths)
    if is_input or (reader and _is_scanned_log(output_path, reader)):
        raise InputError(
            f"{output_path} is an input of this run, and its content would be lost. Use a "
            "different output path."
        )


def find_input_containing(output_path: Path, input_names: Iterable[str]) -> str | None:
    """Return the first of `input_names` whose next scan would include `output_path`, if any.

    An input includes it by being its ancestor, or a glob that matches it or one of its ancestors.
    """
    resolved_output = output_path.resolve()
    for input_name in input_names:
        input_path = Path(input_name).expanduser().resolve()
        if input_path in resolved_output.parents:
            return input_name
        is_glob = not input_path.exists()
        if is_glob and any(
            path.full_match(input_path) for path in (resolved_output, *resolved_output.parents)
        ):
            return input_name
    return None


def _is_scanned_log(path: Path, reader: RecordReader) -> bool:
    """Return whether `reader` reads `path` as a log.

    A file that was found in a directory counts only if it has a log format, so a report that is
    stored next to the logs can be replaced.
    """
    for source in reader.sources:
        if not _is_same_file(path, source.path):
            continue
        if source.is_explicit or detect_format(FilePreview.from_source(source, reader.options)):
            return True
    return False


def _is_same_file(path: Path, other: PathName) -> bool:
    return os.path.exists(other) and path.samefile(other)
