"""A rule's `match`: conditions on the task fields that are known before the call."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from routecli.base.arrays import Bools, Floats, Ints, take
from routecli.base.call_type import CallType
from routecli.base.config_model import ConfigKeyError, ConfigModel, OneOrMany
from routecli.base.formatting import truncate_repr
from routecli.base.identifiers import normalize_label, to_snake_case
from routecli.policy.backend import MatchContext
from routecli.policy.conditions import (
    NumericCondition,
    TimestampCondition,
    ValueCondition,
    format_alternatives,
)
from routecli.policy.text_patterns import (
    KeywordList,
    RegexPattern,
    build_substring_pattern,
    validate_regex,
)
from routecli.workload.features import PromptContains, PromptMatches, ScanRequirements
from routecli.workload.schema import CALL_FIELDS, METADATA_PREFIX, to_metadata_field
from routecli.workload.tables import TaskTable

# In a multi-agent pipeline, calls in these phases execute no planned task, so a condition on one
# of TASK_SCOPED_FIELDS never matches them.
TASKLESS_PHASES = ("coordinator", "synthesis", "short-circuit")
TASK_SCOPED_FIELDS = ("role", "priority", "leaf", "has_dependencies")
NUMERIC_FIELDS = ("input_tokens", "tools", "prompt_chars", "timestamp")
_REQUEST_FIELDS = {"model", "input_tokens", "reasoning_effort"}
OUTCOME_FIELDS = frozenset(CALL_FIELDS) - _REQUEST_FIELDS | {"reference", "outcomes"}

# Past this many distinct labels, a condition looks its values up instead of testing each label.
_MAX_SCANNED_LABELS = 32

_ALTERNATIVES_BY_UNMATCHABLE_FIELD = {
    "depends_on": "has_dependencies",
    "messages": "contains or regex",
    "params": "reasoning_effort or tools",
    "request_id": "id",
}
_NEGATED_TEXT_VERBS = {
    "contains": "does not contain",
    "regex": "does not match",
    "prompt": "is not",
}


def is_taskless_phase(phase: str) -> bool:
    return phase.lower().replace("_", "-") in TASKLESS_PHASES


class RuleMatch(ConfigModel):
    """A conjunction of conditions: a task must satisfy every field that is set."""

    key_aliases: ClassVar[Mapping[str, str]] = {"task_role": "role", "task_priority": "priority"}

    id: ValueCondition | None = None
    timestamp: TimestampCondition | None = None
    conversation: ValueCondition | None = None
    category: ValueCondition | None = None
    trigger: ValueCondition | None = None
    agent: ValueCondition | None = None
    phase: ValueCondition | None = None
    role: ValueCondition | None = None
    priority: ValueCondition | None = None
    model: ValueCondition | None = None
    requested_model: ValueCondition | None = None
    call_type: ValueCondition | None = None
    reasoning_effort: ValueCondition | None = None
    input_tokens: NumericCondition | None = None
    tools: NumericCondition | None = None
    prompt_chars: NumericCondition | None = None
    leaf: bool | None = None
    has_dependencies: bool | None = None
    prompt: KeywordList | None = None
    contains: KeywordList | None = None
    regex: Annotated[tuple[RegexPattern, ...], Field(min_length=1), OneOrMany] | None = None
    metadata: dict[str, ValueCondition] = Field(default_factory=dict)
    any: Annotated[tuple[RuleMatch, ...], Field(min_length=1)] | None = None
    not_: RuleMatch | None = Field(None, alias="not")

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Move `metadata.KEY` entries under `metadata`, and reject unmatchable fields."""
        if not isinstance(raw_value, dict):
            return raw_value
        expanded: dict[Any, Any] = {}
        for key, value in raw_value.items():
            field = to_snake_case(str(key))
            _validate_entry(key, field, value)
            if field.startswith(METADATA_PREFIX):
                expanded.setdefault("metadata", {})[field.removeprefix(METADATA_PREFIX)] = value
            elif field == "metadata":
                expanded.setdefault("metadata", {}).update(value)
            else:
                expanded[key] = value
        return expanded

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        for field in ("id", "model", "requested_model", "call_type"):
            condition = self.conditions.get(field)
            if condition and condition.bounds:
                raise ConfigKeyError(
                    field, f"{field} does not support bounds ({condition}). Give a value or a list."
                )
        for name in self.call_type.value_strings if self.call_type else ():
            if name.casefold() not in CallType:
                raise ConfigKeyError(
                    "call_type",
                    f"call_type is {truncate_repr(name)}, but must be one of "
                    f"{', '.join(CallType)}.",
                )
        for feature in self.text_features.values():
            if isinstance(feature, PromptMatches):
                # Individually valid patterns can exceed RE2's size limit once combined.
                validate_regex(feature.pattern)
        return self

    @cached_property
    def conditions(self) -> dict[str, Any]:
        """The conditions that are set, by field name. Each metadata key is a separate field."""
        conditions = {}
        for field in type(self).model_fields:
            if field != "metadata" and getattr(self, field) is not None:
                conditions[field] = getattr(self, field)
        for key, condition in self.metadata.items():
            conditions[to_metadata_field(key)] = condition
        return conditions

    @cached_property
    def text_features(self) -> dict[str, PromptContains | PromptMatches]:
        """The prompt feature that implements each text condition, by field name."""
        features: dict[str, PromptContains | PromptMatches] = {}
        if self.contains:
            features["contains"] = PromptContains(self.contains)
        if self.prompt:
            features["prompt"] = PromptMatches(f"^{build_substring_pattern(self.prompt)}$")
        if self.regex:
            features["regex"] = PromptMatches("|".join(f"(?:{pattern})" for pattern in self.regex))
        return features

    @property
    def excludes_chat(self) -> bool:
        """Whether this match's conditions on `call_type` are false for every chat call."""
        if self.call_type and not _includes_chat(self.call_type):
            return True
        if self.not_ and self.not_.call_type and len(self.not_.conditions) == 1:
            return _includes_chat(self.not_.call_type)
        return bool(self.any) and all(match.excludes_chat for match in self.any or ())

    def iter_matches(self) -> Iterator[RuleMatch]:
        """Yield this match and every match nested under `any` or `not`."""
        yield self
        for alternative in self.any or ():
            yield from alternative.iter_matches()
        if self.not_ is not None:
            yield from self.not_.iter_matches()

    def get_field_names(self) -> set[str]:
        """Return the task fields that this match reads, at any depth."""
        fields = {field for match in self.iter_matches() for field in match.conditions}
        return fields - {"any", "not_"}

    def get_scan_requirements(self) -> ScanRequirements:
        features = frozenset(
            feature for match in self.iter_matches() for feature in match.text_features.values()
        )
        metadata_fields = frozenset(
            field for field in self.get_field_names() if field.startswith(METADATA_PREFIX)
        )
        return ScanRequirements(features, metadata_fields)

    def evaluate_match(self, rows: Ints, backend: MatchContext) -> Bools:
        """Return whether each task at `rows` satisfies every condition."""
        is_match = np.ones(len(rows), bool)
        for field in self.conditions:
            is_match &= self.evaluate_condition(field, rows, backend)
        return is_match

    def selects_call_type(self, rows: Ints, backend: MatchContext) -> Bools:
        """Return whether each non-chat task at `rows`, given that it matches, does so by its type.

        `not: {call_type: embedding}` is true of an image call, but does not select it.
        """
        is_selected = np.full(len(rows), self.call_type is not None or self.excludes_chat)
        for alternative in self.any or ():
            is_match = alternative.evaluate_match(rows, backend)
            is_selected |= is_match & alternative.selects_call_type(rows, backend)
        return is_selected

    def evaluate_condition(self, field: str, rows: Ints, backend: MatchContext) -> Bools:
        """Return whether each task at `rows` satisfies the condition on `field`."""
        tasks = backend.tasks
        condition = self.conditions[field]
        if field == "any":
            masks = [alternative.evaluate_match(rows, backend) for alternative in condition]
            return np.asarray(np.logical_or.reduce(masks))
        if field == "not_":
            return np.asarray(~condition.evaluate_match(rows, backend))
        if field in self.text_features:
            return np.asarray(take(tasks.features[self.text_features[field]], rows))
        if field in NUMERIC_FIELDS:
            numbers = take(get_numeric_column(tasks, field), rows)
            return np.asarray(condition.match_numbers(numbers))
        if field == "id":
            return np.isin(rows, tasks.find_rows_by_id(pa.array(condition.value_strings)))

        if isinstance(condition, bool):
            is_match = take(getattr(tasks, field), rows) == condition
        else:
            is_match = _match_labels(condition, field, rows, backend)
        if field in TASK_SCOPED_FIELDS:
            phases = tasks.get_label_column("phase").take(rows)
            is_taskless = phases.map_values(list(map(is_taskless_phase, phases.names)), False)
            is_match = is_match & ~is_taskless
        return np.asarray(is_match)

    def describe_condition(self, field: str) -> str:
        """Format the condition on `field`, as in `tools >= 3`."""
        condition = self.conditions[field]
        if field == "any":
            return f"any of ({'; '.join(map(str, condition))})"
        if field == "not_":
            return f"not ({condition})"
        if field in self.text_features:
            return f"{field} {format_alternatives(condition)}"
        if isinstance(condition, bool):
            return f"{field} is {normalize_label(condition)}"
        return f"{field} {condition}"

    def explain_mismatch(self, row: int, backend: MatchContext) -> str:
        """Describe each condition that the task at `row` fails, with the task's actual value."""
        rows = np.array([row])
        return "; ".join(
            self._describe_failed_condition(field, row, backend.tasks)
            for field in self.conditions
            if not self.evaluate_condition(field, rows, backend)[0]
        )

    def _describe_failed_condition(self, field: str, row: int, tasks: TaskTable) -> str:
        condition = self.conditions[field]
        phase = tasks.get_label_column("phase").get_name(row) or ""
        if field in TASK_SCOPED_FIELDS and is_taskless_phase(phase):
            return f"{field} never matches in the {phase} phase"
        if field == "any":
            return f"the task matches none of ({'; '.join(map(str, condition))})"
        if field == "not_":
            return f"the task matches the negated condition ({condition})"
        if field in self.text_features:
            if np.isnan(tasks.prompt_chars[row]):
                return "the task has no prompt"
            return f"the prompt {_NEGATED_TEXT_VERBS[field]} {format_alternatives(condition)}"
        if isinstance(condition, bool):
            return f"{field} is {normalize_label(not condition)}"
        actual = _format_task_value(condition, field, row, tasks)
        if actual is None:
            return f"{field} is not set"
        expected = str(condition).removeprefix("is ")
        return f"{field} is {actual}, not {expected}"

    def __str__(self) -> str:
        return ", ".join(map(self.describe_condition, self.conditions)) or "everything else"


