"""The tables of `routecli report`."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import PureWindowsPath

from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_count,
    format_list,
    format_percent,
    format_signed_usd,
    format_token_count,
    format_usd,
)
from routecli.render.dates import format_day, format_month, get_local_date
from routecli.render.document import TextTable, drop_empty_columns
from routecli.render.views.comparison_tables import build_models_table, build_ranking_table
from routecli.render.views.savings import build_recommendations_table
from routecli.render.views.spending_summary import describe_main_cause, round_change_components
from routecli.results.report import Report, RunSummary
from routecli.results.spending import ConversationCost, SpendChange

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MAX_GROUP_ROWS = 15
_ROUNDING_TOLERANCE = 1e-9


def build_months_table(report: Report) -> TextTable:
    """Tabulate the tasks, tokens and cost of each month in `report`."""
    rows = [
        [
            _format_month_label(month, report),
            f"{run.tasks:,}",
            format_token_count(run.input_tokens),
            _format_cache_hit_rate(run),
            format_token_count(run.output_tokens),
            format_usd(None if run.cost_usd is None else run.cost_usd / run.tasks),
            format_usd(run.cost_usd),
        ]
        for month, run in report.months.items()
    ]
    headers = [
        "month",
        "tasks",
        "input\ntokens",
        "cache\nhit rate",
        "output\ntokens",
        "cost\nper task",
        "cost",
    ]
    return drop_empty_columns(TextTable("By month", headers, rows), ("0%", UNKNOWN_TEXT))


def build_spend_change_table(change: SpendChange, report: Report) -> TextTable:
    """Tabulate the previous month's spend, each component of `change`, and their sum."""
    previous = report.months[change.previous_month]
    current = report.months[change.month]
    descriptions = {
        "volume": _format_transition("tasks", f"{previous.tasks:,}", f"{current.tasks:,}"),
        "model mix": _describe_model_mix_change(previous, current),
        "tokens per task": _describe_token_change(change, previous, current),
        "price": _describe_price_change(change),
    }
    rows = [[format_month(change.previous_month), "", format_usd(previous.cost_usd)]]
    for component, change_usd in round_change_components(change, report.months).items():
        rows.append([component, descriptions[component], format_signed_usd(change_usd)])

    partial_month_note = ""
    if report.spending and report.spending.projection:
        partial_month_note = f"through {format_day(report.spending.projection.through)}"
    footer = [format_month(change.month), partial_month_note, format_usd(current.cost_usd)]
    notes = []
    if change.by and change.mix_usd:
        notes.append("Model mix includes the growth of groups that use different models.")
    return TextTable("Change in spend", ["", "", ""], rows, notes, (0, 1), footer)


def build_group_change_table(field: str, change: SpendChange) -> TextTable:
    """Tabulate the part of `change` in each group of `field`, largest first."""
    groups = change.by[field]
    rows = [
        [
            name,
            f"{group.previous_tasks:,} → {group.tasks:,}",
            format_usd(group.previous_cost_usd),
            format_usd(group.cost_usd),
            UNKNOWN_TEXT if group.total_usd is None else format_signed_usd(group.total_usd),
            describe_main_cause(group.causes) if group.causes and group.total_usd else "",
        ]
        for name, group in list(groups.items())[:_MAX_GROUP_ROWS]
    ]
    notes = []
    if omitted_count := len(groups) - len(rows):
        notes.append(f"The JSON output has {format_count(omitted_count, 'more value')}.")
    month_names = [
        format_month(month, with_year=False) for month in (change.previous_month, change.month)
    ]
    headers = [field, "tasks", *month_names, "change", "main cause"]
    return drop_empty_columns(TextTable(f"Change by {field}", headers, rows, notes, (0, 5)), [""])


def build_top_savings_table(report: Report) -> TextTable:
    """Tabulate the recommendations of the spend `report`."""
    assert report.spending and report.recorded
    recommendations = {
        f"{number}.": recommendation
        for number, recommendation in enumerate(report.spending.recommendations, 1)
    }
    total_usd = report.recorded.cost_usd or 0
    note = (
        "These overlap. `routecli recommend` gives the combined saving, the assumptions, the "
        "policies and the samples to record."
    )
    table = build_recommendations_table("Possible savings", recommendations, total_usd)
    return replace(table, notes=[*table.notes, note])


def build_model_spend_table(recorded: RunSummary) -> TextTable:
    """Tabulate the `recorded` spend by model."""
    return replace(build_models_table(recorded), title="By model")


def build_days_table(recorded: RunSummary) -> TextTable:
    """Tabulate the `recorded` daily spend with one row per week, to show the weekly pattern."""
    cells_by_week: dict[date, list[str]] = {}
    if recorded.cost_usd is not None and len(recorded.days) > 1:
        for iso_date, cost_usd_by_model in recorded.days.items():
            day = date.fromisoformat(iso_date)
            monday = day - timedelta(days=day.weekday())
            cells = cells_by_week.setdefault(monday, [""] * len(_WEEKDAYS))
            cells[day.weekday()] = format_usd(sum(cost_usd_by_model.values()))
    rows = [[str(monday), *cells] for monday, cells in cells_by_week.items()]
    return TextTable("By day", ["week of", *_WEEKDAYS], rows)


