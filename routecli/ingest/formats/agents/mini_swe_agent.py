"""Reader for mini-swe-agent trajectories (`*.traj.json`), each of which is one run of a task."""

import os
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec

from routecli.base.errors import InputError
from routecli.base.hashing import hash_text
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JSON_DECODE_ERRORS, JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.agents.common import NULL, decode_raw, qualify_call_id
from routecli.ingest.formats.base import (
    LogFormat,
    build_raw_batch,
    coerce_to_object,
    extract_request_settings,
    is_unique_id,
)
from routecli.ingest.formats.provider_responses import parse_response_body
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.remote_files import is_url
from routecli.ingest.sources import FileSplit, SourceFile
from routecli.workload.chat.text import extract_text
from routecli.workload.schema import LogRecord

# SWE-bench publishes a submission's results in this file, above `trajs/INSTANCE/`.
_RESULTS_FILE_NAME = "per_instance_details.json"
_MAX_RESULTS_DEPTH = 3


class _Info(msgspec.Struct, gc=False):
    exit_status: str | None = None
    resolved: bool | None = None
    model_stats: JsonObject = {}
    config: JsonObject = {}


class _Extra(msgspec.Struct, gc=False):
    """What the agent stores with a message. `response` is text if it could not be serialized."""

    response: Any = None
    cost: float | None = None
    timestamp: float | None = None
    compaction: _Compaction | None = None


class _Message(msgspec.Struct, gc=False):
    """A message. With the Responses API it is the response itself, and has the last fields."""

    role: str | None = None
    content: msgspec.Raw = NULL
    extra: _Extra | None = None
    object: Any = None
    id: Any = None
    created_at: Any = None
    model: Any = None
    usage: Any = None
    service_tier: Any = None
    output: Any = None
    status: Any = None
    incomplete_details: Any = None
    reasoning: Any = None


class _Compaction(msgspec.Struct, gc=False):
    response: _Message


class _Trajectory(msgspec.Struct, gc=False):
    info: _Info
    messages: list[_Message]
    instance_id: str | int | None = None


class _InstanceResult(msgspec.Struct, gc=False):
    resolved: bool | None = None


_NO_EXTRA = _Extra()


def _matches_format(preview: FilePreview) -> bool:
    # `trajectory_format` is the last key, so the preview of a long trajectory lacks it.
    names = preview.get_string_values("trajectory_format")
    is_swe_agent = "trajectory" in preview.headers  # A different tool, with a similar `info`.
    return (
        any(name.startswith("mini-swe-agent") for name in names)
        or ("model_stats" in preview.get_nested_keys("info") and not is_swe_agent)
        or _is_results_file(preview.source)
    )


def _is_results_file(source: SourceFile) -> bool:
    return os.path.basename(source.path) == _RESULTS_FILE_NAME


def _parse_trajectory(
    source: SourceFile, read_context: ReadContext, trajectory: _Trajectory
) -> list[LogRecord]:
    """Return the calls of `trajectory` as one conversation, whose last call has the score."""
    info = trajectory.info
    model_config = coerce_to_object(info.config.get("model"))
    provider, separator, _ = (model_config.get("model_name") or "").partition("/")
    records = list(_parse_calls(trajectory.messages, read_context))
    if separator:
        for record in records:
            record["model"] = qualify_model_name(record["model"], provider)

    contents = (message.content for message in trajectory.messages if message.role == "user")
    prompt = extract_text(decode_raw(next(contents, NULL)))
    task_id = str(trajectory.instance_id or f"{hash_text(prompt):016x}")
    first_id = records[0]["id"] if records else None
    run_key = str(first_id) if is_unique_id(first_id) else f"{source.name} {first_id}"
    conversation = f"{task_id}@{hash_text(run_key):016x}"
    labels: LogRecord = {"conversation": conversation, "is_excerpt": True}
    if parameters := model_config.get("model_kwargs"):
        labels |= extract_request_settings(parameters, read_context)
    if read_context.requires_metadata:
        labels["metadata"] = {
            "task_id": task_id,
            "instance_id": trajectory.instance_id,
            "exit_status": info.exit_status or None,
        }
    for record in records:
        record["id"] = qualify_call_id(record["id"], conversation)
        record["prompt"] = prompt or None

    if remainder := _build_remainder(info.model_stats, records, read_context):
        model = records[0]["model"] if records else model_config.get("model_name")
        timestamp = records[0]["timestamp"] if records else None
        remainder |= {"id": f"{conversation}:remainder", "model": model, "timestamp": timestamp}
        records.insert(0, remainder)
    is_resolved = _find_result(source, task_id) if info.resolved is None else info.resolved
    if records and is_resolved is not None:
        records[-1]["score"] = float(is_resolved)
    for record in records:
        record.update(labels)
    return records


