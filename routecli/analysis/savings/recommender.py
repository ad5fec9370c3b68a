"""Evaluation and ranking of the proposed changes, and their combined saving."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import msgspec

from routecli.analysis.control import MetricEstimate
from routecli.analysis.paired_comparison import IntervalEstimate
from routecli.analysis.savings.candidates import CandidateFinder
from routecli.analysis.savings.changes import Change
from routecli.analysis.savings.prompt_cache import find_cache_changes
from routecli.analysis.savings.replays import ChangeReplayer, ReplayResult
from routecli.analysis.savings.sample_plans import CandidatePlanner
from routecli.analysis.savings.segments import Segmenter
from routecli.analysis.savings.service_tiers import find_tier_changes
from routecli.analysis.unmeasured_calls import MeasurementGaps, UnmeasuredCalls
from routecli.base.arrays import sum_column
from routecli.catalog.call_options import CallOptions
from routecli.forecast.hypothesis_tests import decide_non_inferiority
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.offered_options import configure_model
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import DEFAULT_QUALITY_MARGIN
from routecli.results.savings import PolicySaving, Recommendation

_MIN_SAVING_SHARE = 0.001  # Of the recorded cost.


class EvaluatedChange(msgspec.Struct, frozen=True):
    """A change with the `result` of its replay, and the `recommendation` that reports both."""

    change: Change
    result: ReplayResult
    recommendation: Recommendation

    @property
    def is_verified(self) -> bool:
        """Whether the answers are unchanged, or their quality and cost are shown by outcomes."""
        if not self.change.changes_answers:
            return True
        has_passed = self.recommendation.non_inferiority is TestResult.PASS
        return has_passed and not self.result.is_cost_carried_over


class Recommender(msgspec.Struct, frozen=True, dict=True):
    """Finds the savings of one workload.

    Attributes:
        planner: Plans the sample of each undecided candidate. None skips that, and its reads.
        quality_margin: The largest acceptable loss of mean score on the changed tasks.
    """

    segmenter: Segmenter
    replayer: ChangeReplayer
    planner: CandidatePlanner | None = None
    quality_margin: float = DEFAULT_QUALITY_MARGIN

    def list_recommendations(self) -> list[Recommendation]:
        """List the savings that keep the answers, then the others, each by descending saving."""
        return [item.recommendation for item in self._accepted_changes]

    def list_rejected(self) -> list[Recommendation]:
        """List the measured candidates that lose quality or do not save money."""
        listed_items: list[EvaluatedChange] = []
        for item in chain.from_iterable(self._candidate_groups):
            is_measured = item.recommendation.evidence != "assumed"
            is_listed = any(_includes_change(other, item) for other in listed_items)
            if self._is_rejected(item) and is_measured and not is_listed:
                listed_items.append(item)
        return [item.recommendation for item in listed_items]

    def compute_combined_saving(self, *, include_candidates: bool) -> PolicySaving | None:
        """Replay the verified recommendations as one policy, with the others if requested.

        Return None if there are none, or if `include_candidates` adds none.
        """
        items = [
            item
            for item in self._accepted_changes
            if self._saves_money(item) and not self._exceeds_margin(item)
        ]
        verified_items = [item for item in items if item.is_verified]
        unverified_items = [item for item in items if not item.is_verified]
        if not (unverified_items if include_candidates else verified_items):
            return None
        items = verified_items + unverified_items if include_candidates else verified_items
        result = self.replayer.replay_changes([item.change for item in items])
        return msgspec.structs.replace(result.saving) if result else None

    @cached_property
    def _accepted_changes(self) -> list[EvaluatedChange]:
        changes = find_cache_changes(self.segmenter, self.replayer)
        changes += find_tier_changes(self.segmenter)
        successors = list(self._candidate_finder.iter_deprecations())
        # The replayer stores its results, and the replays of one call can run concurrently.
        self.replayer.replay_separately([*changes, *successors, *chain(*self._alternatives)])
        items = [item for item in self._evaluate_changes(changes) if self._saves_money(item)]
        deprecations = self._evaluate_changes(successors)
        items += deprecations
        items += [
            item
            for item in self._choose_candidates()
            if not any(_includes_change(deprecation, item) for deprecation in deprecations)
        ]
        for item in items:
            if item.recommendation.non_inferiority is TestResult.INCONCLUSIVE:
                self._add_sample_plan(item)
        return sorted(items, key=_rank_change)

    @cached_property
    def _candidate_finder(self) -> CandidateFinder:
        return CandidateFinder(self.segmenter, self.replayer.task_costs_usd)

    @cached_property
    def _alternatives(self) -> list[list[Change]]:
        return list(self._candidate_finder.iter_alternatives())

    @cached_property
    def _candidate_groups(self) -> list[list[EvaluatedChange]]:
        return list(map(self._evaluate_changes, self._alternatives))

    def _choose_candidates(self) -> Iterator[EvaluatedChange]:
        """Yield the best change of each group, unless a verified one has its tasks and route."""
        verified_items: list[EvaluatedChange] = []
        for group in self._candidate_groups:
            items = [item for item in group if not self._is_rejected(item)]
            if not items:
                continue
            best_item = min(items, key=self._rank_alternative)
            if not any(_includes_change(other, best_item) for other in verified_items):
                yield best_item
            if best_item.is_verified:
                verified_items.append(best_item)

    def _saves_money(self, item: EvaluatedChange) -> bool:
        min_saving_usd = _MIN_SAVING_SHARE * self.replayer.recorded_cost_usd
        # The totals can also differ through the imputation of unknown costs.
        known_saving_usd = sum_column(item.result.task_savings_usd)
        return min(item.recommendation.saving_usd or 0, known_saving_usd) > min_saving_usd

    def _rank_alternative(self, item: EvaluatedChange) -> tuple[object, ...]:
        return not item.is_verified, self._exceeds_margin(item), *_rank_change(item)

    def _exceeds_margin(self, item: EvaluatedChange) -> bool:
        """Return whether the point estimate of the quality loss is beyond the margin."""
        return (item.recommendation.quality_delta or 0) < -self.quality_margin

    def _is_rejected(self, item: EvaluatedChange) -> bool:
        """Return whether `item` saves nothing, or exceeds the margin and fails its test.

        A segment's sample is smaller than its model's, so a failure for the whole model counts.
        """
        recommendation = item.recommendation
        if self._exceeds_margin(item) and any(
            other.recommendation.non_inferiority is TestResult.FAIL
            and _includes_change(other, item)
            for other in chain.from_iterable(self._candidate_groups)
        ):
            return True
        return recommendation.saving_usd is not None and not self._saves_money(item)

    def _evaluate_changes(self, changes: Sequence[Change]) -> list[EvaluatedChange]:
        results = self.replayer.replay_separately(changes)
        return [
            EvaluatedChange(change, result, self._build_recommendation(change, result))
            for change, result in zip(changes, results, strict=True)
            if result
        ]

    def _build_recommendation(self, change: Change, result: ReplayResult) -> Recommendation:
        tasks = self.segmenter.tasks
        is_selected = change.task_filter.match_tasks(tasks, self.segmenter.outcome_index.catalog)
        if change.route.get("model") != RECORDED_MODEL:
            is_selected &= tasks.is_chat
        recommendation = Recommendation(
            **msgspec.structs.asdict(result.saving),
            kind=change.kind,
            where=str(change.task_filter),
            route=dict(change.route),
            tasks=int(is_selected.sum()),
            recorded_cost_usd=float(self.replayer.task_costs_usd[is_selected].sum()),
            deprecation_date=change.deprecation_date,
            warnings=[warning.message for warning in result.warnings],
        )
        if change.kind == "reasoning_effort" and result.is_cost_carried_over:
            # The saving is in the token counts, so those of the recorded effort do not show it.
            recommendation.saving_usd = None
            recommendation.evidence = "unknown"
        field = self.segmenter.primary_field
        if field and recommendation.saving_usd and len(change.selection.get(field, ())) != 1:
            savings_usd = self.segmenter.sum_by_value(field, result.task_savings_usd)
            recommendation.by = {field: {name: usd for name, usd in savings_usd.items() if usd}}
        if change.changes_answers and change.route.get("model") != RECORDED_MODEL:
            delta = self._get_segment_delta(result.quality_delta, recommendation)
            recommendation.quality_delta = delta.value
            recommendation.quality_delta_interval = delta.interval
            recommendation.non_inferiority = decide_non_inferiority(
                delta.bounds, self.quality_margin
            )
        return recommendation

    def _get_segment_delta(
        self, delta: IntervalEstimate, recommendation: Recommendation
    ) -> MetricEstimate:
        """Convert `delta` over the workload to the mean over the tasks of `recommendation`.

        The other tasks differ by exactly 0, and would dilute a loss until any small segment passed.
        """
        scale = sum_column(self.segmenter.tasks.is_chat) / max(recommendation.tasks, 1)

        def scale_pair(pair: tuple[float, float] | None) -> tuple[float, float] | None:
            return (max(pair[0] * scale, -1.0), min(pair[1] * scale, 1.0)) if pair else None

        value = None if delta.value is None else delta.value * scale
        return MetricEstimate(value, scale_pair(delta.interval), scale_pair(delta.bounds))

    def _add_sample_plan(self, item: EvaluatedChange) -> None:
        if not self.planner:
            return
        gaps = item.result.gaps
        gaps = MeasurementGaps(
            self._name_calls(gaps.missing, item.change),
            self._name_calls(gaps.estimated, item.change),
        )
        delta = self._get_segment_delta(item.result.quality_delta, item.recommendation)
        item.recommendation.sample_plan = self.planner.plan_quality_test(
            gaps, delta, -self.quality_margin
        )

    def _name_calls(self, calls: UnmeasuredCalls, change: Change) -> UnmeasuredCalls:
        """Give `calls` the `record --model` name of `change`, which includes any effort."""
        effort = change.route.get("reasoning_effort")
        if not calls or not effort:
            return calls
        options = CallOptions(reasoning_effort=effort)
        model = self.segmenter.outcome_index.catalog.resolve_model(change.selection["model"][0])
        return replace(
            calls, models={options.qualify_name(model.name): configure_model(model, options)}
        )


def _rank_change(item: EvaluatedChange) -> tuple[bool, bool, float]:
    saving_usd = item.recommendation.saving_usd
    return item.change.changes_answers, saving_usd is None, -(saving_usd or 0)


def _includes_change(outer: EvaluatedChange, inner: EvaluatedChange) -> bool:
    """Return whether `outer` applies the route of `inner` to all of its tasks."""
    has_all_tasks = outer.change.selection.items() <= inner.change.selection.items()
    return has_all_tasks and outer.change.route == inner.change.route
