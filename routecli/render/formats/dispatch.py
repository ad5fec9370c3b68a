"""Selection of the renderer for an output format, and the terminal layout of a report."""

from collections.abc import Iterable, Iterator
from io import StringIO

import msgspec
lazy from rich.console import Console

from routecli.base.errors import InputError
from routecli.base.formatting import truncate_repr
from routecli.render.document import Block, Footnote, Headline, TextTable
from routecli.render.report_outline import (
    SectionKind,
    build_report_sections,
    build_summary_paragraphs,
    format_sources_line,
)
from routecli.render.views.comparison_tables import format_scope_line
from routecli.render.views.search_tables import FRONTIER_TITLE
from routecli.results.report import Report

# A run imports only the renderer that it uses. HTML needs jinja2 and matplotlib.
lazy from routecli.render.charts.terminal_frontier import render_frontier_plot
lazy from routecli.render.formats.csv_report import render_csv
lazy from routecli.render.formats.html.page import render_html
lazy from routecli.render.formats.markdown import render_markdown
lazy from routecli.render.formats.terminal import draw_blocks

FILE_EXTENSIONS = {
    "table": ".txt",
    "json": ".json",
    "markdown": ".md",
    "csv": ".csv",
    "html": ".html",
}
# A terminal cannot collapse a table, so a longer collapsible table is omitted.
_MAX_COLLAPSIBLE_ROWS = 15
_PLAIN_TEXT_WIDTH = 100


def render_report(report: Report, output_format: str) -> str:
    """Render `report` in `output_format`, a key of `FILE_EXTENSIONS`."""
    match output_format:
        case "json":
            return render_json(report)
        case "markdown":
            return render_markdown(report)
        case "csv":
            return render_csv(report)
        case "html":
            return render_html(report)
        case "table":
            return render_plain_text(build_report_blocks(report))
    raise InputError(
        f"unknown format {truncate_repr(output_format)}. Use one of {', '.join(FILE_EXTENSIONS)}."
    )


def encode_report(report: Report, output_format: str) -> bytes:
    """Render `report` in `output_format` and encode the text as UTF-8."""
    text = render_report(report, output_format)
    # Without a byte order mark, Excel decodes a CSV file with the system code page.
    needs_bom = output_format == "csv" and not text.isascii()
    return text.encode("utf-8-sig" if needs_bom else "utf-8")


def render_json(content: object) -> str:
    """Serialize `content` as indented JSON with a trailing newline."""
    return msgspec.json.format(msgspec.json.encode(content)).decode() + "\n"


def build_report_blocks(report: Report) -> Iterator[Block]:
    """Yield the terminal blocks of `report`. Gates come last, at the end of a CI log."""
    yield from map(Headline, build_summary_paragraphs(report))
    sections = build_report_sections(report)
    for section in sorted(sections, key=lambda section: section.kind is SectionKind.GATES):
        if not section.is_collapsible or len(section.table.rows) <= _MAX_COLLAPSIBLE_ROWS:
            yield section.table
    yield Footnote(format_sources_line(report) if report.spending else format_scope_line(report))


def build_optimize_blocks(report: Report, width: int) -> Iterator[Block]:
    """Yield the terminal blocks of a search, with a frontier plot that fits `width` columns."""
    search = report.search
    assert search
    for block in build_report_blocks(report):
        yield block
        if isinstance(block, TextTable) and block.title == FRONTIER_TITLE:
            yield render_frontier_plot(report, width)
    if search.files:
        yield f"Wrote {', '.join(search.files)}."
    else:
        yield "To write the policy, add -o policy.yaml."
    if search.kind in ("learned", "cascade"):
        yield (
            "A trained policy runs in Python, through routecli.load_policy. For a policy that "
            "`routecli export` can convert to a gateway config, use --kind rules."
        )


def render_plain_text(blocks: Iterable[Block]) -> str:
    """Render the terminal layout of `blocks` at a fixed width, without ANSI styles."""
    buffer = StringIO()
    console = Console(file=buffer, width=_PLAIN_TEXT_WIDTH, color_system=None)
    draw_blocks(blocks, console)
    return buffer.getvalue()
