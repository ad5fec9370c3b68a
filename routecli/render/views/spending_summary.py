"""The summary sentences of `routecli report`: total spend, its change, and the prompt cache."""

from collections.abc import Iterator, Mapping

from routecli.analysis.spending.coverage import count_days_in_month
from routecli.base.formatting import format_count, format_percent, format_signed_usd, format_usd
from routecli.render.dates import (
    format_day,
    format_month,
    format_report_period,
    get_date_range,
    get_report_month,
)
from routecli.results.report import Report, RunSummary
from routecli.results.spending import CacheSummary, GroupChange, SpendChange, SpendingSummary


def iter_spending_summary(report: Report) -> Iterator[str]:
    """Yield the sentences that summarize the recorded spend of `report`."""
    spending = report.spending
    if not report.recorded or not spending:
        yield "Recorded spend is unknown: no task has a `model` field."
        return
    yield _describe_total(report.recorded, report)
    if projection := spending.projection:
        month_name = format_month(projection.month, with_year=False)
        yield (
            f"The log ends on {format_day(projection.through)}. At "
            f"{format_usd(projection.daily_usd)} per day, the projected spend for {month_name} is "
            f"{format_usd(projection.cost_usd)}."
        )
    if report.change:
        yield from _iter_change_sentences(report.change, report)
    yield from _iter_coverage_sentences(spending, report)
    if spending.cache and (spending.cache.hit_rate or spending.cache.saved_usd):
        yield _describe_cache(spending.cache)


def get_change_components(change: SpendChange) -> dict[str, float]:
    """Return the four components of `change` in dollars, keyed by label."""
    return {
        "volume": change.volume_usd,
        "model mix": change.mix_usd,
        "tokens per task": change.tokens_usd,
        "price": change.price_usd,
    }


def round_change_components(
    change: SpendChange, months: Mapping[str, RunSummary]
) -> dict[str, float]:
    """Round the components of `change` to cents that sum to the difference of the rounded totals.

    The largest component absorbs the rounding error. If either of the two `months` costs less
    than $1, totals are displayed with more decimals, so the components are not rounded.
    """
    components_usd = get_change_components(change)
    previous_usd = months[change.previous_month].cost_usd or 0
    current_usd = months[change.month].cost_usd or 0
    if min(previous_usd, current_usd) < 1:
        return components_usd
    components_cents = {name: round(usd * 100) for name, usd in components_usd.items()}
    total_cents = round((round(current_usd, 2) - round(previous_usd, 2)) * 100)
    largest_name = max(components_usd, key=lambda name: abs(components_usd[name]))
    components_cents[largest_name] += total_cents - sum(components_cents.values())
    return {name: cents / 100 for name, cents in components_cents.items()}


def compute_rounded_change_usd(change: SpendChange, months: Mapping[str, RunSummary]) -> float:
    """Sum the result of `round_change_components`, without floating-point noise."""
    return round(sum(round_change_components(change, months).values()), 12)


def _describe_total(recorded: RunSummary, report: Report) -> str:
    """State the cost and the task count of `recorded` over the period of `report`."""
    subject = "Spend"
    if period := format_report_period(report):
        subject += f" {_choose_period_preposition(report)} {period}"
    tasks_text = format_count(recorded.tasks, "task")
    if recorded.cost_usd is None:
        return f"{subject} is unknown: too many of the {tasks_text} lack token counts or a model."
    qualifier = "" if recorded.evidence.cost == "measured" else "about "
    return f"{subject} was {qualifier}{format_usd(recorded.cost_usd)}, for {tasks_text}."


def _choose_period_preposition(report: Report) -> str:
    """Return `in` for a month, `on` for a single day, and `from` for a date range."""
    if get_report_month(report):
        return "in"
    date_range = get_date_range(report.workload)
    return "on" if date_range and date_range[0] == date_range[1] else "from"


