"""The tables of gate results and of the `--against` diff."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_count,
    format_duration,
    format_percent,
    format_score_delta,
    format_usd,
)
from routecli.render.document import TextTable, drop_empty_columns
from routecli.render.views.sample_plans import describe_sample_plan
from routecli.results.gates import RECORDED_REFERENCE, GateResult, PolicyDiff, ResultDiff
from routecli.results.hypothesis_tests import TestResult

# In display order.
STATUS_LABELS = {
    TestResult.FAIL: "FAILED",
    TestResult.INCONCLUSIVE: "INCONCLUSIVE",
    TestResult.PASS: "passed",
}
_DIFF_METRIC_LABELS = ("cost", "quality", "p95 latency", "failed tasks")


class _GateFormat(NamedTuple):
    """The display format of a gate's limit and actual value."""

    scale: int
    template: str
    min_decimals: int


_GATE_FORMATS = {
    "max-cost": _GateFormat(scale=1, template="${}", min_decimals=2),
    "min-saving": _GateFormat(scale=100, template="{}%", min_decimals=1),
    "max-quality-drop": _GateFormat(scale=100, template="{} points", min_decimals=1),
    "max-p95-ms": _GateFormat(scale=1, template="{} ms", min_decimals=0),
}
_MAX_DECIMALS = 8


def format_gates_headline(gates: Sequence[GateResult]) -> str:
    """State how many of `gates` failed, and how many are inconclusive."""
    counts = Counter(gate.status for gate in gates)
    failed_count = counts[TestResult.FAIL]
    inconclusive_count = counts[TestResult.INCONCLUSIVE]
    total_text = format_count(len(gates), "gate")
    inconclusive_text = f"{'is' if inconclusive_count == 1 else 'are'} inconclusive"
    if failed_count:
        headline = f"{failed_count:,} of {total_text} failed"
        if inconclusive_count:
            headline += f", and {inconclusive_count:,} {inconclusive_text}"
        return headline
    if inconclusive_count:
        return f"{inconclusive_count:,} of {total_text} {inconclusive_text}"
    return "The gate passed" if len(gates) == 1 else f"All {len(gates):,} gates passed"


def build_gates_table(gates: Sequence[GateResult]) -> TextTable:
    """Tabulate `gates` with the failures first, so that truncation does not hide them."""
    statuses = list(STATUS_LABELS)
    gates = sorted(gates, key=lambda gate: statuses.index(gate.status))
    rows = [
        [STATUS_LABELS[gate.status], gate.name, gate.run, *_format_values(gate)] for gate in gates
    ]
    notes = [
        f"{gate.run}: {explanation}" for gate in gates if (explanation := _explain_result(gate))
    ]
    for gate in gates:
        if gate.against:
            reference = "the recorded run" if gate.against == RECORDED_REFERENCE else gate.against
            notes.append(f"{gate.name} is measured against {reference}.")
    if any(gate.bounds for gate in gates):
        notes.append("An estimate passes only if both one-sided 95% bounds are within the limit.")
    table = TextTable(
        format_gates_headline(gates),
        ["result", "gate", "run", "limit", "actual", "bounds"],
        rows,
        notes=list(dict.fromkeys(notes)),
        text_columns=(0, 1, 2),
    )
    return drop_empty_columns(table, [""])


def format_gate_result(gate: GateResult) -> str:
    """Format `gate` as one line for stderr."""
    limit_text, actual_text, bounds_text = _format_values(gate)
    if bounds_text:
        actual_text += f" (bounds {bounds_text})"
    status = STATUS_LABELS[gate.status].lower()
    line = f"gate {status}: {gate.name} for {gate.run}: limit {limit_text}, actual {actual_text}."
    return f"{line} {_explain_result(gate)}".rstrip()


def describe_policy_diff(diff: PolicyDiff) -> str:
    """State that the policy of `diff` was added or removed, or which of its metrics changed."""
    if not diff.now:
        return f"{diff.name} was removed."
    if not diff.earlier:
        return f"{diff.name} is new, and costs {format_usd(diff.now.cost_usd)}."
    cells = _build_diff_row(diff)[1:]
    changes = [
        f"{label} {' '.join(cell.split())}"
        for label, cell in zip(_DIFF_METRIC_LABELS, cells, strict=True)
        if "→" in cell
    ]
    return f"{diff.name} changed: {', '.join(changes) or 'by less than the displayed precision'}."


