"""Predict the tokens, latency and score of calls from the strongest evidence available.

The order of precedence is measured, estimated, assumed, unknown.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Literal

import msgspec
import numpy as np

from routecli.base import call_status
from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    equals_scalar,
    has_any,
    is_constant,
    make_constant_column,
    take,
    take_with_default,
    to_slice_if_contiguous,
)
from routecli.base.evidence import EvidenceLevel
from routecli.base.hashing import draw_uniform
from routecli.catalog.rates import ServiceTier
from routecli.catalog.token_counting import DEFAULT_TOKENIZER, estimate_token_ratio
from routecli.forecast.estimators import Forecast
from routecli.forecast.model_outcomes import COST_UNIT_USD
from routecli.forecast.outcome_index import ModelCallContext, OutcomeIndex
from routecli.forecast.token_conversion import convert_reference_tokens
from routecli.workload.features import PromptTokens
from routecli.workload.schema import CallPurpose
lazy from routecli.workload.chat.request_tokens import count_request_tokens

type ForecastMetric = Literal["input_tokens", "output_tokens", "cost_usd", "score"]
# Maps task rows to values (NaN where unknown), or to None if it has a value for no task.
type ValueProvider = Callable[[Ints], Floats | None]

# These are variants of one model, or capacity bought for it, and do not transfer to another.
_MODEL_SPECIFIC_TIERS = (
    ServiceTier.FREE,
    ServiceTier.FAST,
    ServiceTier.ULTRAFAST,
    ServiceTier.RESERVED,
)


class MetricColumn(msgspec.Struct, frozen=True):
    """A metric's value for each call, with the `EvidenceLevel` of each value."""

    values: Floats
    evidence: Ints


