"""The answers that exist before a live run, in the workload or in other outcomes files."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Ints
from routecli.base.hashing import hash_json
from routecli.catalog.rates import ServiceTier
from routecli.catalog.units import COUNT_FIELDS
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.ingest.outcome_records import read_answer_records
from routecli.ingest.sources import SourceFile
from routecli.live.outcomes_file import OutcomeLine
from routecli.live.sampling import SampledTask
from routecli.workload.schema import CallPurpose

# Replaces the settings hash in the `request_hash` of a line that only scores a recorded answer.
RECORDED_HASH_PREFIX = "logged"
_NUMERIC_FIELDS = (*COUNT_FIELDS, "cost_usd", "latency_ms", "score", "confidence")
_FIELDS_WRITTEN_IF_ZERO = ("output_tokens", "score", "confidence")


class RecordedAnswers:
    """The recorded answers to the sampled tasks, read on first use as outcomes-file lines."""

    def __init__(
        self,
        outcome_index: OutcomeIndex,
        outcome_files: Sequence[SourceFile],
        tasks_by_row: dict[int, SampledTask],
    ) -> None:
        self._outcome_index = outcome_index
        self._outcome_files = outcome_files
        self._tasks_by_row = tasks_by_row
        self._outcomes = outcome_index.workload.outcomes

    def get_answer(self, task: SampledTask, model_key: str) -> OutcomeLine | None:
        return self._answers.get((task.row, model_key))

    def get_recorded_model_key(self, task: SampledTask) -> str | None:
        """Return the model that served `task`, or else the first model with an outcome for it."""
        model_code = self._outcome_index.reference_call_models.codes[task.row]
        return self._outcome_index.logged_models[model_code].key if model_code >= 0 else None

    @cached_property
    def _answers(self) -> dict[tuple[int, str], OutcomeLine]:
        """The answers that have a `response`, by task row and model key."""
        outcomes = self._outcomes
        records = read_answer_records(
            self._outcome_index.workload,
            self._outcome_files,
            self._outcome_index.catalog,
            self._find_answer_rows(),
        )
        answers = {}
        for outcome_row, record in records.items():
            task = self._tasks_by_row[int(outcomes.task[outcome_row])]
            model_key = self._outcome_index.logged_models[outcomes.model.codes[outcome_row]].key
            if record.get("response") is not None:
                answers[task.row, model_key] = self._build_line(task, outcome_row, record)
        return answers

    def _find_answer_rows(self) -> Ints:
        """Return the outcome rows of the sampled tasks' successful answers.

        A later row takes precedence, so the recorded calls are sorted last, as in a replay.
        """
        outcomes = self._outcomes
        rows = np.flatnonzero(
            outcomes.has_purpose(CallPurpose.ANSWER)
            & (outcomes.status == call_status.OK)
            & np.isin(outcomes.task, list(self._tasks_by_row))
            & (outcomes.model.codes >= 0)
            & (outcomes.context.codes < 0)
        )
        return rows[np.argsort(outcomes.is_recorded[rows], kind="stable")]

    def _build_line(
        self, task: SampledTask, outcome_row: int, record: dict[str, Any]
    ) -> OutcomeLine:
        """Combine the parsed values at `outcome_row` with the response text in `record`."""
        outcomes = self._outcomes
        line: OutcomeLine = {"id": task.id, "model": outcomes.model.get_name(outcome_row)}
        for name in _NUMERIC_FIELDS:
            value = float(getattr(outcomes, name)[outcome_row])
            if value > 0 or (value == 0 and name in _FIELDS_WRITTEN_IF_ZERO):
                line[name] = value
        if effort := outcomes.reasoning_effort.get_name(outcome_row):
            line["reasoning_effort"] = effort
        if tier := outcomes.tier[outcome_row]:
            line["service_tier"] = ServiceTier(tier).name.lower()
        if record.get("finish_reason") is not None:
            line["finish_reason"] = record["finish_reason"]
        line["response"] = record["response"]
        response_hash = hash_json(record["response"])
        line["request_hash"] = f"{RECORDED_HASH_PREFIX}-{task.content_hash}-{response_hash}"
        return line
