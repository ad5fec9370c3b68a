"""Response features for cascade acceptance tests. Each is a confidence from 0 to 1."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Bools, Floats
from routecli.base.arrow import is_present, match_regex, to_float_array
from routecli.policy.text_patterns import build_substring_pattern
from routecli.workload.features import ResponseBatch, ResponseFeature
from routecli.workload.schema import TRUNCATION_REASON_PATTERN, CallPurpose

HEDGE_PHRASES = (
    *("i'm not sure", "i am not sure", "i'm not certain", "i am not certain", "i'm unsure"),
    *("i don't know", "i do not know", "i don't have", "i do not have", "i'm not confident"),
    *("i am not confident", "i cannot", "i can't", "i'm unable", "i am unable", "i couldn't find"),
    *("not entirely sure", "i may be wrong", "i might be wrong", "hard to say"),
    *("不确定", "不太确定", "不知道", "不清楚", "无法确定", "可能", "也许", "不確定"),
)
_RATING_PATTERN = re.compile(r"\d+(?P<decimals>\.\d+)?|\b(?P<word>yes|no)\b")


def contains_hedge(texts: pa.Array, hedges: tuple[str, ...] = HEDGE_PHRASES) -> Bools:
    """Return whether each of `texts` contains any of `hedges`, with either apostrophe."""
    return match_regex(texts, build_substring_pattern(hedges).replace("'", "['’]"))


@dataclass(frozen=True)
class HeuristicConfidence(ResponseFeature):
    """The minimum of `otherwise` and each `if_*` confidence whose condition applies."""

    hedges: tuple[str, ...]
    min_chars: int
    if_cut_off: float
    if_hedging: float
    if_short: float
    otherwise: float

    def compute_values(self, response_batch: ResponseBatch) -> Floats:
        texts = pc.utf8_trim_whitespace(response_batch.response)
        is_truncated = match_regex(response_batch.finish_reason, TRUNCATION_REASON_PATTERN)
        is_hedging = contains_hedge(texts, self.hedges)
        is_short = to_float_array(pc.utf8_length(texts)) < self.min_chars
        confidences = np.where(is_present(texts) | is_truncated, self.otherwise, np.nan)
        for mask, max_confidence in (
            (is_truncated, self.if_cut_off),
            (is_hedging, self.if_hedging),
            (is_short, self.if_short),
        ):
            confidences[mask] = np.minimum(confidences[mask], max_confidence)
        return confidences


@dataclass(frozen=True)
class ResponseMatchesRegex(ResponseFeature):
    """1 if the response contains a match of `pattern`, otherwise 0."""

    pattern: str

    def compute_values(self, response_batch: ResponseBatch) -> Floats:
        return to_float_array(pc.match_substring_regex(response_batch.response, self.pattern))


@dataclass(frozen=True)
class ResponseIsJson(ResponseFeature):
    """1 if the whole response is valid JSON, otherwise 0."""

    def compute_values(self, response_batch: ResponseBatch) -> Floats:
        return _map_responses(_is_valid_json, response_batch)


@dataclass(frozen=True)
class JudgeRating(ResponseFeature):
    """The rating in a verifier's response."""

    purpose: ClassVar[str] = CallPurpose.VERIFY

    def compute_values(self, response_batch: ResponseBatch) -> Floats:
        return _map_responses(_parse_rating, response_batch)


def _map_responses(function: Callable[[str], float], response_batch: ResponseBatch) -> Floats:
    """Apply `function` to each response, with NaN for a missing one."""
    texts = response_batch.response.to_pylist()
    return np.array([np.nan if text is None else function(text) for text in texts], np.float64)


def _is_valid_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True


def _parse_rating(text: str) -> float:
    """Parse the first percentage, decimal fraction, yes or no in `text`. Anything else is 0."""
    match = _RATING_PATTERN.search(text.lower())
    if not match:
        return 0.0
    if match["word"]:
        return float(match["word"] == "yes")
    number = float(match[0])
    if match["decimals"] and number <= 1:
        return number
    return number / 100 if number <= 100 else 0.0
