"""A trained linear model over TF-IDF and numeric features, and the scan features that apply it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, cast

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Floats, Ints
from routecli.base.arrow import is_present
from routecli.workload.features import PromptFeature, ResponseBatch, ResponseFeature
lazy from routecli.policy.predictors.hashed_ngrams import BUCKET_COUNT, NgramCounts
lazy from routecli.policy.predictors.input_features import (
    PredictorInputs,
    build_prompt_inputs,
    build_response_inputs,
)

type PredictorRole = Literal["router", "verifier"]


@dataclass(frozen=True)
class TfidfWeights:
    """The weights of a block of TF-IDF features.

    Attributes:
        buckets: The hash bucket of each feature, shape (feature count,).
        idf: The inverse document frequency of each feature, shape (feature count,).
        weights: The coefficients, shape (feature count, output count).
    """

    buckets: Ints
    idf: Floats
    weights: Floats

    @cached_property
    def _column_by_bucket(self) -> Ints:
        columns = np.full(BUCKET_COUNT, -1, np.int32)
        columns[self.buckets] = np.arange(len(self.buckets))
        return columns

    def compute_tfidf_entries(self, ngrams: NgramCounts) -> tuple[Ints, Ints, Floats]:
        """Return the rows, columns and values of the sparse TF-IDF matrix of `ngrams`.

        Term frequency is sublinear (1 + log count), and each row is L2-normalized.
        """
        columns = self._column_by_bucket.take(ngrams.buckets)
        is_known = columns >= 0
        rows = ngrams.text_indices[is_known]
        columns = columns[is_known]
        values = 1 + np.log(ngrams.counts[is_known], dtype=np.float32)
        values *= self.idf.astype(np.float32).take(columns)
        row_norms = np.sqrt(np.bincount(rows, values**2))
        return rows, columns, values / row_norms.take(rows)

    def compute_logits(self, ngrams: NgramCounts) -> Floats:
        """Multiply the TF-IDF matrix of `ngrams` by `weights`."""
        rows, columns, values = self.compute_tfidf_entries(ngrams)
        logits_by_output = [
            np.bincount(rows, values * output_weights.take(columns), ngrams.text_count)
            for output_weights in self.weights.T.astype(np.float32, order="C")
        ]
        return np.column_stack(logits_by_output)

    def __reduce__(self) -> tuple[Any, ...]:
        # Omits the 4 MB `_column_by_bucket` cache from what is sent to worker processes.
        return TfidfWeights, (self.buckets, self.idf, self.weights)


@dataclass(frozen=True)
class NumericWeights:
    """The weights of a block of numeric features.

    Attributes:
        low: The minimum of each feature in the training data, shape (feature count,).
        high: The maximum of each feature in the training data, shape (feature count,).
        weights: The coefficients, shape (feature count, output count).
    """

    low: Floats
    high: Floats
    weights: Floats

    def compute_logits(self, features: Floats) -> Floats:
        """Clip `features` to the training range, and multiply them by `weights`."""
        clipped = features.clip(self.low, self.high)
        # A BLAS matrix product would round differently depending on the number of rows.
        return np.asarray((clipped[:, :, None] * self.weights).sum(axis=1))


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """A multi-output linear model.

    A router has two outputs per model: first every model's logit of a full score, then every
    model's log ratio of actual to estimated cost. A verifier has one output, the logit of the
    answer being correct.
    """

    role: PredictorRole
    models: tuple[str, ...]
    output_tokens: Floats  # The training mean for each model, used to estimate its cost.
    bias: Floats
    blocks: Mapping[str, TfidfWeights | NumericWeights]

    def compute_logits(self, inputs: PredictorInputs) -> Floats:
        """Sum the contributions of the blocks in `inputs`, excluding `bias`.

        The result has shape (row count, output count).
        """
        contributions = (
            self.blocks[name].compute_logits(cast(Any, features))
            for name, features in inputs.items()
        )
        return np.asarray(sum(contributions), np.float64)


@dataclass(frozen=True)
class PromptLogits(PromptFeature):
    """The prompt's contribution to each output of a router."""

    predictor: LinearPredictor

    def compute_values(self, prompts: pa.Array) -> Floats:
        return self.predictor.compute_logits(build_prompt_inputs(prompts)).astype(np.float32)


@dataclass(frozen=True)
class LearnedConfidence(ResponseFeature):
    """A verifier's predicted probability that the answer is correct."""

    requires_prompt: ClassVar[bool] = True
    predictor: LinearPredictor

    def compute_values(self, response_batch: ResponseBatch) -> Floats:
        confidences = np.full(len(response_batch.response), np.nan)
        has_response = is_present(response_batch.response)
        if has_response.any():
            answered = ResponseBatch(
                response=response_batch.response.filter(has_response),
                finish_reason=response_batch.finish_reason.filter(has_response),
                prompt=response_batch.prompt.filter(has_response),
            )
            confidences[has_response] = self.predict_confidence(build_response_inputs(answered))
        return confidences

    def predict_confidence(self, inputs: PredictorInputs) -> Floats:
        logits = self.predictor.bias + self.predictor.compute_logits(inputs)
        return compute_sigmoid(logits)[:, 0]


def compute_sigmoid(logits: Floats) -> Floats:
    """Apply the logistic function to `logits`. The tanh form cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
