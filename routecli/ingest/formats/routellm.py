"""Reader for RouteLLM CSV files: a prompt column, and score and response columns per model."""

import re
from collections.abc import Iterator

from routecli.ingest.containers.dispatch import read_column_batches
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import METADATA_PREFIX, CallRecord
lazy from routecli.ingest.extract.column_mapping import (
    find_schema_fields,
    normalize_column_names,
    resolve_field_name,
)

_RESPONSE_SUFFIX = re.compile(r"[_ ]response\s*$", re.IGNORECASE)
_MODEL_NAME_PATTERN = re.compile(r"[a-z][\w.]*[-/]\S*\d", re.IGNORECASE)
_TASK_FIELDS = {"prompt", "id", "category", "reference"}


def _find_model_columns(headers: list[str]) -> dict[str, str | None]:
    """Map each model's score column in `headers` to its response column.

    The response column is None if the file has none, as in RouteLLM's MMLU files.
    """
    non_schema_headers = [
        header for header in headers if resolve_field_name(header).startswith(METADATA_PREFIX)
    ]
    response_headers = {
        _RESPONSE_SUFFIX.sub("", header).strip(): header
        for header in non_schema_headers
        if _RESPONSE_SUFFIX.search(header)
    }
    model_columns = {}
    for header in non_schema_headers:
        model = header.strip()
        is_model_name = model in response_headers or _MODEL_NAME_PATTERN.match(model)
        if is_model_name and header not in response_headers.values():
            model_columns[header] = response_headers.get(model)
    return model_columns


def _matches_format(preview: FilePreview) -> bool:
    """Return whether `preview` is a table with prompts and model columns, and no call fields."""
    fields = find_schema_fields(preview.headers, preview.options.column_map)
    has_only_task_fields = "prompt" in fields and fields <= _TASK_FIELDS
    if preview.is_json or not has_only_task_fields:
        return False
    return bool(_find_model_columns(preview.headers))


def _collect_outcomes(
    batch: RawBatch, model_columns: dict[str, str | None]
) -> list[list[CallRecord]]:
    """Return the outcomes of each row of `batch`, one per model with a score or a response."""
    outcomes_by_row: list[list[CallRecord]] = [[] for _ in range(batch.row_count)]
    for model, response_header in model_columns.items():
        scores = batch.get_values(model)
        responses = batch.get_values(response_header or "")
        for outcomes, score, response in zip(outcomes_by_row, scores, responses, strict=True):
            if score is not None or response is not None:
                outcomes.append({"model": model, "score": score, "response": response})
    return outcomes_by_row


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    """Yield the rows of `split`, with the per-model columns replaced by `outcomes`."""
    model_columns = _find_model_columns(preview.headers)
    outcome_headers = {*model_columns, *model_columns.values()}
    for batch in read_column_batches(split, preview, read_context, lambda header: True):
        outcomes = _collect_outcomes(batch, model_columns)
        batch.columns = {
            header: column
            for header, column in batch.columns.items()
            if header not in outcome_headers
        }
        normalize_column_names(batch, read_context)
        batch.columns["outcomes"] = outcomes
        yield batch


FORMAT = LogFormat("routellm", _matches_format, _read_batches)
