"""The output token limit of a call, and the thinking budget that must fit in it."""

import math
from typing import NamedTuple

from routecli.base.errors import InputError
from routecli.live.options import DEFAULT_MAX_TOKENS
from routecli.live.param_support import REASONING_PARAMS, find_thinking_budget
from routecli.policy.endpoint import Endpoint
from routecli.workload.chat.params import RequestParams

# The default limit as a multiple of the recorded answer's length.
_ANSWER_LENGTH_FACTOR = 2
_MIN_THINKING_BUDGET_TOKENS = 1024  # Anthropic's minimum.


class OutputLimit(NamedTuple):
    """The inputs that determine a call's `max_tokens`.

    Attributes:
        user_max_tokens: The value of --max-tokens, if it was given.
        logged_max_tokens: The limit in the logged request.
        recorded_output_tokens: The length of the recorded answer, or 0 if it is unknown.
        is_reduced: Whether the budget cannot cover a logged limit above the default one.
    """

    user_max_tokens: int | None = None
    logged_max_tokens: int | None = None
    recorded_output_tokens: float = 0
    is_reduced: bool = False

    def apply_to_params(self, endpoint: Endpoint, params: RequestParams) -> RequestParams:
        """Return `params` with a `max_tokens` above any thinking budget, as Anthropic requires."""
        ceiling = endpoint.model.max_output_tokens or math.inf
        if self.user_max_tokens or "max_tokens" in endpoint.model.params:
            ceiling = endpoint.max_tokens
        max_tokens = int(min(self._get_answer_limit(endpoint), ceiling))
        budget_tokens = find_thinking_budget(endpoint, params)
        if budget_tokens >= max_tokens:
            max_tokens = int(min(budget_tokens + max_tokens, ceiling))
        if budget_tokens >= max_tokens:
            params = _reduce_thinking_budget(endpoint, params, max_tokens)
        return params | {"max_tokens": max_tokens}

    def _get_answer_limit(self, endpoint: Endpoint) -> float:
        if "max_tokens" in endpoint.model.params:
            return endpoint.max_tokens
        default_limit = max(DEFAULT_MAX_TOKENS, _ANSWER_LENGTH_FACTOR * self.recorded_output_tokens)
        if not self.logged_max_tokens or self.logged_max_tokens < 0:  # llama.cpp's -1 is no limit.
            return self.user_max_tokens or default_limit
        return min(self.logged_max_tokens, default_limit if self.is_reduced else math.inf)


def _reduce_thinking_budget(
    endpoint: Endpoint, params: RequestParams, max_tokens: int
) -> RequestParams:
    """Replace the reasoning parameters in `params` with a budget of half of `max_tokens`."""
    if max_tokens <= _MIN_THINKING_BUDGET_TOKENS:
        raise InputError(
            f"{endpoint.name}: the request enables thinking, which requires an output limit above "
            f"{_MIN_THINKING_BUDGET_TOKENS} tokens, but the limit is {max_tokens}. Raise "
            "--max-tokens or the model's params.max_tokens."
        )
    budget_tokens = max(max_tokens // 2, _MIN_THINKING_BUDGET_TOKENS)
    other_params = {name: value for name, value in params.items() if name not in REASONING_PARAMS}
    return other_params | {"thinking": {"type": "enabled", "budget_tokens": budget_tokens}}
