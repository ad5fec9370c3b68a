"""The `accept` test of a cascade step, which decides whether to return an answer or escalate."""

from enum import IntEnum
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from routecli.base import call_status
from routecli.base.arrays import Ints
from routecli.base.config_model import ConfigKeyError, ConfigModel, NonNegative, Proportion
from routecli.base.errors import InputError
from routecli.base.formatting import format_count
from routecli.base.hashing import draw_uniform
from routecli.policy.backend import (
    UNCLASSIFIED,
    CallSpec,
    ResponseClassifier,
    RouteStep,
    RoutingBackend,
    TaskBatch,
    format_route_path,
)
from routecli.policy.predictors.linear_predictor import LearnedConfidence
from routecli.policy.predictors.weights_file import PredictorWeights
from routecli.policy.response_features import (
    HEDGE_PHRASES,
    HeuristicConfidence,
    JudgeRating,
    ResponseIsJson,
    ResponseMatchesRegex,
)
from routecli.policy.route import NamedRoute, Route
from routecli.policy.text_patterns import KeywordList, RegexPattern
from routecli.workload.features import PromptTokens, ResponseFeature, ScanRequirements
from routecli.workload.schema import CallPurpose

# Hashed into the `context` of stored outcomes: changing the text invalidates them.
_JUDGE_INSTRUCTIONS = (
    "You will see a request and an answer to it. How likely is the answer to be correct and "
    "complete? Reply with one number from 0 to 100 only."
)
_JUDGE_OUTPUT_TOKENS = 3
_DEFAULT_MIN_CONFIDENCE = 0.5
_HEURISTIC_KEYS = ("hedges", "min_chars", "if_cut_off", "if_hedging", "if_short", "otherwise")
# The keys that each value of `by` allows, in addition to `min_confidence`.
_KEYS_BY_METHOD = {
    "heuristic": _HEURISTIC_KEYS,
    "recorded": (),
    "judge": ("model", "instructions", "latency_ms", "rate", "accuracy"),
    "learned": ("weights",),
    "assumed": ("rate", "accuracy"),
}


class AcceptanceResult(IntEnum):
    """The result of an acceptance test for one answer."""

    REJECTED = 0
    ACCEPTED = 1
    PENDING = 2  # A live run has not yet sent the judge's request.


