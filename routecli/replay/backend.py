"""The routing backend of a replay, which simulates calls from stored and imputed outcomes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    has_any,
    iter_groups,
    make_constant_column,
    take,
    to_slice_if_contiguous,
)
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.call_options import NO_OPTIONS, CallOptions
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import estimate_cost_usd
from routecli.forecast.outcome_index import UNNAMED_MODEL, ModelCallContext
from routecli.policy.backend import (
    UNCLASSIFIED,
    CallEstimate,
    ResponseClassifier,
    RoutePath,
    RouteStep,
    TaskBatch,
)
from routecli.policy.call_types import validate_call_types
from routecli.policy.endpoint import ModelTarget, RecordedTarget
from routecli.policy.offered_options import describe_options
from routecli.policy.sticky import TargetSelection
from routecli.replay.attempts import AttemptBatch, AttemptSimulator
from routecli.replay.call_estimates import estimate_call
from routecli.replay.circuit_breakers import BreakerSimulator
from routecli.replay.fault_injection import AttemptResult
from routecli.replay.imputation import ImputedFailures, ResponseClassImputer, impute_scores
from routecli.replay.ledger import ImputedBranches
from routecli.replay.rate_limits.simulation import RateLimitSimulator
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import TaskTable
lazy from routecli.replay.context import ReplayContext

_EARLIER_ATTEMPT_STEP = RouteStep("attempt", 0, "earlier attempt")


class ReplayBackend:
    """The `RoutingBackend` for one pass over the tasks from `start_row` up to `end_row`.

    Its per-task arrays are indexed by `row - start_row`. `rate_limits` simulates the circuit
    breakers too, so it excludes `breakers`.
    """

    def __init__(
        self,
        context: ReplayContext,
        start_row: int,
        end_row: int,
        breakers: BreakerSimulator | None,
        rate_limits: RateLimitSimulator | None = None,
    ) -> None:
        task_count = end_row - start_row
        self.start_row = start_row
        self.attempts: list[AttemptBatch] = []
        # Each message is paired with the number of attempts that preceded it.
        self.trace_messages: list[tuple[int, str]] = []
        self.imputed_branches: dict[tuple[RoutePath, ModelCallContext], ImputedBranches] = {}
        self.wait_ms = np.zeros(task_count)
        self.task_evidence = np.zeros(task_count, np.int8)
        # For each purpose, the index in `attempts` of each task's latest call, or -1.
        self.latest_attempt_indices: dict[CallPurpose, Ints] = defaultdict(
            lambda: np.full(task_count, -1, np.int32)
        )
        self.selected_targets: list[TargetSelection] = []

        self._context = context
        self._outcome_index = context.outcome_index
        self._breakers = breakers
        self.rate_limits = rate_limits
        self._has_replayed_attempts = np.zeros(task_count, bool)
        self._class_imputer = ResponseClassImputer(context.outcome_index, start_row, task_count)
        self._attempt_simulator = AttemptSimulator(context, start_row, task_count)
        # By (provider, model key).
        self._failure_masks: dict[tuple[str, str], Bools] = defaultdict(
            lambda: np.zeros(task_count, bool)
        )

    @property
    def tasks(self) -> TaskTable:
        return self._outcome_index.workload.tasks

    @property
    def seed(self) -> int:
        return self._outcome_index.seed

    def resolve_model(self, name: str, provider: str | None = None) -> ModelInfo:
        return self._outcome_index.catalog.resolve_model(name, provider)

    def call_model(self, batch: TaskBatch, target: ModelTarget) -> Ints:
        if batch.is_primary_answer:
            self.selected_targets.append(TargetSelection(batch, target))
        model = self._context.resolve_target(target)
        if isinstance(target, RecordedTarget):
            self._replay_earlier_attempts(batch, model)
        else:
            validate_call_types(model, self.tasks, batch.rows)
        if target.options and len(batch.rows):
            self.add_trace_message(batch.rows, lambda _: describe_options(model, target.options))
        if not self._has_breakers:
            return self._simulate_calls(batch, target)
        is_allowed = ~self.is_breaker_open(batch, target)
        allowed = batch.select_tasks(is_allowed)
        allowed_statuses = self._simulate_calls(allowed, target)
        if breakers := self._breakers:
            breaker_key = breakers.config.get_breaker_key(model, self._outcome_index.catalog)
            breakers.record_attempts(breaker_key, allowed.rows - self.start_row, allowed_statuses)
        statuses = np.full(len(batch.rows), call_status.BREAKER_OPEN, np.int16)
        statuses[is_allowed] = allowed_statuses
        return statuses

    def call_recorded_model(self, batch: TaskBatch, options: CallOptions = NO_OPTIONS) -> Ints:
        return self._call_logged_models(batch, UNNAMED_MODEL, options)

    def call_default_model(self, batch: TaskBatch) -> Ints:
        is_chat = take(self.tasks.is_chat, batch.rows)
        # The baseline is a chat model. A batch never mixes chat calls with others.
        default_model = self._context.default_model if has_any(is_chat) else UNNAMED_MODEL
        return self._call_logged_models(batch, default_model, NO_OPTIONS)

    def replay_client_errors(self, batch: TaskBatch) -> Ints:
        """Repeat the logged calls of `batch`, whatever the state of breakers and faults."""
        statuses = np.zeros(len(batch.rows), np.int16)
        outcomes = self._outcome_index.workload.outcomes
        reference_rows = self._outcome_index.workload.reference_call_index
        for model, indices in self._context.group_by_recorded_model(batch.rows, UNNAMED_MODEL):
            group = batch.select_tasks(indices)
            self._replay_earlier_attempts(group, model)
            statuses[indices] = outcomes.status[reference_rows[group.rows]]
            self._append_logged_calls(group, model, statuses[indices])
        return statuses

    def apply_backoff(self, rows: Ints, delay_ms: float) -> None:
        self.wait_ms[rows - self.start_row] += delay_ms
        self.add_trace_message(rows, lambda _: f"waits {delay_ms:,.0f} ms")

    def estimate_call(self, rows: Ints, target: ModelTarget, output_tokens: float) -> CallEstimate:
        return estimate_call(self._context, rows, target, output_tokens)

    def is_breaker_open(self, batch: TaskBatch, target: ModelTarget) -> Bools:
        """Return the breaker's assumed state, and record the calls that it skips.

        The simulator needs the status that each skipped call would have had, because the assumed
        state may turn out to be wrong.
        """
        model = self._context.resolve_target(target)
        if self._breakers:
            breaker_key = self._breakers.config.get_breaker_key(model, self._outcome_index.catalog)
            is_open = self._breakers.is_open(breaker_key, batch.rows - self.start_row)
            skipped = batch.select_tasks(is_open)
            for call_context, indices in self._group_by_call_context(skipped, model):
                rows = skipped.rows[indices]
                result, _ = self._attempt_simulator.compute_result(call_context, rows)
                self._breakers.record_attempts(breaker_key, rows - self.start_row, result.status)
        elif self.rate_limits and (config := self.rate_limits.breaker_config):
            breaker_key = config.get_breaker_key(model, self._outcome_index.catalog)
            is_open = self.rate_limits.is_breaker_open(breaker_key, batch.rows)
        else:
            return np.zeros(len(batch.rows), bool)
        self.add_trace_message(
            batch.rows[is_open],
            lambda _: f"skips {model.name}: the breaker for {breaker_key} is open",
        )
        return is_open

    def has_model_failed(self, rows: Ints, target: ModelTarget) -> Bools:
        model = self._context.resolve_target(target)
        return self._failure_masks[model.provider, model.key][rows - self.start_row]

    def classify_responses(self, batch: TaskBatch, classifier: ResponseClassifier) -> Ints:
        classes = np.full(len(batch.rows), UNCLASSIFIED, np.int16)
        purpose = batch.call_spec.purpose
        for call_context, indices in self._group_by_latest_call(batch.rows, purpose):
            group_classes, record = self._class_imputer.classify_responses(
                call_context, classifier, batch.rows[indices]
            )
            classes[indices] = group_classes
            if record:
                self._downgrade_evidence(record.imputed_rows, EvidenceLevel.ESTIMATED)
                self.add_trace_message(
                    record.imputed_rows,
                    lambda _: "no response is stored, so its class is imputed from the sample",
                )
                branches = record.build_branches(group_classes)
                self.imputed_branches[batch.route_path, call_context] = branches
        return classes

    def get_answer_scores(self, rows: Ints) -> Floats:
        scores = np.full(len(rows), np.nan)
        for call_context, indices in self._group_by_latest_call(rows, CallPurpose.ANSWER):
            group_rows = rows[indices]
            observed = impute_scores(self._context.predict_calls(call_context, group_rows))
            scores[indices] = observed.scores
            self._downgrade_evidence(group_rows[observed.is_drawn], EvidenceLevel.ESTIMATED)
            if not observed.record:
                continue
            attempt_indices = self.latest_attempt_indices[CallPurpose.ANSWER]
            route_path = self.attempts[attempt_indices[group_rows[0] - self.start_row]].route_path
            # Only in a cascade does a score decide the branch of its own task.
            if any(step.kind == "cascade" for step in route_path):
                decision_path = (*route_path, RouteStep("cascade", 0, "score"))
                branches = observed.record.build_branches(observed.compute_score_bins())
                self.imputed_branches[decision_path, call_context] = branches
        return scores

    def get_answer_costs_usd(self, rows: Ints) -> Floats:
        costs_usd = np.full(len(rows), np.nan)
        for call_context, indices in self._group_by_latest_call(rows, CallPurpose.ANSWER):
            prediction = self._context.predict_calls(call_context, rows[indices])
            costs_usd[indices] = estimate_cost_usd(
                call_context.model,
                prediction.input_tokens.values,
                prediction.output_tokens.values,
                self._outcome_index.get_price_time_s(rows[indices]),
            )
        return costs_usd

    def mark_rows_assumed(self, rows: Ints) -> None:
        self._downgrade_evidence(rows, EvidenceLevel.ASSUMED)
        self.add_trace_message(
            rows, lambda _: "no response is stored, so the policy's assumption is used"
        )

    def get_route_state(self, route_key: int, column_count: int) -> Array:
        route_states = self._context.route_states
        if route_key not in route_states:
            route_states[route_key] = np.full((len(self.tasks), column_count), np.nan)
        return route_states[route_key]

    def get_route_checkpoints(self, route_key: int) -> dict[int, Any]:
        return self._context.route_checkpoints.setdefault(route_key, {})

    def preview_call(self, batch: TaskBatch, target: ModelTarget, earlier_call_count: int) -> Ints:
        """Return the statuses that `call_model` would give, without recording a call.

        Each task is assumed to first call the same model `earlier_call_count` more times.
        """
        statuses = np.empty(len(batch.rows), np.int16)
        model = self._context.resolve_target(target)
        for call_context, indices in self._group_by_call_context(batch, model):
            result, _ = self._attempt_simulator.compute_result(
                call_context, batch.rows[indices], batch.timeout_ms, earlier_call_count
            )
            statuses[indices] = result.status
        return statuses

    def preview_rate_limits(
        self, batch: TaskBatch, target: ModelTarget, statuses: Ints
    ) -> Callable[[int], bool] | None:
        model = self._context.resolve_target(target)
        if not (self.rate_limits and model.limits):
            return None
        groups = (
            (self._context.predict_calls(call_context, batch.rows[indices]), statuses[indices])
            for call_context, indices in self._group_by_call_context(batch, model)
        )
        return self.rate_limits.preview.build_check(model, groups)

    def add_trace_message(self, rows: Ints, build_message: Callable[[int], str]) -> None:
        traced_row = self._context.traced_row
        if traced_row is not None and traced_row in rows:
            self.trace_messages.append((len(self.attempts), build_message(traced_row)))

    @property
    def _has_breakers(self) -> bool:
        return bool(self._breakers or (self.rate_limits and self.rate_limits.breaker_config))

    def _call_logged_models(
        self, batch: TaskBatch, default_model: ModelInfo, options: CallOptions
    ) -> Ints:
        """Call the recorded model of each task in `batch`, or `default_model` if it has none."""
        statuses = np.zeros(len(batch.rows), np.int16)
        for model, indices in self._context.group_by_recorded_model(batch.rows, default_model):
            target = RecordedTarget.from_options(model.name, options)
            statuses[indices] = self.call_model(batch.select_tasks(indices), target)
        return statuses

    def _replay_earlier_attempts(self, batch: TaskBatch, model: ModelInfo) -> None:
        """Append the logged earlier attempts of the tasks in `batch` that `model` served.

        They are replayed once per task, so a retry of `recorded` repeats only the last attempt.
        """
        recorded_calls = self._context.recorded_calls
        if not recorded_calls.has_earlier_attempts:
            return
        logged_models = self._outcome_index.logged_models
        is_same_model = np.array([logged.key == model.key for logged in logged_models])
        # Under `sticky`, `model` is that of the conversation's first turn.
        rows = batch.rows[is_same_model[self.tasks.get_label_column("model").codes[batch.rows]]]
        rows = rows[~self._has_replayed_attempts[rows - self.start_row]]
        self._has_replayed_attempts[rows - self.start_row] = True
        outcomes = self._outcome_index.workload.outcomes
        route_path = (*batch.route_path, _EARLIER_ATTEMPT_STEP)
        for model_code, outcome_rows in recorded_calls.iter_earlier_attempts(rows):
            attempts = TaskBatch(outcomes.task[outcome_rows], route_path)
            self.add_trace_message(attempts.rows, lambda _: "an earlier attempt, as logged")
            statuses = outcomes.status[outcome_rows]
            self._append_logged_calls(attempts, logged_models[model_code], statuses, outcome_rows)

    def _append_logged_calls(
        self,
        batch: TaskBatch,
        model: ModelInfo,
        statuses: Ints,
        earlier_attempt_rows: Ints | None = None,
    ) -> None:
        """Append calls of `model` that end with their logged `statuses` to `attempts`."""
        call_count = len(batch.rows)
        result = AttemptResult(
            statuses,
            make_constant_column(np.nan, call_count),
            make_constant_column(1.0, call_count),
        )
        logged_model = self._context.recorded_calls.get_logged_model(model)
        attempt = AttemptBatch(
            call_context=self._outcome_index.get_call_context(logged_model),
            target=RecordedTarget(model=model.name),
            route_path=batch.route_path,
            sequence_number=len(self.attempts),
            tasks=batch.rows,
            result=result,
            earlier_attempt_rows=earlier_attempt_rows,
        )
        self.attempts.append(attempt)

    def _simulate_calls(self, batch: TaskBatch, target: ModelTarget) -> Ints:
        """Append a call to `target` to `attempts` for each task, and return the statuses."""
        model = self._context.resolve_target(target)
        purpose = batch.call_spec.purpose
        statuses = np.empty(len(batch.rows), np.int16)
        for call_context, indices in self._group_by_call_context(batch, model):
            rows = batch.rows[indices]
            result, failures = self._attempt_simulator.compute_result(
                call_context, rows, batch.timeout_ms
            )
            if failures:
                self._record_imputed_failures(failures, batch.route_path, call_context)
            result, is_rate_limited = self._apply_rate_limits(call_context, rows, result)
            attempt_index = len(self.attempts)
            window_rows = to_slice_if_contiguous(rows - self.start_row)
            self.latest_attempt_indices[purpose][window_rows] = attempt_index
            attempt = AttemptBatch(
                call_context, target, batch.route_path, attempt_index, rows, result
            )
            self.attempts.append(replace(attempt, is_rate_limited=is_rate_limited))
            statuses[indices] = result.status
        self._attempt_simulator.count_attempts(model, purpose, batch.rows)
        if statuses.any():
            failed_rows = batch.rows[call_status.has_failed(statuses)]
            self._failure_masks[model.provider, model.key][failed_rows - self.start_row] = True
        return statuses

    def _apply_rate_limits(
        self, call_context: ModelCallContext, rows: Ints, result: AttemptResult
    ) -> tuple[AttemptResult, Bools | None]:
        """Return `result` with a 429 for each call that a limit rejects, and a mask of those."""
        if not self.rate_limits:
            return result, None
        prediction = self._context.predict_calls(call_context, rows)
        is_rejected = self.rate_limits.find_rejected_calls(prediction, result.status)
        self.add_trace_message(
            rows[is_rejected], lambda _: f"a rate limit of {call_context.model.name} is exceeded"
        )
        statuses = np.where(is_rejected, np.int16(429), result.status)
        latency_ms = np.where(is_rejected, 0.0, result.latency_ms)
        return AttemptResult(statuses, latency_ms, result.slowdown), is_rejected

    def _record_imputed_failures(
        self, failures: ImputedFailures, route_path: RoutePath, call_context: ModelCallContext
    ) -> None:
        record = failures.record
        self._downgrade_evidence(record.imputed_rows, EvidenceLevel.ESTIMATED)
        self.add_trace_message(
            record.rows[failures.is_imputed_failure],
            lambda _: "a failure is imputed from the failure rate of the sample",
        )
        decision_path = (*route_path, RouteStep("retry", 0, "failure"))
        branch_indices = (failures.statuses != call_status.OK).astype(np.int16)
        self.imputed_branches[decision_path, call_context] = record.build_branches(branch_indices)

    def _group_by_call_context(
        self, batch: TaskBatch, model: ModelInfo
    ) -> Iterator[tuple[ModelCallContext, Ints | slice]]:
        """Yield the call contexts for calling `model` on `batch`, with their tasks' indices.

        A verifier has one context for each model whose answers it rates.
        """
        get_call_context = self._outcome_index.get_call_context
        if batch.call_spec.purpose == CallPurpose.VERIFY:
            groups = self._group_by_latest_call(batch.rows, CallPurpose.ANSWER)
            for answer_context, indices in groups:
                yield get_call_context(model, batch.call_spec, answer_context), indices
        elif len(batch.rows):
            call_context = get_call_context(model, batch.call_spec)
            yield from self._outcome_index.split_by_effort(call_context, batch.rows)

    def _group_by_latest_call(
        self, rows: Ints, purpose: CallPurpose
    ) -> Iterator[tuple[ModelCallContext, Ints]]:
        """Group the indices of `rows` by the context of each task's latest call for `purpose`."""
        call_contexts = list(dict.fromkeys(attempt.call_context for attempt in self.attempts))
        code_by_attempt = np.array(
            [call_contexts.index(attempt.call_context) for attempt in self.attempts], np.int32
        )
        attempt_indices = self.latest_attempt_indices[purpose][rows - self.start_row]
        for code, indices in iter_groups(code_by_attempt[attempt_indices]):
            yield call_contexts[code], indices

    def _downgrade_evidence(self, rows: Ints, level: EvidenceLevel) -> None:
        """Set the evidence of the tasks at `rows` to `level`, unless it is already weaker."""
        indices = rows - self.start_row
        self.task_evidence[indices] = np.maximum(self.task_evidence[indices], level)
