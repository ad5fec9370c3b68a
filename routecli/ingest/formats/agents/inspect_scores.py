"""Conversion of an Inspect AI sample's scores to one value in [0, 1]."""

from contextlib import suppress
from typing import Any

from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.read_context import ReadContext
from routecli.workload.schema import LogRecord

# Correct, partial, incorrect and no answer, then the words that Inspect's metrics accept.
_SCORES_BY_LABEL = {"c": 1, "p": 0.5, "i": 0, "n": 0, "yes": 1, "no": 0, "true": 1, "false": 0}


def extract_score(
    scores: dict[str, JsonObject], headline_metric: JsonObject | None, read_context: ReadContext
) -> LogRecord:
    """Return the score fields of the scorer that `headline_metric` names, or else of the first.

    The value of a scorer that returns a mapping is chosen in the same way.
    """
    headline_metric = headline_metric or {}
    scorer = headline_metric.get("scorer") or next(iter(scores), "")
    value = scores.get(scorer, {}).get("value")
    if isinstance(value, dict):
        value = value.get(headline_metric.get("score") or next(iter(value), None))
    if value is None:
        return {}
    score = _parse_score_value(value)
    if score is None:
        read_context.diagnostics.count_warning(
            "scores_out_of_range",
            f"Samples that are unscored, because the value of scorer {scorer!r} is neither a "
            "grade nor a number from 0 to 1: {count}. Rescale the scores with `inspect score`.",
            scorer=scorer,
        )
        return {}
    return {"score": score, "scored_by": scorer}


def _parse_score_value(value: Any) -> float | None:
    """Return `value` as a number in [0, 1], or None if it is not one."""
    if isinstance(value, str):
        value = _SCORES_BY_LABEL.get(value.lower(), value)
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    return None
