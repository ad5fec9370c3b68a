"""Format-independent document blocks: tables and paragraphs of formatted text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from routecli.base.formatting import format_count

_CODE_SPAN_PATTERN = re.compile(r"`((?:routecli |--)[^`]*)`")


@dataclass(frozen=True)
class TextTable:
    """A table of formatted strings. Any of them may be user input, so formats must escape them.

    Attributes:
        notes: Paragraphs that follow the table.
        text_columns: The indices of the left-aligned columns. The others are right-aligned.
        can_elide_first_column: Whether the first column holds ids, which stay recognizable
            when their middle is elided.
    """

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: Sequence[int] = (0,)
    footer: Sequence[str] = ()
    can_elide_first_column: bool = False


class Headline(str):
    """An emphasized paragraph that states the main result."""


class Footnote(str):
    """A de-emphasized paragraph of supplementary information."""


type Block = str | TextTable


def drop_empty_columns(table: TextTable, empty_values: Sequence[str]) -> TextTable:
    """Drop each column of `table`, except the first, whose cells are all in `empty_values`."""
    kept_columns = [
        column
        for column in range(len(table.headers))
        if column == 0 or any(row[column] not in empty_values for row in table.rows)
    ]
    return replace(
        table,
        headers=[table.headers[column] for column in kept_columns],
        rows=[[row[column] for column in kept_columns] for row in table.rows],
        text_columns=[
            index for index, column in enumerate(kept_columns) if column in table.text_columns
        ],
        footer=[table.footer[column] for column in kept_columns] if table.footer else (),
    )


def truncate_text(text: str, max_chars: int) -> str:
    """Shorten `text` to at most `max_chars` characters, including the ellipsis."""
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"


def truncate_table(table: TextTable, max_rows: int, max_chars: int) -> TextTable:
    """Limit `table` to `max_rows` rows and `max_chars` per cell, noting the omitted rows."""

    def truncate_cells(cells: Sequence[str]) -> list[str]:
        return [truncate_text(cell, max_chars) for cell in cells]

    notes = list(table.notes[:max_rows])
    omitted_count = len(table.rows) - max_rows
    if omitted_count > 0:
        notes.append(f"The JSON output has {format_count(omitted_count, 'more row')}.")
    return replace(
        table,
        title=truncate_text(table.title, max_chars),
        headers=truncate_cells(table.headers),
        rows=[truncate_cells(row) for row in table.rows[:max_rows]],
        notes=notes,
    )


def unwrap_headers(table: TextTable) -> TextTable:
    """Remove the line breaks and hyphenation that fit the headers of `table` to a terminal."""
    headers = [header.replace("-\n", "").replace("\n", " ") for header in table.headers]
    return replace(table, headers=headers)


def split_code_spans(text: str) -> list[tuple[str, bool]]:
    """Split `text` into `(span, is_code)` pairs. Code is a command or a flag in backticks."""
    spans = _CODE_SPAN_PATTERN.split(text)
    return [(span, index % 2 == 1) for index, span in enumerate(spans) if span]
