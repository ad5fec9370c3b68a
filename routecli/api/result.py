"""The result of a replay, with its DataFrame views and its output files."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
lazy import pandas as pd

from routecli.analysis.breakdowns import parse_breakdown_field
from routecli.api.options import PathName
from routecli.api.run_context import RunContext
from routecli.base.atomic_write import write_atomically, write_directory_atomically
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.ingest.executors import LocalExecutor
from routecli.ingest.sample_metadata import scan_metadata
lazy from routecli.api.ledger_file import build_ledger_frame
lazy from routecli.render.formats.dispatch import encode_report, render_report
lazy from routecli.render.formats.report_directory import (
    get_report_directory_name,
    render_report_files,
)
lazy from routecli.results.live import LiveRunResult
lazy from routecli.results.report import Report, RunSummary


@dataclass(frozen=True, repr=False)
class Result:
    """The result of `simulate`, `compare`, `report` or `find_policy`.

    Attributes:
        figures: The full report, with the structure of the JSON output.
        context: The policies, workload and options that the report was computed from.
        receipt: The API calls and the spend of a live run.
    """

    figures: Report
    context: RunContext
    receipt: LiveRunResult | None = None

    @property
    def verdict(self) -> str:
        """The summary paragraph of the report."""
        return " ".join(self.figures.verdict)

    @property
    def warnings(self) -> list[str]:
        """The message of each warning."""
        return self.figures.warnings

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings, each with a stable `code` and its `values`."""
        return self.figures.diagnostics

    @property
    def passed(self) -> bool:
        """Whether every gate passed. `figures.gates` has the individual results."""
        return all(gate.passed for gate in self.figures.gates)

    @property
    def summary(self) -> pd.DataFrame:
        """One row per policy, then `baseline` and `recorded`. An unknown value is NaN."""
        rows = {label: _flatten_run(run) for label, run in self._runs_by_label.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")

    @property
    def models(self) -> pd.DataFrame:
        """Calls, tokens and cost, indexed by run and model."""
        groups_by_run = {label: run.models for label, run in self._runs_by_label.items()}
        return _build_group_frame(groups_by_run, "model")

    def by(self, field: str) -> pd.DataFrame:
        """Return tasks, cost, quality and latency by run and by `field`, one of the `by` option."""
        field_name = parse_breakdown_field(field)
        if field_name not in self.context.group_by_fields:
            raise InputError(f"this result has no breakdown by {field!r}. Rerun with by={field!r}.")
        groups_by_run = {label: run.by[field_name] for label, run in self._runs_by_label.items()}
        return _build_group_frame(groups_by_run, field_name)

    def ledger(self) -> pd.DataFrame:
        """Return one row per model call of each policy, with its reason, labels and metadata.

        Neither the ledgers nor unused metadata are retained, so this reads the logs and replays
        the workload again.
        """
        workload = self.context.workload
        labels = dict(workload.tasks.labels)
        with suppress(InputError):  # If the logs are gone, the retained labels are still valid.
            executor = LocalExecutor(self.context.options.get("workers"))
            labels = scan_metadata(workload, self.context.catalog, executor) | labels
        engine = self.context.engine
        policies = self.context.policies
        ledgers = map(engine.run_policy, policies) if policies else [engine.run_recorded()]
        frames = [build_ledger_frame(ledger, labels) for ledger in ledgers if ledger]
        return pd.concat(frames, ignore_index=True)

    def render(self, output_format: str = "json") -> str:
        """Return the text that the command line prints for `--format output_format`."""
        return render_report(self.figures, output_format)

    def save(self, folder: PathName) -> Path:
        """Write every format and chart to a dated subdirectory of `folder`, and return its path."""
        return save_report_directory(self, Path(folder))

    def __repr__(self) -> str:
        return self.render("table")

    @property
    def _runs_by_label(self) -> dict[str, RunSummary]:
        """The policies by name, then the baseline and recorded runs."""
        runs = {run.name: run for run in self.figures.policies}
        reference_runs = {"baseline": self.figures.baseline, "recorded": self.figures.recorded}
        for role, run in reference_runs.items():
            if run:
                label = f"({role})" if role in runs else role  # A policy can have this name.
                runs[label] = run
        return runs


def save_report_file(result: Result, path: Path, output_format: str) -> None:
    """Write `result` to `path` in `output_format`."""
    result.context.validate_output_path(path)
    content = encode_report(result.figures, output_format)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def save_report_directory(result: Result, parent: Path, only_format: str | None = None) -> Path:
    """Write `result` to a dated subdirectory of `parent`, and return that directory.

    Every format is written, unless `only_format` selects one.
    """
    directory = parent / get_report_directory_name(result.figures)
    files = render_report_files(result.figures, only_format)
    for name in files:
        result.context.validate_output_path(directory / name)
    write_directory_atomically(directory, files)
    return directory


def _build_group_frame(
    groups_by_run: Mapping[str, Mapping[str, msgspec.Struct]], index_name: str
) -> pd.DataFrame:
    """Build a DataFrame with one row per run and group, indexed by `run` and `index_name`."""
    rows = []
    for run_label, groups in groups_by_run.items():
        for group_name, metrics in groups.items():
            values = _replace_none_with_nan(msgspec.structs.asdict(metrics))
            rows.append({"run": run_label, index_name: group_name, **values})
    return pd.DataFrame(rows).set_index(["run", index_name])


def _flatten_run(run: RunSummary) -> dict[str, Any]:
    """Convert `run` to scalar columns, omitting its lists and mappings."""
    row: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(run).items():
        if "_interval" in name:
            low, high = value or (None, None)
            row[name.replace("interval", "low")] = low
            row[name.replace("interval", "high")] = high
        elif name == "latency_ms":
            for percentile in ("p50", "p95", "p99"):
                row[f"{percentile}_ms"] = getattr(value, percentile) if value else None
        elif name == "evidence":
            for metric in ("cost", "quality", "latency"):
                row[f"{metric}_evidence"] = getattr(value, metric)
        elif name != "pipelines" and not isinstance(value, list | dict):
            row[name] = value
    return _replace_none_with_nan(row)


def _replace_none_with_nan(row: dict[str, Any]) -> dict[str, Any]:
    return {name: math.nan if value is None else value for name, value in row.items()}
