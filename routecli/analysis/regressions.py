"""The tasks on which a policy scores below the control. Estimated scores are never listed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from routecli.analysis.task_totals import compute_task_totals
from routecli.base.arrays import Bools, Floats, Ints
from routecli.base.call_status import format_status
from routecli.base.evidence import EvidenceLevel
from routecli.replay.ledger import Ledger
from routecli.results.regressions import LabelCount, Regression, RegressionReport, ScoredAnswer
from routecli.results.report import ControlName
from routecli.workload.chat.record_text import extract_record_prompt
from routecli.workload.chat.text import extract_billable_text
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.tables import CategoricalColumn, Workload

type AnswerReader = Callable[[Ints], Mapping[int, Mapping[str, Any]]]

# A label with more values than this is an identifier, whose counts would not show a pattern.
_MAX_LABEL_VALUES = 50


@dataclass(frozen=True)
class _TaskAnswers:
    """The final answer of each task in `ledger`.

    Attributes:
        scores: The measured score, or NaN.
        call_rows: The row of the answer in `ledger.calls`, or -1 if the task failed.
        outcome_rows: The row of the answer in the workload's outcomes, or -1.
    """

    ledger: Ledger
    scores: Floats
    call_rows: Ints
    outcome_rows: Ints

    @classmethod
    def from_ledger(cls, ledger: Ledger) -> _TaskAnswers:
        score = compute_task_totals(ledger).score
        scores = np.where(score.evidence == EvidenceLevel.MEASURED, score.values, np.nan)
        final_rows = np.flatnonzero(ledger.calls.is_final)
        answered_tasks = ledger.calls.task[final_rows]
        call_rows = np.full(len(ledger.tasks), -1)
        call_rows[answered_tasks] = final_rows
        outcome_rows = np.full(len(ledger.tasks), -1)
        outcome_rows[answered_tasks] = ledger.calls.outcome_row[final_rows]
        return cls(ledger, scores, call_rows, outcome_rows)

    def build_answer(self, task_row: int, records: Mapping[int, Mapping[str, Any]]) -> ScoredAnswer:
        """Describe the answer to `task_row`, with the text in `records` (by outcome row)."""
        ledger = self.ledger
        call_row = self.call_rows[task_row]
        record = records.get(int(self.outcome_rows[task_row]), {})
        return ScoredAnswer(
            model=ledger.models[ledger.calls.model[call_row]].name if call_row >= 0 else None,
            score=float(self.scores[task_row]),
            status=format_status(int(ledger.task_status[task_row])),
            response=extract_billable_text(record.get("response")) or None,
            scored_by=extract_billable_text(record.get("scored_by")) or None,
            score_reason=extract_billable_text(record.get("score_reason")) or None,
        )


def find_regressions(
    workload: Workload,
    policy_ledger: Ledger,
    control: ControlName,
    control_ledger: Ledger,
    read_answers: AnswerReader,
    limit: int,
) -> RegressionReport:
    """Compare the measured scores of `policy_ledger` and `control_ledger` task by task.

    Args:
        workload: The workload of both ledgers.
        policy_ledger: The replay of the policy.
        control: The name of the control.
        control_ledger: The replay of the control.
        read_answers: Returns the full records of the given outcome rows.
        limit: The maximum number of regressions to list. The counts include all of them.
    """
    tasks = workload.tasks
    policy_answers = _TaskAnswers.from_ledger(policy_ledger)
    control_answers = _TaskAnswers.from_ledger(control_ledger)
    deltas = policy_answers.scores - control_answers.scores
    is_changed = _find_changed_tasks(policy_answers, control_answers) & tasks.is_chat
    is_compared = is_changed & ~np.isnan(deltas)
    is_regressed = is_compared & (deltas < 0)

    regressed_rows = np.flatnonzero(is_regressed)
    listed_rows = regressed_rows[np.argsort(deltas[regressed_rows], kind="stable")[:limit]]
    outcome_rows = np.union1d(
        policy_answers.outcome_rows[listed_rows], control_answers.outcome_rows[listed_rows]
    )
    answer_records = read_answers(outcome_rows[outcome_rows >= 0])
    task_records = dict(workload.read_records(listed_rows))
    labels = {
        field: column
        for field, column in tasks.labels.items()
        if field not in ("conversation", OVERFLOW_FIELD)
        and 1 < len(column.count_values()) <= _MAX_LABEL_VALUES
    }
    regressions = [
        Regression(
            id=task_id,
            score_delta=float(deltas[row]),
            labels={
                field: value for field, column in labels.items() if (value := column.get_name(row))
            },
            prompt=extract_record_prompt(task_records[row]) or None,
            control=control_answers.build_answer(row, answer_records),
            policy=policy_answers.build_answer(row, answer_records),
        )
        for row, task_id in zip(listed_rows.tolist(), tasks.get_ids(listed_rows), strict=True)
    ]
    return RegressionReport(
        policy=policy_ledger.name,
        control=control,
        tasks=len(tasks),
        compared_tasks=int(is_compared.sum()),
        unmeasured_tasks=int((is_changed & ~is_compared).sum()),
        regressed_tasks=len(regressed_rows),
        improved_tasks=int((is_compared & (deltas > 0)).sum()),
        by={
            field: _count_by_value(column, is_compared, is_regressed)
            for field, column in labels.items()
        },
        regressions=regressions,
    )


def _find_changed_tasks(policy: _TaskAnswers, control: _TaskAnswers) -> Bools:
    """Return a mask of the tasks whose final model or status differs between the two runs."""
    model_keys = [model.key for answers in (policy, control) for model in answers.ledger.models]

    def get_model_indices(answers: _TaskAnswers) -> Ints:
        ledger = answers.ledger
        index_by_code = np.array([model_keys.index(model.key) for model in ledger.models])
        final_models = ledger.calls.model[answers.call_rows]
        return np.where(answers.call_rows >= 0, index_by_code[final_models], -1)

    has_other_model = get_model_indices(policy) != get_model_indices(control)
    return np.asarray(has_other_model | (policy.outcome_rows != control.outcome_rows))


def _count_by_value(
    column: CategoricalColumn, is_compared: Bools, is_regressed: Bools
) -> dict[str, LabelCount]:
    """Count the compared and regressed tasks for each value of `column`."""
    compared_counts = column.take(np.flatnonzero(is_compared)).count_values()
    regressed_counts = column.take(np.flatnonzero(is_regressed)).count_values()
    values = sorted(compared_counts, key=lambda value: (-regressed_counts.get(value, 0), value))
    return {
        value: LabelCount(compared_counts[value], regressed_counts.get(value, 0))
        for value in values
    }
