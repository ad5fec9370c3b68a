"""The month-over-month change of each `--by` group, and the group that drove the total."""

from collections.abc import Mapping

from routecli.results.report import GroupSummary
from routecli.results.spending import GroupChange

_ABSENT_GROUP = GroupSummary(
    tasks=0, failed_tasks=0, cost_usd=0, quality=None, mean_latency_ms=None
)


def compute_group_changes(
    previous_groups: Mapping[str, GroupSummary], groups: Mapping[str, GroupSummary]
) -> dict[str, GroupChange]:
    """Compare `groups` with `previous_groups`, in descending order of absolute change."""
    changes = {}
    for name in sorted(previous_groups.keys() | groups.keys()):
        previous = previous_groups.get(name, _ABSENT_GROUP)
        current = groups.get(name, _ABSENT_GROUP)
        total_usd = None
        if previous.cost_usd is not None and current.cost_usd is not None:
            total_usd = round(current.cost_usd - previous.cost_usd, 10)
        changes[name] = GroupChange(
            previous_tasks=previous.tasks,
            tasks=current.tasks,
            previous_cost_usd=previous.cost_usd,
            cost_usd=current.cost_usd,
            total_usd=total_usd,
        )
    return dict(sorted(changes.items(), key=lambda item: -abs(item[1].total_usd or 0)))


def find_driver(changes: Mapping[str, GroupChange], total_usd: float) -> str | None:
    """Return the group with the largest change in the direction of `total_usd`, if any."""
    names = (name for name, change in changes.items() if (change.total_usd or 0) * total_usd > 0)
    return next(names, None)
