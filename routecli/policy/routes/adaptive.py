"""The `adaptive` route: a contextual bandit that selects models by Thompson sampling.

Tasks are routed in rounds, and each round uses only the feedback of earlier rounds. Round
boundaries are fixed rows, so the result does not depend on the replay's window size.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from routecli.base import call_status
from routecli.base.arrays import Array, Floats, Ints
from routecli.base.config_model import ConfigModel, NonNegative, OneOrMany, Proportion
from routecli.base.formatting import format_suggestion, truncate_repr
from routecli.base.hashing import combine_hashes, draw_uniform, hash_texts
from routecli.base.identifiers import to_snake_case
from routecli.policy.backend import RoutingBackend, TaskBatch
from routecli.policy.route import Branch, Route, dispatch_batch, reject_aggregate_rows
from routecli.policy.routes.model import NamedModelRoute
from routecli.workload.features import ScanRequirements
from routecli.workload.schema import METADATA_PREFIX
from routecli.workload.tables import TaskTable
lazy from routecli.policy.predictors.input_features import TASK_GROUP_FIELDS

# The columns of the route's history array, which has one row per task. A task that has not reached
# the route has NaN in TASK_GROUP_COLUMN.
TASK_GROUP_COLUMN = 0
MODEL_INDEX_COLUMN = 1
ESTIMATED_COST_USD_COLUMN = 2
SCORE_COLUMN = 3
COST_USD_COLUMN = 4
_HISTORY_COLUMN_COUNT = 5

_MIN_ROUND_SIZE = 5
# Rounds grow with the history, because each new score moves the posterior less.
_ROUND_GROWTH_RATE = 0.04
# A task group's prior is the model's mean over all groups, weighted as this many observations.
_PRIOR_SAMPLE_SIZE = 8


class AdaptiveConfig(ConfigModel):
    """The candidate models, and the label fields that divide tasks into groups."""

    from_: Annotated[tuple[NamedModelRoute, ...], Field(min_length=1), OneOrMany] = Field(
        alias="from"
    )
    by: Annotated[tuple[str, ...], OneOrMany] = ("category",)
    # The loss of score that is acceptable for saving the full cost of the most expensive model.
    tolerance: Proportion = 0.05
    expected_output_tokens: NonNegative = 500  # Observed costs correct this estimate.

    @field_validator("by")
    @classmethod
    def _validate_group_fields(cls, raw_fields: tuple[str, ...]) -> tuple[str, ...]:
        fields = tuple(map(to_snake_case, raw_fields))
        for field in fields:
            if field not in TASK_GROUP_FIELDS and not field.startswith(METADATA_PREFIX):
                suggestion = format_suggestion(field, TASK_GROUP_FIELDS)
                raise ValueError(
                    f"`by` includes {truncate_repr(field)}, but accepts only "
                    f"{', '.join(TASK_GROUP_FIELDS)} or metadata.KEY.{suggestion}"
                )
        return fields

    def compute_utility(self, scores: Floats, costs_usd: Floats) -> Floats:
        """Return the objective to maximize. The last axis of both arrays indexes the models."""
        max_cost_usd = np.maximum(costs_usd.max(axis=-1, keepdims=True), 1e-18)
        return np.asarray(scores - self.tolerance * costs_usd / max_cost_usd)

    def compute_task_group_keys(self, tasks: TaskTable, rows: Ints) -> Floats:
        """Hash the `by` labels of the `tasks` at `rows` to 52 bits, which a float holds exactly."""
        keys = np.zeros(len(rows), np.uint64)
        for field in self.by:
            labels = tasks.get_label_column(field).take(rows)
            # The final empty name is selected by code -1, a missing label.
            hash_by_code = hash_texts([name.casefold().encode() for name in (*labels.names, "")])
            keys = combine_hashes(keys, hash_by_code[labels.codes])
        return (keys >> np.uint64(12)).astype(np.float64)


class _Posterior(NamedTuple):
    """Posterior estimates. Each array has shape (task count, model count)."""

    score_mean: Floats
    score_std: Floats
    cost_ratio: Floats  # Actual cost divided by estimated cost.


class _FeedbackSums(NamedTuple):
    """The sufficient statistics of the feedback. The last axis indexes the models."""

    score_count: Floats
    score: Floats
    cost_count: Floats
    cost_usd: Floats
    estimated_cost_usd: Floats


class _BanditStatistics:
    """Accumulates feedback by task group and model."""

    def __init__(self, group_keys: Floats, model_count: int) -> None:
        self._group_keys = np.unique(group_keys)
        self._model_count = model_count
        self._sums = np.zeros((len(_FeedbackSums._fields), len(self._group_keys), model_count))

    def add_feedback(self, history: Array) -> None:
        """Add the rows of `history` whose tasks reached the route."""
        history = history[~np.isnan(history[:, TASK_GROUP_COLUMN])]
        group_indices = np.searchsorted(self._group_keys, history[:, TASK_GROUP_COLUMN])
        model_indices = history[:, MODEL_INDEX_COLUMN].astype(np.int64)
        cells = group_indices * self._model_count + model_indices
        has_score = ~np.isnan(history[:, SCORE_COLUMN])
        has_cost = ~np.isnan(history[:, COST_USD_COLUMN])
        increments = _FeedbackSums(
            score_count=has_score.astype(np.float64),
            score=history[:, SCORE_COLUMN],
            cost_count=has_cost.astype(np.float64),
            cost_usd=history[:, COST_USD_COLUMN],
            estimated_cost_usd=has_cost * history[:, ESTIMATED_COST_USD_COLUMN],
        )
        for sums, values in zip(self._sums, increments, strict=True):
            sums += np.bincount(cells, np.nan_to_num(values), sums.size).reshape(sums.shape)

    def compute_posterior(self, group_keys: Floats) -> _Posterior:
        """Estimate each model's score and cost ratio for tasks with `group_keys`.

        The score has a Beta posterior. Both estimates shrink toward the model's overall mean.
        """
        group = _FeedbackSums(*self._sums[:, self._group_keys.searchsorted(group_keys)])
        overall = _FeedbackSums(*self._sums.sum(axis=1))

        prior_mean = (overall.score + 1) / (overall.score_count + 2)  # Laplace smoothing.
        prior_size = np.minimum(overall.score_count - group.score_count + 2, _PRIOR_SAMPLE_SIZE)
        posterior_size = group.score_count + prior_size
        score_mean = (group.score + prior_size * prior_mean) / posterior_size
        score_std = np.sqrt(score_mean * (1 - score_mean) / (posterior_size + 1))

        has_other_groups = group.cost_count < overall.cost_count
        overall_weight = _PRIOR_SAMPLE_SIZE / np.maximum(overall.cost_count, 1) * has_other_groups
        actual_usd = group.cost_usd + overall_weight * overall.cost_usd
        estimated_usd = group.estimated_cost_usd + overall_weight * overall.estimated_cost_usd
        cost_ratio = np.divide(
            actual_usd, estimated_usd, out=np.ones_like(actual_usd), where=estimated_usd > 0
        )
        return _Posterior(score_mean, score_std, cost_ratio)


class AdaptiveRoute(Route):
    """Learns the best model for each task group from the scores of its own selections."""

    kind: ClassVar[str] = "adaptive"

    adaptive: AdaptiveConfig

    def get_child_routes(self) -> Sequence[Route]:
        return self.adaptive.from_

    def get_scan_requirements(self) -> ScanRequirements:
        fields = (field for field in self.adaptive.by if field.startswith(METADATA_PREFIX))
        return ScanRequirements(metadata_fields=frozenset(fields))

    @cached_property
    def _branches(self) -> list[Branch]:
        description = "adaptive: highest sampled utility"
        return [Branch(description, target) for target in self.adaptive.from_]

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        reject_aggregate_rows(batch, backend, "an adaptive route")
        config = self.adaptive
        history = backend.get_route_state(id(self), _HISTORY_COLUMN_COUNT)
        group_keys = config.compute_task_group_keys(backend.tasks, batch.rows)
        earlier_keys = history[: batch.rows[-1], TASK_GROUP_COLUMN]
        all_keys = np.r_[earlier_keys[~np.isnan(earlier_keys)], group_keys]
        statistics = _BanditStatistics(all_keys, len(config.from_))
        estimates = [
            backend.estimate_call(batch.rows, target, config.expected_output_tokens)
            for target in config.from_
        ]
        estimated_usd = np.column_stack([estimate.cost_usd for estimate in estimates])
        fits_window = np.column_stack([estimate.fits_context_window for estimate in estimates])
        # Retries and sticky turns run after the rest of their window has been routed, so learning
        # from them would make the result depend on the window size.
        records_feedback = not batch.has_step("retry", "sticky")

        statuses = np.zeros(len(batch.rows), np.int16)
        feedback_end_row = 0
        for round_start_row, indices in _iter_rounds(batch.rows):
            statistics.add_feedback(history[feedback_end_row:round_start_row])
            feedback_end_row = round_start_row

            round_batch = batch.select_tasks(indices)
            rows = round_batch.rows
            posterior = statistics.compute_posterior(group_keys[indices])
            noise = self._draw_standard_normal(round_batch, backend)
            sampled_scores = posterior.score_mean + posterior.score_std * noise
            costs_usd = estimated_usd[indices] * posterior.cost_ratio
            utilities = config.compute_utility(sampled_scores, costs_usd)
            model_indices = np.where(fits_window[indices], utilities, -np.inf).argmax(axis=1)
            backend.add_trace_message(rows, partial(self._describe_posterior, rows, posterior))
            statuses[indices] = dispatch_batch(
                round_batch, backend, self.kind, model_indices, self._branches
            )

            new_history = _collect_feedback(rows, statuses[indices], backend)
            new_history[:, TASK_GROUP_COLUMN] = group_keys[indices]
            new_history[:, MODEL_INDEX_COLUMN] = model_indices
            new_history[:, ESTIMATED_COST_USD_COLUMN] = estimated_usd[indices, model_indices]
            is_new = np.isnan(history[rows, TASK_GROUP_COLUMN]) & records_feedback
            history[rows[is_new]] = new_history[is_new]
        return statuses

    def _draw_standard_normal(self, batch: TaskBatch, backend: RoutingBackend) -> Floats:
        """Draw an array of shape (task count, model count) by the Box-Muller transform.

        The turns of a conversation get the same draws, so they tend to reuse one prompt cache.
        """
        conversation_keys = backend.tasks.conversation_key[batch.rows]
        model_keys = combine_hashes(np.arange(len(self.adaptive.from_), dtype=np.uint64), 0)
        keys = combine_hashes(conversation_keys[:, None], model_keys)
        radius_draws = draw_uniform(keys, backend.seed, f"adaptive:r:{batch.random_salt}")
        angle_draws = draw_uniform(keys, backend.seed, f"adaptive:a:{batch.random_salt}")
        return np.asarray(np.sqrt(-2 * np.log1p(-radius_draws)) * np.cos(2 * np.pi * angle_draws))

    def _describe_posterior(self, rows: Ints, posterior: _Posterior, row: int) -> str:
        means = posterior.score_mean[np.searchsorted(rows, row)]
        descriptions = (
            f"{target.model} {mean:.2f}"
            for target, mean in zip(self.adaptive.from_, means, strict=True)
        )
        return f"adaptive: posterior mean scores for this task group: {', '.join(descriptions)}"


def _collect_feedback(rows: Ints, statuses: Ints, backend: RoutingBackend) -> Floats:
    """Return a history row for each of `rows`, with only the score and the cost set.

    A failed task scores 0. A task skipped by an open breaker has no score.
    """
    history = np.full((len(rows), _HISTORY_COLUMN_COUNT), np.nan)
    call_failed = call_status.has_failed(statuses) & (statuses != call_status.BREAKER_OPEN)
    history[call_failed, SCORE_COLUMN] = 0
    succeeded = statuses == call_status.OK
    if succeeded.any():
        history[succeeded, SCORE_COLUMN] = backend.get_answer_scores(rows[succeeded])
        history[succeeded, COST_USD_COLUMN] = backend.get_answer_costs_usd(rows[succeeded])
    return history


def find_round_end(row: int) -> int:
    """Return the first row after the round that contains `row`."""
    end_row = 0
    while end_row <= row:
        end_row += _compute_round_size(end_row)
    return end_row


def _compute_round_size(start_row: int) -> int:
    return max(_MIN_ROUND_SIZE, int(start_row * _ROUND_GROWTH_RATE))


def _iter_rounds(rows: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield the start row of each round that overlaps `rows`, and its indices into `rows`."""
    start_row = 0
    while start_row <= rows[-1]:
        end_row = start_row + _compute_round_size(start_row)
        if end_row > rows[0]:
            start_index, end_index = rows.searchsorted([start_row, end_row])
            if start_index < end_index:
                yield start_row, np.arange(start_index, end_index)
        start_row = end_row
