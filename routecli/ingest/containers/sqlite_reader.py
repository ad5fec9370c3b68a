"""Open a SQLite database without modifying it."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
lazy import sqlite3

from routecli.base.errors import InputError
from routecli.ingest.remote_files import is_url
from routecli.ingest.sources import SourceFile


@contextmanager
def open_database(source: SourceFile) -> Iterator[sqlite3.Connection]:
    """Open `source` read-only, with text values as bytes. Convert errors to `InputError`."""
    with source.open() as stream:
        if stream.is_compressed or is_url(source.path):
            raise InputError(
                f"{source.name}: a SQLite database must be a local, uncompressed file. "
                "Download or decompress it first."
            )
    path = Path(source.path).resolve()
    # Without `immutable`, SQLite creates a write-ahead log beside the database if there is none.
    has_journal = any(os.path.exists(f"{path}-{suffix}") for suffix in ("wal", "journal"))
    uri = f"{path.as_uri()}?mode=ro&immutable={int(not has_journal)}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.text_factory = bytes
            yield connection
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(f"{source.name}: unreadable SQLite database: {error}.") from None


def list_columns(connection: sqlite3.Connection, table: str) -> set[str]:
    """Return the column names of `table`, or an empty set if it is absent or is a view."""
    rows = connection.execute(
        "SELECT columns.name FROM sqlite_schema AS tables,"
        " pragma_table_info(tables.name) AS columns"
        " WHERE tables.type = 'table' AND tables.name = ?",
        [table],
    )
    return {name.decode(errors="replace") for (name,) in rows}
