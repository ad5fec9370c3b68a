"""The `verdict` of a comparison: what changed, what is recommended, and on what evidence."""

from collections.abc import Iterator

from routecli.analysis.control import CONTROL_LABELS, ZERO_TOLERANCE, RunComparison
from routecli.analysis.recommendation import select_featured_policy, sort_runs_by_cost
from routecli.base.formatting import format_list, format_percent, format_usd
from routecli.render.views.comparison_summary import describe_policy
from routecli.render.views.comparison_tables import format_margin
from routecli.render.views.gate_tables import describe_policy_diff
from routecli.render.views.sample_plans import describe_sample_plan
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import Report, RunSummary

_MAX_DESCRIBED_CHANGES = 3
# A single model is mentioned only if it costs less than this fraction of the policy's cost.
_MAX_SINGLE_MODEL_COST_RATIO = 0.99


def build_verdict(report: Report) -> list[str]:
    """Build the sentences on the changed policies of `report`, then on its recommendation."""
    if not report.policies:
        return []
    run = select_featured_policy(report)
    sentences = [
        *_iter_change_sentences(report, run),
        *_iter_recommendation_sentences(run, report),
        *describe_policy(run, report, subject="It"),
        *_iter_decision_sentences(run, report),
        _describe_dominating_policy(run, report),
        _describe_dominating_model(run, report),
        _describe_undecided_policy(run, report),
    ]
    return [sentence for sentence in sentences if sentence]


def _iter_change_sentences(report: Report, featured_run: RunSummary) -> Iterator[str]:
    """Yield what changed since the `--against` result, and the test result of each change."""
    if not report.against:
        return
    diffs = [diff for diff in report.against.policies if diff.earlier != diff.now]
    diffs.sort(key=lambda diff: (diff.now is None, diff.earlier is None))
    runs_by_name = {run.name: run for run in report.policies}
    for diff in diffs[:_MAX_DESCRIBED_CHANGES]:
        yield describe_policy_diff(diff)
        run = runs_by_name.get(diff.name)
        if run and run is not featured_run:
            yield _describe_test_result(run, report)
    if other_diffs := diffs[_MAX_DESCRIBED_CHANGES:]:
        names = format_list((diff.name for diff in other_diffs), _MAX_DESCRIBED_CHANGES)
        yield f"{names} also changed."


def _iter_recommendation_sentences(run: RunSummary, report: Report) -> Iterator[str]:
    """Yield the sentences that name the recommended policy, or else `run` as the closest."""
    policy_count = len(report.policies)
    criterion = f"shown to save money and to lose at most {format_margin(report)} of quality"
    if report.recommended_policy and policy_count == 1:
        yield f"{run.name} is recommended: it is {criterion}."
    elif report.recommended_policy:
        yield (
            f"{run.name} is recommended: of {policy_count} policies, it is the cheapest that is "
            f"{criterion}."
        )
    elif policy_count == 1:
        yield f"{run.name} is not recommended{_format_rejection_reason(run, report)}."
    else:
        yield f"No policy is recommended: none of the {policy_count} is {criterion}."
        yield f"{run.name} comes closest."


def _format_rejection_reason(run: RunSummary, report: Report) -> str:
    """Format the clause that says why `run` is not recommended."""
    margin_text = format_margin(report)
    if run.non_inferiority is TestResult.FAIL:
        return f": it loses more than {margin_text} of quality"
    if run.non_inferiority is TestResult.PASS:
        return ": it is not shown to save money"
    if RunComparison.from_report(run, report).quality_delta.value is None:
        return " without evidence on its quality"
    return f" yet: a loss of more than {margin_text} of quality is not ruled out"


def _iter_decision_sentences(run: RunSummary, report: Report) -> Iterator[str]:
    """Yield the test result of `run` unless it was already stated, and what would decide it."""
    is_estimated = RunComparison.from_report(run, report).quality_delta.value is not None
    if not report.recommended_policy and len(report.policies) > 1 and is_estimated:
        yield _describe_test_result(run, report)
    # The `missing_outcomes` warning gives the command for a first sample.
    if run.sample_plan and run.sample_plan.kind != "first_sample":
        yield describe_sample_plan(run.sample_plan)


def _describe_test_result(run: RunSummary, report: Report) -> str:
    outcome = {TestResult.PASS: "passes", TestResult.FAIL: "fails"}.get(
        run.non_inferiority or TestResult.INCONCLUSIVE, "is inconclusive in"
    )
    return f"{run.name} {outcome} the non-inferiority test at a margin of {format_margin(report)}."


def _describe_dominating_policy(run: RunSummary, report: Report) -> str | None:
    """Name a policy that is better than `run`, or else the control, in both cost and quality."""
    if run.dominated_by:
        return f"{run.dominated_by} is estimated to be at least as good in both cost and quality."
    for policy in sort_runs_by_cost(report.policies):
        comparison = RunComparison.from_report(policy, report)
        bounds = comparison.quality_delta.bounds
        if comparison.is_saving_shown and bounds and bounds[0] > ZERO_TOLERANCE:
            control_label = CONTROL_LABELS[report.control]
            return f"{policy.name} is better than the {control_label} in both cost and quality."
    return None


def _describe_dominating_model(run: RunSummary, report: Report) -> str | None:
    """Name the cheapest single model that costs less than `run` with at least its quality."""
    if run.cost_usd is None or run.quality is None:
        return None
    for reference in report.references:
        is_cheaper = reference.cost_usd < run.cost_usd * _MAX_SINGLE_MODEL_COST_RATIO
        if reference.kind == "single" and is_cheaper and reference.quality >= run.quality:
            return (
                f"{reference.name} alone scores {format_percent(reference.quality)} at a lower "
                f"cost ({format_usd(reference.cost_usd)})."
            )
    return None


def _describe_undecided_policy(run: RunSummary, report: Report) -> str | None:
    """Name the cheapest inconclusive policy that could replace the recommended `run`."""
    if not report.recommended_policy:
        return None
    for policy in sort_runs_by_cost(report.policies):
        if policy is run:
            break
        delta = RunComparison.from_report(policy, report).quality_delta.value
        if policy.sample_plan and delta is not None and delta > -report.quality_margin:
            return (
                f"{policy.name} costs less ({format_usd(policy.cost_usd)}), but its quality is "
                f"inconclusive. {describe_sample_plan(policy.sample_plan)}"
            )
    return None
