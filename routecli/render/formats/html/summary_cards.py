"""The headline metrics at the top of the HTML page."""

from collections.abc import Iterator
from dataclasses import dataclass

from routecli.analysis.control import CONTROL_LABELS, RunComparison
from routecli.analysis.recommendation import select_featured_policy
from routecli.base.evidence import EvidenceLevel
from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_count,
    format_duration,
    format_percent,
    format_score_delta,
    format_signed_usd,
    format_usd,
)
from routecli.render.dates import format_day, format_month, get_report_month
from routecli.render.document import truncate_text
from routecli.render.views.comparison_tables import add_evidence_marker
from routecli.render.views.spending_summary import compute_rounded_change_usd
from routecli.results.report import Report, RunSummary
from routecli.results.spending import CacheSummary, SpendChange

_MAX_CARDS = 4
_MAX_NAME_CHARS = 40


@dataclass(frozen=True)
class MetricCard:
    """One formatted metric, with a label above it and a line of detail below it."""

    label: str
    value: str
    detail: str


def build_metric_cards(report: Report) -> list[MetricCard]:
    """Build the cards for the recorded spend of `report`, or else for its featured policy."""
    if report.spending and report.recorded:
        return list(_iter_spending_cards(report.recorded, report))[:_MAX_CARDS]
    return list(_iter_policy_cards(select_featured_policy(report), report))


def _iter_spending_cards(recorded: RunSummary, report: Report) -> Iterator[MetricCard]:
    """Yield the cards of a spend report, in descending order of priority."""
    assert report.spending
    yield MetricCard("Spend", _format_cost(recorded), format_count(recorded.tasks, "task"))
    if projection := report.spending.projection:
        yield MetricCard(
            f"{format_month(projection.month, with_year=False)}, projected",
            f"~{format_usd(projection.cost_usd)}",
            f"log ends {format_day(projection.through)}",
        )
    elif report.change and report.change.is_comparable:
        yield _build_change_card(report.change, report)
    if report.spending.cache:
        yield _build_cache_card(report.spending.cache)
    if report.policies:
        run = select_featured_policy(report)
        label = f"With {truncate_text(run.name, _MAX_NAME_CHARS)}"
        if not report.recommended_policy:
            label += " (not recommended)"
        yield _build_saving_card(run, report, label)
    if recorded.cost_usd is not None:
        yield MetricCard("Cost per task", format_usd(recorded.cost_usd / recorded.tasks), "mean")


def _iter_policy_cards(run: RunSummary, report: Report) -> Iterator[MetricCard]:
    """Yield the cost, saving and quality of `run`, then its failures or else its latency."""
    yield MetricCard(
        f"Cost of {truncate_text(run.name, _MAX_NAME_CHARS)}",
        _format_cost(run),
        _describe_evidence(run.evidence.cost),
    )
    yield _build_saving_card(run, report, "Relative cost")
    yield _build_quality_card(run, report)
    if run.failed_tasks:
        yield MetricCard("Failed tasks", f"{run.failed_tasks:,}", f"of {run.tasks:,}")
    elif run.latency_ms:
        value = add_evidence_marker(format_duration(run.latency_ms.p95), run.evidence.latency)
        detail = ""
        if (control := report.control_run) and control.latency_ms:
            detail = f"{report.control} {format_duration(control.latency_ms.p95)}"
        yield MetricCard("p95 latency", value, detail)


def _build_change_card(change: SpendChange, report: Report) -> MetricCard:
    """Show `change` in dollars and as a percentage of the previous month's spend."""
    previous_month_name = format_month(change.previous_month, with_year=False)
    label = f"Change from {previous_month_name}"
    if get_report_month(report) != change.month:
        label += f" to {format_month(change.month, with_year=False)}"
    previous_usd = report.months[change.previous_month].cost_usd
    change_usd = compute_rounded_change_usd(change, report.months)
    detail = ""
    if previous_usd:
        sign = "+" if change_usd > 0 else ""
        percentage = format_percent(change_usd / previous_usd, 0)
        detail = f"{sign}{percentage} from {format_usd(previous_usd)}"
    return MetricCard(label, format_signed_usd(change_usd), detail)


def _build_cache_card(cache: CacheSummary) -> MetricCard:
    detail = ""
    if cache.saved_usd is not None:
        verb = "cost" if cache.saved_usd < 0 else "saved"
        detail = f"{verb} {format_usd(abs(cache.saved_usd))}"
    return MetricCard("Cache hit rate", format_percent(cache.hit_rate, 0), detail)


def _build_quality_card(run: RunSummary, report: Report) -> MetricCard:
    """Show the quality of `run`, its difference from the control, and the test result."""
    delta = RunComparison.from_report(run, report).quality_delta.value
    detail = "not scored" if run.quality is None else ""
    if delta is not None:
        detail = f"{format_score_delta(delta)} points vs. the {CONTROL_LABELS[report.control]}"
        if run.non_inferiority:
            detail += f"; non-inferiority: {run.non_inferiority}"
    value = add_evidence_marker(format_percent(run.quality), run.evidence.quality)
    return MetricCard("Quality", value, detail)


def _build_saving_card(run: RunSummary, report: Report, label: str) -> MetricCard:
    """Show the saving of `run` relative to the control, or to the baseline if that has no cost."""
    saving: float | None
    if report.control == "recorded" and run.saving_vs_recorded is not None:
        saving = run.saving_vs_recorded
        reference_run = report.recorded
        detail = "than recorded spend"
    else:
        saving = run.saving
        reference_run = report.baseline
        detail = "than the baseline"
    if saving is None or not reference_run:
        return MetricCard(label, UNKNOWN_TEXT, "")

    evidence_labels = (run.evidence.cost, reference_run.evidence.cost)
    weakest_level = max(EvidenceLevel[evidence.upper()] for evidence in evidence_labels)
    if weakest_level is not EvidenceLevel.MEASURED:
        detail += f", {_describe_evidence(weakest_level.label)}"
    direction = "more" if saving < 0 else "less"
    return MetricCard(label, f"{format_percent(abs(saving), 0)} {direction}", detail)


def _format_cost(run: RunSummary) -> str:
    return add_evidence_marker(format_usd(run.cost_usd), run.evidence.cost)


def _describe_evidence(level: str) -> str:
    return "partly unknown" if level == "unknown" else level