def _validate_entry(key: object, field: str, value: object) -> None:
    """Raise `ConfigKeyError` at `key` if a rule cannot match `field` against `value`."""
    if field in OUTCOME_FIELDS:
        raise ConfigKeyError(
            key,
            f"a rule cannot read {field!r}, which is unknown before the call. Match on "
            "input_tokens, tools, category or the prompt, or use a cascade.",
        )
    if alternative := _ALTERNATIVES_BY_UNMATCHABLE_FIELD.get(field):
        raise ConfigKeyError(key, f"a rule cannot compare {field!r}. Use {alternative}.")
    if value is None:
        raise ConfigKeyError(key, f"{truncate_repr(key)} has no value, and would match every task.")
    if field == "metadata" and not isinstance(value, dict):
        raise ConfigKeyError(
            key,
            f"metadata is {truncate_repr(value)}, but must be a mapping. To match one key, write "
            "it as metadata.team.",
        )


def _includes_chat(condition: ValueCondition) -> bool:
    return CallType.CHAT in map(str.casefold, condition.value_strings)


def get_numeric_column(tasks: TaskTable, field: str) -> Floats:
    """Return the column of `tasks` for `field`, which is one of `NUMERIC_FIELDS`."""
    return tasks.time_s if field == "timestamp" else getattr(tasks, field)


