"""A live run: find the missing outcomes, send their calls, and repeat until none is missing."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress

from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_usd
from routecli.forecast.estimators import MIN_SAMPLE_SIZE
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.forecast.stopping_rules import StoppingRule
from routecli.ingest.executors import Executor
from routecli.ingest.sources import SourceFile
from routecli.live.call_request import CallRequest, OutcomeKey
from routecli.live.cost_estimate import CostGroupKey, estimate_call_costs, group_call_costs
from routecli.live.dispatcher import STOP_REASON_INTERRUPTED, CallDispatcher
from routecli.live.grading.scorer import Scorer
from routecli.live.options import DEFAULT_MAX_TOKENS, Live
from routecli.live.outcome_tracker import OutcomeTracker
from routecli.live.outcomes_file import OutcomesFile
from routecli.live.output_limit import OutputLimit
from routecli.live.progress import LiveProgressListener
from routecli.live.recorded_answers import RecordedAnswers
from routecli.live.required_outcomes import (
    OutcomeRequirement,
    OutcomeRequirements,
    find_required_outcomes,
    get_outcome_key,
    iter_deferred_targets,
)
from routecli.live.run_summary import (
    iter_result_warnings,
    iter_task_failure_warnings,
    iter_unsupported_param_warnings,
    summarize_answers,
)
from routecli.live.sampling import (
    SampledTask,
    SampleWeights,
    draw_task_sample,
    format_exclusions,
    read_sendable_tasks,
)
from routecli.live.sequential_sampling import ModelEstimator, SequentialSampler
from routecli.policy.endpoint import Endpoint, EndpointRegistry
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy
from routecli.replay.engine import ReplayEngine
from routecli.results.live import CostEstimate, LiveRunResult
from routecli.workload.schema import CallPurpose

_STOP_REASON_DECLINED = "the cost estimate was declined"
_STOP_REASON_ERROR = "an error occurred"


class LiveSession:
    """One live run, which samples the workload and adds outcomes to `outcomes_file`."""

    def __init__(
        self,
        outcome_index: OutcomeIndex,
        other_outcome_files: Sequence[SourceFile],
        policies: Sequence[Policy],
        outcomes_file: OutcomesFile,
        options: Live,
        listener: LiveProgressListener,
        population: str,
        executor: Executor | None = None,
    ) -> None:
        """Draw the sample. `outcome_index` covers `other_outcome_files`, not `outcomes_file`."""
        self._outcome_index = outcome_index
        self._policies = policies
        self._outcomes_file = outcomes_file
        self._options = options
        self._listener = listener

        workload = outcome_index.workload
        self._sample = draw_task_sample(workload, options.sample, outcome_index.seed, executor)
        tasks_by_row = read_sendable_tasks(workload, self._sample.rows)
        self._tasks = [tasks_by_row[row] for row in self._sample.rows.tolist()]

        targets = [target for policy in policies for target in policy.iter_model_routes()]
        max_tokens = options.max_tokens or DEFAULT_MAX_TOKENS
        self._endpoints = EndpointRegistry(outcome_index.catalog, max_tokens, targets)
        judge_endpoint = None
        if options.judge:
            judge_endpoint = self._endpoints.get_endpoint(ModelRoute(model=options.judge))
        recorded_answers = RecordedAnswers(outcome_index, other_outcome_files, tasks_by_row)
        self._scorer = Scorer(
            options.grader,
            judge_endpoint,
            outcomes_file,
            recorded_answers,
            OutputLimit(options.max_tokens),
        )
        self._tracker = OutcomeTracker(
            workload, self._sample, self._tasks, self._scorer, self._endpoints, options, population
        )
        self._dispatcher = CallDispatcher(options, listener)
        self._estimates: list[CostEstimate] = []
        self._sampler: SequentialSampler | None = None

    def record_models(self, models: Sequence[str]) -> LiveRunResult:
        """Record the answer of each of `models` to every sampled task."""
        requirements = self._build_model_requirements(models)
        return self._record_outcomes(lambda: requirements)

    def record_until_decided(
        self, models: Sequence[str], baseline: str | None, estimate_models: ModelEstimator
    ) -> LiveRunResult:
        """Record each of `models` until the stopping rule of the options ends its sample.

        Args:
            models: The names of the models.
            baseline: The model that is the control, or None for the recorded answers.
            estimate_models: Computes the estimates at a checkpoint.
        """
        options = self._options
        rule = StoppingRule(len(self._tasks), options.quality_margin, options.cost_precision)
        if rule.margin is not None:
            self._validate_scores(requires_recorded_scores=baseline is None)
        candidates = self._build_model_requirements(models)
        baseline_requirement = None
        if baseline:
            ((key, baseline_requirement),) = self._build_model_requirements([baseline]).items()
            candidates.pop(key, None)
            model_outcomes = baseline_requirement.call_context.model_outcomes
            is_missing = model_outcomes.get_outcome_rows(self._sample.rows) < 0
            baseline_requirement.missing_rows = set(self._sample.rows[is_missing].tolist())
        self._sampler = SequentialSampler(
            rule,
            list(candidates.values()),
            baseline_requirement,
            self._tasks,
            SampleWeights(self._outcome_index.workload.tasks, self._sample),
            self._outcomes_file,
            estimate_models,
        )
        self._tracker.task_count = self._sampler.sample_size
        return self._record_outcomes(self._sampler.build_requirements)

    def record_policy_outcomes(
        self, build_engine: Callable[[SourceFile], ReplayEngine]
    ) -> tuple[LiveRunResult, ReplayEngine]:
        """Record the outcomes that the policies require.

        Args:
            build_engine: Builds an engine for the workload joined with an outcomes file.

        Returns:
            The result of the run, and an engine that includes the new outcomes.
        """

        def build_current_engine() -> ReplayEngine:
            task_ids = self._tracker.find_stored_task_rows()
            with self._outcomes_file.create_snapshot(task_ids) as snapshot:
                return build_engine(snapshot)

        def find_requirements() -> OutcomeRequirements:
            return find_required_outcomes(self._policies, build_current_engine(), self._sample)

        # Register the baseline's endpoint, so that its stale outcomes are superseded too.
        if baseline_model := build_current_engine().baseline_model:
            self._endpoints.get_endpoint(ModelRoute(model=baseline_model.name))
        result = self._record_outcomes(find_requirements)
        return result, build_current_engine()

    def _build_model_requirements(self, models: Sequence[str]) -> OutcomeRequirements:
        """Require the answer of each of `models` to every sampled task."""
        rows = set(self._sample.rows.tolist())
        requirements: OutcomeRequirements = {}
        for name in models:
            target = ModelRoute(model=name)
            model = self._endpoints.get_endpoint(target).model
            call_context = self._outcome_index.get_call_context(model)
            requirements[get_outcome_key(call_context)] = OutcomeRequirement(
                call_context,
                target,
                required_rows=rows,
                missing_rows=rows,
                randomly_sampled_rows=rows,
            )
        return requirements

    def _validate_scores(self, requires_recorded_scores: bool) -> None:
        """Raise InputError if no sampled task would have the scores that a comparison requires."""
        scorable_tasks = list(filter(self._scorer.can_score_task, self._tasks))
        if not scorable_tasks:
            raise InputError(
                "--max-quality-drop requires scores, but no sampled task can be scored. Give the "
                "tasks a `reference`, or add --judge MODEL if the log has each `response`."
            )
        if not requires_recorded_scores:
            return
        calls = self._outcome_index.workload.reference_calls
        has_recorded_scores = len(calls) and any(
            not math.isnan(calls.score[task.row]) or self._scorer.get_recorded_answer(task)
            for task in scorable_tasks
        )
        if not has_recorded_scores:
            raise InputError(
                "--max-quality-drop compares with the recorded answers, but no sampled task has "
                "a recorded `score` or `response`. Add --baseline MODEL to record a control."
            )

    def _advance_checkpoint(self) -> bool:
        """Apply any stopping rule to the stored outcomes, and return whether a sample grows."""
        if not self._sampler:
            return False
        results = self._dispatcher.results
        incomplete_model_keys = {
            call.judged_model_key or call.outcome_key.model_key
            for call, _ in (*results.failed, *results.unsent)
        }
        has_advanced = self._sampler.advance_checkpoint(incomplete_model_keys)
        self._tracker.task_count = self._sampler.sample_size
        return has_advanced

    def _record_outcomes(
        self, find_requirements: Callable[[], OutcomeRequirements]
    ) -> LiveRunResult:
        """Send calls in rounds, calling `find_requirements` again after each round."""
        self._tracker.supersede_stale_outcomes()
        with self._dispatcher.manage_resources():
            try:
                while True:
                    calls = self._find_missing_calls(find_requirements)
                    if not calls and self._advance_checkpoint():
                        continue
                    if not calls or not self._authorize_calls(calls):
                        break
                    self._outcomes_file.save_changes()
                    self._dispatcher.send_calls(
                        calls, self._tracker.store_outcome, self._tracker.find_answered_model_keys()
                    )
            except KeyboardInterrupt:
                self._dispatcher.stop_reason = STOP_REASON_INTERRUPTED
            except InputError:
                if self._dispatcher.results.completed:
                    self._dispatcher.stop_reason = _STOP_REASON_ERROR
                    self._finish_run()
                raise
        return self._finish_run()

    def _find_missing_calls(
        self, find_requirements: Callable[[], OutcomeRequirements]
    ) -> list[CallRequest]:
        """Return the missing calls, except those that failed or were unsent in an earlier round."""
        # Iterate to a fixed point, since a reactivated outcome can change the requirements.
        while True:
            change_count = self._outcomes_file.change_count
            self._tracker.requirements = find_requirements()
            calls = list(self._tracker.iter_missing_calls())
            if self._outcomes_file.change_count == change_count:
                break
        results = self._dispatcher.results
        abandoned_keys = {_get_call_key(call) for call, _ in (*results.failed, *results.unsent)}
        # An answer that a reduced limit truncated is resent by the next run, not by this one.
        abandoned_keys |= {
            _get_call_key(call) for call, _ in results.completed if call.output_limit.is_reduced
        }
        return [call for call in calls if _get_call_key(call) not in abandoned_keys]

    def _authorize_calls(self, calls: list[CallRequest]) -> bool:
        """Return whether `calls` may be sent, asking for confirmation if they add a model."""
        dispatcher = self._dispatcher
        confirmed_models = {
            group.model for estimate in self._estimates for group in estimate.purchases
        }
        has_new_model = any(call.endpoint.display_name not in confirmed_models for call in calls)
        if has_new_model and not dispatcher.stop_reason:
            estimate = self._build_estimate(calls)
            self._estimates.append(estimate)
            if self._options.dry_run:
                return False
            if not self._listener.confirm_estimate(estimate):
                dispatcher.stop_reason = _STOP_REASON_DECLINED
        if dispatcher.stop_reason:
            dispatcher.results.unsent += [(call, dispatcher.stop_reason) for call in calls]
            return False
        return True

    def _build_estimate(self, calls: list[CallRequest]) -> CostEstimate:
        """Estimate the cost of `calls`, and of the calls that their responses may require."""
        workload = self._outcome_index.workload
        now_s = time.time()
        deferred_calls = list(self._iter_deferred_calls(calls)) if calls else []
        for endpoint in dict.fromkeys(call.endpoint for call in (*calls, *deferred_calls)):
            self._dispatcher.prepare_endpoint(endpoint)  # Validates `params` before they are used.
        costs = chain(
            estimate_call_costs(calls, self._scorer, is_certain=True, now_s=now_s),
            estimate_call_costs(deferred_calls, self._scorer, is_certain=False, now_s=now_s),
        )
        estimate = CostEstimate(
            tasks=len(self._tasks),
            workload_tasks=len(workload.tasks),
            budget_usd=self._options.budget_usd,
            purchases=group_call_costs(costs, self._dispatcher.prepare_endpoint),
        )
        estimate.add_warnings(self._iter_sample_warnings())
        estimate.add_warnings(iter_unsupported_param_warnings([*calls, *deferred_calls]))
        return estimate.add_warnings(self._iter_call_warnings(estimate, calls))

    def _iter_deferred_calls(self, calls: list[CallRequest]) -> Iterator[CallRequest]:
        """Yield the answer calls, other than `calls`, that future responses may require."""
        planned_keys = set(map(_get_call_key, calls))
        for requirement in self._sampler.list_possible_requirements() if self._sampler else ():
            endpoint = self._endpoints.get_endpoint(requirement.target)
            tasks = (task for task in self._tasks if task.row in requirement.missing_rows)
            yield from self._iter_unplanned_calls(tasks, endpoint, planned_keys)
        endpoints = dict.fromkeys(
            self._endpoints.get_endpoint(target)
            for policy in self._policies
            for target in iter_deferred_targets(policy.spec.route)
        )
        for endpoint in endpoints:
            model_outcomes = self._outcome_index.get_call_context(endpoint.model).model_outcomes
            outcome_rows = model_outcomes.get_outcome_rows(self._sample.rows)
            unmeasured_tasks = compress(self._tasks, outcome_rows < 0)
            yield from self._iter_unplanned_calls(unmeasured_tasks, endpoint, planned_keys)

    def _iter_unplanned_calls(
        self,
        tasks: Iterable[SampledTask],
        endpoint: Endpoint,
        planned_keys: set[tuple[int, OutcomeKey]],
    ) -> Iterator[CallRequest]:
        """Yield the calls of `endpoint` for `tasks` that are neither stored nor planned."""
        for task in tasks:
            call = self._tracker.build_answer_call(task, endpoint)
            is_stored = self._outcomes_file.get_active_outcome(task.id, call.outcome_key)
            if not is_stored and _get_call_key(call) not in planned_keys:
                yield call

    def _iter_sample_warnings(self) -> Iterator[Diagnostic]:
        """Yield the warnings about excluded tasks, the sample size and unscorable tasks."""
        sample = self._sample
        if sample.exclusion_counts:
            is_partial = sample.examined_task_count < len(sample.is_sendable)
            scope = f" (of {sample.examined_task_count:,} examined)" if is_partial else ""
            counts_by_reason = {
                reason.name.lower(): count for reason, count in sample.exclusion_counts.items()
            }
            yield Diagnostic(
                "unsendable_tasks",
                f"Excluded from the sample{scope}: {format_exclusions(sample.exclusion_counts)}.",
                {"task_counts": counts_by_reason, "examined_count": sample.examined_task_count},
            )
        if not sample.is_exhaustive and len(self._tasks) < MIN_SAMPLE_SIZE:
            yield Diagnostic(
                "live_sample_too_small",
                f"--sample {len(self._tasks)} is too small to estimate the unsampled tasks, which "
                f"requires at least {MIN_SAMPLE_SIZE}.",
                {"sample_size": len(self._tasks), "min_sample_size": MIN_SAMPLE_SIZE},
            )
        if unscorable_count := sum(not self._scorer.can_score_task(task) for task in self._tasks):
            if self._scorer.judge_endpoint:
                detail = " and no recorded `response` for the judge."
            else:
                detail = ". Add --judge MODEL, now or later, to compare with the recorded answers."
            yield Diagnostic(
                "unscorable_tasks",
                f"The answers to {format_count(unscorable_count, 'task')} will have no score, "
                f"because there is no `reference`{detail}",
                {"task_count": unscorable_count},
            )

    def _iter_call_warnings(
        self, estimate: CostEstimate, calls: list[CallRequest]
    ) -> Iterator[Diagnostic]:
        """Yield the warnings about resent `calls`, the cost in `estimate` and unused limits."""
        if resent_count := sum(map(self._tracker.has_previous_live_outcome, calls)):
            yield Diagnostic(
                "stale_outcomes",
                f"{format_count(resent_count, 'call')} in {self._outcomes_file.path} will be sent "
                "again, because the request or the model parameters changed.",
                {"call_count": resent_count},
            )
        if estimate.expected_cost_usd > estimate.budget_usd:
            yield Diagnostic(
                "estimate_exceeds_budget",
                f"The expected cost of {format_usd(estimate.expected_cost_usd)} exceeds --budget "
                f"{estimate.budget_usd:g}, so the run will probably stop early.",
                {
                    "expected_cost_usd": estimate.expected_cost_usd,
                    "budget_usd": estimate.budget_usd,
                },
            )
        if calls:
            yield from self._dispatcher.iter_unused_limit_warnings()

    def _finish_run(self) -> LiveRunResult:
        """Save the outcomes file, build the result, and pass it to the listener."""
        dispatcher = self._dispatcher
        result = LiveRunResult(
            outcomes=str(self._outcomes_file.path),
            plan=self._estimates[0] if self._estimates else self._build_estimate([]),
            is_dry_run=self._options.dry_run,
            stopped=dispatcher.stop_reason,
            sample_stops=self._sampler.stops if self._sampler else [],
        )
        was_declined_at_start = (
            dispatcher.stop_reason == _STOP_REASON_DECLINED and not dispatcher.results.completed
        )
        if not self._options.dry_run and not was_declined_at_start:
            self._tracker.update_sample_weights(self._find_incomplete_keys())
            self._outcomes_file.save_changes()
            result.answers = list(map(summarize_answers, self._tracker.group_answers().values()))
        self._add_call_totals(result)
        result.add_warnings(iter_task_failure_warnings(dispatcher.results.task_failures))
        result.add_warnings(iter_result_warnings(result))
        self._listener.on_finish(result)
        return result

    def _find_incomplete_keys(self) -> set[OutcomeKey]:
        """Return the keys with unsent calls, or all keys if the run stopped between rounds."""
        unsent_calls = self._dispatcher.results.unsent
        if self._dispatcher.stop_reason and not unsent_calls:
            return set(self._tracker.requirements)
        return {call.outcome_key for call, _ in unsent_calls}

    def _add_call_totals(self, result: LiveRunResult) -> None:
        """Set the costs and the call counts of `result`."""
        dispatcher = self._dispatcher
        dispatch_results = dispatcher.results
        costs = [
            (CostGroupKey(call.endpoint, call.purpose), outcome.get("cost_usd") or 0)
            for call, outcome in dispatch_results.completed
        ]
        judge_costs_usd = [cost_usd for key, cost_usd in costs if key.purpose == CallPurpose.GRADE]
        new_outcome_count = len(costs) - len(judge_costs_usd)
        missing_counts = Counter(
            f"{call.endpoint.display_name}: {reason}"
            for call, reason in (*dispatch_results.unsent, *dispatch_results.failed)
        )
        result.bought = group_call_costs(costs, dispatcher.prepare_endpoint)
        result.spent_usd = dispatcher.budget.spent_usd
        result.doubtful_usd = dispatcher.budget.unconfirmed_usd
        result.grading_usd = sum(judge_costs_usd)
        result.reused = max(self._tracker.count_live_outcomes() - new_outcome_count, 0)
        result.retries = dispatch_results.retry_counts.total()
        result.missing = dict(missing_counts.most_common())


def _get_call_key(call: CallRequest) -> tuple[int, OutcomeKey]:
    """Return a key that identifies `call` across rounds."""
    return call.task.row, call.outcome_key
