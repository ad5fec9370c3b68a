"""Detection of tasks with unknown metrics, and warnings about them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from routecli.analysis.task_totals import MAX_UNKNOWN_SHARE, TaskTotals
from routecli.base.arrays import Bools, equals_scalar, has_all, has_any, is_constant
from routecli.base.diagnostics import Diagnostic
from routecli.base.evidence import EvidenceLevel
from routecli.base.formatting import format_count, format_list, format_percent, format_usd
from routecli.replay.ledger import Ledger
from routecli.results.report import MissingData, MissingMetricName, RunSummary
from routecli.workload.tables import TaskTable

# A category is listed if at most this share of its tasks is unaffected.
_MAX_UNAFFECTED_SHARE = 0.25
_MAX_LISTED_CATEGORIES = 50
_MAX_EXAMPLE_IDS = 3
_MAX_EXAMPLE_IDS_LENGTH = 60
_IMPUTED_METRICS = (MissingMetricName.COST, MissingMetricName.QUALITY)


def find_missing_data(ledger: Ledger) -> list[MissingData]:
    """Describe the affected tasks of each metric that is missing for a call in `ledger`."""
    calls = ledger.calls
    is_unscored = equals_scalar(calls.quality_evidence, EvidenceLevel.UNKNOWN)
    if not has_all(ledger.tasks.is_chat):  # Other calls than chat have no quality.
        is_unscored = is_unscored & ledger.tasks.is_chat[calls.task]
    call_masks = {
        MissingMetricName.TOKENS: calls.has_carried_over_tokens,
        MissingMetricName.COST: equals_scalar(calls.cost_evidence, EvidenceLevel.UNKNOWN),
        MissingMetricName.QUALITY: is_unscored,
        MissingMetricName.LATENCY: equals_scalar(calls.latency_evidence, EvidenceLevel.UNKNOWN),
    }
    return [
        _build_missing_data(ledger, metric, is_missing)
        for metric, is_missing in call_masks.items()
        if has_any(is_missing)
    ]


def _build_missing_data(
    ledger: Ledger, metric: MissingMetricName, is_missing: Bools
) -> MissingData:
    """Describe the tasks and models of the calls in `ledger` that `is_missing` selects."""
    tasks = ledger.tasks
    model_names = [
        name for name, rows in ledger.group_rows_by_model().items() if has_any(is_missing[rows])
    ]
    if is_constant(is_missing) and not has_any(ledger.task_status):
        return MissingData(metric, len(tasks), model_names, categories=[], example_ids=[])
    is_affected = ledger.find_tasks_with_calls(is_missing)
    affected_rows = np.flatnonzero(is_affected)
    return MissingData(
        figure=metric,
        tasks=len(affected_rows),
        models=model_names,
        categories=_list_affected_categories(tasks, is_affected)[:_MAX_LISTED_CATEGORIES],
        example_ids=tasks.get_ids(affected_rows[:_MAX_EXAMPLE_IDS]),
    )


def _list_affected_categories(tasks: TaskTable, is_affected: Bools) -> list[str]:
    """List the categories of `tasks` in which `is_affected` selects most tasks."""
    categories = tasks.get_label_column("category")
    if not categories.names:
        return []
    unaffected_counts = categories.take(np.flatnonzero(~is_affected)).count_values()
    return [
        name
        for name, task_count in categories.count_values().items()
        if unaffected_counts.get(name, 0) <= _MAX_UNAFFECTED_SHARE * task_count
    ]


def list_named_models(gaps: Iterable[MissingData]) -> list[str]:
    """List the distinct models of `gaps`, except the parenthesized name of an unnamed model."""
    model_names = dict.fromkeys(name for gap in gaps for name in gap.models)
    return [name for name in model_names if not name.startswith("(")]


class _MergedGaps(msgspec.Struct, frozen=True):
    """The gaps of one metric in several runs on the same workload."""

    largest_gap: MissingData
    model_names: list[str]
    total_task_count: int
    has_smaller_gaps: bool

    @classmethod
    def from_gaps(cls, gaps: Sequence[MissingData], total_task_count: int) -> Self:
        """Merge the non-empty `gaps` of a workload that has `total_task_count` tasks."""
        largest_gap = max(gaps, key=lambda gap: gap.tasks)
        return cls(
            largest_gap=largest_gap,
            model_names=list(dict.fromkeys(name for gap in gaps for name in gap.models)),
            total_task_count=total_task_count,
            has_smaller_gaps=any(gap.tasks < largest_gap.tasks for gap in gaps),
        )

    def build_values(self) -> dict[str, Any]:
        """Build the `values` of a warning about these gaps."""
        return {
            "models": self.model_names,
            "task_count": self.largest_gap.tasks,
            "total_task_count": self.total_task_count,
            "categories": self.largest_gap.categories,
            "example_ids": self.largest_gap.example_ids,
        }

    def format_scope(self) -> str:
        """Format the affected models and tasks, as in `for small on 5 of 100 tasks (...)`."""
        gap = self.largest_gap
        models_text = format_list(self.model_names)
        if gap.tasks == self.total_task_count:
            return f"for {models_text}"
        if gap.categories:
            detail = f"category {format_list(gap.categories)}"
        elif len(format_list(gap.example_ids)) <= _MAX_EXAMPLE_IDS_LENGTH:
            detail = f"such as {format_list(gap.example_ids)}"
        else:
            detail = f"such as {gap.example_ids[0]}"
        is_imputed = gap.tasks <= MAX_UNKNOWN_SHARE * self.total_task_count
        if is_imputed and gap.figure in _IMPUTED_METRICS:
            detail += (
                "; the mean is imputed for them, and the confidence interval covers their best "
                "and worst case"
            )
        count_text = f"up to {gap.tasks:,}" if self.has_smaller_gaps else f"{gap.tasks:,}"
        total_text = format_count(self.total_task_count, "task")
        return f"for {models_text} on {count_text} of {total_text} ({detail})"


def iter_missing_data_warnings(runs: Sequence[RunSummary]) -> Iterator[Diagnostic]:
    """Yield warnings for the metrics missing in `runs`.

    Each metric is reported once for all runs. Metrics with the same scope share a warning.
    """
    gaps = [gap for run in runs for gap in run.gaps]
    if all(run.latency_ms is None for run in runs):  # Many logs have no latency at all.
        gaps = [gap for gap in gaps if gap.figure != MissingMetricName.LATENCY]

    merged_gaps_by_scope: dict[str, list[_MergedGaps]] = defaultdict(list)
    for metric in MissingMetricName:
        metric_gaps = [gap for gap in gaps if gap.figure == metric]
        if not metric_gaps:
            continue
        merged_gaps = _MergedGaps.from_gaps(metric_gaps, runs[0].tasks)
        if metric is MissingMetricName.TOKENS:
            yield Diagnostic(
                "carried_over_tokens",
                "Token counts are carried over from the recorded model "
                f"{merged_gaps.format_scope()}. On public workloads, the cost error of this "
                "method ranged from -95% to +232%.",
                merged_gaps.build_values(),
            )
        else:
            merged_gaps_by_scope[merged_gaps.format_scope()].append(merged_gaps)

    for scope, scope_gaps in merged_gaps_by_scope.items():
        metric_names = [merged.largest_gap.figure.value for merged in scope_gaps]
        verb = "is" if len(metric_names) == 1 else "are"
        yield Diagnostic(
            "unknown_metrics",
            f"{' and '.join(metric_names).capitalize()} {verb} unknown {scope}.",
            {"metrics": metric_names, **scope_gaps[0].build_values()},
        )


def iter_baseline_warnings(baseline: RunSummary) -> Iterator[Diagnostic]:
    """Warn if the cost of `baseline`, which is not the control, has carried-over token counts."""
    if share := baseline.carried_over_share:
        yield Diagnostic(
            "baseline_cost_assumed",
            f"The baseline's cost is assumed: token counts for {baseline.name} are carried over "
            f"from the recorded model on {format_percent(share, 0)} of tasks. Comparisons with the "
            "recorded run do not depend on it.",
            {"model": baseline.name, "share": share},
        )


def iter_unknown_cost_warnings(recorded: TaskTotals) -> Iterator[Diagnostic]:
    """Yield one warning if the cost of any task in `recorded` is unknown."""
    cost = recorded.cost_usd
    if not cost.unknown_task_count:
        return
    example_ids = recorded.tasks.get_ids(np.flatnonzero(cost.is_unknown)[:_MAX_EXAMPLE_IDS])
    message = (
        f"The recorded cost of {format_count(cost.unknown_task_count, 'task')} is unknown "
        f"(such as {format_list(example_ids)}): a token count or a rate is missing."
    )
    known_cost_usd = None
    if cost.unknown_task_count < len(recorded.tasks):
        known_cost_usd = float(np.nansum(cost.values))
        message += f" The other tasks cost {format_usd(known_cost_usd)}."
    if cost.is_known:
        message += (
            " Totals impute the mean for the unknown costs, and daily and per-conversation costs "
            "exclude them."
        )
    yield Diagnostic(
        "unknown_recorded_cost",
        message,
        {
            "task_count": cost.unknown_task_count,
            "example_ids": example_ids,
            "known_cost_usd": known_cost_usd,
        },
    )