def _iter_change_sentences(change: SpendChange, report: Report) -> Iterator[str]:
    """Yield the comparison with the previous month, and the group that drove it."""
    if not change.is_comparable:
        previous_text = _describe_daily_spend(change.previous_month, report)
        current_text = _describe_daily_spend(change.month, report)
        yield (
            "The log covers the two months unequally, so only daily spend is comparable: "
            f"{previous_text}, and {current_text}."
        )
        return
    yield _describe_change(change, report)
    for field, name in change.drivers.items():
        yield _describe_driver(field, name, change.by[field][name])


def _describe_daily_spend(month: str, report: Report) -> str:
    """State the mean spend of `month` over the days that the log covers."""
    assert report.spending
    coverage = report.spending.partial_months.get(month)
    day_count = coverage.days if coverage else count_days_in_month(month)
    daily_usd = (report.months[month].cost_usd or 0) / day_count
    return (
        f"{format_usd(daily_usd)} over {format_count(day_count, 'day')} of "
        f"{format_month(month, with_year=False)}"
    )


def _describe_driver(field: str, name: str, group: GroupChange) -> str:
    """State the change of `group`, whose `field` is `name`, and its main cause."""
    sentence = f"By {field}, {name} drove the change: {format_signed_usd(group.total_usd or 0)}"
    if not group.causes:
        return f"{sentence}."
    return f"{sentence}, mainly because of {describe_main_cause(group.causes)}."


def _iter_coverage_sentences(spending: SpendingSummary, report: Report) -> Iterator[str]:
    """Name the partly logged months among those that `report` totals or compares."""
    months = [spending.month] if spending.month else []
    if report.change:
        months += [report.change.previous_month, report.change.month]
    for month, coverage in spending.partial_months.items():
        is_projected = spending.projection and spending.projection.month == month
        if month in months and not is_projected:
            days = dict.fromkeys(map(format_day, (coverage.first_date, coverage.last_date)))
            month_name = format_month(month, with_year=False)
            yield f"{month_name} is incomplete: the log covers {' to '.join(days)}."


def _describe_change(change: SpendChange, report: Report) -> str:
    """State the size, direction and main cause of `change`."""
    subject = "That is"
    if get_report_month(report) != change.month:
        month_name = format_month(change.month, with_year=False)
        subject = f"Spend in {month_name} was {format_usd(report.months[change.month].cost_usd)},"
    previous_month_name = format_month(change.previous_month, with_year=False)
    change_usd = compute_rounded_change_usd(change, report.months)
    if not change_usd:
        return f"{subject} the same as in {previous_month_name}."

    amount = format_usd(abs(change_usd))
    if previous_usd := report.months[change.previous_month].cost_usd:
        amount += f" ({format_percent(abs(change_usd) / previous_usd, 0)})"
    direction = "more" if change_usd > 0 else "less"
    sentence = f"{subject} {amount} {direction} than in {previous_month_name}"
    if change.drivers:
        # Over all groups, one group's growth would appear as a change in the model mix.
        return f"{sentence}."
    return f"{sentence}, mainly because of {describe_main_cause(change)}."


def describe_main_cause(change: SpendChange) -> str:
    """Name the largest component of `change` that has the same sign as its total."""
    # Each entry: the component, its description for an increase, and for a decrease.
    causes = (
        (change.volume_usd, "more tasks", "fewer tasks"),
        (change.mix_usd, "a shift to more expensive models", "a shift to cheaper models"),
        (change.tokens_usd - change.cache_usd, "more tokens per task", "fewer tokens per task"),
        (change.cache_usd, "lower prompt-cache savings", "higher prompt-cache savings"),
        (change.price_usd, "higher prices", "lower prices"),
    )
    _, increase_text, decrease_text = max(causes, key=lambda cause: cause[0] * change.total_usd)
    return increase_text if change.total_usd > 0 else decrease_text


def _describe_cache(cache: CacheSummary) -> str:
    """State the hit rate of `cache` and its net saving or cost."""
    clause = f"The prompt cache served {format_percent(cache.hit_rate, 0)} of input tokens"
    if not cache.saved_usd:
        return f"{clause}."
    if cache.saved_usd < 0:
        net_cost = format_usd(-cache.saved_usd)
        return f"{clause}, and its writes cost {net_cost} more than its reads saved."
    return f"{clause} and saved {format_usd(cache.saved_usd)}."
