"""The trace of one task for `routecli explain`, read from the same ledger as the totals."""

from operator import itemgetter
from typing import Any

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Ints, nan_to_none
from routecli.base.evidence import EvidenceLevel
from routecli.base.timestamps import format_timestamp
from routecli.policy.backend import format_route_path
from routecli.replay.ledger import Ledger
from routecli.results.explanation import CallStep, DecisionStep, TaskResult
from routecli.workload.schema import PURPOSES
from routecli.workload.tables import TaskTable


def get_task_fields(tasks: TaskTable, task_row: int) -> dict[str, Any]:
    """Return the fields that are set in `task_row` of `tasks`."""
    time_s = nan_to_none(tasks.time_s[task_row])
    fields = {
        "timestamp": None if time_s is None else format_timestamp(time_s),
        **{name: labels.get_name(task_row) for name, labels in tasks.labels.items()},
        "input_tokens": nan_to_none(tasks.input_tokens[task_row]),
        "tools": nan_to_none(tasks.tools[task_row]),
    }
    return {name: value for name, value in fields.items() if value is not None}


def build_trace_steps(ledger: Ledger, task_row: int) -> list[DecisionStep | CallStep]:
    """List the decisions and calls of `task_row` in order. `ledger` must have traced that task."""
    numbered_steps: list[tuple[int, DecisionStep | CallStep]] = [
        (sequence_number, DecisionStep(text)) for sequence_number, text in ledger.trace_messages
    ]
    for call_row in np.flatnonzero(ledger.calls.task == task_row).tolist():
        sequence_number = int(ledger.calls.sequence_number[call_row])
        numbered_steps.append((sequence_number, _build_call_step(ledger, call_row)))
    # The sort is stable, so a decision precedes the call that has the same sequence number.
    numbered_steps.sort(key=itemgetter(0))
    return [step for _, step in numbered_steps]


def build_task_result(ledger: Ledger, task_row: int) -> TaskResult:
    """Sum the calls of `task_row` in `ledger`."""
    calls = ledger.calls
    status = int(ledger.task_status[task_row])
    call_rows = np.flatnonzero(calls.task == task_row)

    model_name = None
    score = 0.0 if ledger.tasks.is_chat[task_row] else None
    cost_usd = nan_to_none(float(calls.cost_usd[call_rows].sum()))
    latency_ms = nan_to_none(calls.latency_ms[call_rows].sum() + ledger.task_wait_ms[task_row])
    if status == call_status.PENDING:
        # The next call depends on a response that is not stored, so the totals are unknown.
        score = cost_usd = latency_ms = None
    final_rows = call_rows[calls.is_final[call_rows]]
    if len(final_rows):
        model_name = ledger.models[calls.model[final_rows[0]]].name
        score = nan_to_none(calls.score[final_rows[0]])

    def get_weakest_evidence(value: float | None, call_evidence: Ints) -> str:
        if value is None:
            return EvidenceLevel.UNKNOWN.label
        level = call_evidence[call_rows].max(initial=ledger.task_evidence[task_row])
        return EvidenceLevel(int(level)).label

    return TaskResult(
        model=model_name,
        status=call_status.format_status(status),
        cost_usd=cost_usd,
        latency_ms=latency_ms,
        score=score,
        evidence={
            "cost": get_weakest_evidence(cost_usd, calls.cost_evidence),
            "quality": get_weakest_evidence(score, calls.quality_evidence),
            "latency": get_weakest_evidence(latency_ms, calls.latency_evidence),
        },
    )


def _build_call_step(ledger: Ledger, call_row: int) -> CallStep:
    calls = ledger.calls
    return CallStep(
        model=ledger.models[calls.model[call_row]].name,
        purpose=PURPOSES[calls.purpose[call_row]].value,
        reason=format_route_path(ledger.route_paths[calls.route_path_index[call_row]]),
        status=call_status.format_status(int(calls.status[call_row])),
        input_tokens=nan_to_none(calls.input_tokens[call_row]),
        cache_read_tokens=nan_to_none(calls.cache_read_tokens[call_row]),
        cache_write_tokens=nan_to_none(calls.cache_write_tokens[call_row]),
        output_tokens=nan_to_none(calls.output_tokens[call_row]),
        cost_usd=nan_to_none(calls.cost_usd[call_row]),
        lost_cache_usd=nan_to_none(calls.lost_cache_usd[call_row]),
        latency_ms=nan_to_none(calls.latency_ms[call_row]),
        cost_evidence=EvidenceLevel(calls.cost_evidence[call_row]).label,
    )
