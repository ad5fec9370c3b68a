"""The dataset of a search: a matrix of tasks by models, with a measured outcome in every cell."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from routecli.base.arrays import Bools, Floats, Ints
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import estimate_cost_usd
from routecli.forecast.confidence_intervals import ClusteredSample
from routecli.optimize.check_results import CheckResults
from routecli.optimize.keyword_index import KeywordIndex
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.predictors.input_features import PredictorInputs
from routecli.workload.tables import TaskTable

# A model's scores, responses or confidences are usable if this fraction of tasks has them.
MIN_COVERAGE = 0.95
# The entry of `OutcomeMatrix.models` that leaves each task on the model that served it.
RECORDED_ARM = ModelInfo(RECORDED_MODEL, RECORDED_MODEL, "")


@dataclass(frozen=True)
class CandidateOutcomes:
    """A candidate policy's outcome on each task of an `OutcomeMatrix`."""

    cost_usd: Floats
    score: Floats
    latency_ms: Floats


@dataclass(frozen=True, eq=False)
class OutcomeMatrix:
    """Every model's outcome on every scored task, for evaluating policies without a replay."""

    models: tuple[ModelInfo, ...]  # In ascending order of mean cost.
    control_index: int
    catalog: ModelCatalog
    default_model: ModelInfo  # What `recorded` means for a task that names no model.
    tasks: TaskTable
    has_text: bool
    population_size: int  # The number of the workload's tasks that the policy may route.
    fixed_cost_usd: float  # The recorded cost of the other tasks.

    # Shape (tasks,).
    task_rows: Ints  # The rows in the workload.
    fold_index: Ints
    group_index: Ints
    weight: Floats  # The number of the workload's tasks that each one represents.
    price_time_s: Floats

    # Shape (tasks, models).
    score: Floats
    cost_usd: Floats  # With the cache hits of a model that serves every task.
    cache_miss_cost_usd: Floats  # The extra cost if the previous turn went to another model.
    latency_ms: Floats
    output_tokens: Floats
    has_answered: Bools
    confidence: Floats

    # The inputs of learned routers, rules and verifiers. Each is empty unless its kind is searched.
    inputs: PredictorInputs
    keyword_index: KeywordIndex | None
    response_inputs: Mapping[int, PredictorInputs]  # By model index.

    # This matrix with the routing inputs of each task's previous turn, if cache misses have a cost.
    previous_turn_matrix: OutcomeMatrix | None = None
    check_results: CheckResults | None = None
    rule_fields: frozenset[str] | None = None  # The fields that a rule may test. None allows all.

    def __len__(self) -> int:
        return len(self.task_rows)

    @property
    def model_names(self) -> tuple[str, ...]:
        return tuple(model.name for model in self.models)

    @property
    def control_name(self) -> str:
        return self.models[self.control_index].name

    @property
    def control_score(self) -> Floats:
        return self.score[:, self.control_index]

    @property
    def control_cost_usd(self) -> Floats:
        return self.cost_usd[:, self.control_index]

    @cached_property
    def normalized_weight(self) -> Floats:
        return np.asarray(self.weight / self.weight.sum())

    @cached_property
    def clustered_sample(self) -> ClusteredSample:
        return ClusteredSample.from_weights(self.weight, self.group_index)

    def filter_rows(self, is_included: Bools) -> OutcomeMatrix:
        """Return the matrix of the tasks that are set in `is_included`."""
        rows = np.flatnonzero(is_included)
        attributes = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in attributes.items() if isinstance(value, np.ndarray)
        }
        previous_turns = self.previous_turn_matrix
        return replace(
            self,
            **arrays,
            tasks=self.tasks.take(rows),
            inputs=_take_inputs(self.inputs, rows),
            keyword_index=self.keyword_index.take_rows(rows) if self.keyword_index else None,
            response_inputs={
                model_index: _take_inputs(inputs, rows)
                for model_index, inputs in self.response_inputs.items()
            },
            check_results=self.check_results and self.check_results.take_rows(rows),
            previous_turn_matrix=previous_turns and previous_turns.filter_rows(is_included),
        )

    def iter_fold_masks(self) -> Iterator[Bools]:
        """Yield the mask of each fold that has tasks in this matrix."""
        return (self.fold_index == fold for fold in np.unique(self.fold_index))

    def compute_mean(self, values: Floats) -> float:
        """Return the weighted mean of `values`, which has one entry per task."""
        return float(self.normalized_weight @ values)

    def compute_workload_cost_usd(self, mean_cost_usd: float) -> float:
        """Return the cost of the workload if a routed task costs `mean_cost_usd` on average."""
        return mean_cost_usd * self.population_size + self.fixed_cost_usd

    def compute_model_means(self, values: Floats) -> Floats:
        """Return the weighted mean of each column of `values`, of shape (tasks, models)."""
        return np.asarray(self.normalized_weight @ values)

    def compute_standard_error(self, values: Floats) -> float:
        """Return the standard error of the weighted mean of `values`, clustered by group."""
        return self.clustered_sample.compute_standard_error(values)

    def compute_p95(self, latency_ms: Floats) -> float:
        """Return the weighted 95th percentile of `latency_ms`."""
        return float(np.quantile(latency_ms, 0.95, weights=self.weight, method="inverted_cdf"))

    def estimate_costs_usd(self, output_tokens: Floats) -> Floats:
        """Return the list price of each task on each model, given each model's `output_tokens`."""
        costs_usd = [
            self._estimate_model_costs_usd(model, token_count)
            for model, token_count in zip(self.models, output_tokens.tolist(), strict=True)
        ]
        return np.column_stack(costs_usd)

    def _estimate_model_costs_usd(self, model: ModelInfo, output_tokens: float) -> Floats:
        """Return the list price of each task on `model`, for an answer of `output_tokens`."""
        input_tokens = np.nan_to_num(self.tasks.input_tokens)
        if model is not RECORDED_ARM:
            return estimate_cost_usd(model, input_tokens, output_tokens, self.price_time_s)
        labels = self.tasks.get_label_column("model")
        costs_usd = np.zeros(len(self))
        for code in np.unique(labels.codes).tolist():
            model = (
                self.catalog.resolve_model(labels.names[code]) if code >= 0 else self.default_model
            )
            rows = np.flatnonzero(labels.codes == code)
            costs_usd[rows] = estimate_cost_usd(
                model, input_tokens[rows], output_tokens, self.price_time_s[rows]
            )
        return costs_usd

    def evaluate_single_model(self, model_index: int) -> CandidateOutcomes:
        """Send every task to the model at `model_index`."""
        return self.evaluate_selection(np.full(len(self), model_index))

    def evaluate_selector(
        self, select_models: Callable[[OutcomeMatrix], Ints]
    ) -> CandidateOutcomes:
        """Route each task, and its previous turn, to the model that `select_models` returns."""
        selected_models = select_models(self)
        if not self.previous_turn_matrix:
            return self.evaluate_selection(selected_models)
        return self.evaluate_selection(selected_models, select_models(self.previous_turn_matrix))

    def evaluate_selection(
        self, selected_models: Ints, previous_models: Ints | None = None
    ) -> CandidateOutcomes:
        """Send each task to its entry in `selected_models`.

        A task pays for a cache miss where `previous_models`, the model of its previous turn,
        differs. By default, that model is looked up in `selected_models`.
        """
        flat_indices = np.arange(0, self.score.size, len(self.models)) + selected_models
        cost_usd = self.cost_usd.take(flat_indices)
        if self._previous_turn_indices is not None:
            if previous_models is None:
                previous_models = selected_models[self._previous_turn_indices]
            has_switched = selected_models != previous_models
            cost_usd += self.cache_miss_cost_usd.take(flat_indices) * has_switched
        return CandidateOutcomes(
            cost_usd, self.score.take(flat_indices), self.latency_ms.take(flat_indices)
        )

    def compute_call_costs_usd(self, model_index: int, is_called: Bools) -> Floats:
        """Return each task's cost on `model_index`, with cache misses, or 0 unless `is_called`."""
        cost_usd = self.cost_usd[:, model_index]
        if self._previous_turn_indices is not None:
            is_cache_miss = ~is_called[self._previous_turn_indices]
            cost_usd = cost_usd + self.cache_miss_cost_usd[:, model_index] * is_cache_miss
        return np.asarray(cost_usd * is_called)

    @cached_property
    def _previous_turn_indices(self) -> Ints | None:
        """The index of each task's previous turn, or None if cache misses cost nothing.

        Where the matrix lacks the previous turn, a task of another conversation is substituted.
        """
        if not self.cache_miss_cost_usd.any():
            return None
        order = np.argsort(self.tasks.conversation_index, kind="stable")
        previous_indices = np.empty(len(self), np.int64)
        previous_indices[order] = np.roll(order, 1)
        return previous_indices


def _take_inputs(inputs: PredictorInputs, rows: Ints) -> PredictorInputs:
    return {name: values[rows] for name, values in inputs.items()}
