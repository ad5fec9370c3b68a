"""The Markdown format, sized for a GitHub pull-request comment or job summary."""

import html
import re
from collections.abc import Iterator, Sequence

from routecli.base.formatting import escape_control_characters, format_count
from routecli.render.document import (
    TextTable,
    split_code_spans,
    truncate_table,
    truncate_text,
    unwrap_headers,
)
from routecli.render.report_outline import (
    ReportSection,
    SectionKind,
    build_heading,
    build_report_sections,
    build_summary_paragraphs,
    format_sources_line,
)
from routecli.results.report import Report

# GitHub rejects a comment of more than 65,536 characters.
MAX_MARKDOWN_CHARS = 60_000
_MAX_ROWS = 15
_MAX_CELL_CHARS = 100
_MAX_PARAGRAPH_CHARS = 1500
_MAX_WARNINGS = 8
_TRUNCATION_NOTE = (
    "The remaining tables exceed the size limit of a comment. See the HTML or JSON output."
)

_HTML_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_ZERO_WIDTH_SPACE = "&#8203;"
# An underscore inside a word does not start emphasis, so it needs no escape.
_INLINE_SYNTAX_PATTERN = re.compile(r"[\\`*\[\]|~$&<>]|(?<![^\W_])_|_(?![^\W_])")
# GitHub autolinks mentions, issue references and URLs even when they are backslash-escaped.
_AUTOLINK_PATTERN = re.compile(r"@(?=\w)|#(?=\d)|:(?=//)|(?<=www)(?=\.)", re.IGNORECASE)
_BLOCK_MARKER_PATTERN = re.compile(r"^(\d*)([-+#=.)])")


def render_markdown(report: Report) -> str:
    """Render `report` as Markdown, omitting the tables that exceed `MAX_MARKDOWN_CHARS`."""
    return render_markdown_page(
        ": ".join(build_heading(report)),
        build_summary_paragraphs(report),
        build_report_sections(report),
        report.warnings,
        format_sources_line(report),
    )


def render_markdown_page(
    heading: str,
    paragraphs: Sequence[str],
    sections: Sequence[ReportSection],
    warnings: Sequence[str],
    footer: str,
) -> str:
    """Render a document, omitting the `sections` that exceed `MAX_MARKDOWN_CHARS`."""
    header_blocks = [
        f"## {escape_markdown(truncate_text(heading, _MAX_CELL_CHARS))}",
        *map(_format_paragraph, paragraphs),
    ]
    footer_blocks = _format_warnings(warnings)
    if footer:
        footer_blocks.append(f"<sub>{_format_paragraph(footer)}</sub>")
    remaining_chars = MAX_MARKDOWN_CHARS - sum(map(len, header_blocks + footer_blocks))
    table_blocks = []
    for section in sections:
        block = _format_section(section)
        remaining_chars -= len(block)
        if remaining_chars < 0:
            table_blocks.append(_TRUNCATION_NOTE)
            break
        table_blocks.append(block)
    return "\n\n".join([*header_blocks, *table_blocks, *footer_blocks]) + "\n"


def escape_markdown(text: str) -> str:
    """Escape `text` so that GitHub displays it literally, on one line and without links."""
    escaped = _INLINE_SYNTAX_PATTERN.sub(
        lambda match: _HTML_ENTITIES.get(match[0], f"\\{match[0]}"), _collapse_whitespace(text)
    )
    return _AUTOLINK_PATTERN.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", escaped)


def _collapse_whitespace(text: str) -> str:
    return " ".join(escape_control_characters(text).split())


def _format_paragraph(text: str) -> str:
    """Truncate and escape `text`, keeping commands as code spans so that they can be copied."""
    line = _collapse_whitespace(truncate_text(text, _MAX_PARAGRAPH_CHARS))
    spans = [
        f"`{span}`" if is_code else _escape_span(span) for span, is_code in split_code_spans(line)
    ]
    return _BLOCK_MARKER_PATTERN.sub(r"\1\\\2", "".join(spans))


def _escape_span(span: str) -> str:
    """Escape `span`, preserving the spaces that separate it from adjacent code spans."""
    prefix = " " if span.startswith(" ") else ""
    suffix = " " if span.endswith(" ") else ""
    return prefix + escape_markdown(span) + suffix


def _format_section(section: ReportSection) -> str:
    """Format the table of `section` under a heading, or inside a `<details>` element."""
    table = unwrap_headers(truncate_table(section.table, _MAX_ROWS, _MAX_CELL_CHARS))
    body = "\n".join(_iter_table_lines(table))
    if section.kind is SectionKind.DETAIL or section.is_collapsible:
        title = html.escape(_collapse_whitespace(table.title), quote=False)
        return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
    return f"### {escape_markdown(table.title)}\n\n{body}"


def _iter_table_lines(table: TextTable) -> Iterator[str]:
    """Yield the lines of `table` in pipe-table syntax, followed by its notes."""
    alignments = [
        ":--" if column in table.text_columns else "--:" for column in range(len(table.headers))
    ]
    for cells in (table.headers, alignments, *table.rows):
        yield _format_row(cells)
    if table.footer:
        yield _format_row(table.footer, emphasis="**")
    for note in table.notes:
        yield f"\n{_format_paragraph(note)}"


def _format_row(cells: Sequence[str], emphasis: str = "") -> str:
    """Format `cells` as one table row, wrapping each non-empty cell in `emphasis`."""
    texts = (f"{emphasis}{text}{emphasis}" if text else "" for text in map(escape_markdown, cells))
    return f"| {' | '.join(texts)} |"


def _format_warnings(warnings: Sequence[str]) -> list[str]:
    """Return a heading and a list of the first `warnings`, or no blocks if there are none."""
    if not warnings:
        return []
    lines = [f"- {_format_paragraph(warning)}" for warning in warnings[:_MAX_WARNINGS]]
    omitted_count = len(warnings) - _MAX_WARNINGS
    if omitted_count > 0:
        lines.append(f"- The JSON output has {format_count(omitted_count, 'more warning')}.")
    return ["### Warnings", "\n".join(lines)]
