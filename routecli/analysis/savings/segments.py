"""The parts of a workload, by model and by label, to which a recommendation can apply."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
import numpy as np

from routecli.analysis.savings.changes import Selection, build_task_filter
from routecli.base.arrays import Bools, Floats
from routecli.catalog.model import ModelInfo
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX
from routecli.workload.tables import TaskTable

# A field with more values identifies users or requests, and would give a policy of many rules.
_MAX_FIELD_VALUES = 30
# In descending order of preference. A team or a use case can adopt a change independently.
_PREFERRED_FIELDS = (
    *("metadata.team", "metadata.team_alias", "metadata.team_id", "category", "metadata.project"),
    *("agent", "trigger", "role", "phase", "priority", "requested_model"),
)
# Later traffic does not share these values.
_TRANSIENT_FIELD_WORDS = frozenset({"session", "branch", "cwd", "id", "trace", "date"})


class Segmenter(msgspec.Struct, frozen=True, dict=True):
    """Groups the chat tasks of `outcome_index`. `requested_fields` are those of `--by`."""

    outcome_index: OutcomeIndex
    requested_fields: Sequence[str] = ()

    @property
    def tasks(self) -> TaskTable:
        return self.outcome_index.workload.tasks

    @cached_property
    def models(self) -> list[ModelInfo]:
        """The priced models that served chat tasks, each under one of its logged names."""
        labels = self.tasks.get_label_column("model")
        if not self.tasks.is_chat.all():
            labels = labels.take(np.flatnonzero(self.tasks.is_chat))
        names = sorted(labels.count_values(), reverse=True)
        models = map(self.outcome_index.catalog.resolve_model, names)
        models_by_key = {model.key: model for model in models if model.prices}
        return sorted(models_by_key.values(), key=lambda model: model.name)

    @cached_property
    def fields(self) -> list[str]:
        """The label fields that divide the tasks into a few groups, best first."""
        metadata_fields = [
            field
            for field in sorted(self.tasks.labels)
            if field.startswith(METADATA_PREFIX)
            and field != OVERFLOW_FIELD
            and _TRANSIENT_FIELD_WORDS.isdisjoint(field.replace(".", "_").split("_"))
        ]
        requested_fields = [
            field
            for field in self.requested_fields
            if field in LABEL_FIELDS or field.startswith(METADATA_PREFIX)
        ]
        fields = dict.fromkeys([*requested_fields, *_PREFERRED_FIELDS, *metadata_fields])
        return [field for field in fields if self._divides_tasks(field)]

    @property
    def primary_field(self) -> str | None:
        """The field that names a team or a use case, if the workload has one."""
        known_fields = (*self.requested_fields, *_PREFERRED_FIELDS)
        return next((field for field in self.fields if field in known_fields), None)

    def select_models(self, models: Iterable[ModelInfo]) -> Selection:
        """Select the tasks of `models`. The selection is empty if no other model is logged."""
        names = tuple(model.name for model in models)
        return {} if len(names) == len(self.models) else {"model": names}

    def match_tasks(self, selection: Selection) -> Bools:
        """Return a mask of the chat tasks in `selection`."""
        task_filter = build_task_filter(selection)
        return task_filter.match_tasks(self.tasks, self.outcome_index.catalog) & self.tasks.is_chat

    def sum_by_value(self, field: str, values: Floats) -> dict[str, float]:
        """Sum `values`, one per task, by each value of `field` that occurs, in name order."""
        labels = self.tasks.get_label_column(field)
        sums = np.bincount(labels.codes + 1, values, len(labels.names) + 1)[1:]
        sums_by_name = dict(zip(labels.names, sums.tolist(), strict=True))
        return {name: sums_by_name[name] for name in sorted(self._count_values(field))}

    def _count_values(self, field: str) -> dict[str, int]:
        """Return the number of tasks with each value of `field` that occurs."""
        if field not in self._counts_by_field:
            self._counts_by_field[field] = self.tasks.get_label_column(field).count_values()
        return self._counts_by_field[field]

    @cached_property
    def _counts_by_field(self) -> dict[str, dict[str, int]]:
        return {}

    def _divides_tasks(self, field: str) -> bool:
        counts = self._count_values(field)
        if not counts or (len(counts) > _MAX_FIELD_VALUES and field not in self.requested_fields):
            return False
        return max(counts.values()) < len(self.tasks)