def build_diff_table(diff: ResultDiff) -> TextTable:
    """Tabulate the earlier and current metrics of each policy in `diff`, changed ones first."""
    policy_diffs = sorted(diff.policies, key=lambda policy: policy.earlier == policy.now)
    is_unchanged = all(policy.earlier == policy.now for policy in policy_diffs)
    table = TextTable(
        "Since the earlier run",
        ["policy", "cost", "quality", "p95", "failed"],
        [_build_diff_row(policy_diff) for policy_diff in policy_diffs],
        notes=["No metric has changed."] if is_unchanged else [],
    )
    return drop_empty_columns(table, (UNKNOWN_TEXT, "0"))


def _explain_result(gate: GateResult) -> str:
    """Return the objection to `gate` and the sample that would decide it, or an empty string."""
    sentences = [gate.objection] if gate.objection else []
    if gate.sample_plan:
        if not gate.objection:
            sentences.append(f"The bounds of {gate.name} contain the limit.")
        sentences.append(describe_sample_plan(gate.sample_plan))
    return " ".join(sentences)


def _format_values(gate: GateResult) -> tuple[str, str, str]:
    """Format the limit, the actual value and the bounds of `gate` with the same decimals."""
    gate_format = _GATE_FORMATS[gate.name]
    scale = gate_format.scale
    decimals = max(
        _choose_decimals(gate.limit * scale, value and value * scale, gate_format.min_decimals)
        for value in gate.bounds or [gate.actual]
    )

    def format_number(value: float) -> str:
        rounded = round(value * scale, decimals) + 0.0  # Adding 0.0 converts -0.0 to 0.0.
        return f"{rounded:,.{decimals}f}"

    def format_value(value: float | None) -> str:
        return UNKNOWN_TEXT if value is None else gate_format.template.format(format_number(value))

    bounds_text = " to ".join(map(format_number, gate.bounds or ()))
    return format_value(gate.limit), format_value(gate.actual), bounds_text


def _choose_decimals(limit: float, actual: float | None, min_decimals: int) -> int:
    """Return the fewest decimals that show `limit` exactly and separate `actual` from it and 0."""
    for decimals in range(min_decimals, _MAX_DECIMALS):
        if not _is_exact(limit, decimals):
            continue
        if actual is None or _is_exact(actual, decimals):
            return decimals
        if round(actual, decimals) not in (0, round(limit, decimals)):
            return decimals
    return _MAX_DECIMALS


def _is_exact(value: float, decimals: int) -> bool:
    return round(value, decimals) == round(value, _MAX_DECIMALS)


def _build_diff_row(diff: PolicyDiff) -> list[str]:
    """Return the cells of one policy. An added or removed policy shows its only set of metrics."""
    label = diff.name
    if not diff.earlier:
        label += " (new)"
    elif not diff.now:
        label += " (removed)"
    old = diff.earlier or diff.now
    new = diff.now or diff.earlier
    assert old and new
    return [
        label,
        _format_change(old.cost_usd, new.cost_usd, format_usd, _format_relative_change),
        _format_change(old.quality, new.quality, format_percent, _format_score_change),
        _format_change(old.p95_ms, new.p95_ms, format_duration, _format_relative_change),
        _format_change(old.failed_tasks, new.failed_tasks, "{:,}".format),
    ]


def _format_change(
    old: float | None,
    new: float | None,
    format_value: Callable[[float | None], str],
    format_difference: Callable[[float, float], str] | None = None,
) -> str:
    """Format `old → new` and their difference, or one value if both format identically."""
    old_text = format_value(old)
    new_text = format_value(new)
    if old_text == new_text:
        return new_text
    text = f"{old_text} → {new_text}"
    if format_difference is None or old is None or new is None:
        return text
    difference = format_difference(old, new)
    return f"{text}\n({difference})" if difference else text


def _format_relative_change(old: float, new: float) -> str:
    if not old:
        return ""
    sign = "+" if new > old else ""
    return sign + format_percent(new / old - 1)


def _format_score_change(old: float, new: float) -> str:
    return format_score_delta(new - old)
