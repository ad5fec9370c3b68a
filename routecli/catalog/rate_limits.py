"""A model's rate limits, and how each provider meters calls against them."""

import re
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np
from pydantic import PositiveInt, model_validator

from routecli.base.arrays import Floats
from routecli.base.config_model import ConfigModel

type LimitName = Literal["rpm", "tpm", "input_tpm", "output_tpm"]

LIMIT_NAMES: tuple[LimitName, ...] = ("rpm", "tpm", "input_tpm", "output_tpm")


class RateLimits(ConfigModel):
    """The requests and tokens that a model accepts per minute."""

    rpm: PositiveInt | None = None
    tpm: PositiveInt | None = None
    input_tpm: PositiveInt | None = None
    output_tpm: PositiveInt | None = None
    algorithm: Literal["token_bucket", "fixed_window"] | None = None

    @model_validator(mode="after")
    def _require_limit(self) -> Self:
        if not self.limits_by_name:
            raise ValueError(f"`limits` requires at least one of: {', '.join(LIMIT_NAMES)}.")
        return self

    @property
    def limits_by_name(self) -> dict[LimitName, int]:
        """The limits that are set, in the order of `LIMIT_NAMES`."""
        return {name: limit for name in LIMIT_NAMES if (limit := getattr(self, name))}


class CallTokens(NamedTuple):
    """The tokens of some calls. `input_tokens` includes `cache_read_tokens`."""

    input_tokens: Floats
    cache_read_tokens: Floats
    output_tokens: Floats


class Metering(msgspec.Struct, frozen=True):
    """One provider's rules for counting calls against their limits.

    Attributes:
        algorithm: The default of `RateLimits.algorithm`.
        counts_cache_reads: Whether cache reads count as input.
        tpm_formula: Whether `tpm` counts input plus output, the larger of the two, or input.
        reservation: Whether a call reserves its whole input and `max_tokens` on arrival, and if
            so, whether the unused part is refunded.
        output_multiplier: The `tpm` tokens that one generated token consumes.
        counts_rejected_requests: Whether a call that a token limit rejects counts toward `rpm`.
        has_short_rpm_window: Whether a fixed window checks `rpm` over 1 or 10 seconds.
    """

    algorithm: Literal["token_bucket", "fixed_window"] = "token_bucket"
    counts_cache_reads: bool = True
    tpm_formula: Literal["sum", "max", "input"] = "sum"
    reservation: Literal["none", "kept", "refunded"] = "none"
    output_multiplier: int = 1
    counts_rejected_requests: bool = False
    has_short_rpm_window: bool = False

    def compute_demand(
        self, limit_name: LimitName, tokens: CallTokens, max_tokens: Floats
    ) -> tuple[Floats, Floats]:
        """Return the quota of `limit_name` that each call requires on arrival, and consumes."""
        if limit_name == "rpm":
            requests = np.ones(len(max_tokens))
            return requests, requests
        reserved = self._combine_tokens(limit_name, tokens.input_tokens, max_tokens)
        if self.reservation == "kept":
            return reserved, reserved
        input_tokens = tokens.input_tokens
        if not self.counts_cache_reads:
            input_tokens = np.maximum(input_tokens - tokens.cache_read_tokens, 0)
        output_multiplier = self.output_multiplier if limit_name == "tpm" else 1
        consumed = self._combine_tokens(
            limit_name, input_tokens, tokens.output_tokens * output_multiplier
        )
        return reserved if self.reservation == "refunded" else consumed, consumed

    def _combine_tokens(
        self, limit_name: LimitName, input_tokens: Floats, output_tokens: Floats
    ) -> Floats:
        if limit_name == "output_tpm":
            return output_tokens
        if limit_name == "input_tpm" or self.tpm_formula == "input":
            return input_tokens
        if self.tpm_formula == "max":
            return np.maximum(input_tokens, output_tokens)
        return input_tokens + output_tokens


_HAIKU_3_5_PATTERN = r"3[-.]5-haiku|haiku-3[-.]5"
# Bedrock's burndown rates. The first matching pattern applies, and other models have a rate of 1.
_BURNDOWN_RATE_BY_PATTERN = {
    r"claude-(sonnet-5|opus-5|fable-5[-.]1)|gpt-5[-.]6": 10,
    r"claude-[a-z]+-4[-.]8": 15,
    r"claude-([a-z]+-4|3)": 5,
}


def find_metering(provider: str, model_key: str) -> Metering:
    """Return the rules by which `provider` meters the model `model_key`."""
    match provider:
        case "anthropic":
            return Metering(counts_cache_reads=bool(re.search(_HAIKU_3_5_PATTERN, model_key)))
        case "openai":
            return Metering(tpm_formula="max", reservation="kept", counts_rejected_requests=True)
        case "azure":
            return Metering("fixed_window", reservation="kept", has_short_rpm_window=True)
        case "google":
            return Metering("fixed_window", tpm_formula="input")
        case "aws":
            patterns = _BURNDOWN_RATE_BY_PATTERN.items()
            rates = (rate for pattern, rate in patterns if re.search(pattern, model_key))
            return Metering(
                "fixed_window",
                counts_cache_reads=False,
                reservation="refunded",
                output_multiplier=next(rates, 1),
            )
        case _:
            return Metering()
