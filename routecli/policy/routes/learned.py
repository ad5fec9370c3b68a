"""The `learned` route, which selects models with a router trained by `optimize`."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from routecli.base.arrays import Floats, Ints, take
from routecli.base.config_model import ConfigKeyError, ConfigModel, NonNegative, OneOrMany
from routecli.base.formatting import format_list
from routecli.policy.backend import RoutingBackend, TaskBatch
from routecli.policy.predictors.linear_predictor import PromptLogits, TfidfWeights, compute_sigmoid
from routecli.policy.predictors.weights_file import PredictorWeights
from routecli.policy.route import Branch, Route, dispatch_batch, reject_aggregate_rows
from routecli.policy.routes.model import ModelRoute
from routecli.workload.features import ScanRequirements
lazy from routecli.policy.predictors.input_features import build_task_inputs

_MAX_LOG_COST_RATIO = 10


def predict_scores_and_costs(outputs: Floats, estimated_usd: Floats) -> tuple[Floats, Floats]:
    """Convert a router's `outputs` to predicted scores and costs.

    Costs are predicted as multiples of `estimated_usd`, so they track price changes without
    retraining. `outputs` has shape (task count, 2 * model count), and the other arrays have shape
    (task count, model count).
    """
    score_logits, log_cost_ratios = np.hsplit(outputs, 2)
    cost_ratios = np.exp(log_cost_ratios.clip(-_MAX_LOG_COST_RATIO, _MAX_LOG_COST_RATIO))
    return compute_sigmoid(score_logits), estimated_usd * cost_ratios


def select_models_by_utility(scores: Floats, costs_usd: Floats, success_worth_usd: float) -> Ints:
    """Return the model index that maximizes `scores * success_worth_usd - costs_usd` per task."""
    return np.asarray((scores * success_worth_usd - costs_usd).argmax(axis=1))


class LearnedConfig(ConfigModel):
    """A trained router, its candidate models, and the value in USD of a full score."""

    weights: PredictorWeights
    from_: Annotated[tuple[ModelRoute, ...], Field(min_length=1), OneOrMany] = Field(alias="from")
    success_worth_usd: NonNegative

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights.role != "router":
            raise ConfigKeyError(
                "weights",
                "`weights` holds a verifier's weights, but `learned` requires a router's. Use a "
                "verifier in a cascade's `accept`.",
            )
        for target in self.from_:
            if target.qualified_name not in self.weights.models:
                raise ConfigKeyError(
                    "from",
                    f"`from` includes {target.qualified_name!r}, but the router was trained only "
                    f"for {format_list(self.weights.models, 12)}. To add a model, run "
                    "`routecli optimize`.",
                )
        return self


class LearnedRoute(Route):
    """Sends each task to the model with the highest predicted utility."""

    kind: ClassVar[str] = "learned"

    learned: LearnedConfig

    def get_child_routes(self) -> Sequence[Route]:
        return self.learned.from_

    def get_scan_requirements(self) -> ScanRequirements:
        return ScanRequirements(frozenset([PromptLogits(self.learned.weights)]))

    def list_text_readers(self) -> list[str]:
        # A router that was trained without text has no n-grams.
        terms = self.learned.weights.blocks["prompt_terms"]
        has_ngrams = isinstance(terms, TfidfWeights) and len(terms.buckets) > 0
        return ["the `learned` route"] if has_ngrams else []

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        reject_aggregate_rows(batch, backend, "a learned route")
        config = self.learned
        predictor = config.weights
        rows = batch.rows
        outputs = predictor.bias + predictor.compute_logits(build_task_inputs(backend.tasks, rows))
        outputs += take(backend.tasks.features[PromptLogits(predictor)], rows)

        # `from` can list a subset of the predictor's models, in any order.
        score_columns = np.array(
            [predictor.models.index(target.qualified_name) for target in config.from_]
        )
        cost_columns = score_columns + len(predictor.models)
        output_tokens = predictor.output_tokens[score_columns]
        estimates = [
            backend.estimate_call(rows, target, float(token_count))
            for target, token_count in zip(config.from_, output_tokens, strict=True)
        ]
        scores, costs_usd = predict_scores_and_costs(
            outputs[:, np.r_[score_columns, cost_columns]],
            np.column_stack([estimate.cost_usd for estimate in estimates]),
        )
        describe_predictions = partial(self._describe_predictions, rows, scores, costs_usd)
        backend.add_trace_message(rows, describe_predictions)

        fits_window = np.column_stack([estimate.fits_context_window for estimate in estimates])
        feasible_costs_usd = np.where(fits_window, costs_usd, np.inf)
        model_indices = select_models_by_utility(
            scores, feasible_costs_usd, config.success_worth_usd
        )
        branches = [Branch("learned: highest predicted utility", target) for target in config.from_]
        return dispatch_batch(batch, backend, self.kind, model_indices, branches)

    def _describe_predictions(self, rows: Ints, scores: Floats, costs_usd: Floats, row: int) -> str:
        task_index = np.searchsorted(rows, row)
        predictions = ", ".join(
            f"{target.qualified_name} score {score:.2f} at ${cost_usd:.3g}"
            for target, score, cost_usd in zip(
                self.learned.from_, scores[task_index], costs_usd[task_index], strict=True
            )
        )
        success_worth_usd = self.learned.success_worth_usd
        return f"the router predicts {predictions}; success_worth_usd is {success_worth_usd:g}"
