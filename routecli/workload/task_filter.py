"""Selection of tasks by label (`--where`), and the function that every task filter goes through."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from routecli.base.arrays import Bools, Ints
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list, format_suggestion, truncate_repr
from routecli.base.identifiers import normalize_label, to_snake_case
from routecli.catalog.catalog import ModelCatalog
from routecli.workload.features import ScanRequirements
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX
from routecli.workload.tables import TaskTable, Workload

NOT_SET_LABEL = "(not set)"
_FILTER_FIELDS = (*LABEL_FIELDS, "model")
_TIME_FIELDS = ("timestamp", "day", "week", "month")
_CONDITION_SEPARATOR = " & "
_MAX_LISTED_VALUES = 10
# A backslash escapes a comma, an ampersand, an equals sign or a backslash.
_VALUE_PATTERN = re.compile(r",((?:\\[,&=\\]|[^,])*)")
_ESCAPE_PATTERN = re.compile(r"\\([,&=\\])")
_SPECIAL_CHARACTER_PATTERN = re.compile(r"[,\\]|^=|(?:^|(?<= ))&(?= |$)")


@dataclass(frozen=True, order=True)
class LabelCondition:
    """The condition that the label `field` is one of `values`, which are sorted."""

    field: str
    values: tuple[str, ...]

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `text`, which has the form `FIELD=VALUE[,VALUE]`."""
        field, separator, values_text = text.partition("=")
        if not separator or not field.strip():
            raise InputError(
                f"--where {truncate_repr(text)}: expected FIELD=VALUE[,VALUE], such as "
                "--where metadata.team=search."
            )
        if field.rstrip().endswith(("!", "<", ">")) or values_text.startswith("="):
            raise InputError(
                f"--where {truncate_repr(text)}: the only operator is =. List the values to keep."
            )
        escaped_values = _VALUE_PATTERN.findall(f",{values_text}")
        return cls.from_values(
            field, [_ESCAPE_PATTERN.sub(r"\1", value) for value in escaped_values]
        )

    @classmethod
    def from_values(cls, field: str, values: Iterable[object]) -> Self:
        """Validate `field` and normalize `values`, in which None means that it is not set."""
        labels = {NOT_SET_LABEL if value is None else normalize_label(value) for value in values}
        if not labels or "" in labels:
            raise InputError(
                f"--where {field}: a value is empty. To select the tasks without this field, use "
                f"'{field}={NOT_SET_LABEL}'."
            )
        return cls(_parse_field(field), tuple(sorted(labels)))

    def match_tasks(self, tasks: TaskTable, catalog: ModelCatalog) -> Bools:
        """Return a mask of the `tasks` that satisfy the condition, compared as in a policy rule."""

        def normalize_value(value: str) -> str:
            return catalog.resolve_model(value).key if self.field == "model" else value.casefold()

        expected = set(map(normalize_value, self.values))
        # pandas writes an integer column that has missing values as floats, such as 2.0.
        expected |= {f"{value}.0" for value in expected if value.isdigit()}
        labels = tasks.get_label_column(self.field)
        matches = [normalize_value(name) in expected for name in labels.names]
        return labels.map_values(matches, NOT_SET_LABEL in self.values)

    def __str__(self) -> str:
        escaped_values = (
            _SPECIAL_CHARACTER_PATTERN.sub(r"\\\g<0>", value) for value in self.values
        )
        return f"{self.field}={','.join(escaped_values)}"


