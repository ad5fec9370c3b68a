"""Read CSV files as spreadsheets export them: any delimiter, title rows and blank rows."""

import csv
import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched, islice, takewhile
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from routecli.base.errors import InputError
from routecli.ingest.containers.json_reader import MAX_LINE_BYTES
from routecli.ingest.extract.column_mapping import resolve_field_name
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import SourceFile

# The block size. Arrow rejects a row that is longer than one block.
MAX_ROW_BYTES = 8 * 2**20

_ENCODING = "utf-8-sig"
_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_LINES = 20
_NULL_CELLS = ("", " ")
_SLOW_PATH_BATCH_ROWS = 4096
_MAX_HEADER_BYTES = 100_000
_CONCLUSIVE_FIELD_COUNT = 3  # A line with this many known fields ends the search for the header.
_TOTAL_LABEL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|合计|总计", re.IGNORECASE)
_FOUR_LETTERS = re.compile(r"[^\W\d_]{4}")
_FREE_TEXT_FIELDS = ("prompt", "response")


@dataclass(frozen=True)
class CsvLayout:
    """The delimiter of a CSV file, and its header row with that row's zero-based line index."""

    delimiter: str
    header_line_index: int
    headers: list[str]


class _NumberedRow(NamedTuple):
    """A CSV row with the one-based number of its first line."""

    line_number: int
    cells: list[str]
    ends_with_newline: bool


def detect_csv_layout(head: bytes, count_known_fields: Callable[[list[str]], int]) -> CsvLayout:
    """Find the line and delimiter in `head` that maximize `count_known_fields`.

    If no line has a known field, choose the one with the most non-empty cells.
    """
    best_layout = CsvLayout(",", 0, [])
    best_field_count = -1
    best_cell_count = 0
    for line_index, line in enumerate(head.splitlines()[:_MAX_HEADER_SEARCH_LINES]):
        text = line[:_MAX_HEADER_BYTES].decode(errors="replace")
        delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in text] or [","]
        for delimiter in delimiters:
            headers = next(csv.reader([text], delimiter=delimiter), [])
            field_count = count_known_fields(headers)
            cell_count = sum(map(bool, headers))
            # Width breaks ties only among lines without known fields: a data row may be wider
            # than its header, and contain a word such as "prompt".
            is_wider = field_count == best_field_count == 0 and cell_count > best_cell_count
            if field_count > best_field_count or is_wider:
                best_layout = CsvLayout(delimiter, line_index, headers)
                best_field_count = field_count
                best_cell_count = cell_count
        if best_field_count >= _CONCLUSIVE_FIELD_COUNT:
            break
    return best_layout


def read_csv_batches(
    source: SourceFile, layout: CsvLayout, read_context: ReadContext
) -> Iterator[RawBatch]:
    """Read `source` as string columns named by `layout.headers`.

    Empty cells are null. Blank rows, repeated header rows and empty surplus cells are dropped.
    """
    _require_unique_headers(source, layout)
    has_ragged_rows = has_padded_rows = False

    def skip_ragged_row(row: Any) -> str:
        nonlocal has_ragged_rows, has_padded_rows
        if row.text.strip(_DELIMITERS + ' "'):
            has_ragged_rows = True
            csv.field_size_limit(MAX_LINE_BYTES)
            cells = next(csv.reader(io.StringIO(row.text, newline=""), delimiter=layout.delimiter))
            has_padded_rows |= len(_fit_cells(cells, layout.headers)) == len(layout.headers)
        return "skip"

    def iter_record_batches() -> Iterator[pa.RecordBatch]:
        # Arrow can only skip a padded row, so Python parses the rest of a file that has one.
        with closing(_read_record_batches(source, layout, skip_ragged_row)) as record_batches:
            yield from takewhile(lambda _: not has_padded_rows, record_batches)
        if has_padded_rows:
            yield from _read_padded_batches(source, layout, row_offset)

    has_space_after_delimiter = len(layout.headers) > 1 and all(
        header.startswith(" ") for header in layout.headers[1:]
    )
    row_offset = 0
    try:
        for record_batch in iter_record_batches():
            has_values = reduce(pc.or_, map(pc.is_valid, record_batch.columns))
            is_header = _find_repeated_headers(record_batch, layout)
            data_rows = record_batch.filter(pc.and_not(has_values, is_header))
            columns = data_rows.columns
            if has_space_after_delimiter:
                columns = [pc.utf8_ltrim_whitespace(column) for column in columns]
            yield RawBatch(
                columns=dict(zip(layout.headers, columns, strict=True)),
                row_count=len(data_rows),
                format_location=partial(_format_row_location, source, layout, row_offset),
                has_decimal_comma=layout.delimiter == ";",
                source_bytes=record_batch.nbytes,
            )
            row_offset += len(data_rows)
    except UnicodeDecodeError:
        raise InputError(f"{source.name}: not UTF-8 text. Save it as CSV in UTF-8.") from None
    except pa.ArrowInvalid as error:
        _raise_unless_empty_file(source, str(error))
    if has_ragged_rows:
        _report_ragged_rows(source, layout, read_context)