def _parse_calls(messages: list[_Message], read_context: ReadContext) -> Iterator[LogRecord]:
    """Yield a record for each of `messages` that has a response with usage."""
    for message in messages:
        compaction = message.extra and message.extra.compaction
        reply = compaction.response if compaction else message
        extra = reply.extra or _NO_EXTRA
        body = extra.response
        if reply.object == "response":
            body = msgspec.structs.asdict(reply) | {"content": None}
        if isinstance(body, dict) and body.get("usage"):
            record = parse_response_body(body, read_context)
            record["timestamp"] = record["timestamp"] or extra.timestamp
            record["cost_usd"] = record.get("cost_usd") or extra.cost or None
            record["agent"] = "compaction" if compaction else "main"
            yield record


def _build_remainder(
    model_stats: JsonObject, records: list[LogRecord], read_context: ReadContext
) -> LogRecord | None:
    """Return an aggregate record for the calls that `model_stats` counts and `records` lack."""
    missing_count = int(model_stats.get("api_calls") or 0) - len(records)
    if missing_count <= 0:
        return None
    remainder: LogRecord = {"requests": missing_count, "agent": "main"}
    costs_usd = [record["cost_usd"] or 0 for record in records]
    total_cost_usd = model_stats.get("instance_cost")
    if total_cost_usd and all(costs_usd):
        remainder["cost_usd"] = round(total_cost_usd - sum(costs_usd), 9)
        if total_cost_usd - sum(costs_usd) < 1e-9:
            return None  # `api_calls` also counts a last call that failed.
    read_context.diagnostics.count_warning(
        "trajectory_usage_missing",
        "mini-swe-agent calls whose response was not saved, so their token counts are unknown: "
        "{count}.",
        count=missing_count,
    )
    return remainder


def _find_result(source: SourceFile, instance_id: str) -> bool | None:
    """Return whether the nearest results file above `source` marks `instance_id` as resolved."""
    if is_url(source.path):
        return None
    for directory in Path(source.path).parents[:_MAX_RESULTS_DEPTH]:
        path = directory / _RESULTS_FILE_NAME
        if path.is_file():
            result = _read_results(path, path.stat().st_mtime_ns).get(instance_id)
            return result.resolved if result else None
    return None


@lru_cache(maxsize=16)
def _read_results(path: Path, modified_at_ns: int) -> dict[str, _InstanceResult]:
    """Read the results file `path`. `modified_at_ns` is only a part of the cache key."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, _InstanceResult])
    except (*JSON_DECODE_ERRORS, OSError) as error:
        raise InputError(
            f'{path}: expected {{"INSTANCE_ID": {{"resolved": true}}, ...}}: {error}.'
        ) from None


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    if _is_results_file(split.source):
        return  # It is read with each trajectory.
    parse_row = partial(_parse_trajectory, split.source, read_context)
    for decoded in read_json_objects(split, preview, read_context, _Trajectory):
        yield build_raw_batch(decoded, parse_row, read_context)


FORMAT = LogFormat("mini-swe-agent", _matches_format, _read_batches, uses_other_files=True)
