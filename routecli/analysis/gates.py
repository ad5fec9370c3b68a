"""Evaluation of CI gates.

A gate on a measured value compares that value, and a gate on an estimate compares its one-sided
95% bounds. Missing evidence makes a gate inconclusive, which is not a pass.
"""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import msgspec

from routecli.analysis.control import CONTROL_LABELS, MetricEstimate, RunComparison
from routecli.analysis.gate_thresholds import GateThresholds
from routecli.analysis.missing_data import list_named_models
from routecli.base.formatting import format_count, format_list
from routecli.results.gates import RECORDED_REFERENCE, GateName, GateResult
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import MetricName, MissingMetricName, Report, RunSummary

_TOLERANCE = 1e-9
# The warning codes that mean a total omits tasks, and what each one omits.
_OMISSIONS_BY_WARNING_CODE = {
    "unpriced_tasks_skipped": "unpriced task",
    "invalid_rows_skipped": "invalid row",
}
_MISSING_RATE_CODES = ("unknown_tier_rate", "unknown_unit_rate")


def evaluate_gates(
    thresholds: GateThresholds, report: Report, skipped_policy_names: Sequence[str] = ()
) -> list[GateResult]:
    """Evaluate `thresholds` on each policy of `report`, or on the recorded run if it has none.

    Every gate is inconclusive for `skipped_policy_names`, which could not be replayed.
    """
    runs = report.policies
    if not runs and not skipped_policy_names and report.recorded:
        runs = [report.recorded]
    gates = [
        gate for run in runs for gate in _GateEvaluator(run, report).evaluate_thresholds(thresholds)
    ]
    for policy_name in skipped_policy_names:
        gates += _iter_skipped_policy_gates(thresholds, policy_name)
    return gates


def _iter_skipped_policy_gates(thresholds: GateThresholds, name: str) -> Iterator[GateResult]:
    """Yield an inconclusive result for the policy `name` on each gate of `thresholds`."""
    for field_name, limit in thresholds.model_dump(exclude_none=True).items():
        yield GateResult(
            name=cast(GateName, field_name.replace("_", "-")),
            run=name,
            limit=limit,
            actual=None,
            passed=False,
            objection="The policy cannot be replayed on this workload.",
            status=TestResult.INCONCLUSIVE,
        )