class AcceptanceTest(ConfigModel):
    """The test that an answer must pass to end a cascade: `regex`, `json` or `by`."""

    regex: RegexPattern | None = None
    is_json: Literal[True] | None = Field(None, alias="json")
    by: Literal["heuristic", "recorded", "check", "judge", "learned", "assumed"] | None = None
    min_confidence: Proportion | None = None

    # by: heuristic
    hedges: KeywordList = HEDGE_PHRASES
    min_chars: NonNegativeInt = 20
    if_cut_off: Proportion = 0.4
    if_hedging: Proportion = 0.5
    if_short: Proportion = 0.6
    otherwise: Proportion = 0.9

    # by: judge
    model: NamedRoute | None = None
    instructions: str = _JUDGE_INSTRUCTIONS
    latency_ms: NonNegative | None = None

    # by: learned
    weights: PredictorWeights | None = None

    # by: assumed, or by: judge where no rating is stored
    rate: Proportion | None = None
    accuracy: Proportion | None = None

    @model_validator(mode="after")
    def _validate_allowed_keys(self) -> Self:
        """Require exactly one kind of test, and reject the keys of the other kinds."""
        selectors = {"regex": self.regex, "json": self.is_json, "by": self.by}
        given_keys = [key for key, value in selectors.items() if value is not None]
        if len(given_keys) != 1:
            raise ValueError(
                "`accept` requires exactly one of regex, json and by, but has "
                f"{' and '.join(given_keys) or 'none'}."
            )
        allowed_keys = {"regex", "is_json", "by"}
        if self.by and self.by != "check":
            allowed_keys |= {"min_confidence", *_KEYS_BY_METHOD[self.by]}
        if unexpected_keys := self.model_fields_set - allowed_keys:
            key = min(unexpected_keys)
            selector = f"by: {self.by}" if self.by else given_keys[0]
            raise ConfigKeyError(key, f"{key!r} does not apply to `{selector}`. Remove it.")
        if self.rate is not None and self.accuracy is not None:
            raise ConfigKeyError(
                "accuracy",
                f"`rate` ({self.rate:g}) and `accuracy` ({self.accuracy:g}) are mutually "
                "exclusive. Remove one.",
            )
        return self

    @model_validator(mode="after")
    def _validate_required_keys(self) -> Self:
        if self.by == "assumed" and self.rate is None and self.accuracy is None:
            raise ValueError("`by: assumed` requires an acceptance `rate` or an `accuracy`.")
        if self.by == "judge" and not self.model:
            raise ValueError("`by: judge` requires `model`, the model that rates the answer.")
        if self.by == "learned" and not (self.weights and self.weights.role == "verifier"):
            raise ValueError(
                "`by: learned` requires the `weights` of a verifier. Train one with "
                "`routecli optimize --kind cascade`."
            )
        if self.by in ("heuristic", "recorded", "learned") and self.min_confidence is None:
            raise ValueError(f"`by: {self.by}` requires `min_confidence`, such as 0.85.")
        return self

    @property
    def threshold(self) -> float:
        if self.by == "check":
            return 1.0  # A mean of replicates escalates unless all of them passed.
        return _DEFAULT_MIN_CONFIDENCE if self.min_confidence is None else self.min_confidence

    @cached_property
    def response_feature(self) -> ResponseFeature | Literal["confidence", "check_passed"]:
        """The feature, or the outcome column, that is compared with `threshold`."""
        if self.regex is not None:
            return ResponseMatchesRegex(self.regex)
        if self.is_json:
            return ResponseIsJson()
        if self.weights:
            return LearnedConfidence(self.weights)
        if self.by == "heuristic":
            return HeuristicConfidence(**{key: getattr(self, key) for key in _HEURISTIC_KEYS})
        if self.by == "judge":
            return JudgeRating()
        return "check_passed" if self.by == "check" else "confidence"

    def get_scan_requirements(self) -> ScanRequirements:
        features = [self.response_feature, *([PromptTokens()] if self.model else [])]
        return ScanRequirements(
            frozenset(feature for feature in features if not isinstance(feature, str))
        )

    def evaluate_answers(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Return an `AcceptanceResult` for the latest answer of each task in `batch`."""
        if self.by == "assumed":
            results: Ints = np.full(len(batch.rows), UNCLASSIFIED, np.int16)
        elif self.model:
            results = self._call_judge(self.model, batch, backend)
        else:
            results = self._classify_responses(batch, backend)

        is_unclassified = results == UNCLASSIFIED
        if is_unclassified.any():
            unclassified = batch.select_tasks(is_unclassified)
            results[is_unclassified] = self._draw_assumed_results(unclassified, backend)
            backend.mark_rows_assumed(unclassified.rows)

        def describe_result(row: int) -> str:
            result = AcceptanceResult(results[np.searchsorted(batch.rows, row)])
            return f"the answer is {result.name.lower()} ({self})"

        backend.add_trace_message(batch.rows, describe_result)
        return results

    def _classify_responses(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        classifier = ResponseClassifier(self.response_feature, threshold=self.threshold)
        return backend.classify_responses(batch, classifier)

    def _call_judge(self, judge: Route, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Have `judge` rate each answer. A failed judge call rejects the answer."""
        call_spec = CallSpec(
            CallPurpose.VERIFY, self.instructions, _JUDGE_OUTPUT_TOKENS, self.latency_ms
        )
        route_path = (*batch.route_path, RouteStep("judge", 0, "judge"))
        judge_batch = TaskBatch(batch.rows, route_path, call_spec)
        statuses = judge.route_with_failover(judge_batch, backend)
        is_pending = statuses == call_status.PENDING
        results = np.where(is_pending, AcceptanceResult.PENDING, AcceptanceResult.REJECTED)
        succeeded = statuses == call_status.OK
        results[succeeded] = self._classify_responses(judge_batch.select_tasks(succeeded), backend)
        return results

    def _draw_assumed_results(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Draw a result for each task from the assumed `rate` or `accuracy`."""
        keys = backend.tasks.key[batch.rows]
        draws = draw_uniform(keys, backend.seed, f"accept:{batch.random_salt}")
        if self.rate is not None:
            return (draws < self.rate).astype(np.int16)

        step_name = format_route_path(batch.route_path)
        if self.by == "check":
            example_id = backend.tasks.get_ids(batch.rows[:1])[0]
            raise InputError(
                f"{step_name}: `accept: {{by: check}}` requires `check_passed`, which is neither "
                f"logged nor estimable for {format_count(len(batch.rows), 'task')} (such as "
                f"{example_id}). Set the column with --map check_passed=COLUMN. If each check ends "
                "a run of several calls, also pass --task-by FIELD."
            )
        if self.accuracy is None:
            raise InputError(
                f"{step_name}: `accept` ({self}) requires responses, and none is stored or can be "
                f"imputed for {format_count(len(batch.rows), 'task')}. Use "
                "`accept: {by: assumed, rate: 0.8}`, or supply responses with --outcomes."
            )
        scores = backend.get_answer_scores(batch.rows)
        if unscored_count := np.isnan(scores).sum():
            raise InputError(
                f"{step_name}: `accuracy: {self.accuracy:g}` requires scores, which are missing "
                f"for {format_count(unscored_count, 'answer')}. Use "
                "`accept: {by: assumed, rate: 0.8}`, or supply scores with --outcomes."
            )
        meets_threshold = scores >= self.threshold
        is_verifier_correct = draws < self.accuracy
        return np.asarray(meets_threshold == is_verifier_correct, np.int16)

    def __str__(self) -> str:
        if self.by is None:
            return "valid JSON" if self.is_json else f"regex {self.regex}"
        if self.by == "check":
            return "check_passed must be true"
        if self.by != "assumed":
            return f"{self.by} confidence of at least {self.threshold:g}"
        if self.accuracy is None:
            return f"assumed rate {self.rate}"
        return f"assumed accuracy {self.accuracy}"
