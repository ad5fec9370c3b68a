"""The JSON Lines file to which a live run appends each outcome as it arrives."""

import json
import os
import shutil
import tempfile
from codecs import BOM_UTF8
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from routecli.base.atomic_write import write_atomically
from routecli.base.errors import InputError
from routecli.catalog.call_options import CallOptions
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.sources import SourceFile
from routecli.live.call_request import CallRequest, OutcomeKey
from routecli.workload.schema import CallPurpose

type OutcomeLine = dict[str, Any]

OUTCOMES_FILE_SUFFIXES = (".jsonl", ".ndjson")
# No call has a `context` with this prefix, so a replay ignores the line. It is kept for reuse.
SUPERSEDED_PREFIX = "superseded:"
# It is true on a line whose `reasoning_effort` a route set, in place of the request's own.
ROUTE_EFFORT_FIELD = "is_route_effort"
_LINE_PREFIX = b'{"id":"'
# A line with any of these fields is a workload's task, not an outcome.
_TASK_FIELDS = {"prompt", "messages", "outcomes"}


def get_route_options(line: OutcomeLine) -> CallOptions:
    """Return the options with which a route requested the outcome `line`."""
    effort = line.get("reasoning_effort") if line.get(ROUTE_EFFORT_FIELD) else None
    return CallOptions(reasoning_effort=effort)


class OutcomesFile:
    """An outcomes file, loaded into memory and indexed by task ID and `OutcomeKey`.

    `append_outcome` writes immediately. All other changes can be recomputed without API calls,
    and are written by `save_changes`.

    Attributes:
        lines: Every line, including the user's own, which have no `request_hash`.
        change_count: The number of in-memory changes since the file was loaded.
    """

    def __init__(self, path: Path, catalog: ModelCatalog) -> None:
        self.path = path
        self.lines: list[OutcomeLine] = []
        self.change_count = 0
        self._catalog = catalog
        self._saved_change_count = 0
        # Only the lines with a `request_hash` are indexed.
        self._lines_by_task: dict[str, dict[OutcomeKey, list[OutcomeLine]]] = {}
        self._load_lines()

    @property
    def task_ids(self) -> list[str]:
        return list(dict.fromkeys(map(_get_task_id, self.lines)))

    def get_outcome_key(self, line: OutcomeLine) -> OutcomeKey:
        """Return the key of `line`, which is the same whether it is active or superseded."""
        context = (line.get("context") or "").removeprefix(SUPERSEDED_PREFIX)
        model = self._catalog.resolve_model(line["model"])
        variant_key = get_route_options(line).qualify_name(model.key)
        return OutcomeKey(variant_key, line.get("purpose") or CallPurpose.ANSWER, context)

    def iter_active_outcomes(self, task_id: str) -> Iterator[tuple[OutcomeKey, OutcomeLine]]:
        """Yield the indexed lines of `task_id` that are not superseded, with their keys."""
        for key, lines in self._lines_by_task.get(task_id, {}).items():
            for line in filter(_is_active, lines):
                yield key, line

    def get_active_outcome(self, task_id: str, key: OutcomeKey) -> OutcomeLine | None:
        return next(filter(_is_active, self.get_outcomes(task_id, key)), None)

    def get_outcomes(self, task_id: str, key: OutcomeKey) -> list[OutcomeLine]:
        """Return the active and superseded lines of `task_id` under `key`."""
        return self._lines_by_task.get(task_id, {}).get(key, [])

    def reactivate_outcome(self, call: CallRequest) -> OutcomeLine | None:
        """Make a line that `call` can reuse active and return it, if there is one."""
        for line in self.get_outcomes(call.task.id, call.outcome_key):
            if call.can_reuse_outcome(line):
                self.supersede_conflicts(line)
                self.update_outcome(line, context=call.context or None)
                return line
        return None

    def supersede_outcome(self, line: OutcomeLine) -> None:
        """Supersede `line` and, if it is an answer, the verifier and judge verdicts on it."""
        key = self.get_outcome_key(line)
        self.update_outcome(line, context=SUPERSEDED_PREFIX + key.context)
        if key.purpose == CallPurpose.ANSWER:
            self._supersede_verdicts(line)

    def unindex_answer(self, line: OutcomeLine) -> None:
        """Hide the answer `line` from this run. Replays still read it, but not its verdicts."""
        self._supersede_verdicts(line)
        lines = self.get_outcomes(_get_task_id(line), self.get_outcome_key(line))
        lines[:] = [other_line for other_line in lines if other_line is not line]

    def supersede_conflicts(self, line: OutcomeLine) -> None:
        """Supersede every other active line with the task ID and the key of `line`."""
        for other_line in self.get_outcomes(_get_task_id(line), self.get_outcome_key(line)):
            if other_line is not line and _is_active(other_line):
                self.supersede_outcome(other_line)

    def update_outcome(self, line: OutcomeLine, **values: Any) -> None:
        """Set `values` in `line`, in memory. A value of None deletes the field."""
        for name, value in values.items():
            if line.get(name) == value:
                continue
            self.change_count += 1
            if value is None:
                del line[name]
            else:
                line[name] = value

    def stage_outcome(self, line: OutcomeLine) -> None:
        """Add `line` in memory only. Use this for a line that required no API call."""
        self._add_line(line)
        self.change_count += 1

    def append_outcome(self, line: OutcomeLine) -> None:
        """Add `line` as the active outcome for its key, and append it to the file."""
        self.supersede_conflicts(line)
        self._add_line(line)
        try:
            with self.path.open("ab") as file:
                file.write(_encode_line(line))
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}.") from None

    def save_changes(self) -> None:
        """Rewrite the file atomically if it has unsaved changes."""
        if self.change_count == self._saved_change_count:
            return
        with write_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            if self.path.exists():
                shutil.copymode(self.path, temporary_path)
            file.writelines(map(_encode_line, self.lines))
            file.flush()
            os.fsync(file.fileno())
        self._saved_change_count = self.change_count

    @contextmanager
    def create_snapshot(
        self, task_ids: Container[str], weights_by_id: Mapping[str, float] | None = None
    ) -> Iterator[SourceFile]:
        """Write the in-memory lines of `task_ids` to a temporary file that a replay can read.

        `weights_by_id` replaces the `weight` of the randomly sampled lines of its tasks.
        """

        def encode_weighted_line(line: OutcomeLine) -> bytes:
            weight = (weights_by_id or {}).get(_get_task_id(line))
            return _encode_line(line | {"weight": weight} if weight and "weight" in line else line)

        # The other tasks' lines become blank, so that errors cite the original line numbers.
        content = b"".join(
            encode_weighted_line(line) if _get_task_id(line) in task_ids else b"\n"
            for line in self.lines
        )
        with tempfile.TemporaryDirectory() as directory:
            snapshot_path = Path(directory, "outcomes.jsonl")
            size_bytes = snapshot_path.write_bytes(content)
            yield SourceFile(str(self.path), str(snapshot_path), size_bytes, is_explicit=True)

    def _supersede_verdicts(self, answer: OutcomeLine) -> None:
        model_key = self.get_outcome_key(answer).model_key
        for _, line in self.iter_active_outcomes(_get_task_id(answer)):
            if line.get("judged") == model_key:
                self.supersede_outcome(line)

    def _add_line(self, line: OutcomeLine) -> None:
        self.lines.append(line)
        if line.get("request_hash"):
            lines_by_key = self._lines_by_task.setdefault(_get_task_id(line), {})
            lines_by_key.setdefault(self.get_outcome_key(line), []).append(line)

    def _load_lines(self) -> None:
        """Load the file if it exists, discarding a truncated last line."""
        try:
            content = self.path.read_bytes().removeprefix(BOM_UTF8)
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}.") from None
        raw_lines = content.splitlines()
        if content and not content.endswith(b"\n"):
            self.change_count += 1  # Force a rewrite, so that appending starts on a new line.
            if _is_truncated(raw_lines[-1]):
                raw_lines.pop()
        for line_number, raw_line in enumerate(raw_lines, start=1):
            if line := _decode_line(raw_line):
                self._add_line(line)
            elif raw_line.strip():
                raise InputError(
                    f"{self.path}:{line_number}: not an outcome with an `id` and a `model`, so "
                    "the file was not modified. Correct the line, or use another file."
                )


