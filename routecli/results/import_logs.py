"""The JSON output of `routecli import`."""

from collections.abc import Mapping, Sequence

from routecli.results.warnings import ResultWithWarnings


class ImportResult(ResultWithWarnings):
    """A summary of what `import_logs` read and wrote.

    Attributes:
        path: The output file.
        size_bytes: The size of the output file.
        tasks: The number of tasks written.
        calls: The number of calls written.
        files: The number of input files, by format name.
        merged_rows: The number of rows that duplicated a call or were joined to another task.
        skipped_rows: The number of invalid or incomplete rows.
        dropped_text: Whether `drop_text` was set.
        kept_metadata: The metadata fields in the output file.
        dropped_metadata: The metadata fields that `drop_text` removed.
    """

    path: str
    size_bytes: int
    tasks: int
    calls: int
    files: Mapping[str, int]
    merged_rows: int
    skipped_rows: int
    dropped_text: bool
    kept_metadata: Sequence[str]
    dropped_metadata: Sequence[str]
