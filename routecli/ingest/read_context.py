"""The options that a log reader receives, and the diagnostics that it reports."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list
from routecli.catalog.token_counting import TokenizerName
from routecli.workload.features import PromptFeature, ResponseFeature, ScanRequirements
from routecli.workload.schema import METADATA_PREFIX

_MAX_SKIPPED_ROW_MESSAGES = 3

# The code, the message template and the JSON-encoded values, which may be unhashable.
type _WarningKey = tuple[str, str, bytes]


class ScanDiagnostics(msgspec.Struct, array_like=True, gc=False):
    """The counters and warnings of a scan. Each split has its own, which are then combined.

    Attributes:
        skipped_rows: The number of invalid or truncated rows that were skipped.
        merged_rows: The number of duplicate rows that a reader merged into another record.
        skipped_row_messages: The errors of the first skipped rows.
        skipped_files: The files in a directory that match no log format.
        mapped_fields: The `--map` fields whose column was found.
        available_headers: An ordered set of the headers of batches that lack a `--map` column.
        warning_counts: The totals of `count_warning`.
    """

    skipped_rows: int = 0
    merged_rows: int = 0
    skipped_row_messages: tuple[str, ...] = ()
    skipped_files: tuple[str, ...] = ()
    mapped_fields: tuple[str, ...] = ()
    available_headers: dict[str, None] = msgspec.field(default_factory=dict)
    warning_counts: dict[_WarningKey, int] = msgspec.field(default_factory=dict)

    @classmethod
    def combine_diagnostics(cls, parts: Sequence[ScanDiagnostics]) -> ScanDiagnostics:
        """Add up the counters of `parts`, and concatenate their messages."""
        warning_counts: dict[_WarningKey, int] = Counter()
        for part in parts:
            for key in part.warning_counts:
                warning_counts[key] += part.warning_counts[key]
        messages = [message for part in parts for message in part.skipped_row_messages]
        return cls(
            skipped_rows=sum([part.skipped_rows for part in parts]),
            merged_rows=sum([part.merged_rows for part in parts]),
            skipped_row_messages=tuple(messages[:_MAX_SKIPPED_ROW_MESSAGES]),
            skipped_files=tuple([name for part in parts for name in part.skipped_files]),
            mapped_fields=tuple({field for part in parts for field in part.mapped_fields}),
            available_headers={name: None for part in parts for name in part.available_headers},
            warning_counts=warning_counts,
        )

    def count_warning(
        self, code: str, message_template: str, count: int = 1, **values: object
    ) -> None:
        """Add `count` occurrences of a warning. Calls that differ only in `count` are summed.

        Args:
            code: The `Diagnostic.code`.
            message_template: The message. `{count}` is the only placeholder: it is replaced by
                the total over all file splits, which is then also stored as `values["count"]`.
                A message without it is reported once, however often it occurs.
            count: The number of occurrences. 0 adds no warning.
            values: The JSON-compatible `Diagnostic.values`.
        """
        if count:
            key = (code, message_template, msgspec.json.encode(values))
            self.warning_counts[key] = self.warning_counts.get(key, 0) + count

    def record_skipped_row(self, format_message: Callable[[], str]) -> None:
        """Count a skipped row. Call `format_message`, which may be slow, only for the first few."""
        self.skipped_rows += 1
        if len(self.skipped_row_messages) < _MAX_SKIPPED_ROW_MESSAGES:
            self.skipped_row_messages += (format_message(),)


def build_scan_warnings(diagnostics: ScanDiagnostics) -> list[Diagnostic]:
    """Convert the counters in `diagnostics` to warnings."""
    warnings = []
    for (code, message_template, encoded_values), count in diagnostics.warning_counts.items():
        values = msgspec.json.decode(encoded_values)
        if "{count}" in message_template:
            values["count"] = count
        warnings.append(Diagnostic(code, message_template.replace("{count}", f"{count:,}"), values))
    if row_count := diagnostics.skipped_rows:
        row_errors = list(diagnostics.skipped_row_messages)
        warnings.append(
            Diagnostic(
                "invalid_rows_skipped",
                f"Skipped {format_count(row_count, 'invalid row')}, which no total includes. "
                + " ".join(row_errors),
                {"count": row_count, "errors": row_errors},
            )
        )
    if files := list(diagnostics.skipped_files):
        warnings.append(
            Diagnostic(
                "unrecognized_files_skipped",
                f"Skipped {format_count(len(files), 'file')} of no known log format: "
                f"{format_list(files)}.",
                {"count": len(files), "files": files},
            )
        )
    return warnings


@dataclass(frozen=True)
class ReadOptions:
    """The values of `--map`, `--input-format` and `--skip-bad-rows`."""

    column_map: Mapping[str, str] = field(default_factory=dict)
    input_format: str | None = None
    skip_bad_rows: bool = False
    # From the `models:` entries: the tokenizer and token scale, by lower-case model name.
    user_tokenizers: Mapping[str, tuple[TokenizerName | None, float]] = field(default_factory=dict)
    task_by: str | None = None  # The `--task-by` field, which scopes each id to its run.
    use_cache: bool = True  # False under `--no-cache`.


@dataclass
class ReadContext:
    """The state that is passed to a log reader.

    A reader may omit the fields that `requirements` does not need. It must yield the same rows
    regardless, because a locator is a row index. `requirements=None` selects all fields.
    `spans_files` marks the extraction of several files' rows in one batch.
    """

    options: ReadOptions
    requirements: ScanRequirements | None = None
    diagnostics: ScanDiagnostics = field(default_factory=ScanDiagnostics)
    spans_files: bool = False

    def __post_init__(self) -> None:
        requirements = self.requirements
        self.requires_all_fields = requirements is None
        self.requires_responses = requirements is None or any(
            isinstance(feature, ResponseFeature) for feature in requirements.features
        )
        self.requires_prompts = requirements is None or any(
            isinstance(feature, PromptFeature) or feature.requires_prompt
            for feature in requirements.features
        )
        self.requires_metadata = requirements is None or bool(
            requirements.include_all_metadata
            or requirements.metadata_fields
            or self.options.column_map
        )

    def copy_without_diagnostics(self) -> ReadContext:
        """Return a context with empty diagnostics, for another split."""
        read_context = object.__new__(ReadContext)  # `__post_init__` is slow with many features.
        read_context.__dict__ = self.__dict__ | {"diagnostics": ScanDiagnostics()}
        return read_context

    def requires_field(self, name: str) -> bool:
        """Return whether the scan may read the field `name`."""
        if self.requirements is None:
            return True
        if name.startswith(METADATA_PREFIX):
            return self.requirements.requires_metadata_field(name)
        if name == "metadata":
            return self.requires_metadata
        if name in ("params", "score_reason"):
            return self.requirements.requires_metadata_field(METADATA_PREFIX + name)
        return name != "reference"

    def require_single_file(self) -> None:
        """Raise `InputError` if `spans_files`, before a value is inferred from other rows."""
        if self.spans_files:
            raise InputError("these rows must be extracted one file at a time.")

    def report_bad_row(self, format_message: Callable[[], str]) -> None:
        """Raise `InputError` with `format_message()`, or count the row under `--skip-bad-rows`."""
        if not self.options.skip_bad_rows:
            raise InputError(f"{format_message()} Fix the row, or pass --skip-bad-rows.")
        self.diagnostics.record_skipped_row(format_message)
