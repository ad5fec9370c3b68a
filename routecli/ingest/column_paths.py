"""List the columns of a previewed file that `--map` can name, and find rows in unknown wrappers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from routecli.ingest.containers.detection import ContainerFormat, select_first_objects
from routecli.ingest.extract.column_mapping import find_schema_fields
from routecli.ingest.file_preview import FilePreview

_MAX_PATH_DEPTH = 4


def list_column_paths(preview: FilePreview) -> list[str]:
    """List the headers of `preview`, with each JSON object replaced by the paths of its values."""
    if not preview.is_json:
        return [header for header in preview.headers if header.strip()]
    paths = (
        path
        for record in preview.records
        for key, value in record.items()
        for path in _iter_paths(key, value, depth=1)
    )
    return list(dict.fromkeys(paths))


def _iter_paths(path: str, value: Any, depth: int) -> Iterator[str]:
    """Yield the paths of the scalars in `value` at `path`. An array is shown by its first item."""
    if depth < _MAX_PATH_DEPTH and isinstance(value, dict):
        for key, child in value.items():
            if child is not None:  # `--map` reports a path without values as missing.
                yield from _iter_paths(f"{path}.{key}", child, depth + 1)
    elif depth < _MAX_PATH_DEPTH and isinstance(value, list) and select_first_objects(value[:1]):
        yield from _iter_paths(f"{path}.0", value[0], depth + 1)
    else:
        yield path


def unwrap_rows(preview: FilePreview) -> FilePreview:
    """Select the rows of a named file that is one object with one array of objects, of any name.

    Any other `preview` is returned unchanged, as is one whose object is itself a row.
    """
    if not preview.source.is_explicit or preview.envelope_key or len(preview.records) != 1:
        return preview
    (wrapper,) = preview.records
    array_keys = [
        key
        for key, value in wrapper.items()
        if isinstance(value, list) and select_first_objects(value)
    ]
    fields = find_schema_fields(wrapper, preview.options.column_map) - {"metadata", "timestamp"}
    if len(array_keys) != 1 or fields:
        return preview
    records = select_first_objects(wrapper[array_keys[0]])
    return replace(
        preview, container=ContainerFormat.JSON, records=records, envelope_key=array_keys[0]
    )
