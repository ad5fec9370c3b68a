"""Comparison of a report with a previous JSON result on the same workload (`--against`)."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list
from routecli.results.gates import PolicyDiff, ResultDiff, RunMetrics
from routecli.results.report import SCHEMA_VERSION, ModelPrice, Report, RunSummary, WorkloadSummary

_REGENERATION_HINT = "Create the file with `--format json` or `-o earlier.json`."
_MAX_LISTED_INPUTS = 3


def read_saved_report(path: Path, label: str) -> Report:
    """Read the JSON report at `path`. An error message starts with `label`."""
    try:
        report = msgspec.convert(json.loads(path.read_bytes()), Report)
    except OSError as error:
        raise InputError(f"{label}: {error.strerror}.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"{label}: not a routecli result ({error}). {_REGENERATION_HINT}"
        ) from None
    if report.schema != SCHEMA_VERSION:
        raise InputError(
            f"{label}: `schema` is {report.schema}, but this version of routecli "
            f"reads schema {SCHEMA_VERSION}. {_REGENERATION_HINT}"
        )
    return report


@dataclass(frozen=True)
class PreviousResult:
    """A report that was read from the JSON file at `path`."""

    path: Path
    report: Report

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the report at `path`. Raise `InputError` if it is invalid or has another schema."""
        return cls(path, read_saved_report(path, label=f"--against {path}"))

    def compute_diff(self, current_report: Report) -> ResultDiff:
        """Pair the previous policies with those of `current_report` by name.

        If each report has exactly one policy, the two are paired regardless of their names.
        """
        self._validate_same_workload(current_report.workload)
        previous_runs = {run.name: run for run in self.report.policies}
        current_runs = {run.name: run for run in current_report.policies}
        if not previous_runs and not current_runs:
            raise InputError(f"--against {self.path}: neither result has a policy to compare.")
        if len(previous_runs) == len(current_runs) == 1:
            previous_runs = {current_report.policies[0].name: self.report.policies[0]}
        policy_diffs = [
            PolicyDiff(
                name=name,
                earlier=_extract_metrics(previous_runs.get(name)),
                now=_extract_metrics(current_runs.get(name)),
            )
            for name in current_runs | previous_runs
        ]
        return ResultDiff(str(self.path), policy_diffs)

    def iter_warnings(self, current_report: Report) -> Iterator[Diagnostic]:
        """Yield one warning if `current_report` uses other prices than the previous report."""
        previous_prices = self.report.prices
        current_prices = current_report.prices
        repriced_models = [
            name
            for name, price in current_prices.models.items()
            if _get_rates(price) != _get_rates(previous_prices.models.get(name, price))
        ]
        if repriced_models or previous_prices.fixed_at != current_prices.fixed_at:
            cause = format_list(repriced_models) or "--prices-at"
            yield Diagnostic(
                "prices_changed",
                f"--against {self.path}: prices have changed ({cause}), so the cost difference "
                "is not due to the policy alone.",
                {"path": str(self.path), "models": repriced_models},
            )

    def _validate_same_workload(self, current: WorkloadSummary) -> None:
        """Raise `InputError` unless `current` has the fingerprint of the previous workload."""
        previous = self.report.workload
        if previous.fingerprint == current.fingerprint:
            return
        content_note = ", with different content" if previous.tasks == current.tasks else ""
        raise InputError(
            f"--against {self.path}: the workloads differ, so the policies are not comparable. "
            f"The previous run had {_format_workload(previous)}, and this run has "
            f"{_format_workload(current)}{content_note}. Rerun the previous policy on this "
            "workload."
        )


def _get_rates(price: ModelPrice) -> tuple[float, float]:
    return price.input_usd_per_mtok, price.output_usd_per_mtok


def _format_workload(workload: WorkloadSummary) -> str:
    inputs_text = format_list(workload.inputs, _MAX_LISTED_INPUTS)
    return f"{format_count(workload.tasks, 'task')} from {inputs_text}"


def _extract_metrics(run: RunSummary | None) -> RunMetrics | None:
    """Return the compared metrics of `run`, or None if there is no run."""
    if run is None:
        return None
    return RunMetrics(
        cost_usd=run.cost_usd,
        quality=run.quality,
        p95_ms=run.latency_ms.p95 if run.latency_ms else None,
        failed_tasks=run.failed_tasks,
    )
