"""One API call to send, and its maximum and actual cost."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from routecli.base.hashing import hash_json
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import compute_model_cost_usd
from routecli.catalog.rates import parse_region
from routecli.catalog.units import COUNT_FIELDS
from routecli.live.error_classification import TIMEOUT_ERROR
from routecli.live.options import Live
from routecli.live.output_limit import OutputLimit
from routecli.live.param_support import SelectedParams, drop_default_params, select_logged_params
from routecli.live.sampling import SampledTask
from routecli.policy.endpoint import Endpoint
from routecli.workload.chat.params import RequestParams
from routecli.workload.chat.request import ChatRequest, compute_max_schema_tokens
from routecli.workload.schema import CallPurpose, CallRecord, is_truncation_reason


class OutcomeKey(NamedTuple):
    """A model, call purpose and context hash. A task has at most one active outcome per key."""

    model_key: str
    purpose: str = CallPurpose.ANSWER
    context: str = ""


@dataclass(frozen=True, eq=False)
class CallRequest:
    """An API call for one task. Instances are compared by identity."""

    task: SampledTask
    endpoint: Endpoint
    chat_request: ChatRequest
    output_limit: OutputLimit
    purpose: CallPurpose = CallPurpose.ANSWER
    context: str = ""
    # For a verifier or a judge, the model whose answer it assesses.
    judged_model_key: str | None = None
    timeout_s: float = 0  # A stored timeout below this value is not reused.

    @classmethod
    def for_answer(cls, task: SampledTask, endpoint: Endpoint, options: Live) -> CallRequest:
        """Build the call that sends the logged request of `task` to `endpoint`."""
        request = task.chat_request
        output_limit = OutputLimit(
            options.max_tokens, request.params.get("max_tokens"), task.recorded_output_tokens
        )
        return cls(task, endpoint, request, output_limit, timeout_s=options.timeout_s)

    def reduce_output_limit(self) -> CallRequest:
        """Return this call with the lowest output limit that still fits a typical answer."""
        return replace(self, output_limit=self.output_limit._replace(is_reduced=True))

    @cached_property
    def logged_params(self) -> SelectedParams:
        return select_logged_params(self.chat_request, self.endpoint)

    @cached_property
    def params(self) -> RequestParams:
        """The parameters to send: the logged ones, the model's overrides and `max_tokens`."""
        params = self.logged_params.params | self.endpoint.model.params
        return self.output_limit.apply_to_params(self.endpoint, params)

    @property
    def max_tokens(self) -> int:
        return int(self.params["max_tokens"])

    @property
    def reasoning_effort(self) -> str | None:
        effort = (self.logged_params.params | self.endpoint.model.params).get("reasoning_effort")
        return effort if isinstance(effort, str) else None

    @property
    def outcome_key(self) -> OutcomeKey:
        return OutcomeKey(self.endpoint.variant_key, self.purpose, self.context)

    @cached_property
    def request_hash(self) -> str:
        """The hashes of the settings, the task, the request and any logged parameters.

        They are kept separate so that a stale outcome is detected without rebuilding its request.
        """
        hashes = [
            self.endpoint.settings_hash,
            self.task.content_hash,
            self.chat_request.content_hash,
        ]
        if params := drop_default_params(self.logged_params.params):
            hashes.append(hash_json(params)[:8])
        return "-".join(hashes)

    def can_reuse_outcome(self, line: Mapping[str, Any]) -> bool:
        """Return whether the stored `line` is an outcome of this request.

        A different output limit does not matter if the answer reached neither limit.
        """
        if line["request_hash"] != self.request_hash:
            return False
        if line.get("error") == TIMEOUT_ERROR and line.get("latency_ms", 0) < self.timeout_s * 1000:
            return False
        if line.get("max_tokens", self.endpoint.max_tokens) == self.max_tokens:
            return True
        is_truncated = is_truncation_reason(str(line.get("finish_reason")))
        return not is_truncated and (line.get("output_tokens") or 0) <= self.max_tokens

    @cached_property
    def max_cost_usd(self) -> float:
        """The cost at the maximum input and output token counts."""
        model = self.endpoint.model
        input_tokens = self.chat_request.max_input_tokens + compute_max_schema_tokens(self.params)
        input_tokens = min(input_tokens, model.context_window or np.inf)
        usage = CallRecord(
            input_tokens=input_tokens,
            output_tokens=self.max_tokens,
            cache_write_tokens=input_tokens if model.charges_for_cache_writes else 0,
        )
        return compute_call_cost_usd(model, usage)


def compute_call_cost_usd(model: ModelInfo, outcome: CallRecord) -> float:
    """Price the usage in `outcome` at the current standard-tier rates of `model`."""
    counts: dict[str, Any] = {
        name: np.array([outcome.get(name) or 0], np.float64) for name in COUNT_FIELDS
    }
    region = parse_region(outcome.get("inference_geo") or "")
    usage = BillableUsage.create(np.array([time.time()]), region=np.array([region]), **counts)
    return float(compute_model_cost_usd(model, usage)[0])
