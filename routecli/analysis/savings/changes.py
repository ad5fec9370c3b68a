"""A proposed change to some tasks, and the policies that apply one change or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from routecli.catalog.catalog import ModelCatalog
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.offered_options import list_offered_values
from routecli.results.savings import RecommendationKind
from routecli.workload.task_filter import LabelCondition, TaskFilter

type Selection = Mapping[str, tuple[str, ...]]  # The accepted values of each field.
type PolicyMapping = dict[str, Any]

# Changes of one group are alternatives for a task. Changes of different groups compose.
_KIND_GROUPS = (
    ("model", "reasoning_effort", "deprecated_model"),
    ("service_tier",),
    ("prompt_cache", "cache_ttl"),
)


@dataclass(frozen=True)
class Change:
    """Sets the keys of `route` for the tasks in `selection`, which is empty for all tasks.

    Attributes:
        needs_fallback: Whether some request exceeds the context window of the route's model.
        deprecation_date: That of the recorded model, for a `deprecated_model`.
    """

    kind: RecommendationKind
    selection: Selection
    route: Mapping[str, str]
    needs_fallback: bool = False
    deprecation_date: str | None = None

    @property
    def changes_answers(self) -> bool:
        return self.kind in _KIND_GROUPS[0]

    @property
    def task_filter(self) -> TaskFilter:
        return build_task_filter(self.selection)


def build_task_filter(selection: Selection) -> TaskFilter:
    """Convert `selection` to the equivalent `--where` conditions."""
    conditions = (
        LabelCondition(field, tuple(sorted(values))) for field, values in selection.items()
    )
    return TaskFilter(tuple(sorted(conditions)))


def build_policy(changes: Sequence[Change], catalog: ModelCatalog) -> PolicyMapping:
    """Build the policy that applies `changes`, and leaves every other task as recorded.

    Where two changes of one kind group select the same task, the earlier one applies.
    """
    choices_by_group = [
        [*(change for change in changes if change.kind in kinds), None] for kinds in _KIND_GROUPS
    ]
    rules: list[tuple[Selection, PolicyMapping]] = []
    # None is last in each group, so the first rule that a task matches has all of its changes.
    for choices in product(*choices_by_group):
        applied_changes = [change for change in choices if change]
        selection = _intersect_selections([change.selection for change in applied_changes])
        if selection is None or any(_is_subset(selection, earlier) for earlier, _ in rules):
            continue
        route = _build_route(applied_changes, catalog)
        while rules and rules[-1][1] == route and _is_subset(rules[-1][0], selection):
            rules.pop()  # The new rule gives those tasks the same route.
        rules.append((selection, route))
    if len(rules) == 1:
        return rules[0][1]
    return {"rules": [{"match": _build_match(tasks), "route": route} for tasks, route in rules]}


def _is_subset(inner: Selection, outer: Selection) -> bool:
    """Return whether `outer` accepts every task that `inner` accepts."""
    return all(
        field in inner and set(inner[field]) <= set(values) for field, values in outer.items()
    )


def _build_match(selection: Selection) -> PolicyMapping:
    return {
        field: values[0] if len(values) == 1 else list(values)
        for field, values in selection.items()
    }


def _intersect_selections(selections: Sequence[Selection]) -> Selection | None:
    """Return the tasks that all `selections` accept, or None if there can be none."""
    intersection: dict[str, tuple[str, ...]] = {}
    for selection in selections:
        for field, values in selection.items():
            accepted_values = intersection.get(field, values)
            intersection[field] = tuple(value for value in accepted_values if value in values)
    return intersection if all(intersection.values()) else None


def _build_route(changes: Sequence[Change], catalog: ModelCatalog) -> PolicyMapping:
    """Merge the route keys of `changes`, except the options that a new model does not offer."""
    route: PolicyMapping = {"model": RECORDED_MODEL}
    for change in changes:
        route |= change.route
    model_name = route.pop("model")
    if model_name != RECORDED_MODEL:
        model = catalog.resolve_model(model_name)
        route = {
            key: value for key, value in route.items() if value in list_offered_values(model, key)
        }
    if any(change.needs_fallback for change in changes):
        route["fallback"] = [RECORDED_MODEL]
    return {"model": model_name, **route}
