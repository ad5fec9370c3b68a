"""Anthropic's `iterations`: the sampling passes that one request was billed for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from routecli.workload.schema import CallPurpose, CallRecord
from routecli.workload.usage_objects.json_columns import (
    Counts,
    JsonObjectColumns,
    extract_call_record,
)
from routecli.workload.usage_objects.openai_anthropic import parse_openai_or_anthropic_counts

type _Iteration = dict[str, Any]

_PURPOSES_BY_ITERATION_TYPE = {
    "compaction": CallPurpose.COMPACT,
    "advisor_message": CallPurpose.ADVISE,
}
_INPUT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def parse_iterations(
    usage: JsonObjectColumns, main_counts: Counts
) -> tuple[dict[int, list[CallRecord]], list[float | None]]:
    """Split the `iterations` of `usage` into the passes of the answer and separate calls.

    A separate call that `main_counts` already includes is subtracted from them in place, so that
    it is billed once.

    Returns:
        The compactions, advisor calls and billed attempts by row index, and each row's
        `context_tokens`: the largest input of an answer that took several passes.
    """
    context_tokens: list[float | None] = [None] * len(usage.objects)
    if initial_sizes := usage.get_values("prompt_tokens_details.initial_prompt_tokens"):
        context_tokens = [size or None for size in initial_sizes]
    separate_iterations: list[tuple[int, CallPurpose, _Iteration]] = []
    for row_index, iterations in enumerate(usage.get_values("iterations") or ()):
        if not iterations:
            continue
        answer_iterations = []
        for iteration, purpose in zip(iterations, _assign_purposes(iterations), strict=True):
            if purpose is CallPurpose.ANSWER:
                answer_iterations.append(iteration)
            else:
                separate_iterations.append((row_index, purpose, iteration))
        if len(answer_iterations) > 1:
            context_tokens[row_index] = max(map(_count_input_tokens, answer_iterations)) or None
    return _build_separate_calls(usage, separate_iterations, main_counts), context_tokens


def _count_input_tokens(iteration: _Iteration) -> float:
    return sum(float(iteration.get(key) or 0) for key in _INPUT_KEYS)


def _assign_purposes(iterations: Sequence[_Iteration]) -> list[CallPurpose]:
    """Return the purpose of each of `iterations`. The passes before a fallback are attempts."""
    purposes = []
    fallback = None
    for iteration in reversed(iterations):
        iteration_type = iteration.get("type", "")
        purpose = _PURPOSES_BY_ITERATION_TYPE.get(iteration_type, CallPurpose.ANSWER)
        if purpose is CallPurpose.ANSWER and fallback is not None:
            model = iteration.get("model")
            if model is None or model != fallback.get("model"):
                purpose = CallPurpose.ATTEMPT
        elif iteration_type == "fallback_message":
            fallback = iteration
        purposes.append(purpose)
    return purposes[::-1]


def _build_separate_calls(
    usage: JsonObjectColumns,
    iterations: list[tuple[int, CallPurpose, _Iteration]],
    main_counts: Counts,
) -> dict[int, list[CallRecord]]:
    """Convert `iterations`, each with its row index in `usage` and its purpose, to calls."""
    if not iterations:
        return {}
    iteration_usage = JsonObjectColumns([iteration for _, _, iteration in iterations])
    counts, _ = parse_openai_or_anthropic_counts(iteration_usage)
    # LiteLLM, which uses OpenAI's keys, sums all but the advisor's iterations at the top level.
    is_summed = usage.has_number("prompt_tokens")

    calls: dict[int, list[CallRecord]] = {}
    for index, (row_index, purpose, iteration) in enumerate(iterations):
        if purpose is not CallPurpose.ADVISE and is_summed[row_index]:
            included_counts = {field: column[index] for field, column in counts.items()}
            _subtract_counts(main_counts, row_index, included_counts)
        call = extract_call_record(counts, index)
        # An attempt that was declined before any output is free.
        if purpose is not CallPurpose.ATTEMPT or call["output_tokens"]:
            call["model"] = iteration.get("model")
            call["purpose"] = purpose.value
            calls.setdefault(row_index, []).append(call)
    return calls


def _subtract_counts(columns: Counts, row_index: int, counts: dict[str, np.float64]) -> None:
    """Subtract `counts` from row `row_index` of `columns`, unless a result would be negative."""
    shared_counts = {field: count for field, count in counts.items() if field in columns}
    if all(columns[field][row_index] >= count for field, count in shared_counts.items()):
        for field, count in shared_counts.items():
            columns[field][row_index] -= count
