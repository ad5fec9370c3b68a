"""Rules on a label, which the caller of a LiteLLM proxy must encode in the model name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from routecli.base.formatting import format_list
from routecli.gateways.export_context import ExportContext
from routecli.gateways.flattening import (
    FieldCondition,
    FlattenedRule,
)
from routecli.policy.conditions import ValueCondition
from routecli.policy.match import TASK_SCOPED_FIELDS
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX

_LABEL_FIELDS = frozenset({*LABEL_FIELDS, *TASK_SCOPED_FIELDS, "model"}) - {"call_type"}


def is_label_field(field: str) -> bool:
    return field in _LABEL_FIELDS or field.startswith(METADATA_PREFIX)


def validate_label_conditions(
    context: ExportContext, label_field: str, conditions: Sequence[FieldCondition]
) -> None:
    """Record an error for each of `conditions` that is not an equality on `label_field`."""
    for field, condition in conditions:
        if field != label_field:
            context.add_error(
                field,
                "the model name can encode only one label, and these rules already test "
                f"{label_field}",
            )
        elif isinstance(condition, ValueCondition) and condition.bounds:
            context.add_error(field, "a label can be matched by value, but not by range")


def _get_value_strings(condition: ValueCondition | bool) -> list[str]:
    return [str(condition).lower()] if isinstance(condition, bool) else condition.value_strings


def list_distinct_values(label_field: str, conditions: Sequence[FieldCondition]) -> list[str]:
    """List the values of `label_field` in `conditions`, deduplicated case-insensitively."""
    value_by_casefold = {
        value.casefold(): value
        for field, condition in conditions
        if field == label_field
        for value in _get_value_strings(condition)
    }
    return list(value_by_casefold.values())


def index_rules_by_label(
    rules: Sequence[FlattenedRule], label_field: str
) -> defaultdict[str | None, list[int]]:
    """Map each casefolded value of `label_field` to the indices of the `rules` that accept it.

    The rules that do not test `label_field` are listed only under None.
    """
    indices_by_value: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, rule in enumerate(rules):
        value_sets = [
            set(map(str.casefold, _get_value_strings(condition)))
            for field, condition in rule.conditions
            if field == label_field
        ]
        if not value_sets:
            indices_by_value[None].append(index)
            continue
        for value in set.intersection(*value_sets):
            indices_by_value[value].append(index)
    return indices_by_value


def remove_label_conditions(rule: FlattenedRule) -> FlattenedRule:
    conditions = tuple(
        (field, condition) for field, condition in rule.conditions if not is_label_field(field)
    )
    return replace(rule, conditions=conditions)


def format_label_group_name(group_name: str, label_field: str, value: str | None) -> str:
    """Return the model name that a caller requests when `label_field` is `value`."""
    if value is None:
        return group_name
    return value if label_field == "model" else f"{group_name}/{value}"


def format_label_note(
    group_name: str, label_field: str, label_values: Sequence[str], has_default_group: bool
) -> str:
    """Format the note that tells callers which model to request for each of `label_values`."""
    if label_field == "model":
        usage = f"Callers continue to request {format_list(label_values)}."
    else:
        model_names = format_list(f"`{group_name}/{value}`" for value in label_values)
        usage = (
            f"LiteLLM cannot read a task's {label_field}, so callers encode it in the model name: "
            f"{model_names}."
        )
    default_usage = f"they request `{group_name}`" if has_default_group else "there is no route"
    return f"{usage} For any other {label_field}, {default_usage}."
