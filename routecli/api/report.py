"""The `report` command: monthly spend, month-over-month change and policy savings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from routecli.analysis.gate_thresholds import parse_gate_thresholds
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PolicyLike,
    RunOptions,
    WorkloadLike,
    to_policy_list,
    validate_options,
)
from routecli.api.recommend import SCAN_REQUIREMENTS, create_recommender
from routecli.api.run_context import RunContext, get_timezone, load_run_context
from routecli.base.errors import InputError
from routecli.base.preloading import schedule_imports
from routecli.ingest.evaluation_spend import find_evaluation_calls, record_evaluation_calls
from routecli.workload.tables import Workload
lazy from routecli.analysis.spending.cache_and_conversations import (
    find_costliest_conversations,
    summarize_cache_usage,
)
lazy from routecli.analysis.spending.coverage import find_partial_months
lazy from routecli.analysis.spending.monthly import (
    MonthlyPartition,
    parse_month,
    project_monthly_spend,
)
lazy from routecli.analysis.task_totals import TaskTotals
lazy from routecli.api.result import Result
lazy from routecli.api.simulate import evaluate_policies, schedule_evaluation_imports
lazy from routecli.ingest.unpriced_models import require_prices
lazy from routecli.render.views.spending_summary import iter_spending_summary
lazy from routecli.replay.ledger import Ledger
lazy from routecli.results.report import Report
lazy from routecli.results.spending import SpendingSummary

_MAX_RECOMMENDATIONS = 3


def report(
    workload: WorkloadLike,
    month: str | None = None,
    policies: PolicyLike | Sequence[PolicyLike] = (),
    *,
    show_prompts: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Report the recorded spend of `workload`, and attribute its change from the previous month.

    Args:
        workload: The logs.
        month: `YYYY-MM` or `last`. It filters all of the report except `months` and `change`.
        policies: Policies whose savings are estimated.
        show_prompts: Whether to quote the first prompt of the most expensive conversations.
        **options: See `RunOptions`.
    """
    validate_options("report", options, RUN_OPTION_NAMES | {"month", "policies", "show_prompts"})
    if month is not None:
        month = parse_month(month, get_timezone(options))
    thresholds = parse_gate_thresholds(options.get("gates", {}))
    policy_sources = to_policy_list(policies)
    schedule_evaluation_imports()
    schedule_imports(
        "routecli.analysis.savings.recommender",
        "routecli.analysis.spending.cache_and_conversations",
        "routecli.analysis.spending.monthly",
    )
    full_context = _include_evaluation_spend(
        load_run_context(policy_sources, workload, options, SCAN_REQUIREMENTS)
    )
    partition = MonthlyPartition(
        full_context.outcome_index, full_context.timezone, full_context.group_by_fields
    )
    needs_baseline = policy_sources or options.get("baseline") or thresholds.is_baseline_required
    context = replace(
        full_context,
        workload=partition.select_workload(month) if month else full_context.workload,
        has_baseline=bool(needs_baseline),
    )
    if not policy_sources:
        _require_recorded_models(context.workload)
    spending = SpendingSummary(month)

    def summarize_recorded(ledger: Ledger, totals: TaskTotals) -> None:
        spending.cache = summarize_cache_usage(ledger, context.outcome_index)
        spending.conversations = find_costliest_conversations(
            totals, context.workload, show_prompts
        )
        if totals.cost_usd.is_known:
            recommender = create_recommender(context, totals, None, thresholds.max_quality_drop)
            spending.recommendations = recommender.list_recommendations()[:_MAX_RECOMMENDATIONS]

    result = evaluate_policies(context, on_recorded=summarize_recorded, skip_invalid_policies=True)
    _add_spending_sections(result.figures, spending, partition, month)
    return result


def _include_evaluation_spend(context: RunContext) -> RunContext:
    """Return `context` with an evaluation's calls as the recorded calls, if it is an evaluation."""
    call_rows = find_evaluation_calls(context.workload)
    # A policy makes one call per task, which cannot be compared with the calls of several models.
    is_comparable = len(call_rows) == len(context.workload.tasks)
    if not len(call_rows) or (context.policies and not is_comparable):
        return context
    workload = record_evaluation_calls(context.workload, call_rows)
    priced_workload = require_prices(
        workload, context.catalog, {}, context.options.get("skip_unpriced", False)
    )
    # The first check of the prices has already added some of these warnings.
    warnings = {warning.message: warning for warning in priced_workload.warnings}
    return replace(context, workload=replace(priced_workload, warnings=tuple(warnings.values())))


def _require_recorded_models(workload: Workload) -> None:
    if not workload.tasks.get_label_column("model").count_values():
        raise InputError(
            "no task has a `model` value, so there is no recorded spend. Select the column with "
            "--map model=COLUMN, or price the tasks with --policy MODEL."
        )


def _add_spending_sections(
    report: Report, spending: SpendingSummary, partition: MonthlyPartition, month: str | None
) -> None:
    """Add the monthly totals, the change attribution and `spending` to `report`."""
    report.months, report.change = partition.summarize_months(month)
    spending.projection = project_monthly_spend(report.months, month)
    spending.partial_months = find_partial_months(report.months)
    report.spending = spending
    report.add_warnings(partition.warnings)
    report.verdict = [*iter_spending_summary(report), *report.verdict]
