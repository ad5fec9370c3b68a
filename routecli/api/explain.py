"""The `explain` command: a trace of the routing decisions for one task."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack, cast

import msgspec
import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt

from routecli.api.options import (
    RUN_OPTION_NAMES,
    PolicyLike,
    RunOptions,
    WorkloadLike,
    validate_options,
)
from routecli.api.run_context import RunContext, load_run_context, load_single_policy
from routecli.base.config_model import ConfigModel, TimestampS
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_list, format_suggestion, truncate_repr
from routecli.base.yaml_document import build_yaml_document
from routecli.ingest.sources import SourceFile
from routecli.ingest.spool_file import SpoolFile
from routecli.policy.text_requirements import iter_missing_text_warnings
from routecli.results.explanation import Explanation
from routecli.workload.chat.text import extract_last_user_text
from routecli.workload.features import ScanRequirements
from routecli.workload.schema import METADATA_PREFIX
lazy from routecli.analysis.task_trace import build_task_result, build_trace_steps, get_task_fields

# The options that apply to `explain_text`. The others configure the reading of logs.
_TEXT_OPTION_NAMES = ("baseline", "models", "prices_at", "timezone", "faults", "seed")
_MAX_SUGGESTION_CANDIDATES = 2000


class _TaskFields(ConfigModel):
    """The `fields` that `explain_text` accepts, in addition to `metadata.KEY`."""

    category: str | None = None
    trigger: str | None = None
    agent: str | None = None
    phase: str | None = None
    role: str | None = None
    priority: str | None = None
    conversation: str | None = None
    model: str | None = None
    requested_model: str | None = None
    call_type: str | None = None
    reasoning_effort: str | None = None
    timestamp: TimestampS | None = None
    leaf: bool | None = None
    tools: NonNegativeInt = 0
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt = 500


def explain(
    policy: PolicyLike, workload: WorkloadLike, task_id: str, **options: Unpack[RunOptions]
) -> Explanation:
    """Trace how `policy` routes the task `task_id` of `workload`.

    The whole workload is replayed, because circuit breakers and caches depend on earlier tasks.
    """
    validate_options("explain", options, RUN_OPTION_NAMES)
    context = _load_context(policy, workload, options)
    row = _find_task_row(context, task_id)
    explanation = _trace_task(context, row, task_id)
    if prompt := _read_prompt(context, row):
        explanation.task["prompt"] = prompt
    recorded_ledger = context.engine.run_recorded()
    if recorded_ledger and "model" in explanation.task:
        explanation.recorded = build_task_result(recorded_ledger, row)
    return explanation


def explain_text(
    policy: PolicyLike, text: str, fields: Mapping[str, Any], **options: Unpack[RunOptions]
) -> Explanation:
    """Trace how `policy` routes a new task with the prompt `text` and the task `fields`.

    The trace ends at the first decision that depends on a model's response.
    """
    validate_options("explain_text", options, RUN_OPTION_NAMES)
    task = _build_task(text, fields)
    text_options = {name: value for name, value in options.items() if name in _TEXT_OPTION_NAMES}
    text_options |= {"input_format": "routecli", "no_cache": True, "workers": 1}
    with _spool_task(task) as source:
        context = _load_context(policy, source, cast(RunOptions, text_options))
        try:
            explanation = _trace_task(context, row=0)
        except InputError:
            # A decision needs a response. If the error has another cause, the retry raises it.
            explanation = _trace_task(context, row=0, suspend_on_missing=True)
    explanation.task |= {"prompt": text, "output_tokens": task["output_tokens"]}
    return explanation


def _build_task(text: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `fields`, and combine them with the prompt `text` into a workload record."""
    metadata = {name: value for name, value in fields.items() if name.startswith(METADATA_PREFIX)}
    standard_fields = {name: value for name, value in fields.items() if name not in metadata}
    validated_fields = build_yaml_document(standard_fields, "--field").parse_as(_TaskFields)
    return {"prompt": text, **validated_fields.model_dump(exclude_none=True), **metadata}


@contextmanager
def _spool_task(task: Mapping[str, Any]) -> Iterator[SourceFile]:
    """Write `task` to a temporary log, so that it is validated like any other record."""
    try:
        line = msgspec.json.encode(task, enc_hook=_convert_to_json_value) + b"\n"
    except UnicodeEncodeError:
        raise InputError("the prompt or a --field value is not valid UTF-8 text.") from None
    spool_file = SpoolFile()
    try:
        Path(spool_file.path).write_bytes(line)
        yield SourceFile("the task", spool_file.path, len(line), is_explicit=True)
    finally:
        spool_file.delete()


def _convert_to_json_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _load_context(policy: PolicyLike, workload: WorkloadLike, options: RunOptions) -> RunContext:
    requirements = ScanRequirements(include_all_metadata=True)
    return load_run_context([load_single_policy(policy)], workload, options, requirements)


def _trace_task(
    context: RunContext, row: int, task_id: str | None = None, suspend_on_missing: bool = False
) -> Explanation:
    """Replay the policy of `context`, and explain the task at `row`.

    With `suspend_on_missing`, a missing response ends the trace instead of raising an error.
    """
    (policy,) = context.policies
    diagnostics = [*context.workload.warnings, *_validate_faults(context)]
    diagnostics += iter_missing_text_warnings(policy, context.workload.tasks)
    ledger = context.engine.run_policy(policy, row, suspend_on_missing)
    baseline_ledger = context.engine.run_baseline()
    explanation = Explanation(
        policy=policy.name,
        task_id=task_id,
        task=get_task_fields(context.workload.tasks, row),
        steps=build_trace_steps(ledger, row),
        result=build_task_result(ledger, row),
        baseline=build_task_result(baseline_ledger, row) if baseline_ledger else None,
    )
    return explanation.add_warnings(diagnostics)


def _validate_faults(context: RunContext) -> list[Diagnostic]:
    """Check the fault specifications against the models of the policy and of the workload."""
    fault_injector = context.engine.fault_injector
    if not fault_injector:
        return []
    (policy,) = context.policies
    models = [
        context.catalog.resolve_model(route.model, route.provider)
        for route in policy.iter_model_routes()
    ]
    models += context.outcome_index.logged_models
    return list(fault_injector.validate_faults(models))


def _read_prompt(context: RunContext, row: int) -> Any:
    """Read the prompt, or the last user message, of the task at `row` from its log."""
    _, record = next(context.workload.read_records(np.array([row])))
    prompt = record.get("prompt") or record.get("messages")
    return extract_last_user_text(prompt) if isinstance(prompt, list) else prompt


def _find_task_row(context: RunContext, task_id: str) -> int:
    """Return the row of the task `task_id`, or raise an `InputError` that lists example ids."""
    tasks = context.workload.tasks
    row = int(tasks.find_rows_by_id(pa.array([task_id]))[0])
    if row >= 0:
        return row
    known_ids = tasks.get_ids(np.arange(min(len(tasks), _MAX_SUGGESTION_CANDIDATES)))
    raise InputError(
        f"--task {truncate_repr(task_id)}: no such task in {format_list(context.input_names)}."
        f"{format_suggestion(task_id, known_ids)} First task ids: {', '.join(known_ids[:3])}. "
        "`routecli simulate --ledger calls.csv` lists them all."
    )