def build_conversations_table(
    conversations: Sequence[ConversationCost], report: Report
) -> TextTable:
    """Tabulate `conversations` with their shares of the recorded spend of `report`."""
    recorded = report.recorded
    total_usd = recorded.cost_usd if recorded else None
    has_one_model = recorded is not None and len(recorded.models) == 1
    rows = []
    for conversation in conversations:
        start = conversation.started
        rows.append(
            [
                conversation.name,
                conversation.prompt or "",
                _get_directory_name(conversation.project or ""),
                conversation.branch or "",
                str(get_local_date(start, report.workload)) if start else "",
                conversation.models[0] if conversation.models and not has_one_model else "",
                f"{conversation.tasks:,}",
                format_percent(conversation.cost_usd / total_usd) if total_usd else "",
                format_usd(conversation.cost_usd),
            ]
        )
    table = TextTable(
        "Most expensive conversations",
        [
            *("conversation", "first prompt", "project", "branch", "started", "main model"),
            *("tasks", "share", "cost"),
        ],
        rows,
        text_columns=range(6),
        can_elide_first_column=True,
    )
    return drop_empty_columns(table, [""])


def build_savings_table(report: Report) -> TextTable:
    """Build the policy ranking of `report`, with savings relative to the recorded spend."""
    recorded = report.recorded
    if not recorded or recorded.cost_usd is None:
        return build_ranking_table(report)
    table = build_ranking_table(report, {"saving vs\nrecorded": partial(_format_saving, recorded)})
    title = "Savings by policy" if report.policies else "Comparison with the baseline"
    return replace(table, title=title)


def _format_month_label(month: str, report: Report) -> str:
    coverage = report.spending.partial_months.get(month) if report.spending else None
    suffix = f" ({format_count(coverage.days, 'day')})" if coverage else ""
    return format_month(month) + suffix


def _get_directory_name(path: str) -> str:
    """Return the last component of `path`, which may be a POSIX or a Windows path."""
    return PureWindowsPath(path).name or path


def _format_saving(recorded: RunSummary, run: RunSummary) -> str:
    """Format the saving of `run` relative to `recorded`, in dollars and as a percentage.

    The saving covers only the tasks that both runs complete, so the dollar amount is omitted if
    any task fails.
    """
    if run is recorded:
        return ""
    saving = run.saving_vs_recorded
    percentage = format_percent(saving, 0)
    if saving is None or recorded.cost_usd is None or run.failed_tasks or recorded.failed_tasks:
        return percentage
    if abs(saving) <= _ROUNDING_TOLERANCE:
        return ""
    return f"{format_usd(saving * recorded.cost_usd)} ({percentage})"


def _format_cache_hit_rate(run: RunSummary) -> str:
    read_tokens = sum(model.cache_read_tokens or 0 for model in run.models.values())
    return format_percent(read_tokens / run.input_tokens if run.input_tokens else None, 0)


def _format_transition(label: str, previous_text: str, current_text: str) -> str:
    """Format `label previous → current`, or return "" if the values are equal or unknown."""
    if previous_text == current_text or UNKNOWN_TEXT in (previous_text, current_text):
        return ""
    return f"{label} {previous_text} → {current_text}"


def _describe_model_mix_change(previous: RunSummary, current: RunSummary) -> str:
    """Describe the model whose share of calls increased most from `previous` to `current`."""
    model_name = max(
        current.models,
        key=lambda name: _compute_call_share(current, name) - _compute_call_share(previous, name),
    )
    transition = _format_transition(
        model_name,
        format_percent(_compute_call_share(previous, model_name), 0),
        format_percent(_compute_call_share(current, model_name), 0),
    )
    return f"{transition} of calls" if transition else ""


def _compute_call_share(run: RunSummary, model_name: str) -> float:
    if model_name not in run.models or not run.calls:
        return 0.0
    return run.models[model_name].calls / run.calls


def _describe_price_change(change: SpendChange) -> str:
    """Name the model with the largest absolute price effect in `change`."""
    effects_usd = change.price_usd_by_model
    if not effects_usd:
        return ""
    model_names = sorted(effects_usd, key=lambda name: -abs(effects_usd[name]))
    return f"rates, tiers or surcharges of {format_list(model_names, 1)}"


def _describe_token_change(change: SpendChange, previous: RunSummary, current: RunSummary) -> str:
    """Describe the changes in tokens per task and in the cache hit rate, one per line."""
    lines = [
        _format_transition(
            token_kind,
            _format_tokens_per_task(previous, token_kind),
            _format_tokens_per_task(current, token_kind),
        )
        for token_kind in ("input", "output")
    ]
    hit_rate_transition = _format_transition(
        "cache hits", _format_cache_hit_rate(previous), _format_cache_hit_rate(current)
    )
    if hit_rate_transition and change.cache_usd:
        lines.append(f"{hit_rate_transition} ({format_signed_usd(change.cache_usd)})")
    return ",\n".join(line for line in lines if line)


def _format_tokens_per_task(run: RunSummary, token_kind: str) -> str:
    token_count = getattr(run, f"{token_kind}_tokens")
    return UNKNOWN_TEXT if token_count is None else f"{token_count / run.tasks:,.0f}"