class _GateEvaluator(msgspec.Struct, frozen=True):
    """Evaluates the gates of one run in a report."""

    run: RunSummary
    report: Report

    def evaluate_thresholds(self, thresholds: GateThresholds) -> Iterator[GateResult]:
        """Yield a result for each gate that is set in `thresholds`."""
        run = self.run
        if thresholds.max_cost is not None:
            cost = MetricEstimate(run.cost_usd, bounds=run.cost_bounds_usd)
            objection = self._find_cost_objection(cost, [run])
            yield self._build_result("max-cost", thresholds.max_cost, cost, objection)
        if thresholds.min_saving is not None:
            yield self._evaluate_saving(thresholds.min_saving)
        if thresholds.max_quality_drop is not None:
            yield self._evaluate_quality_drop(thresholds.max_quality_drop)
        if thresholds.max_p95_ms is not None:
            p95_ms = run.latency_ms.p95 if run.latency_ms else None
            objection = _describe_unknown_metric("latency", [run]) if p95_ms is None else None
            latency = MetricEstimate(p95_ms, bounds=run.p95_bounds_ms)
            yield self._build_result("max-p95-ms", thresholds.max_p95_ms, latency, objection)

    def _evaluate_saving(self, limit: float) -> GateResult:
        """Compare the saving against the recorded run if it is priced, else the baseline."""
        recorded = self.report.recorded
        uses_recorded = recorded and recorded is not self.run and recorded.cost_usd is not None
        comparison = RunComparison.from_report(
            self.run, self.report, "recorded" if uses_recorded else "baseline"
        )
        objection = self._find_cost_objection(comparison.saving, comparison.compared_runs)
        return self._build_result(
            "min-saving", limit, comparison.saving, objection, comparison.reference
        )

    def _evaluate_quality_drop(self, limit: float) -> GateResult:
        """Compare quality with the control. The recorded run is compared with the baseline."""
        is_recorded = self.run is self.report.recorded
        comparison = RunComparison.from_report(
            self.run, self.report, "baseline" if is_recorded else None
        )
        delta, _, delta_bounds = comparison.quality_delta
        # Subtraction, unlike negation, does not produce -0.0.
        drop = None if delta is None else 0.0 - delta
        drop_bounds = None
        objection = None
        if delta is None and comparison.reference_name == "recorded":
            objection = "The new or the recorded answers of the changed tasks are not scored."
        elif delta is None:
            objection = _describe_unknown_metric("quality", comparison.compared_runs)
        elif not comparison.is_quality_measured:
            if delta_bounds:
                drop_bounds = (0.0 - delta_bounds[1], 0.0 - delta_bounds[0])
            else:
                objection = "Quality is based on assumed scores, whose error is unknown."
        estimate = MetricEstimate(drop, bounds=drop_bounds)
        return self._build_result(
            "max-quality-drop", limit, estimate, objection, comparison.reference
        )

    def _build_result(
        self,
        name: GateName,
        limit: float,
        estimate: MetricEstimate,
        objection: str | None,
        reference: RunSummary | None = None,
    ) -> GateResult:
        """Compare `estimate` with `limit`, unless `objection` says why it is not evidence."""
        if failure_objection := self._describe_excess_failures():
            status = TestResult.FAIL
            objection = failure_objection
        elif objection or estimate.value is None:
            status = TestResult.INCONCLUSIVE
        else:
            status = _decide_gate(name, estimate.bounds or [estimate.value], limit)
        reference_name = None
        if reference:
            is_recorded = reference is self.report.recorded
            reference_name = RECORDED_REFERENCE if is_recorded else reference.name
        return GateResult(
            name=name,
            run=self.run.name,
            limit=limit,
            actual=estimate.value,
            passed=status is TestResult.PASS,
            against=reference_name,
            objection=objection,
            status=status,
            bounds=estimate.bounds,
        )

    def _describe_excess_failures(self) -> str | None:
        """Return an objection if the run fails more tasks than the control.

        Failed tasks lower both cost and latency, so they must not help a run to pass.
        """
        control_count = RunComparison.from_report(self.run, self.report).reference_failure_count
        if self.run is self.report.recorded or self.run.failed_tasks <= control_count:
            return None
        control_label = CONTROL_LABELS[self.report.control]
        return (
            f"The policy fails {format_count(self.run.failed_tasks, 'task')}, and the "
            f"{control_label} fails {control_count:,}."
        )

    def _find_cost_objection(
        self, estimate: MetricEstimate, runs: Sequence[RunSummary]
    ) -> str | None:
        """Return why `estimate`, which is derived from the costs of `runs`, cannot be gated."""
        if estimate.value is None:
            return _describe_unknown_metric("cost", runs)
        if any(run.carried_over_share for run in runs):
            model_names = _list_models_missing_metric(MissingMetricName.TOKENS, runs)
            return (
                f"Token counts for {format_list(model_names)} are carried over from the recorded "
                "model. Measure them, or set the model's `assume` ratios."
            )
        if omission := describe_cost_omission(self.report, runs):
            return omission
        # The mean cost of other models' tasks is imputed for these calls, and does not bound them.
        if any(model.cost_usd is None for run in runs for model in run.models.values()):
            return _describe_unknown_metric("cost", runs)
        return None


def describe_cost_omission(report: Report, runs: Sequence[RunSummary]) -> str | None:
    """Return the tasks or the rate that the costs of `runs` omit, by the warnings of `report`."""
    for diagnostic in report.diagnostics:
        values = diagnostic.values
        if noun := _OMISSIONS_BY_WARNING_CODE.get(diagnostic.code):
            return f"The total omits {format_count(values['count'], noun)}."
        if diagnostic.code in _MISSING_RATE_CODES and any(
            values["model"] in run.models for run in runs
        ):
            subjects = values.get("fields") or [f"the {values['service_tier']!r} tier"]
            return f"{values['model']} has no rate for {format_list(subjects)}."
    return None


def _describe_unknown_metric(metric: MetricName, runs: Sequence[RunSummary]) -> str:
    """Return the objection for a `metric` that `runs` leave unknown."""
    model_names = _list_models_missing_metric(MissingMetricName(metric), runs)
    if not model_names:
        return f"There is no reference {metric} to compare with."
    return f"{metric.capitalize()} is unknown for {format_list(model_names)}."


def _list_models_missing_metric(metric: MissingMetricName, runs: Sequence[RunSummary]) -> list[str]:
    return list_named_models(gap for run in runs for gap in run.gaps if gap.figure == metric)


def _decide_gate(name: GateName, values: Sequence[float], limit: float) -> TestResult:
    """Pass if all of `values` satisfy the `limit` of the gate `name`, and fail if none does."""
    is_within_limit = [_is_within_limit(name, value, limit) for value in values]
    if all(is_within_limit):
        return TestResult.PASS
    return TestResult.INCONCLUSIVE if any(is_within_limit) else TestResult.FAIL


def _is_within_limit(name: GateName, value: float, limit: float) -> bool:
    """Return whether `value` satisfies the inclusive `limit` of the gate `name`."""
    if math.isclose(value, limit, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE):
        return True
    return value > limit if name == "min-saving" else value < limit
