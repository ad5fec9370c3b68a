"""The index of a workload's outcomes by model and call purpose, shared by all policies of a run."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import (
    Floats,
    Ints,
    has_any,
    iter_groups,
    make_constant_column,
    take,
    to_slice_if_contiguous,
)
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.forecast.effort_selection import DEFAULT_EFFORT, select_effort, select_route_effort
from routecli.forecast.model_outcomes import ModelOutcomes
from routecli.forecast.sample_coverage import SampleFrame
from routecli.policy.backend import CallSpec
from routecli.policy.offered_options import get_variant_key
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import CategoricalColumn, Workload

UNNAMED_MODEL = ModelInfo("(unnamed)", "(unnamed)", "")


@dataclass(frozen=True, eq=False)
class ModelCallContext:
    """A model, the kind of call that it receives, and its outcomes for such calls.

    `OutcomeIndex.get_call_context` interns instances, so they compare by identity.
    """

    model: ModelInfo
    call_spec: CallSpec
    model_outcomes: ModelOutcomes
    answer_context: ModelCallContext | None = None  # For a verifier: the calls that it verifies.

    @property
    def context_hash(self) -> str:
        """The value of the `context` column in the outcomes of these calls."""
        return _compute_context_hash(self.call_spec, self.answer_context)


class OutcomeIndex:
    """A workload and a model catalog, with cached outcomes and estimators for each model."""

    def __init__(
        self,
        workload: Workload,
        catalog: ModelCatalog,
        seed: int = 0,
        prices_at_s: float | None = None,
    ) -> None:
        """Index `workload`. `prices_at_s` prices every task at one time instead of its own."""
        self.workload = workload
        self.catalog = catalog
        self.seed = seed
        self.prices_at_s = prices_at_s
        self._sample_frame = SampleFrame(workload, catalog)
        self._call_contexts: dict[Hashable, ModelCallContext] = {}
        self._model_outcomes: dict[Hashable, ModelOutcomes] = {}

    @cached_property
    def logged_models(self) -> Sequence[ModelInfo]:
        """The model for each code of the workload's `model` columns. Code -1 is `UNNAMED_MODEL`."""
        models = map(self.catalog.resolve_model, self.workload.outcomes.model.names)
        return [*map(_remove_reasoning_effort, models), UNNAMED_MODEL]

    @cached_property
    def reference_call_models(self) -> CategoricalColumn:
        """The model of each task's reference call, with code -1 where it has none."""
        reference_rows = self.workload.reference_call_index
        if not len(self.workload.outcomes):
            return CategoricalColumn.create_null(len(reference_rows))
        models = self.workload.reference_calls.model
        return CategoricalColumn(np.where(reference_rows >= 0, models.codes, -1), models.names)

    @cached_property
    def max_input_tokens(self) -> float:
        return float(np.fmax.reduce(self.workload.tasks.input_tokens, initial=0))

    @cached_property
    def mean_output_tokens(self) -> float:
        """The mean output of the successful chat reference calls, or NaN if none is known."""
        calls = self.workload.reference_calls
        is_answered = (calls.status == call_status.OK) & (calls.output_tokens >= 0)
        if len(calls):
            is_answered &= self.workload.tasks.is_chat
        tokens = calls.output_tokens[is_answered]
        return float(tokens.mean()) if len(tokens) else np.nan

    def get_price_time_s(self, tasks: Ints) -> Floats:
        """Return the time at which each of `tasks` is priced."""
        if self.prices_at_s is not None:
            return make_constant_column(self.prices_at_s, len(tasks))
        return take(self._default_price_times_s, to_slice_if_contiguous(tasks))

    def get_call_context(
        self,
        model: ModelInfo,
        call_spec: CallSpec | None = None,
        answer_context: ModelCallContext | None = None,
        task_effort: str | None = None,
    ) -> ModelCallContext:
        """Return the context for calls of `model` with `call_spec`, which defaults to answers.

        For a verifier, `answer_context` identifies the calls whose answers it verifies.
        `task_effort` restricts the outcomes to the tasks with that `reasoning_effort`.
        """
        call_spec = call_spec or CallSpec()
        cache_key = (model, call_spec, answer_context, task_effort)
        if cache_key not in self._call_contexts:
            context_hash = _compute_context_hash(call_spec, answer_context)
            model_outcomes = self._get_model_outcomes(
                model, call_spec.purpose, context_hash, task_effort
            )
            # With setdefault, concurrent threads get the same instance.
            self._call_contexts.setdefault(
                cache_key, ModelCallContext(model, call_spec, model_outcomes, answer_context)
            )
        return self._call_contexts[cache_key]

    def split_by_effort(
        self, call_context: ModelCallContext, tasks: Ints
    ) -> Iterator[tuple[ModelCallContext, Ints | slice]]:
        """Yield the contexts to estimate `tasks` in, each with its indices into `tasks`.

        If `call_context` has outcomes at several efforts, each task's own effort has a context.
        """
        if not call_context.model_outcomes.effort_selection.has_several_efforts:
            yield call_context, slice(None)
            return
        efforts = self.workload.tasks.get_label_column("reasoning_effort")
        names = [*efforts.names, DEFAULT_EFFORT]  # Code -1 indexes the last element.
        for code, indices in iter_groups(efforts.codes[tasks]):
            context = self.get_call_context(
                call_context.model, call_context.call_spec, call_context.answer_context, names[code]
            )
            yield context, indices

    @cached_property
    def _default_price_times_s(self) -> Floats:
        """Each task's timestamp, or the date of the price data where it has none."""
        time_s = self.workload.tasks.time_s
        # Tasks without a timestamp sort last, so the two ends show whether all or any lack one.
        if np.isnan(time_s[0]):
            return make_constant_column(PRICE_DATA_TIME_S, len(time_s))
        return np.nan_to_num(time_s, nan=PRICE_DATA_TIME_S) if np.isnan(time_s[-1]) else time_s

    def _get_model_outcomes(
        self, model: ModelInfo, purpose: CallPurpose, context_hash: str, task_effort: str | None
    ) -> ModelOutcomes:
        model_effort = model.params.get("reasoning_effort")
        model_effort = str(model_effort) if model_effort else None
        route_effort = model.options.reasoning_effort
        cache_key = (model.key, purpose, context_hash, model_effort, route_effort, task_effort)
        if cache_key not in self._model_outcomes:
            rows = self._find_outcome_rows(model.key, purpose, context_hash)
            workload = self._sample_frame.sample_workload
            if route_effort:
                selection = select_route_effort(workload, rows, route_effort)
            else:
                selection = select_effort(workload, rows, model_effort, task_effort)
            self._model_outcomes[cache_key] = ModelOutcomes(self._sample_frame, selection)
        return self._model_outcomes[cache_key]

    @cached_property
    def _model_codes_by_key(self) -> dict[str, list[int]]:
        """The codes of the outcomes' model names, by model key. Code -1 is the unnamed model."""
        codes_by_key = {UNNAMED_MODEL.key: [-1]}
        for code, name in enumerate(self._sample_frame.sample_workload.outcomes.model.names):
            codes_by_key.setdefault(self.catalog.resolve_model(name).key, []).append(code)
        return codes_by_key

    def _find_outcome_rows(self, model_key: str, purpose: CallPurpose, context_hash: str) -> Ints:
        """Return the rows of the outcomes that match `model_key`, `purpose` and `context_hash`."""
        outcomes = self._sample_frame.sample_workload.outcomes
        if model_key not in self._model_codes_by_key:
            return np.empty(0, np.int64)
        first_code, *other_codes = self._model_codes_by_key[model_key]
        is_match = outcomes.model.codes == first_code
        for code in other_codes:
            is_match |= outcomes.model.codes == code
        has_purpose = outcomes.has_purpose(purpose)
        is_attempt = outcomes.has_purpose(CallPurpose.ATTEMPT)
        if purpose == CallPurpose.ANSWER and has_any(is_attempt):
            has_purpose = has_purpose | (is_attempt & (outcomes.status == call_status.OK))
        is_match &= has_purpose
        # An outcome with no `context` matches any classifier or verifier.
        context_matches = [name == context_hash for name in outcomes.context.names]
        is_match &= outcomes.context.map_values(context_matches, True)
        return np.flatnonzero(is_match)


def _remove_reasoning_effort(model: ModelInfo) -> ModelInfo:
    """Return `model` without a configured `reasoning_effort`, which a logged call did not use."""
    if "reasoning_effort" not in model.params:
        return model
    params = {name: value for name, value in model.params.items() if name != "reasoning_effort"}
    return replace(model, params=params)


def _compute_context_hash(call_spec: CallSpec, answer_context: ModelCallContext | None) -> str:
    answering_model_key = get_variant_key(answer_context.model) if answer_context else ""
    return call_spec.compute_context_hash(answering_model_key)
