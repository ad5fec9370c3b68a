"""Queries that convert the rows of `opencode.db` to the `{info, parts}` objects of an export."""

from collections.abc import Iterator

from routecli.ingest.containers.sqlite_reader import list_columns, open_database
from routecli.ingest.sources import SourceFile

_MESSAGE_COLUMNS = {"id", "session_id", "time_created", "data"}
_MESSAGE_QUERY = """
    SELECT id, json_object('id', id, 'sessionID', session_id), data, {parts}
    FROM message ORDER BY session_id, time_created, id
"""
_PARTS_QUERY = "(SELECT group_concat(data) FROM part WHERE message_id = message.id)"
# Newer versions write to `session_message`, which may also repeat the rows of `message`.
_SESSION_MESSAGE_QUERY = """
    SELECT id, json_object('id', id, 'sessionID', session_id, 'role', type), data, NULL
    FROM session_message {filter} ORDER BY session_id, time_created, id
"""
_NEWER_ROWS_FILTER = """
    LEFT JOIN (SELECT session_id, max(time_updated) AS end_time FROM message GROUP BY session_id)
    USING (session_id) WHERE time_created > coalesce(end_time, 0)
"""


def has_messages(source: SourceFile) -> bool:
    """Return whether the database `source` has one of OpenCode's message tables."""
    return bool(_build_queries(source))


def iter_messages(source: SourceFile) -> Iterator[tuple[str, bytes]]:
    """Yield the location and the JSON of each message in `source`, ordered by session and time."""
    queries = _build_queries(source)
    with open_database(source) as connection:
        for query in queries:
            for message_id, columns, info, parts in connection.execute(query):
                name = message_id.decode(errors="replace") if isinstance(message_id, bytes) else ""
                info = info if isinstance(info, bytes) else b""  # Reported as invalid JSON.
                document = b'%b,"info":%b,"parts":[%b]}' % (columns[:-1], info, parts or b"")
                yield f"{source.name}, message {name!r}", document


def _build_queries(source: SourceFile) -> list[str]:
    """Return a query for each message table that `source` has."""
    queries = []
    with open_database(source) as connection:
        has_message_table = list_columns(connection, "message") >= _MESSAGE_COLUMNS
        if has_message_table:
            parts_query = _PARTS_QUERY if list_columns(connection, "part") else "NULL"
            queries.append(_MESSAGE_QUERY.format(parts=parts_query))
        if list_columns(connection, "session_message") >= {*_MESSAGE_COLUMNS, "type"}:
            row_filter = _NEWER_ROWS_FILTER if has_message_table else ""
            queries.append(_SESSION_MESSAGE_QUERY.format(filter=row_filter))
    return queries
