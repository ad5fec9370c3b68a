"""The content and order of a report, shared by the terminal, Markdown and HTML formats."""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

import msgspec

from routecli.base.formatting import format_count, format_list, format_usd
from routecli.render.dates import format_period_clause, format_report_period
from routecli.render.document import TextTable
from routecli.render.views import comparison_tables, detail_tables, gate_tables, spending_tables
from routecli.render.views.spending_summary import iter_spending_summary
from routecli.render.views.token_type_table import build_token_type_table
from routecli.results.recommend import RecommendationReport
from routecli.results.report import Report

_MAX_LISTED_INPUTS = 10


class SectionKind(Enum):
    """The topic of a section, which each format uses to order and group its tables."""

    GATES = auto()
    SPEND = auto()
    SAVINGS = auto()
    POLICIES = auto()
    DETAIL = auto()


class ReportSection(msgspec.Struct, frozen=True):
    """One table of a report. A collapsible table is reference data that a format may hide."""

    kind: SectionKind
    table: TextTable
    is_collapsible: bool = False


def get_report_kind(report: Report) -> str:
    """Return `report`, `simulation` or `comparison`, as used in output directory names."""
    if report.spending:
        return "report"
    return "simulation" if len(report.policies) == 1 else "comparison"


def build_heading(report: Report) -> tuple[str, str]:
    """Return the document type and the subject of `report`."""
    tasks_text = format_count(report.workload.tasks, "task")
    if spending := report.spending:
        subject = format_report_period(report) or tasks_text
        if spending.month and spending.projection:
            subject += ", month to date"
        return "LLM spend report", subject
    if len(report.policies) == 1:
        document_type = "Policy search" if report.search else "Routing simulation"
        return document_type, report.policies[0].name
    return "Routing comparison", f"{len(report.policies)} policies on {tasks_text}"


def build_summary_paragraphs(report: Report) -> list[str]:
    """Join `report.verdict` into one paragraph on recorded spend and one on the policies."""
    split_index = len(list(iter_spending_summary(report))) if report.spending else 0
    paragraphs = (report.verdict[:split_index], report.verdict[split_index:])
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def build_report_sections(report: Report) -> list[ReportSection]:
    """Build the non-empty sections of `report`, in display order."""
    sections = []
    if report.gates:
        gates_table = gate_tables.build_gates_table(report.gates)
        sections.append(ReportSection(SectionKind.GATES, gates_table))
    if report.against:
        diff_table = gate_tables.build_diff_table(report.against)
        sections.append(ReportSection(SectionKind.GATES, diff_table))
    if report.spending and report.recorded:
        sections.extend(_iter_spending_sections(report))
    else:
        sections.extend(_iter_comparison_sections(report))
    return [section for section in sections if section.table.rows]


def describe_sources(report: Report | RecommendationReport) -> dict[str, str]:
    """Describe the inputs, tasks, time zone and prices of `report`, keyed by label."""
    workload = report.workload
    file_counts = format_list(
        f"{file_count:,} in {format_name} format"
        for format_name, file_count in workload.formats.items()
    )
    tasks_text = f"{workload.tasks:,}{format_period_clause(workload)}"
    if workload.skipped_rows:
        tasks_text += f", {format_count(workload.skipped_rows, 'row')} skipped"
    return {
        "Inputs": f"{format_list(workload.inputs, _MAX_LISTED_INPUTS)} (files: {file_counts})",
        "Tasks": tasks_text,
        "Time zone": workload.timezone,
        "Prices": _describe_price_sources(report),
    }


def format_sources_line(report: Report | RecommendationReport) -> str:
    """Format the result of `describe_sources` as one paragraph."""
    return " ".join(f"{label}: {text}." for label, text in describe_sources(report).items())


def build_prices_table(report: Report) -> TextTable:
    """Tabulate the standard rates and the price source of each model in `report`."""
    prices = report.prices
    rows = [
        [
            model_name,
            price.source,
            format_usd(price.input_usd_per_mtok),
            format_usd(price.output_usd_per_mtok),
        ]
        for model_name, price in prices.models.items()
    ]
    price_date = (prices.fixed_at or prices.date)[:10]
    return TextTable(
        f"Prices per million tokens on {price_date}",
        ["model", "source", "input", "output"],
        rows,
        text_columns=(0, 1),
    )


def _describe_price_sources(report: Report | RecommendationReport) -> str:
    """Name the files and libraries that supplied the prices of `report`, and their date."""
    prices = report.prices
    sources = [source for price in prices.models.values() for source in price.source.split(", ")]
    file_names = []
    library_names = set()
    for source in sources:
        # The source of a user-defined price is a `file:line` location.
        if location := re.fullmatch(r"(.*):\d+", source):
            file_names.append(location[1])
        else:
            library_names.add(source)

    descriptions = list(dict.fromkeys(file_names))
    if library_names:
        descriptions.append(f"{format_list(sorted(library_names))} (as of {prices.date})")
    if not descriptions:
        return "US dollars, as logged"
    text = f"US dollars from {format_list(descriptions)}"
    if prices.fixed_at:
        return f"{text}, at the prices of {prices.fixed_at[:10]}"
    if library_names and report.workload.start:
        return f"{text}, at the prices in effect on the date of each call"
    return text


def _iter_comparison_sections(report: Report) -> Iterator[ReportSection]:
    """Yield the sections of a simulation, a comparison or a search."""
    for table in comparison_tables.build_policy_tables(report):
        yield ReportSection(SectionKind.POLICIES, table)
    runs = comparison_tables.select_displayed_runs(report)
    has_distinct_savings = comparison_tables.has_distinct_savings(report)
    for table in detail_tables.build_detail_tables(report, runs, has_distinct_savings):
        yield ReportSection(SectionKind.DETAIL, table)
    yield ReportSection(SectionKind.DETAIL, build_token_type_table(runs))


def _iter_spending_sections(report: Report) -> Iterator[ReportSection]:
    """Yield the sections of a spend report."""
    recorded = report.recorded
    assert recorded and report.spending
    tables = []
    if (change := report.change) and change.is_comparable:
        tables.append(spending_tables.build_spend_change_table(change, report))
        tables += [spending_tables.build_group_change_table(field, change) for field in change.by]
    if len(report.months) > 1:
        tables.append(spending_tables.build_months_table(report))
    tables.append(spending_tables.build_model_spend_table(recorded))
    tables.append(build_token_type_table({recorded.name: recorded}))
    for field in recorded.by:
        breakdown_table = detail_tables.build_breakdown_table(field, {recorded.name: recorded})
        tables.append(replace(breakdown_table, title=f"By {field}"))
    tables.append(spending_tables.build_conversations_table(report.spending.conversations, report))
    for table in tables:
        yield ReportSection(SectionKind.SPEND, table)
    yield ReportSection(SectionKind.SAVINGS, spending_tables.build_top_savings_table(report))

    if "day" not in recorded.by:
        days_table = spending_tables.build_days_table(recorded)
        yield ReportSection(SectionKind.SPEND, days_table, is_collapsible=True)
    if report.policies or report.baseline:
        yield ReportSection(SectionKind.POLICIES, spending_tables.build_savings_table(report))
    yield ReportSection(SectionKind.DETAIL, detail_tables.build_reconciliation_table(report))
