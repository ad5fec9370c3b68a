"""The changes that alter answers: a cheaper model, a lower effort, or a model's successor."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np

from routecli.analysis.savings.alternative_models import AlternativeModels
from routecli.analysis.savings.changes import Change, Selection
from routecli.analysis.savings.segments import Segmenter
from routecli.base.arrays import Bools, Floats, has_any
from routecli.catalog.model import ModelInfo
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.offered_options import REASONING_EFFORTS, list_reasoning_efforts
from routecli.results.savings import RecommendationKind

# Each candidate costs a replay, and its reader a sample.
_MAX_SEGMENTS = 3
_MAX_DEPRECATED_MODELS = 10
_MIN_SEGMENT_COST_SHARE = 0.02
_MIN_REASONING_SHARE = 0.2  # Of the output tokens.
_DEFAULT_LOWER_EFFORT = "low"
# Another model's tokenizer can count this many times the recorded tokens.
_CONTEXT_WINDOW_MARGIN = 1.5


class _Segment(msgspec.Struct, frozen=True):
    """The tasks of one recorded `model`, or those among them with one label value."""

    model: ModelInfo
    selection: Selection
    cost_usd: float


class CandidateFinder(msgspec.Struct, frozen=True, dict=True):
    """Proposes changes for the most expensive segments, by the recorded `task_costs_usd`."""

    segmenter: Segmenter
    task_costs_usd: Floats

    def iter_alternatives(self) -> Iterator[list[Change]]:
        """Yield groups of changes of one kind to one segment, from which one is to be chosen."""
        segments = self._find_expensive_segments()
        # A sample that is too small for each label can decide for the whole model.
        whole_models = {segment.model: self._model_segments[segment.model] for segment in segments}
        for segment in whole_models.values():
            if segment not in segments:
                yield self._list_model_changes(segment, include_unmeasured=False)
                yield self._list_effort_changes(segment, include_unmeasured=False)
        for segment in segments:
            yield self._list_model_changes(segment, include_unmeasured=True)
            yield self._list_effort_changes(segment, include_unmeasured=True)

    def iter_deprecations(self) -> Iterator[Change]:
        """Yield a change for each deprecated model. With no successor, it keeps the model."""
        catalog = self.segmenter.outcome_index.catalog
        names = sorted(self.segmenter.tasks.get_label_column("model").count_values())
        models = {model.key: model for model in map(catalog.resolve_model, names[::-1])}
        models |= {model.key: model for model in self.segmenter.models}
        deprecated_models = [model for model in models.values() if model.deprecation_date]
        deprecated_models.sort(key=lambda model: (model.deprecation_date, model.name))
        for rank, model in enumerate(deprecated_models):
            selection = {"model": (model.name,)}
            successor = None
            if rank < _MAX_DEPRECATED_MODELS and model in self.segmenter.models:
                successor = self._alternatives.find_successor(model)
            if successor:
                yield self._build_model_change("deprecated_model", selection, successor, model)
            else:
                route = {"model": RECORDED_MODEL}
                yield Change("deprecated_model", selection, route, False, model.deprecation_date)

    @cached_property
    def _alternatives(self) -> AlternativeModels:
        return AlternativeModels(self.segmenter)

    @cached_property
    def _model_segments(self) -> dict[ModelInfo, _Segment]:
        segmenter = self.segmenter
        chat_costs_usd = np.where(segmenter.tasks.is_chat, self.task_costs_usd, 0)
        costs_by_key: defaultdict[str, float] = defaultdict(float)
        for name, cost_usd in segmenter.sum_by_value("model", chat_costs_usd).items():
            costs_by_key[segmenter.outcome_index.catalog.resolve_model(name).key] += cost_usd
        return {
            model: _Segment(model, {"model": (model.name,)}, costs_by_key[model.key])
            for model in segmenter.models
        }

    def _find_expensive_segments(self) -> list[_Segment]:
        min_cost_usd = _MIN_SEGMENT_COST_SHARE * float(self.task_costs_usd.sum())
        segments = [
            part
            for segment in self._model_segments.values()
            if segment.cost_usd > min_cost_usd
            for part in self._split_segment(segment)
            if part.cost_usd > min_cost_usd
        ]
        segments.sort(key=lambda segment: -segment.cost_usd)
        return segments[:_MAX_SEGMENTS]

    def _split_segment(self, segment: _Segment) -> list[_Segment]:
        """Split `segment` by the primary field, if that labels most of its cost and divides it."""
        field = self.segmenter.primary_field
        if field is None:
            return [segment]
        costs_usd = self.task_costs_usd * self.segmenter.match_tasks(segment.selection)
        parts = [
            _Segment(segment.model, {**segment.selection, field: (value,)}, cost_usd)
            for value, cost_usd in self.segmenter.sum_by_value(field, costs_usd).items()
            if cost_usd
        ]
        is_mostly_labelled = sum(part.cost_usd for part in parts) > segment.cost_usd / 2
        return parts if len(parts) > 1 and is_mostly_labelled else [segment]

    def _list_model_changes(self, segment: _Segment, *, include_unmeasured: bool) -> list[Change]:
        models = self._alternatives.list_measured_models(segment.model)
        if not models and include_unmeasured:
            models = list(filter(None, [self._alternatives.find_cheaper_model(segment.model)]))
        return [self._build_model_change("model", segment.selection, model) for model in models]

    def _build_model_change(
        self,
        kind: RecommendationKind,
        selection: Selection,
        model: ModelInfo,
        deprecated_model: ModelInfo | None = None,
    ) -> Change:
        input_tokens = self.segmenter.tasks.input_tokens
        is_near_window = input_tokens * _CONTEXT_WINDOW_MARGIN > (model.context_window or np.inf)
        needs_fallback = has_any(is_near_window & self.segmenter.match_tasks(selection))
        deprecation_date = deprecated_model.deprecation_date if deprecated_model else None
        return Change(kind, selection, {"model": model.name}, needs_fallback, deprecation_date)

    def _list_effort_changes(self, segment: _Segment, *, include_unmeasured: bool) -> list[Change]:
        """Propose the measured efforts below the logged one, or else `_DEFAULT_LOWER_EFFORT`."""
        is_selected = self.segmenter.match_tasks(segment.selection)
        logged_efforts = self._list_logged_efforts(is_selected)
        selection = segment.selection
        max_rank = REASONING_EFFORTS.index(logged_efforts[-1] if logged_efforts else "medium")
        lower_efforts = [
            effort
            for effort in list_reasoning_efforts(segment.model)
            if REASONING_EFFORTS.index(effort) < max_rank
        ]
        measured_efforts = self._list_measured_efforts(segment.model)
        efforts = [effort for effort in lower_efforts if effort in measured_efforts]
        is_worth_sampling = bool(logged_efforts) or self._has_long_reasoning(is_selected)
        if not efforts and include_unmeasured and is_worth_sampling:
            efforts = [effort for effort in lower_efforts if effort == _DEFAULT_LOWER_EFFORT]
        changes = []
        for effort in efforts:
            rank = REASONING_EFFORTS.index(effort)
            higher_efforts = [
                name for name in logged_efforts if name in REASONING_EFFORTS[rank + 1 :]
            ]
            if len(higher_efforts) < len(logged_efforts):  # The others must not be raised.
                selection = {**segment.selection, "reasoning_effort": tuple(higher_efforts)}
            changes.append(Change("reasoning_effort", selection, {"reasoning_effort": effort}))
        return changes

    def _list_logged_efforts(self, is_selected: Bools) -> list[str]:
        """List the efforts of the tasks in `is_selected`, in ascending order."""
        labels = self.segmenter.tasks.get_label_column("reasoning_effort")
        names = labels.take(np.flatnonzero(is_selected)).count_values() if labels.names else {}
        return [effort for effort in REASONING_EFFORTS if effort in names]

    def _list_measured_efforts(self, model: ModelInfo) -> set[str]:
        outcome_index = self.segmenter.outcome_index
        workload = outcome_index.workload
        efforts: set[str] = set()
        for source in (workload.unfiltered or workload, workload.unmatched_sample):
            if source and source.outcomes.reasoning_effort.names:
                outcomes = source.outcomes
                logged_models = map(outcome_index.catalog.resolve_model, outcomes.model.names)
                is_model_by_code = [other.key == model.key for other in logged_models]
                is_model = outcomes.model.map_values(is_model_by_code, False)
                rows = np.flatnonzero(is_model & ~outcomes.is_recorded)
                efforts.update(outcomes.reasoning_effort.take(rows).count_values())
        return efforts

    def _has_long_reasoning(self, is_selected: Bools) -> bool:
        calls = self.segmenter.outcome_index.workload.reference_calls
        if not has_any(calls.reasoning_tokens > 0):
            return False
        output_tokens = np.nansum(calls.output_tokens[is_selected])
        reasoning_tokens = np.nansum(calls.reasoning_tokens[is_selected])
        return bool(reasoning_tokens > _MIN_REASONING_SHARE * output_tokens)
