"""Reconciliation of the outcomes that a run requires with those in the outcomes file."""

from collections import defaultdict
from collections.abc import Container, Iterator

import numpy as np
import pyarrow as pa

from routecli.catalog.model import ModelInfo
from routecli.live.call_request import CallRequest, OutcomeKey
from routecli.live.grading.scorer import Scorer
from routecli.live.options import Live
from routecli.live.outcomes_file import ROUTE_EFFORT_FIELD, OutcomeLine
from routecli.live.output_limit import OutputLimit
from routecli.live.recorded_answers import RECORDED_HASH_PREFIX
from routecli.live.required_outcomes import OutcomeRequirement, OutcomeRequirements
from routecli.live.sampling import SampledTask, SampleWeights, TaskSample, read_sendable_tasks
from routecli.policy.endpoint import Endpoint, EndpointRegistry
from routecli.policy.offered_options import get_variant_key
from routecli.workload.chat.text import extract_billable_text
from routecli.workload.schema import CallPurpose, CallRecord
from routecli.workload.tables import Workload
from routecli.workload.task_features import describe_tasks


class OutcomeTracker:
    """Finds the calls that are missing for `requirements`, and stores their outcomes."""

    def __init__(
        self,
        workload: Workload,
        sample: TaskSample,
        tasks: list[SampledTask],
        scorer: Scorer,
        endpoints: EndpointRegistry,
        options: Live,
        population: str,
    ) -> None:
        """Track the outcomes of `tasks`, which are those of `sample` in its order.

        `population` is the canonical --where filter of `workload`, or "" if there is none.
        """
        self.requirements: OutcomeRequirements = {}
        self.task_count = len(tasks)  # The number of `tasks`, from the first, that are in use.
        self._workload = workload
        self._sample = sample
        self._tasks = tasks
        self._scorer = scorer
        self._endpoints = endpoints
        self._options = options
        self._population = population or None
        self._features_by_row = dict(
            zip(sample.rows.tolist(), describe_tasks(workload, sample.rows), strict=True)
        )
        self._outcomes_file = scorer.outcomes_file
        self._recorded_answers = scorer.recorded_answers
        self._weights = SampleWeights(workload.tasks, sample)
        # A log's answers are a random sample only if one model produced all of them.
        model_keys = set(map(self._recorded_answers.get_recorded_model_key, tasks))
        self._sole_recorded_key = (
            OutcomeKey(model_keys.pop() or "") if len(model_keys) == 1 else None
        )

    def build_answer_call(self, task: SampledTask, endpoint: Endpoint) -> CallRequest:
        return CallRequest.for_answer(task, endpoint, self._options)

    def find_answered_model_keys(self) -> set[str]:
        """Return the models with an active, successful outcome from an API call."""
        return {
            key.model_key
            for task_id in self._outcomes_file.task_ids
            for key, line in self._outcomes_file.iter_active_outcomes(task_id)
            if _is_live_outcome(line) and "error" not in line
        }

    def has_previous_live_outcome(self, call: CallRequest) -> bool:
        """Return whether a missing `call` was sent before, with another request or settings."""
        lines = self._outcomes_file.get_outcomes(call.task.id, call.outcome_key)
        return any(map(_is_live_outcome, lines))

    def find_stored_task_rows(self) -> dict[str, int]:
        """Return the workload row of each task ID in the outcomes file, omitting unknown IDs."""
        task_ids = self._outcomes_file.task_ids
        rows = self._workload.tasks.find_rows_by_id(pa.array(task_ids, pa.string())).tolist()
        return {task_id: row for task_id, row in zip(task_ids, rows, strict=True) if row >= 0}

    def supersede_stale_outcomes(self) -> None:
        """Supersede the stored outcomes whose request or model settings have changed."""
        stored_rows = np.array(list(self.find_stored_task_rows().values()), np.int64)
        unsampled_rows = stored_rows[~self._sample.is_sampled[stored_rows]]
        unsampled_tasks = read_sendable_tasks(self._workload, unsampled_rows)
        for task in (*self._tasks, *unsampled_tasks.values()):
            for key, line in list(self._outcomes_file.iter_active_outcomes(task.id)):
                self._validate_outcome(task, key, line)

    def iter_missing_calls(self) -> Iterator[CallRequest]:
        """Yield the calls that have no stored outcome, and score the answers that are stored.

        The calls are grouped by task, so that a run that stops early leaves complete tasks.
        """
        for task in self._tasks[: self.task_count]:
            model_calls = list(self._iter_missing_model_calls(task))
            yield from model_calls
            missing_keys = {call.outcome_key for call in model_calls}
            for key in self._list_answer_keys(task):
                if key not in missing_keys:
                    yield from self._score_stored_answer(task, key)

    def store_outcome(self, call: CallRequest, outcome: CallRecord) -> list[CallRequest]:
        """Append the `outcome` of `call` to the file, and return the judge calls it requires."""
        line = self._build_line(call, outcome)
        if call.purpose == CallPurpose.ANSWER:
            # The previous answer's verdicts must be superseded before this one is scored.
            self._outcomes_file.supersede_conflicts(line)
            try:
                return self._scorer.score_answer(call.task, line)
            finally:
                self._outcomes_file.append_outcome(line)
        self._outcomes_file.append_outcome(line)
        if call.purpose == CallPurpose.GRADE:
            self._score_stored_answer(call.task, OutcomeKey(call.judged_model_key or ""))
        return []

    def update_sample_weights(self, incomplete_keys: Container[OutcomeKey]) -> None:
        """Recompute each stored `weight` from the sample sizes that were actually reached.

        Router-selected outcomes first join the random samples that contain their tasks, except
        for `incomplete_keys`: they would bias a partial sample towards the selected tasks.
        """
        for key, requirement in self.requirements.items():
            if key not in incomplete_keys:
                self._add_to_random_sample(key, requirement)
        for sample_outcomes in self._group_randomly_sampled_outcomes().values():
            weights = self._weights.compute_weights(row for row, _ in sample_outcomes)
            for (row, line), weight in zip(sample_outcomes, weights, strict=True):
                features = self._features_by_row.get(row, line.get("task_features"))
                self._outcomes_file.update_outcome(line, weight=weight, task_features=features)

    def group_answers(self) -> dict[OutcomeKey, list[OutcomeLine]]:
        """Group the sampled tasks' answers by model, for the required and recorded models."""
        answers: dict[OutcomeKey, list[OutcomeLine]] = defaultdict(list)
        for task in self._tasks:
            recorded_model_key = self._recorded_answers.get_recorded_model_key(task)
            for key, line in self._outcomes_file.iter_active_outcomes(task.id):
                is_relevant = key in self.requirements or key.model_key == recorded_model_key
                if key.purpose == CallPurpose.ANSWER and is_relevant:
                    answers[key].append(line)
        return answers

    def count_live_outcomes(self) -> int:
        """Count the required outcomes that this run or an earlier one obtained from an API."""
        return sum(
            _is_live_outcome(line)
            for task in self._tasks
            for key, line in self._outcomes_file.iter_active_outcomes(task.id)
            if key in self.requirements and task.row in self.requirements[key].required_rows
        )

    def _validate_outcome(self, task: SampledTask, key: OutcomeKey, line: OutcomeLine) -> None:
        """Supersede the active `line` unless this run would send the same request for it."""
        settings_hash, task_hash, *_ = f"{line['request_hash']}-".split("-")
        current_settings_hash = self._endpoints.get_settings_hashes().get(key.model_key)
        is_current = task_hash == task.content_hash
        # The settings of a model that this run does not call are unknown, and assumed unchanged.
        if is_current and current_settings_hash and _is_live_outcome(line):
            is_current = settings_hash == current_settings_hash
            if key.purpose == CallPurpose.ANSWER:
                endpoint = self._endpoints.get_endpoint_by_key(key.model_key)
                call = self.build_answer_call(task, endpoint)
                stored_effort = line.get("reasoning_effort")
                if stored_effort and call.reasoning_effort not in (None, stored_effort):
                    self._outcomes_file.unindex_answer(line)
                    return
                if is_current := call.can_reuse_outcome(line):
                    self._outcomes_file.update_outcome(line, reasoning_effort=call.reasoning_effort)
        if not is_current:
            self._outcomes_file.supersede_outcome(line)

    def _iter_missing_model_calls(self, task: SampledTask) -> Iterator[CallRequest]:
        """Yield the required calls of `task` for which no stored outcome can be reactivated."""
        for requirement in self.requirements.values():
            if task.row in requirement.missing_rows:
                call = self._build_call(task, requirement)
                if call and not self._outcomes_file.reactivate_outcome(call):
                    yield call

    def _list_answer_keys(self, task: SampledTask) -> list[OutcomeKey]:
        """List the distinct keys of the recorded answer and the required answers to `task`."""
        recorded_model_key = self._recorded_answers.get_recorded_model_key(task)
        keys = [OutcomeKey(recorded_model_key)] if recorded_model_key else []
        keys += [
            key
            for key, requirement in self.requirements.items()
            if key.purpose == CallPurpose.ANSWER and task.row in requirement.required_rows
        ]
        return list(dict.fromkeys(keys))

    def _build_call(self, task: SampledTask, requirement: OutcomeRequirement) -> CallRequest | None:
        """Build the call for `requirement`, or return None if it has no answer to verify."""
        endpoint = self._endpoints.get_endpoint(requirement.target)
        call_context = requirement.call_context
        call_spec = call_context.call_spec
        if call_spec.purpose == CallPurpose.ANSWER:
            return self.build_answer_call(task, endpoint)
        judged_model_key = None
        answer_text = None
        if call_context.answer_context:
            judged_model_key = get_variant_key(call_context.answer_context.model)
            answer_text = self._find_answer_text(task, call_context.answer_context.model)
            if answer_text is None:
                return None
        return CallRequest(
            task,
            endpoint,
            task.chat_request.build_routing_request(call_spec.instructions, answer_text),
            OutputLimit(self._options.max_tokens),
            purpose=call_spec.purpose,
            context=call_context.context_hash,
            judged_model_key=judged_model_key,
        )

    def _find_answer_text(self, task: SampledTask, model: ModelInfo) -> str | None:
        """Return the recorded or stored answer of `model` to `task`, or None if it has none."""
        # A route's effort needs no call of its own where the request already had that effort.
        for model_key in dict.fromkeys([get_variant_key(model), model.key]):
            answer = self._recorded_answers.get_answer(task, model_key)
            answer = answer or self._outcomes_file.get_active_outcome(
                task.id, OutcomeKey(model_key)
            )
            if answer:
                return None if "error" in answer else extract_billable_text(answer.get("response"))
        return None

    def _score_stored_answer(self, task: SampledTask, key: OutcomeKey) -> list[CallRequest]:
        """Score the answer to `task` under `key`, and return the judge calls that are missing.

        An unscored recorded answer is first copied to the outcomes file, to hold its score.
        """
        if not self._scorer.can_score_task(task):
            return []
        answer = self._outcomes_file.get_active_outcome(task.id, key)
        if not answer:
            recorded_answer = self._recorded_answers.get_answer(task, key.model_key)
            if not recorded_answer or "score" in recorded_answer:
                return []
            answer = recorded_answer | self._get_sampling_fields(task, key)
            self._outcomes_file.stage_outcome(answer)
        return self._scorer.score_answer(task, answer)

    def _build_line(self, call: CallRequest, outcome: CallRecord) -> OutcomeLine:
        line: OutcomeLine = {"id": call.task.id, "model": call.endpoint.name}
        if call.purpose != CallPurpose.ANSWER:
            line |= {"purpose": call.purpose, "context": call.context}
        if call.judged_model_key:
            line["judged"] = call.judged_model_key
        if call.reasoning_effort:
            line["reasoning_effort"] = call.reasoning_effort
        if call.endpoint.model.options.reasoning_effort:
            line[ROUTE_EFFORT_FIELD] = True
        if call.max_tokens != call.endpoint.max_tokens:
            line["max_tokens"] = call.max_tokens
        line.update(outcome)
        line.update(self._get_sampling_fields(call.task, call.outcome_key))
        line["request_hash"] = call.request_hash
        return line

    def _get_sampling_fields(self, task: SampledTask, key: OutcomeKey) -> OutcomeLine:
        """Return the sample fields if `task` was randomly sampled for `key`, or else `selected`."""
        requirement = self.requirements.get(key)
        is_randomly_sampled = requirement and task.row in requirement.randomly_sampled_rows
        if is_randomly_sampled or key == self._sole_recorded_key:
            fields = {
                "weight": self._weights.get_planned_weight(task.row),
                "population": self._population,
                "task_features": self._features_by_row[task.row],
            }
            return {name: value for name, value in fields.items() if value is not None}
        return {"selected": True}

    def _add_to_random_sample(self, key: OutcomeKey, requirement: OutcomeRequirement) -> None:
        """Make the reused outcomes of `key` members of the random sample of `requirement`.

        An outcome that was sampled from all tasks stays in that sample, which covers any filter.
        """
        for task in self._tasks:
            line = self._outcomes_file.get_active_outcome(task.id, key)
            if line and task.row in requirement.randomly_sampled_rows:
                keeps_population = not (line.get("selected") or line.get("population"))
                population = None if keeps_population else self._population
                self._outcomes_file.update_outcome(line, selected=None, population=population)

    def _group_randomly_sampled_outcomes(self) -> dict[OutcomeKey, list[tuple[int, OutcomeLine]]]:
        """Group this population's randomly sampled outcomes by key, each with its task's row."""
        groups: dict[OutcomeKey, list[tuple[int, OutcomeLine]]] = defaultdict(list)
        for task_id, row in self.find_stored_task_rows().items():
            for key, line in self._outcomes_file.iter_active_outcomes(task_id):
                if not line.get("selected") and line.get("population") == self._population:
                    groups[key].append((row, line))
        return groups


def _is_live_outcome(line: OutcomeLine) -> bool:
    return not str(line["request_hash"]).startswith(RECORDED_HASH_PREFIX)