def _require_unique_headers(source: SourceFile, layout: CsvLayout) -> None:
    for header in layout.headers:
        if header.strip() and layout.headers.count(header) > 1:
            raise InputError(
                f"{source.name}:{layout.header_line_index + 1}: two columns are named {header!r}. "
                "Rename or remove one."
            )


def _read_record_batches(
    source: SourceFile, layout: CsvLayout, handle_ragged_row: Callable[[Any], str]
) -> Generator[pa.RecordBatch]:
    """Yield the rows below the header. Raise `UnicodeDecodeError` if `source` is not UTF-8."""
    with source.open() as stream:
        yield from _open_arrow_reader(stream.file, layout, handle_ragged_row)


def _read_padded_batches(
    source: SourceFile, layout: CsvLayout, first_row: int
) -> Iterator[pa.RecordBatch]:
    """Yield the data rows from index `first_row`, including those that `_fit_cells` repairs."""
    numbered_rows = _iter_numbered_rows(source, layout, decode_errors="strict")
    rows = (row.cells for row in numbered_rows if len(row.cells) == len(layout.headers))
    for batch_rows in batched(islice(rows, first_row, None), _SLOW_PATH_BATCH_ROWS, strict=False):
        columns = [
            pa.array([None if cell in _NULL_CELLS else cell for cell in cells], pa.string())
            for cells in zip(*batch_rows, strict=True)
        ]
        yield pa.record_batch(columns, names=list(map(str, range(len(columns)))))


def _fit_cells(cells: list[str], headers: list[str]) -> list[str]:
    """Give `cells` the length of `headers`, if the longer of the two ends only in empty cells."""
    surplus_cells = cells[len(headers) :] or headers[len(cells) :]
    if any(cell.strip() for cell in surplus_cells):
        return cells
    return cells[: len(headers)] + [""] * (len(headers) - len(cells))


def _open_arrow_reader(
    file: io.BufferedReader, layout: CsvLayout, handle_ragged_row: Callable[[Any], str]
) -> Any:
    """Open a streaming reader of the rows below the header, with positional column names."""
    column_names = [str(index) for index in range(len(layout.headers))]
    return arrow_csv.open_csv(
        file,
        arrow_csv.ReadOptions(
            column_names=column_names,
            skip_rows=layout.header_line_index + 1,
            block_size=MAX_ROW_BYTES,
            use_threads=False,
            encoding=_ENCODING,
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=True,
            invalid_row_handler=handle_ragged_row,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(column_names, pa.string()),
            null_values=list(_NULL_CELLS),
            strings_can_be_null=True,
        ),
    )


def _find_repeated_headers(record_batch: pa.RecordBatch, layout: CsvLayout) -> pa.Array:
    """Return a mask of the rows that repeat the header, as concatenated exports do."""
    # The first cell is not compared, because it may start with a byte order mark.
    compared_columns = zip(record_batch.columns[1:3], layout.headers[1:3], strict=True)
    matches = [pc.equal(column, header).fill_null(False) for column, header in compared_columns]
    return reduce(pc.and_, matches) if matches else pa.repeat(False, len(record_batch))