class TaskFilter(msgspec.Struct, frozen=True):
    """A conjunction of sorted `conditions`. Its string is an outcome's `population`."""

    conditions: tuple[LabelCondition, ...] = ()

    @classmethod
    def from_option(cls, where: str | Sequence[str] | Mapping[str, object] | None) -> Self:
        """Parse `where`: `FIELD=VALUE[,VALUE]` strings, or a mapping of fields to their values."""
        conditions = set()
        if isinstance(where, Mapping):
            for field, value in where.items():
                values = value if isinstance(value, list | tuple | set | frozenset) else [value]
                conditions.add(LabelCondition.from_values(field, values))
        elif where:
            texts = [where] if isinstance(where, str) else where
            conditions.update(LabelCondition.from_text(str(text)) for text in texts)
        return cls(tuple(sorted(conditions)))

    @classmethod
    def from_population(cls, population: str) -> Self:
        """Parse the `population` field of an outcome."""
        try:
            return cls.from_option(population.split(_CONDITION_SEPARATOR))
        except InputError as error:
            raise InputError(
                f"the `population` {truncate_repr(population)} of an outcome is not a valid "
                f"filter: {error}"
            ) from None

    @property
    def flags(self) -> list[str]:
        """The command-line arguments that apply this filter."""
        return [word for condition in self.conditions for word in ("--where", str(condition))]

    @property
    def scan_requirements(self) -> ScanRequirements:
        fields = [condition.field for condition in self.conditions]
        metadata_fields = (field for field in fields if field.startswith(METADATA_PREFIX))
        return ScanRequirements(metadata_fields=frozenset(metadata_fields))

    def match_tasks(self, tasks: TaskTable, catalog: ModelCatalog) -> Bools:
        """Return a mask of the `tasks` that satisfy every condition."""
        is_match = np.ones(len(tasks), bool)
        for condition in self.conditions:
            is_match &= condition.match_tasks(tasks, catalog)
        return is_match

    def __str__(self) -> str:
        return _CONDITION_SEPARATOR.join(map(str, self.conditions))


def filter_tasks(workload: Workload, rows: Ints) -> Workload:
    """Keep the tasks of `workload` at `rows`. The sampled outcomes of the others stay in use."""
    if len(rows) == len(workload.tasks):
        return workload
    return replace(workload.select_tasks(rows), unfiltered=workload.unfiltered or workload)


def filter_by_labels(
    workload: Workload, task_filter: TaskFilter, catalog: ModelCatalog
) -> Workload:
    """Keep the tasks of `workload` that match `task_filter`. Raise `InputError` if none does."""
    if not task_filter.conditions:
        return workload
    all_tasks = (workload.unfiltered or workload).tasks
    for condition in task_filter.conditions:
        _validate_condition(condition, all_tasks, catalog)
    rows = np.flatnonzero(task_filter.match_tasks(workload.tasks, catalog))
    if not len(rows):
        match_counts = [
            f"{condition} matches "
            + format_count(condition.match_tasks(workload.tasks, catalog).sum(), "task")
            for condition in task_filter.conditions
        ]
        scope = " between --since and --until" if workload.unfiltered else ""
        raise InputError(
            f"no task{scope} matches every --where condition: {format_list(match_counts)}. For "
            "alternative values of one field, use FIELD=A,B."
        )
    return filter_tasks(workload, rows)


def _parse_field(text: str) -> str:
    """Validate the `--where` field `text`, and return it in snake_case."""
    field = to_snake_case(text)
    if field in _FILTER_FIELDS or field.startswith(METADATA_PREFIX):
        return field
    if field in _TIME_FIELDS:
        raise InputError(f"--where {text}: to select tasks by time, use --since and --until.")
    hint = format_suggestion(field, _FILTER_FIELDS) or f" Use one of {', '.join(_FILTER_FIELDS)}."
    raise InputError(
        f"--where {text}: no such field.{hint} For a metadata key, use {METADATA_PREFIX}{field}."
    )


def _validate_condition(condition: LabelCondition, tasks: TaskTable, catalog: ModelCatalog) -> None:
    """Raise `InputError` if no task has the field of `condition`, or any of its values."""
    counts = tasks.get_label_column(condition.field).count_values()
    if not counts:
        raise InputError(
            f"--where {condition}: no task has the field {condition.field}. Run `routecli inspect` "
            "to list the fields."
        )
    if condition.match_tasks(tasks, catalog).any():
        return
    frequent_values = sorted(counts, key=lambda value: (-counts[value], value))
    hint = format_suggestion(condition.values[0], frequent_values[:1000])
    raise InputError(
        f"--where {condition}: no task matches.{hint} The values of {condition.field} are "
        f"{format_list(map(truncate_repr, frequent_values), _MAX_LISTED_VALUES)}."
    )
