"""Terminal output through rich. Text is never parsed as console markup."""

from collections.abc import Iterable, Sequence
from typing import IO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from routecli.base.formatting import escape_control_characters
from routecli.render.document import Block, Footnote, Headline, TextTable

_MAX_PARAGRAPH_WIDTH = 100
_MIN_ELIDED_CHARS = 16
_PARAGRAPH_STYLES: dict[type[str], str] = {Headline: "bold", Footnote: "dim"}


class _BrokenPipeConsole(Console):
    """A console that raises `BrokenPipeError`, where rich would exit with status 1."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def create_console(stream: IO[str] | None = None, stderr: bool = False) -> Console:
    """Create a console without markup that writes to `stream`, or else to stdout or stderr."""
    return _BrokenPipeConsole(
        file=stream, stderr=stderr, markup=False, emoji=False, highlight=False
    )


def draw_blocks(blocks: Iterable[Block], console: Console) -> None:
    """Print `blocks` to `console`, separated by blank lines."""
    for index, block in enumerate(blocks):
        if index > 0:
            console.line()
        if isinstance(block, TextTable):
            _draw_table(block, console)
        else:
            _draw_paragraph(block, _PARAGRAPH_STYLES.get(type(block), ""), console)


def _draw_paragraph(text: str, style: str, console: Console) -> None:
    """Print `text` word-wrapped, without trailing whitespace."""
    width = min(console.width, _MAX_PARAGRAPH_WIDTH)
    for line in Text(escape_control_characters(text), style).wrap(console, width):
        line.rstrip()
        console.print(line)


def _draw_table(table: TextTable, console: Console) -> None:
    """Print the title, rows and notes of `table`, without trailing whitespace."""
    if table.title:
        _draw_paragraph(table.title, "bold cyan", console)
    for segments in console.render_lines(_build_rich_table(table, console.width), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
    for note in table.notes:
        _draw_paragraph(note, "dim", console)


def _build_rich_table(table: TextTable, console_width: int) -> Table:
    """Convert `table`, dropping padding and eliding ids if it exceeds `console_width`."""
    column_widths = _measure_column_widths(table)
    separator_count = len(column_widths) - 1
    fits_with_padding = sum(column_widths) + 2 * separator_count <= console_width
    rich_table = Table(
        box=box.SIMPLE if table.footer else box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 1 if fits_with_padding else 0, 0, 0),
        pad_edge=False,
        show_header=any(table.headers),
        show_footer=bool(table.footer),
    )
    for column, header in enumerate(table.headers):
        rich_table.add_column(
            _build_cell(header),
            _build_cell(table.footer[column] if table.footer else ""),
            justify="left" if column in table.text_columns else "right",
            overflow="fold",  # An ellipsis would hide the end of a name or a number.
        )

    rows: Sequence[Sequence[str]] = table.rows
    if table.can_elide_first_column:
        available_chars = console_width - sum(column_widths[1:]) - separator_count
        max_chars = max(available_chars, _MIN_ELIDED_CHARS)
        rows = [[_elide_middle(row[0], max_chars), *row[1:]] for row in rows]
    for row in rows:
        rich_table.add_row(*map(_build_cell, row))
    return rich_table


def _measure_column_widths(table: TextTable) -> list[int]:
    """Return the width of the longest line in each column of `table`, in terminal cells."""
    rows = [table.headers, *table.rows]
    if table.footer:
        rows.append(table.footer)
    return [
        max(cell_len(line) for cell in column for line in cell.split("\n"))
        for column in zip(*rows, strict=True)
    ]


def _elide_middle(text: str, max_chars: int) -> str:
    """Shorten `text` to `max_chars` characters by replacing its middle with an ellipsis."""
    if len(text) <= max_chars:
        return text
    prefix_chars = max_chars // 2
    suffix_chars = max_chars - prefix_chars - 1
    return f"{text[:prefix_chars]}…{text[-suffix_chars:]}"


def _build_cell(text: str) -> Text:
    return Text(escape_control_characters(text).replace("\t", " "))