def _match_labels(
    condition: ValueCondition, field: str, rows: Ints, backend: MatchContext
) -> Bools:
    """Apply `condition` to the label column `field`, evaluating each distinct label once."""

    def get_model_key(name: str) -> str:
        return backend.resolve_model(name).key

    column = backend.tasks.get_label_column(field)
    labels = column.take(rows)
    if field != "model" and not condition.bounds and len(column.names) > _MAX_SCANNED_LABELS:
        codes_by_name = column.codes_by_casefolded_name
        names = condition.collect_accepted_strings()
        is_accepted = np.zeros(len(column.names) + 1, bool)  # Code -1 indexes the last element.
        is_accepted[[code for name in names for code in codes_by_name.get(name, ())]] = True
        return is_accepted.take(labels.codes)
    normalize = get_model_key if field == "model" else str.casefold
    return labels.map_values(condition.match_strings(list(labels.names), normalize), False)


def _format_task_value(
    condition: ValueCondition, field: str, row: int, tasks: TaskTable
) -> str | None:
    """Format the value of `field` at `row` as `condition` would, or return None if it is unset."""
    if field in NUMERIC_FIELDS:
        number = float(get_numeric_column(tasks, field)[row])
        return None if np.isnan(number) else condition.format_value(number)
    if field == "id":
        return tasks.get_ids(np.array([row]))[0]
    return tasks.get_label_column(field).get_name(row)
