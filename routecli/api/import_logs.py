"""The `import` command: conversion of logs to the native workload format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from routecli.api.model_catalog import load_catalog
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PathName,
    RunOptions,
    WorkloadLike,
    to_string_list,
    validate_options,
)
from routecli.api.output_paths import find_input_containing
from routecli.api.run_context import RunContext, get_input_names, read_workload
from routecli.base.atomic_write import write_atomically
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list, format_suggestion
from routecli.ingest.native_writer.file_writers import get_file_writer
from routecli.ingest.native_writer.redaction import Redaction, redact_workload
from routecli.ingest.native_writer.rows import NativeBatchIterator
from routecli.ingest.scan_job import disable_gc
from routecli.results.import_logs import ImportResult
from routecli.workload.features import ScanRequirements
from routecli.workload.metadata_overflow import OVERFLOW_FIELD, list_overflow_fields
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX, to_metadata_field
from routecli.workload.tables import Workload

_ID_FIELDS = ("id", "conversation")
# The fields that `keep` accepts in addition to metadata keys.
_KEEPABLE_FIELDS = ("id", "model", "context", *LABEL_FIELDS)


def import_logs(
    logs: WorkloadLike,
    output: PathName,
    *,
    drop_text: bool = False,
    keep: str | Sequence[str] = (),
    **options: Unpack[RunOptions],
) -> ImportResult:
    """Convert `logs` to the native format, and write it to a .jsonl, .jsonl.gz or .parquet file.

    `drop_text` writes only the values that are known to be safe, and the fields named in `keep`.
    """
    validate_options("import_logs", options, RUN_OPTION_NAMES - {"task_by"} | {"drop_text", "keep"})
    output_path = Path(output)
    write_batches = get_file_writer(output_path)
    keep_names = to_string_list(keep)
    if keep and not drop_text:
        raise InputError(
            f"--keep {format_list(keep_names)} requires --drop-text. Without it, all fields are "
            "kept."
        )
    if outcomes := options.get("outcomes"):
        raise InputError(
            f"outcomes={to_string_list(outcomes)}: import does not join outcomes files. Pass them "
            "to simulate or compare."
        )
    catalog = load_catalog(options)
    workload = read_workload(logs, catalog, ScanRequirements(include_all_metadata=True), options)
    context = RunContext((), catalog, workload, get_input_names(logs), options)
    context.validate_output_path(output_path)
    _reject_double_counting(output_path, context)

    metadata_keys = _list_metadata_keys(workload)
    kept_fields = {
        field for name in keep_names for field in _resolve_kept_fields(name, metadata_keys)
    }
    redaction = redact_workload(workload, kept_fields) if drop_text else Redaction(workload, [], {})
    hash_task_ids = drop_text and "id" not in kept_fields
    batches = NativeBatchIterator(
        redaction.workload, catalog, drop_text=drop_text, hash_task_ids=hash_task_ids
    )
    with write_atomically(output_path) as temporary_path, disable_gc():
        write_batches(batches, temporary_path)
    dropped_keys = set(redaction.dropped_metadata)
    result = ImportResult(
        path=str(output_path),
        size_bytes=output_path.stat().st_size,
        tasks=len(workload.tasks),
        calls=len(workload.outcomes),
        files=workload.formats,
        merged_rows=workload.merged_rows,
        skipped_rows=workload.skipped_rows,
        dropped_text=drop_text,
        kept_metadata=[key for key in metadata_keys if key not in dropped_keys],
        dropped_metadata=redaction.dropped_metadata,
    )
    return result.add_warnings([*workload.warnings, *_build_hashing_warnings(redaction)])


def _build_hashing_warnings(redaction: Redaction) -> list[Diagnostic]:
    """Build a warning for each label field of which `redaction` hashed some values."""
    warnings = []
    for field, count in redaction.hashed_value_counts.items():
        effect = "Their prices cannot be found" if field == "model" else "Rules cannot match them"
        message = (
            f"--drop-text hashed {format_count(count, 'value')} of {field} that may contain free "
            f"text or personal data. {effect}. To keep them, pass --keep {field}."
        )
        warnings.append(Diagnostic("labels_hashed", message, {"field": field, "count": count}))
    return warnings


def _reject_double_counting(output_path: Path, context: RunContext) -> None:
    """Reject an `output_path` among the logs, unless every task has an id to deduplicate by."""
    task_ids = context.workload.tasks.explicit_id
    if task_ids is not None and not task_ids.null_count:
        return
    if input_name := find_input_containing(output_path, context.input_names):
        raise InputError(
            f"-o {output_path}: some calls have no id, so the next read of {input_name} would "
            f"count them twice, in the logs and in this file. Use a path outside {input_name}."
        )


def _list_metadata_keys(workload: Workload) -> list[str]:
    """List the `metadata.KEY` fields that at least one task of `workload` has."""
    fields = []
    for name, column in workload.tasks.labels.items():
        if name == OVERFLOW_FIELD:
            fields += list_overflow_fields(column.count_values())
        elif name.startswith(METADATA_PREFIX) and column.count_values():
            fields.append(name)
    return fields


def _resolve_kept_fields(name: str, metadata_keys: Sequence[str]) -> list[str]:
    """Return the label and the metadata key that `--keep name` names, or raise an `InputError`."""
    field = name if name in _KEEPABLE_FIELDS else to_metadata_field(name)
    valid_fields = [*_KEEPABLE_FIELDS, *metadata_keys]
    if field not in valid_fields:
        suggestion = format_suggestion(field, valid_fields)
        hint = suggestion or f" Valid fields: {format_list(valid_fields, max_count=20)}."
        raise InputError(f"--keep {name}: the logs have no such field.{hint}")
    return [field] if name in _ID_FIELDS else [field, to_metadata_field(name)]
