"""Simulated models. They have real names so that real prices apply, but invented parameters."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

type JsonObject = dict[str, Any]

# A prefix that expresses uncertainty, which a cascade's heuristic acceptance test detects.
_HEDGE_PHRASES = {"en": "I'm not sure about this. ", "zh": "我不确定这是否正确。"}
_HEDGE_PROBABILITY_IF_CORRECT = 0.05
_HEDGE_PROBABILITY_IF_INCORRECT = 0.7


@dataclass(frozen=True)
class SyntheticRequest:
    """The properties of a task that do not depend on the model."""

    input_tokens: int
    output_tokens: float  # The median for the baseline model.
    difficulty: float  # A model with this skill is correct with probability 0.5.
    response_text: str
    language: str = "en"


@dataclass(frozen=True)
class SyntheticModel:
    """The parameters of a simulated model. Token ratios are relative to the baseline model."""

    name: str
    skill: float
    input_token_ratio: float
    output_token_ratio: float
    first_token_ms: float
    tokens_per_s: float

    def generate_outcome(self, request: SyntheticRequest, rng: Random) -> JsonObject:
        """Draw the outcome of `request`. Correctness follows a logistic item response model."""
        correct_probability = 1 / (1 + math.exp(2 * (request.difficulty - self.skill)))
        is_correct = rng.random() < correct_probability
        hedge_probability = (
            _HEDGE_PROBABILITY_IF_CORRECT if is_correct else _HEDGE_PROBABILITY_IF_INCORRECT
        )
        prefix = _HEDGE_PHRASES[request.language] if rng.random() < hedge_probability else ""
        median_output_tokens = request.output_tokens * self.output_token_ratio
        output_tokens = math.ceil(median_output_tokens * draw_lognormal_factor(rng, sigma=0.2))
        median_latency_ms = self.first_token_ms + 1000 * output_tokens / self.tokens_per_s
        return {
            "model": self.name,
            "input_tokens": round(request.input_tokens * self.input_token_ratio),
            "output_tokens": output_tokens,
            "latency_ms": round(median_latency_ms * draw_lognormal_factor(rng, sigma=0.2)),
            "score": int(is_correct),
            "response": prefix + request.response_text,
        }


BASELINE_MODEL = SyntheticModel(
    name="claude-opus-5-6",
    skill=4.3,
    input_token_ratio=1.0,
    output_token_ratio=1.0,
    first_token_ms=1400,
    tokens_per_s=70,
)
ALTERNATIVE_MODELS = (
    SyntheticModel(
        name="claude-sonnet-5-6",
        skill=3.3,
        input_token_ratio=1.0,
        output_token_ratio=1.2,
        first_token_ms=900,
        tokens_per_s=100,
    ),
    SyntheticModel(
        name="claude-haiku-5-5",
        skill=2.4,
        input_token_ratio=1.0,
        output_token_ratio=1.2,
        first_token_ms=400,
        tokens_per_s=190,
    ),
    SyntheticModel(
        name="gpt-6.2-sol",
        skill=3.5,
        input_token_ratio=0.85,
        output_token_ratio=1.4,
        first_token_ms=1200,
        tokens_per_s=110,
    ),
    SyntheticModel(
        name="gpt-6.1-terra",
        skill=3.0,
        input_token_ratio=0.85,
        output_token_ratio=1.3,
        first_token_ms=700,
        tokens_per_s=140,
    ),
    SyntheticModel(
        name="gemini-3.8-flash",
        skill=2.8,
        input_token_ratio=0.88,
        output_token_ratio=1.8,
        first_token_ms=500,
        tokens_per_s=220,
    ),
    SyntheticModel(
        name="deepseek-flash",
        skill=2.3,
        input_token_ratio=0.86,
        output_token_ratio=1.5,
        first_token_ms=800,
        tokens_per_s=130,
    ),
)


def generate_alternative_outcomes(request: SyntheticRequest, rng: Random) -> list[JsonObject]:
    """Draw the outcome of `request` on each of `ALTERNATIVE_MODELS`."""
    return [model.generate_outcome(request, rng) for model in ALTERNATIVE_MODELS]


def draw_lognormal_factor(rng: Random, sigma: float) -> float:
    """Draw a log-normal factor with median 1, whose logarithm has standard deviation `sigma`."""
    return rng.lognormvariate(0, sigma)
