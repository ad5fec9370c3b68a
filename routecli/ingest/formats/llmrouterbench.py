"""Reader for LLMRouterBench results: one JSON file per model, joined on the question text."""

from collections import Counter
from collections.abc import Iterator

from routecli.base.hashing import hash_text
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch, get_first_value
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import CallRecord, LogRecord

_ERROR_PREFIXES = ("Generation failed", "Processing failed")


def _matches_format(preview: FilePreview) -> bool:
    return "origin_query" in preview.get_nested_keys("records")


def _parse_document(document: JsonObject) -> Iterator[LogRecord]:
    """Yield one task per question in `document`, with the model's result as its outcome."""
    dataset_name = document.get("dataset_name")
    occurrence_counts: Counter[str] = Counter()
    for row in document["records"]:
        # `index` is not aligned between files, and a dataset may repeat a question, so the id
        # is a hash of the question and its occurrence number.
        question_key = f"{dataset_name}\n{row['origin_query']}"
        occurrence_counts[question_key] += 1
        task_hash = hash_text(f"{occurrence_counts[question_key]} {question_key}")
        yield {
            "id": f"{task_hash:016x}",
            "is_provider_id": True,
            "category": dataset_name,
            "prompt": get_first_value(row, "prompt", "origin_query"),
            "reference": row.get("ground_truth"),
            "outcomes": [_parse_outcome(document["model_name"], row)],
        }


def _parse_outcome(model: str, row: JsonObject) -> CallRecord:
    """Convert `row` to an outcome of `model`. A failed call has its error in `raw_output`."""
    response = row.get("raw_output")
    outcome: CallRecord = {
        "model": model,
        "score": row.get("score"),
        "cost_usd": row.get("cost") or None,
    }
    input_tokens = row.get("prompt_tokens")
    output_tokens = row.get("completion_tokens") or 0
    if input_tokens or output_tokens:
        outcome["input_tokens"] = input_tokens
        outcome["output_tokens"] = output_tokens
        outcome["reasoning_tokens"] = min(row.get("thinking_tokens") or 0, output_tokens)
    elif isinstance(response, str) and response.startswith(_ERROR_PREFIXES):
        return outcome | {"error": response}
    return outcome | {"response": response}


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    for decoded in read_json_objects(split, preview, read_context, JsonObject):
        yield build_raw_batch(decoded, _parse_document, read_context)


FORMAT = LogFormat("llmrouterbench", _matches_format, _read_batches)