@dataclass
class CallPrediction:
    """The metrics of one model's calls on one branch of a policy, computed on demand.

    Attributes:
        outcome_index: The workload and its outcomes.
        call_context: The model and the kind of call.
        tasks: The workload rows of the tasks that reach the branch, in ascending order.
        correct_branch_bias: Whether to correct estimates with the sampled tasks among `tasks`.
            It must be False during routing, where `tasks` depends on the window size.
        forecasts: The bias-corrected forecasts computed so far, for confidence intervals.
    """

    outcome_index: OutcomeIndex
    call_context: ModelCallContext
    tasks: Ints
    correct_branch_bias: bool = True
    forecasts: dict[ForecastMetric, Forecast] = field(default_factory=dict)

    @cached_property
    def outcome_rows(self) -> Ints:
        """The row of the model's outcome for each task, or -1."""
        return self.call_context.model_outcomes.get_outcome_rows(self.tasks)

    def get_outcome_column(self, column_name: str, default: float) -> Array:
        """Return `column_name` of the model's outcomes, with `default` where there is none."""
        column = getattr(self.outcome_index.workload.outcomes, column_name)
        return take_with_default(column, self.outcome_rows, default)

    def get_reference_column(
        self, column_name: str, default: float, tasks: Ints | None = None
    ) -> Array:
        """Return `column_name` of the reference calls, with `default` where there is none.

        `tasks` defaults to all tasks of the branch.
        """
        workload = self.outcome_index.workload
        tasks = self.tasks if tasks is None else tasks
        column: Array = getattr(workload.outcomes, column_name)
        if is_constant(column) and column[0] == default:
            return take(column, tasks)
        reference_rows = take(workload.reference_call_index, to_slice_if_contiguous(tasks))
        return take_with_default(column, reference_rows, default)

    def get_request_attribute(self, column_name: str) -> Array:
        """Return a request attribute, such as `tier`, from the outcome or the reference call."""
        outcome_values = self.get_outcome_column(column_name, 0)
        column = getattr(self.outcome_index.workload.outcomes, column_name)
        if not self._is_answer or is_constant(column):
            return outcome_values
        reference_values = self.get_reference_column(column_name, 0)
        if column_name == "tier":
            is_model_specific = np.isin(reference_values, _MODEL_SPECIFIC_TIERS)
            reference_values = np.where(is_model_specific, 0, reference_values)
        is_unset = (outcome_values == 0) & ~self.get_outcome_column("is_recorded", False)
        can_inherit = self.get_reference_column("is_recorded", False) | (self.outcome_rows < 0)
        values = np.where(is_unset & can_inherit, reference_values, outcome_values)
        return values.astype(outcome_values.dtype)

    @cached_property
    def input_tokens(self) -> MetricColumn:
        estimate_values = partial(self._forecast_metric, "input_tokens")
        return self._resolve_metric("input_tokens", estimate_values, self._assume_input_tokens)

    @cached_property
    def output_tokens(self) -> MetricColumn:
        estimate_values = partial(self._forecast_metric, "output_tokens")
        return self._resolve_metric("output_tokens", estimate_values, self._assume_output_tokens)

    @cached_property
    def unpriced_cost_usd(self) -> MetricColumn:
        """The cost of each call that does not come from token counts and rates.

        This is the logged cost, or else an estimate if the model's sample has costs and no tokens.
        """
        logged_cost_usd = self.get_outcome_column("cost_usd", np.nan)
        evidence = _build_evidence_column(logged_cost_usd, EvidenceLevel.MEASURED)
        if not self._is_answer or not self.call_context.model_outcomes.has_cost_only_sample:
            return MetricColumn(logged_cost_usd, evidence)
        has_measured_tokens = self.output_tokens.evidence == EvidenceLevel.MEASURED
        needs_estimate = np.isnan(logged_cost_usd) & ~has_measured_tokens
        if not needs_estimate.any():
            return MetricColumn(logged_cost_usd, evidence)
        estimates = self._forecast_metric("cost_usd", self.tasks[needs_estimate])
        cost_usd, evidence = logged_cost_usd.copy(), evidence.copy()
        if estimates is not None:
            cost_usd[needs_estimate] = estimates
            evidence[needs_estimate] = _build_evidence_column(estimates, EvidenceLevel.ESTIMATED)
        return MetricColumn(cost_usd, evidence)

    @cached_property
    def score(self) -> MetricColumn:
        estimate_values = partial(self._forecast_metric, "score")
        assume_values = _make_constant_provider(self.call_context.model.assume.quality)
        return self._resolve_metric("score", estimate_values, assume_values)

    @cached_property
    def latency_ms(self) -> MetricColumn:
        assume_values = _make_constant_provider(self._get_assumed_latency_ms())
        return self._resolve_metric("latency_ms", self._impute_latency_ms, assume_values)

    @property
    def has_carried_over_tokens(self) -> Bools:
        """Whether each call's tokens are another model's, with no token ratio from the user."""
        assumptions = self.call_context.model.assume
        if not self._is_answer or assumptions.input_token_ratio or assumptions.output_token_ratio:
            return make_constant_column(False, len(self.tasks), bool)
        return equals_scalar(self.output_tokens.evidence, EvidenceLevel.ASSUMED)

    @property
    def reasoning_tokens(self) -> Floats:
        """The measured reasoning tokens, or a fraction of the predicted output tokens."""
        output_tokens = self.output_tokens
        measured_tokens = self.get_outcome_column("reasoning_tokens", 0.0)
        outcomes = self.outcome_index.workload.outcomes
        if is_constant(outcomes.reasoning_tokens) or not self._is_answer:
            return measured_tokens
        reference_output_tokens = np.maximum(self.get_reference_column("output_tokens", 1.0), 1)
        reference_ratio = np.nan_to_num(
            self.get_reference_column("reasoning_tokens", 0.0) / reference_output_tokens
        )
        sample_ratio = self.call_context.model_outcomes.reasoning_token_ratio
        is_estimated = output_tokens.evidence == EvidenceLevel.ESTIMATED
        ratio = np.where(is_estimated, sample_ratio, reference_ratio)
        is_measured = output_tokens.evidence == EvidenceLevel.MEASURED
        return np.where(is_measured, measured_tokens, ratio * np.nan_to_num(output_tokens.values))

    @property
    def _is_answer(self) -> bool:
        return self.call_context.call_spec.purpose == CallPurpose.ANSWER

    def _resolve_metric(
        self, column_name: str, estimate_values: ValueProvider, assume_values: ValueProvider
    ) -> MetricColumn:
        """Fill the gaps in the measured `column_name` by `estimate_values`, then `assume_values`.

        Columns stay constant where possible, so that they use no memory.
        """
        column = getattr(self.outcome_index.workload.outcomes, column_name)
        values = self.call_context.model_outcomes.get_measured_values(column, self.tasks)
        evidence = _build_evidence_column(values, EvidenceLevel.MEASURED)
        providers = {EvidenceLevel.ESTIMATED: estimate_values, EvidenceLevel.ASSUMED: assume_values}
        for level, provide_values in providers.items():
            if is_constant(evidence):
                if evidence[0] != EvidenceLevel.UNKNOWN:
                    break
                provided = provide_values(self.tasks)
                if provided is not None:
                    values = provided
                    evidence = _build_evidence_column(provided, level)
            elif len(self.tasks):
                is_missing = np.isnan(values)
                provided = provide_values(self.tasks[is_missing])
                if provided is not None:
                    values = values.copy()
                    values[is_missing] = provided
                    evidence[is_missing] = _build_evidence_column(provided, level)
                    if not np.isnan(provided).any():
                        break
        return MetricColumn(values, evidence)

    def _forecast_metric(self, metric: ForecastMetric, tasks: Ints) -> Floats | None:
        """Estimate `metric` for `tasks` from the model's sample, or return None without one."""
        model_outcomes = self.call_context.model_outcomes
        estimator = (
            model_outcomes.score_estimator
            if metric == "score"
            else model_outcomes.get_metric_estimator(metric)
        )
        if not estimator:
            return None
        if not self.correct_branch_bias:
            values = estimator.predict_mean(tasks)
            return values * COST_UNIT_USD if metric == "cost_usd" else values
        forecast = estimator.forecast_branch(tasks, self.tasks)
        if metric == "cost_usd":
            forecast = _scale_forecast(forecast, COST_UNIT_USD)
        self.forecasts[metric] = forecast
        return forecast.values

    def _impute_latency_ms(self, tasks: Ints) -> Floats | None:
        """Draw a latency for each of `tasks` from the model's sample, or None without one."""
        estimator = self.call_context.model_outcomes.get_metric_estimator("latency_ms")
        if not estimator:
            return None
        task_keys = self.outcome_index.workload.tasks.key[tasks]
        salt = f"latency:{self.call_context.model.key}"
        return estimator.sample_values(
            tasks, draw_uniform(task_keys, self.outcome_index.seed, salt)
        )

    def _get_assumed_latency_ms(self) -> float | None:
        """Return the configured latency. A classifier or verifier defaults to that of answers."""
        model = self.call_context.model
        if self.call_context.call_spec.latency_ms is not None:
            return self.call_context.call_spec.latency_ms
        if model.assume.latency_ms is not None or self._is_answer:
            return model.assume.latency_ms
        return self.outcome_index.get_call_context(model).model_outcomes.median_latency_ms

    def _assume_input_tokens(self, tasks: Ints) -> Floats:
        """Derive the input tokens of `tasks` from their recorded requests."""
        task_table = self.outcome_index.workload.tasks
        model = self.call_context.model
        request_tokens = take(task_table.input_tokens, to_slice_if_contiguous(tasks))
        if self._is_answer:
            return self._convert_token_counts(request_tokens, tasks, model.assume.input_token_ratio)

        # A classifier reads its instructions and the prompt. A verifier also reads the answer.
        prompt_tokens = task_table.features[PromptTokens()][tasks]
        if model.tokenizer:
            prompt_tokens *= estimate_token_ratio(
                DEFAULT_TOKENIZER, model.tokenizer, task_table.wide_share[tasks]
            )
        prompt_tokens *= model.token_scale
        tokens = np.where(np.isnan(prompt_tokens), request_tokens, prompt_tokens)
        if self.call_context.answer_context:
            answer = CallPrediction(self.outcome_index, self.call_context.answer_context, tasks)
            tokens += answer.output_tokens.values - answer.reasoning_tokens
        instructions = self.call_context.call_spec.instructions
        return np.asarray(tokens + _count_instruction_tokens(instructions))

    def _assume_output_tokens(self, tasks: Ints) -> Floats:
        """Derive the output tokens of `tasks` from their reference calls."""
        if not self._is_answer:
            return make_constant_column(self.call_context.call_spec.output_tokens, len(tasks))
        tokens = self.get_reference_column("output_tokens", np.nan, tasks)
        statuses = self.get_reference_column("status", call_status.OK, tasks)
        if has_any(statuses):
            # A rejected call has no output, but a successful call of another model would.
            is_unanswered = (statuses != call_status.OK) & ~(tokens > 0)
            tokens = np.where(is_unanswered, self.outcome_index.mean_output_tokens, tokens)
        explicit_ratio = self.call_context.model.assume.output_token_ratio
        return self._convert_token_counts(tokens, tasks, explicit_ratio)

    def _convert_token_counts(
        self, tokens: Floats, tasks: Ints, explicit_ratio: float | None
    ) -> Floats:
        """Scale the reference `tokens` of `tasks` by `explicit_ratio` or the tokenizers' ratio."""
        if explicit_ratio:
            return tokens * explicit_ratio
        return convert_reference_tokens(self.outcome_index, self.call_context.model, tokens, tasks)


def _scale_forecast(forecast: Forecast, factor: float) -> Forecast:
    return replace(
        forecast,
        values=forecast.values * factor,
        influence=forecast.influence * factor,
        prior_variance=forecast.prior_variance * factor**2,
    )


def _make_constant_provider(value: float | None) -> ValueProvider:
    """Return a provider of `value` for every task, or of no values if it is None."""
    return lambda tasks: None if value is None else make_constant_column(value, len(tasks))


def _build_evidence_column(values: Floats, known_level: EvidenceLevel) -> Ints:
    """Return `known_level` for each of `values`, or UNKNOWN where it is NaN."""
    is_unknown = np.isnan(values[:1] if is_constant(values) else values)
    if is_unknown.all():
        return make_constant_column(EvidenceLevel.UNKNOWN, len(values), np.int8)
    if not is_unknown.any():
        return make_constant_column(known_level, len(values), np.int8)
    return np.where(is_unknown, np.int8(EvidenceLevel.UNKNOWN), np.int8(known_level))


@cache
def _count_instruction_tokens(instructions: str) -> float:
    """Count the tokens of `instructions`, plus the overhead of a request with two messages."""
    return float(count_request_tokens([[instructions, ""]])[0])