@contextmanager
def lock_outcomes_file(path: Path) -> Iterator[None]:
    """Lock `path` against other runs. The operating system releases a killed process's lock."""
    resolved_path = path.resolve()
    lock = FileLock(resolved_path.with_name(f".{resolved_path.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another run is writing {path}. Wait for it to finish, or use another file."
        ) from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
    try:
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: the file is read-only.")
        yield
    finally:
        lock.release()


def _get_task_id(line: OutcomeLine) -> str:
    return str(line["id"])


def _is_active(line: OutcomeLine) -> bool:
    return not (line.get("context") or "").startswith(SUPERSEDED_PREFIX)


def _encode_line(line: OutcomeLine) -> bytes:
    return msgspec.json.encode(line) + b"\n"


def _decode_line(raw_line: bytes) -> OutcomeLine | None:
    """Decode `raw_line`, or return None if it is not a valid outcome."""
    try:
        line = msgspec.json.decode(raw_line, type=dict[str, Any])
    except ValueError, RecursionError:
        return None
    has_required_fields = "id" in line and isinstance(line.get("model"), str)
    return line if has_required_fields and _TASK_FIELDS.isdisjoint(line) else None


def _is_truncated(raw_line: bytes) -> bool:
    """Return whether `raw_line` is a prefix of an outcome, as a killed run may leave."""
    try:
        json.JSONDecoder().raw_decode(raw_line.decode(errors="replace"))
    except ValueError, RecursionError:
        return _LINE_PREFIX.startswith(raw_line[: len(_LINE_PREFIX)])
    return False
