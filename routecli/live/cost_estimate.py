"""The expected cost of a run's calls, and the aggregation of costs by model and purpose."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from routecli.catalog.pricing import estimate_cost_usd
from routecli.live.call_request import CallRequest
from routecli.live.grading.scorer import JUDGE_CALLS_PER_ANSWER, Scorer
from routecli.live.litellm_client import ResolvedHost
from routecli.policy.endpoint import Endpoint
from routecli.results.live import CallGroupCost
from routecli.workload.schema import CallPurpose

_DEFAULT_ANSWER_TOKENS = 500
_VERDICT_TOKENS = 5
_JUDGE_REPLY_TOKENS = 40  # A one-sentence reason and a verdict.
_JUDGE_INSTRUCTION_TOKENS = 100


class CostGroupKey(NamedTuple):
    """Identifies a `CallGroupCost`. `is_certain` is False for calls that depend on a response."""

    endpoint: Endpoint
    purpose: str
    is_certain: bool = True


def estimate_call_costs(
    calls: Iterable[CallRequest],
    scorer: Scorer,
    *,
    is_certain: bool,
    now_s: float,
) -> Iterator[tuple[CostGroupKey, float]]:
    """Yield the expected cost of each of `calls`, and of each judge call that it requires.

    Costs are in USD at the prices of `now_s`. An answer is assumed to be as long as the task's
    recorded answer.
    """
    token_counts: dict[CostGroupKey, list[tuple[float, float]]] = defaultdict(list)
    for call in calls:
        is_answer = call.purpose == CallPurpose.ANSWER
        input_tokens = call.chat_request.estimated_input_tokens
        answer_tokens = call.task.recorded_output_tokens or _DEFAULT_ANSWER_TOKENS
        verdict_tokens = (
            _JUDGE_REPLY_TOKENS if call.purpose == CallPurpose.GRADE else _VERDICT_TOKENS
        )
        output_tokens = min(answer_tokens if is_answer else verdict_tokens, call.max_tokens)
        key = CostGroupKey(call.endpoint, call.purpose, is_certain)
        token_counts[key].append((input_tokens, output_tokens))
        if is_answer and scorer.judge_endpoint and scorer.requires_judge(call.task):
            # The judge reads the request and two answers.
            judge_tokens = input_tokens + 2 * output_tokens + _JUDGE_INSTRUCTION_TOKENS
            judge_key = CostGroupKey(scorer.judge_endpoint, CallPurpose.GRADE, is_certain)
            token_counts[judge_key] += [
                (judge_tokens, _JUDGE_REPLY_TOKENS)
            ] * JUDGE_CALLS_PER_ANSWER
    for key, group_counts in token_counts.items():
        input_counts, output_counts = np.array(group_counts, np.float64).T
        times_s = np.full(len(group_counts), now_s)
        costs_usd = estimate_cost_usd(
            key.endpoint.model, input_counts, output_counts.mean(), times_s
        )
        for cost_usd in costs_usd.tolist():
            yield key, cost_usd


def group_call_costs(
    costs: Iterable[tuple[CostGroupKey, float]], resolve_host: Callable[[Endpoint], ResolvedHost]
) -> list[CallGroupCost]:
    """Sum `costs` by key, sorting certain groups first and judge calls last among them."""
    groups: dict[CostGroupKey, CallGroupCost] = {}
    for key, cost_usd in costs:
        if key not in groups:
            resolved = resolve_host(key.endpoint)
            groups[key] = CallGroupCost(
                model=key.endpoint.display_name,
                purpose=key.purpose,
                host=resolved.host,
                key=resolved.key_source,
                calls=0,
                cost_usd=0,
                is_certain=key.is_certain,
            )
        groups[key].calls += 1
        groups[key].cost_usd += cost_usd
    return sorted(
        groups.values(),
        key=lambda group: (not group.is_certain, group.purpose == CallPurpose.GRADE),
    )
