"""The terminal output of `routecli inspect`."""

import json
from collections.abc import Iterator

from routecli.base.call_type import CallType
from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_count,
    format_list,
    format_percent,
    format_usd,
)
from routecli.render.dates import format_period_clause
from routecli.render.document import (
    Block,
    Footnote,
    Headline,
    TextTable,
    drop_empty_columns,
    truncate_text,
)
from routecli.results.workload_profile import FieldProfile, WorkloadProfile

_MAX_VALUES_PER_FIELD = 8
_MAX_VALUE_CHARS = 28
_EXAMPLE_INPUT_TOKENS = 1000


def build_inspect_blocks(profile: WorkloadProfile) -> Iterator[Block]:
    """Yield an overview of `profile`, its tables, and an example of a rule condition."""
    yield Headline(" ".join(_iter_overview_sentences(profile)))
    tables = (
        _build_models_table(profile),
        _build_labels_table(profile),
        _build_numeric_fields_table(profile),
    )
    yield from (table for table in tables if table.rows)
    condition = _format_example_condition(profile)
    yield Footnote(f"Rules can match these fields. For example: match: {{{condition}}}")


def _iter_overview_sentences(profile: WorkloadProfile) -> Iterator[str]:
    workload = profile.workload
    tasks_text = format_count(workload.tasks, "task")
    if workload.conversations:
        tasks_text += f" in {format_count(workload.conversations, 'conversation')}"
    files_text = format_list(
        format_count(file_count, f"{format_name} file")
        for format_name, file_count in workload.formats.items()
    )
    yield f"{tasks_text}{format_period_clause(workload)}, from {files_text}."
    if workload.merged_rows:
        yield f"Merged {format_count(workload.merged_rows, 'duplicate row')}."
    if attempt_count := sum(model.earlier_attempts for model in profile.models.values()):
        yield f"The recorded calls include {format_count(attempt_count, 'earlier attempt')}."
    if profile.cache_read_share:
        percentage = format_percent(profile.cache_read_share, 0)
        yield f"{percentage} of input tokens were read from the cache."
    if "prompt_chars" not in profile.numbers:
        yield "No task has prompt text, so keyword rules cannot match."


def _build_models_table(profile: WorkloadProfile) -> TextTable:
    """Tabulate the recorded calls and the other outcomes of each model in `profile`."""
    rows = [
        [
            model_name,
            "" if model.call_type == CallType.CHAT else model.call_type,
            f"{model.recorded_calls:,}",
            f"{model.earlier_attempts:,}",
            format_usd(model.recorded_cost_usd) if model.recorded_calls else "",
            f"{model.other_outcomes:,}",
            f"{model.sampled:,}",
            f"{model.scored:,}",
            "" if model.priced_as else "unpriced",
        ]
        for model_name, model in profile.models.items()
    ]
    headers = [
        "model",
        "call type",
        "recorded\ncalls",
        "earlier\nattempts",
        "recorded\ncost",
        "other\noutcomes",
        "randomly\nsampled",
        "scored",
        "",
    ]
    notes = ["Set the prices of unpriced models with --models FILE."] if profile.unpriced else []
    return drop_empty_columns(
        TextTable("Models", headers, rows, notes, text_columns=(0, 1)), ("", "0")
    )


def _build_labels_table(profile: WorkloadProfile) -> TextTable:
    """Tabulate the most frequent values of each categorical field except `model`."""
    rows = []
    for field_name, field in profile.fields.items():
        if field_name == "model":
            continue
        values = _iter_field_values(field_name, field)
        for index, (value, task_count, cost_text) in enumerate(values):
            field_label = field_name if index == 0 else ""
            percentage = format_percent(task_count / profile.workload.tasks, 0)
            rows.append([field_label, value, f"{task_count:,}", percentage, cost_text])
    headers = ["field", "value", "tasks", "share", "recorded cost"]
    table = TextTable("Labels", headers, rows, text_columns=(0, 1))
    return drop_empty_columns(table, ("", UNKNOWN_TEXT))


def _iter_field_values(field_name: str, field: FieldProfile) -> Iterator[tuple[str, int, str]]:
    """Yield the text, task count and cost of the most frequent values, then of the remainder.

    The values of an identifier or another high-cardinality field are counted, not listed.
    """
    has_high_cardinality = field.distinct > max(len(field.values), field.tasks / 100)
    is_identifier = field_name == "conversation" or has_high_cardinality
    listed_values = [] if is_identifier else list(field.values.items())[:_MAX_VALUES_PER_FIELD]
    remaining_task_count = field.tasks
    for value, value_profile in listed_values:
        cost_text = format_usd(value_profile.recorded_cost_usd)
        yield truncate_text(value, _MAX_VALUE_CHARS), value_profile.tasks, cost_text
        remaining_task_count -= value_profile.tasks
    omitted_count = field.distinct - len(listed_values)
    if omitted_count:
        noun = "other value" if listed_values else "value"
        yield f"({format_count(omitted_count, noun)})", remaining_task_count, ""


def _build_numeric_fields_table(profile: WorkloadProfile) -> TextTable:
    rows = []
    for field_name, distribution in profile.numbers.items():
        statistics = (
            distribution.tasks,
            distribution.min,
            distribution.p50,
            distribution.p95,
            distribution.max,
        )
        rows.append([field_name, *(f"{statistic:,.0f}" for statistic in statistics)])
    return TextTable("Numeric fields", ["field", "tasks", "min", "median", "p95", "max"], rows)


def _format_example_condition(profile: WorkloadProfile) -> str:
    """Format a YAML condition on the first label of `profile`, or else on `input_tokens`."""
    for field_name, field in profile.fields.items():
        if field_name not in ("conversation", "model"):
            most_frequent_value = next(iter(field.values))
            return f"{field_name}: {json.dumps(most_frequent_value, ensure_ascii=False)}"
    distribution = profile.numbers.get("input_tokens")
    threshold = distribution.p95 if distribution else _EXAMPLE_INPUT_TOKENS
    return f"input_tokens: {{gte: {threshold:.0f}}}"