def _raise_unless_empty_file(source: SourceFile, arrow_message: str) -> None:
    """Raise `arrow_message` as `InputError`, unless it only says that there are no data rows."""
    if "straddl" in arrow_message:
        raise InputError(f"{source.name}: a row exceeds the limit of {MAX_ROW_BYTES // 2**20} MB.")
    if "Empty CSV" not in arrow_message and "Could not skip" not in arrow_message:
        raise InputError(f"{source.name}: {arrow_message}")


def _iter_numbered_rows(
    source: SourceFile, layout: CsvLayout, decode_errors: str = "replace"
) -> Iterator[_NumberedRow]:
    """Reread the data rows with line numbers, which Arrow lacks. This is much slower."""
    csv.field_size_limit(MAX_LINE_BYTES)
    last_line = ""

    def track_last_line(lines: Iterator[str]) -> Iterator[str]:
        nonlocal last_line
        for line in lines:
            last_line = line
            yield line

    with source.open() as stream:
        text_file = io.TextIOWrapper(stream.file, _ENCODING, errors=decode_errors, newline="")
        skipped_line_count = layout.header_line_index + 1
        data_lines = islice(text_file, skipped_line_count, None)
        reader = csv.reader(track_last_line(data_lines), delimiter=layout.delimiter)
        line_number = skipped_line_count + 1
        for cells in reader:
            is_header = len(cells) > 1 and cells[1:3] == layout.headers[1:3]
            is_blank = all(cell in _NULL_CELLS for cell in cells)
            if not is_blank and not is_header:
                fitted_cells = _fit_cells(cells, layout.headers)
                yield _NumberedRow(line_number, fitted_cells, last_line.endswith(("\n", "\r")))
            line_number = skipped_line_count + reader.line_num + 1


def _format_row_location(source: SourceFile, layout: CsvLayout, row_offset: int, row: int) -> str:
    """Return the `file:line` of `row` in the batch that starts at data row `row_offset`."""
    line_numbers = (
        numbered_row.line_number
        for numbered_row in _iter_numbered_rows(source, layout)
        if len(numbered_row.cells) == len(layout.headers)
    )
    line_number = next(islice(line_numbers, row_offset + row, None), "?")
    return f"{source.name}:{line_number}"


def _report_ragged_rows(source: SourceFile, layout: CsvLayout, read_context: ReadContext) -> None:
    """Report each row with the wrong number of cells. A truncated last line is only skipped."""
    expected_count = len(layout.headers)
    for line_number, cells, ends_with_newline in _iter_numbered_rows(source, layout):
        location = f"{source.name}:{line_number}"
        if len(cells) < expected_count and not ends_with_newline:
            message = f"{location}: the last line is truncated."
            read_context.diagnostics.record_skipped_row(partial(str, message))
        elif len(cells) != expected_count:
            message = f"{location}: the row has {len(cells)} cells, expected {expected_count}."
            read_context.report_bad_row(partial(str, message))


def drop_total_row(batch: RawBatch, file_name: str, read_context: ReadContext) -> RawBatch:
    """Remove the last row of `batch`, in place, if it has a label such as `Total` and numbers."""
    if batch.row_count < 2:
        return batch
    (header, label), *other_cells = batch.get_record(batch.row_count - 1).items()
    is_total_row = (
        _TOTAL_LABEL.fullmatch(label.strip(" :"))
        and not any(_FOUR_LETTERS.search(value) for _, value in other_cells)
        and resolve_field_name(header) not in _FREE_TEXT_FIELDS
    )
    if is_total_row:
        batch.row_count -= 1
        batch.columns = {name: column[:-1] for name, column in batch.columns.items()}
        read_context.diagnostics.count_warning(
            "csv_total_row_skipped",
            f"{file_name}: skipped the last row, because its label {label!r} marks it as a total.",
            file=file_name,
            label=label,
        )
    return batch
