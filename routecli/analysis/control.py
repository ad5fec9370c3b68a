"""The control: the run against which a policy's cost, quality and failures are judged."""

from typing import NamedTuple, Self

import msgspec

from routecli.base.arrays import has_any
from routecli.replay.engine import ReplayEngine
from routecli.replay.ledger import Ledger
from routecli.results.report import ControlName, Interval, Report, RunSummary
from routecli.workload.tables import TaskTable

ZERO_TOLERANCE = 1e-9
CONTROL_LABELS = {"recorded": "recorded run", "baseline": "baseline"}


def choose_control(baseline_option: str | None, tasks: TaskTable) -> ControlName:
    """Return `recorded` if `tasks` name their models, unless `--baseline` is `baseline_option`.

    The `baseline` key of a policy file sets the baseline model, but does not make it the control.
    """
    has_recorded_models = has_any(tasks.get_label_column("model").codes >= 0)
    return "recorded" if has_recorded_models and not baseline_option else "baseline"


def run_control(engine: ReplayEngine, control: ControlName) -> Ledger | None:
    """Replay the run that `control` names. Return None if `engine` has no such run."""
    return engine.run_recorded() if control == "recorded" else engine.run_baseline()


class MetricEstimate(NamedTuple):
    """A value with its 95% confidence interval and its one-sided 95% bounds."""

    value: float | None
    interval: Interval | None = None
    bounds: Interval | None = None


class RunComparison(msgspec.Struct, frozen=True):
    """The differences of `run` from `reference`, which is the recorded run or the baseline."""

    run: RunSummary
    reference: RunSummary | None
    reference_name: ControlName

    @classmethod
    def from_report(
        cls, run: RunSummary, report: Report, reference_name: ControlName | None = None
    ) -> Self:
        """Compare `run` with the run `reference_name` of `report`, by default its control."""
        reference_name = reference_name or report.control
        reference = report.recorded if reference_name == "recorded" else report.baseline
        return cls(run, reference, reference_name)

    @property
    def compared_runs(self) -> list[RunSummary]:
        return [self.run, self.reference] if self.reference else [self.run]

    @property
    def saving(self) -> MetricEstimate:
        """The saving on this workload. It has no interval or bounds unless a cost is estimated."""
        run = self.run
        saving = MetricEstimate(run.saving, run.saving_interval, run.saving_bounds)
        if self.reference_name == "recorded":
            saving = MetricEstimate(
                run.saving_vs_recorded,
                run.saving_vs_recorded_interval,
                run.saving_vs_recorded_bounds,
            )
        is_estimated = any(run.cost_interval_usd for run in self.compared_runs)
        return saving if is_estimated else MetricEstimate(saving.value)

    @property
    def quality_delta(self) -> MetricEstimate:
        run = self.run
        if self.reference_name == "recorded":
            return MetricEstimate(
                run.quality_delta_vs_recorded,
                run.quality_delta_vs_recorded_interval,
                run.quality_delta_vs_recorded_bounds,
            )
        return MetricEstimate(
            run.quality_delta, run.quality_delta_interval, run.quality_delta_bounds
        )

    @property
    def is_quality_measured(self) -> bool:
        if self.reference_name == "recorded":
            return self.run.quality_delta_vs_recorded_evidence == "measured"
        return self.run.quality_delta_evidence == "measured"

    @property
    def has_carried_over_tokens(self) -> bool:
        return any(run.carried_over_share for run in self.compared_runs)

    @property
    def is_saving_shown(self) -> bool:
        """Whether the saving is positive: as measured, or else at its lower bound."""
        value, _, bounds = self.saving
        if value is None or self.has_carried_over_tokens:
            return False
        return (bounds[0] if bounds else value) > ZERO_TOLERANCE

    @property
    def reference_failure_count(self) -> int:
        return self.reference.failed_tasks if self.reference else 0
