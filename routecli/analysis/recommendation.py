"""Non-inferiority tests against the control, and selection of the recommended policy."""

from collections.abc import Callable, Sequence

from routecli.analysis.control import ZERO_TOLERANCE, RunComparison
from routecli.forecast.hypothesis_tests import decide_non_inferiority
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import Report, RunSummary

_NEGLIGIBLE_FAILURE_SHARE = 0.01


def apply_recommendation(report: Report) -> None:
    """Set `non_inferiority` on each policy of `report`, and set its `recommended_policy`.

    The recommended policy is the cheapest one that passes the test and is shown to save money.
    """
    qualified_runs = []
    for run in sort_runs_by_cost(report.policies):
        comparison = RunComparison.from_report(run, report)
        bounds = comparison.quality_delta.bounds
        run.non_inferiority = decide_non_inferiority(bounds, report.quality_margin)
        if run.non_inferiority is not TestResult.INCONCLUSIVE:
            run.sample_plan = None
        if run.non_inferiority is TestResult.PASS and comparison.is_saving_shown:
            qualified_runs.append(run)
    report.recommended_policy = qualified_runs[0].name if qualified_runs else None


def select_featured_policy(report: Report) -> RunSummary:
    """Return the recommended policy of `report`, or else the one that comes closest.

    `report` must have at least one policy.
    """
    for run in report.policies:
        if run.name == report.recommended_policy:
            return run
    runs = sort_runs_by_cost(report.policies)
    candidates = [RunComparison.from_report(run, report) for run in runs]
    candidates = _narrow_candidates(candidates, lambda item: item.run.cost_usd is not None)
    # In an outage, a policy that fails every task costs nothing.
    max_failure_count = min(
        item.run.failed_tasks + _NEGLIGIBLE_FAILURE_SHARE * item.run.tasks for item in candidates
    )
    for is_preferred in (
        lambda item: item.run.failed_tasks <= max_failure_count,
        lambda item: (item.saving.value or 0) > ZERO_TOLERANCE,
        lambda item: item.run.non_inferiority is not TestResult.FAIL,
        lambda item: item.quality_delta.value is not None,
    ):
        candidates = _narrow_candidates(candidates, is_preferred)
    # `max` returns the first maximum, so ties in quality go to the cheapest policy.
    return max(candidates, key=lambda item: item.quality_delta.value or 0).run


def sort_runs_by_cost(runs: Sequence[RunSummary]) -> list[RunSummary]:
    """Return `runs` in ascending order of cost, with unknown costs last."""
    return sorted(runs, key=lambda run: (run.cost_usd is None, run.cost_usd or 0))


def is_baseline_same_as_recorded(report: Report) -> bool:
    """Return whether the log of `report` used one model, with the baseline's cost and failures."""
    recorded = report.recorded
    if not recorded or not report.baseline or recorded.saving is None:
        return False
    return (
        len(recorded.models) == 1
        and recorded.failed_tasks == report.baseline.failed_tasks
        and abs(recorded.saving) < ZERO_TOLERANCE
    )


def _narrow_candidates(
    candidates: list[RunComparison], is_preferred: Callable[[RunComparison], bool]
) -> list[RunComparison]:
    """Keep the `candidates` for which `is_preferred` is true, or all of them if there are none."""
    return list(filter(is_preferred, candidates)) or candidates
