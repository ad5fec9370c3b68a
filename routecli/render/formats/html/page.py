"""The HTML format: one self-contained page with no scripts, web fonts or network requests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup

from routecli.render.charts.canvas import NARROW_WIDTH_PT, WIDE_WIDTH_PT, Chart
from routecli.render.charts.palette import THEME_COLORS
from routecli.render.charts.registry import build_charts
from routecli.render.document import (
    TextTable,
    truncate_table,
    truncate_text,
    unwrap_headers,
)
from routecli.render.formats.html.summary_cards import build_metric_cards
from routecli.render.formats.html.templates import render_template
from routecli.render.report_outline import (
    SectionKind,
    build_heading,
    build_prices_table,
    build_report_sections,
    build_summary_paragraphs,
    describe_sources,
)
from routecli.render.views.gate_tables import STATUS_LABELS
from routecli.results.report import Report

# These limits bound the page size for any workload.
_MAX_ROWS = 100
_MAX_COLLAPSIBLE_ROWS = 400
_MAX_CELL_CHARS = 200
_MAX_WARNING_CHARS = 2000
_MAX_WARNINGS = 50

_EXPANDED_HEADERS = {
    "change (95%)": "quality change (95% CI)",
    "test": "non-inferiority",
    "p95": "p95 latency",
}


@dataclass(frozen=True)
class _ContentCard:
    """A cell of the page's grid, which holds either a table or a chart."""

    table: TextTable | None = None
    chart: Chart | None = None
    is_collapsible: bool = False
    is_half_width: bool = False


def render_html(report: Report) -> str:
    """Render `report` as an HTML document with inline CSS and SVG charts."""
    document_type, subject = build_heading(report)
    warnings = report.warnings[:_MAX_WARNINGS]
    return render_template(
        "page.html",
        document_type=document_type,
        subject=truncate_text(subject, _MAX_CELL_CHARS),
        paragraphs=build_summary_paragraphs(report),
        metric_cards=build_metric_cards(report),
        sections={title: cards for title, cards in _iter_page_sections(report) if cards},
        warnings=[truncate_text(warning, _MAX_WARNING_CHARS) for warning in warnings],
        sources=describe_sources(report),
        prices_card=_build_table_card(build_prices_table(report), is_collapsible=True),
        theme_colors=THEME_COLORS,
        badge_classes={label: label.lower() for label in STATUS_LABELS.values()},
        render_chart_variants=_render_chart_variants,
    )


def _iter_page_sections(report: Report) -> Iterator[tuple[str, list[_ContentCard]]]:
    """Yield the title and the cards of each section of the page, including empty sections."""
    sections = build_report_sections(report)
    charts = build_charts(report)

    def build_table_cards(kind: SectionKind) -> list[_ContentCard]:
        return [
            _build_table_card(section.table, section.is_collapsible)
            for section in sections
            if section.kind is kind
        ]

    def build_chart_cards(*chart_names: str) -> list[_ContentCard]:
        return [_ContentCard(chart=charts[name]) for name in chart_names if name in charts]

    spend_tables = build_table_cards(SectionKind.SPEND)
    policy_tables = build_table_cards(SectionKind.POLICIES)
    detail_tables = build_table_cards(SectionKind.DETAIL)
    daily_charts = build_chart_cards("daily-spend")
    comparison_charts = [
        *_arrange_side_by_side(build_chart_cards("cost", "latency")),
        *(build_chart_cards("frontier") or build_chart_cards("cost-quality")),
        *build_chart_cards("learning"),
    ]

    yield "Checks", build_table_cards(SectionKind.GATES)
    if not spend_tables:
        yield "Cost, quality and latency", [*policy_tables[-1:], *comparison_charts]
        yield "Details", [*daily_charts, *policy_tables[:-1], *detail_tables]
        return
    change_cards = _arrange_side_by_side([*build_chart_cards("change"), *spend_tables[:1]])
    yield "Recommendations", build_table_cards(SectionKind.SAVINGS)
    yield "Spend breakdown", [*daily_charts, *change_cards, *spend_tables[1:]]
    if policy_tables:
        yield "Routing forecast", [*policy_tables, *comparison_charts]
        yield "Details", detail_tables
    else:
        yield "Details", [*comparison_charts, *detail_tables]


def _build_table_card(table: TextTable, is_collapsible: bool) -> _ContentCard:
    """Wrap `table` in a card, truncating its rows and expanding its abbreviated headers."""
    max_rows = _MAX_COLLAPSIBLE_ROWS if is_collapsible else _MAX_ROWS
    table = unwrap_headers(truncate_table(table, max_rows, _MAX_CELL_CHARS))
    headers = [_EXPANDED_HEADERS.get(header, header) for header in table.headers]
    return _ContentCard(replace(table, headers=headers), is_collapsible=is_collapsible)


def _arrange_side_by_side(cards: Sequence[_ContentCard]) -> list[_ContentCard]:
    """Make `cards` half-width if there are exactly two."""
    return [replace(card, is_half_width=len(cards) == 2) for card in cards]


def _render_chart_variants(chart: Chart) -> Iterator[tuple[str, str, Markup]]:
    """Yield the CSS class, view box and SVG elements of each layout of `chart`.

    A wide chart also has a narrow layout, because scaling it down would make its text illegible.
    """
    if chart.has_wide_layout:
        width_pt_by_class = {"wide": WIDE_WIDTH_PT, "narrow": NARROW_WIDTH_PT}
    else:
        width_pt_by_class = {"any-width": NARROW_WIDTH_PT}
    for css_class, width_pt in width_pt_by_class.items():
        view_box, elements = chart.render_inline_svg(width_pt)
        yield css_class, view_box, Markup(elements)  # matplotlib has escaped the text.
