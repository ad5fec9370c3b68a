"""The routing backend of the runtime router, which calls models through the application."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from routecli.base import call_status
from routecli.base.arrays import Array, Bools, Floats, Ints
from routecli.base.call_type import CallType
from routecli.base.errors import InputError
from routecli.catalog.call_options import DEFERRED_TIERS, NO_OPTIONS, CallOptions
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import estimate_cost_usd
from routecli.policy.backend import (
    UNCLASSIFIED,
    CallEstimate,
    CallSpec,
    ResponseClassifier,
    TaskBatch,
    format_route_path,
)
from routecli.policy.call_types import validate_call_types
from routecli.policy.context_window import exceeds_context_window
from routecli.policy.endpoint import EndpointAddress, ModelTarget, RecordedTarget
from routecli.policy.routes.rules import RuleFilter, RulesRoute
from routecli.policy.sticky import TargetSelection
from routecli.runtime.awaitables import reject_awaitable
from routecli.runtime.request_task import RequestTask
from routecli.runtime.router_state import HistorySlot, RouterState
from routecli.runtime.types import Call, ModelCaller, Reply
from routecli.workload.chat.request import ChatRequest
from routecli.workload.features import ResponseBatch
from routecli.workload.schema import CallPurpose

_SERVICE_UNAVAILABLE = 503
_RESPONSE_DEPENDENT_KINDS = ("cascade", "classifier")


@dataclass
class RuntimeBackend(RuleFilter):
    """The `RoutingBackend` for one request, which is the last row of `tasks`.

    With no `caller`, it performs a dry run: every call fails with a retryable error, so `calls`
    lists the models in the order in which the application should try them.
    """

    router_state: RouterState
    tasks: RequestTask
    history_slot: HistorySlot
    request: ChatRequest
    caller: ModelCaller | None
    sleep: Callable[[float], object]  # Takes seconds.
    calls: list[Call] = field(default_factory=list)
    selected_targets: list[TargetSelection] = field(default_factory=list)
    replies: dict[CallPurpose, Reply] = field(default_factory=dict)  # The latest of each purpose.
    answer_call: Call | None = None  # The latest answer call that succeeded.
    last_error: Exception | None = None
    _failed_models: set[tuple[str, str]] = field(default_factory=set)  # (provider, model key)
    _probe_token: object = field(default_factory=object)

    @property
    def seed(self) -> int:
        return self.router_state.seed

    def resolve_model(self, name: str, provider: str | None = None) -> ModelInfo:
        return self.router_state.catalog.resolve_model(name, provider)

    def find_candidate_rules(self, route: RulesRoute) -> Sequence[int]:
        return self.router_state.rule_indexes[id(route)].find_candidates(self.tasks)

    def call_model(self, batch: TaskBatch, target: ModelTarget) -> Ints:
        if not self.caller:
            _reject_response_dependent_routes(batch)
        if batch.is_primary_answer:
            self.selected_targets.append(TargetSelection(batch, target))
        model = target.configure_model(self.resolve_model(target.model, target.provider))
        if not isinstance(target, RecordedTarget):
            validate_call_types(model, self.tasks, batch.rows)
        # Of the calls that a dry run lists, only the first is certain to be made.
        probe_token = self._probe_token if self.caller or not self.calls else None
        if self.router_state.is_breaker_open(model, probe_token):
            return np.array([call_status.BREAKER_OPEN], np.int16)
        if self._exceeds_context_window(model, batch.call_spec):
            status: int = call_status.CONTEXT_OVERFLOW
            self.router_state.record_call_status(model, status)
        else:
            status = self._send_call(batch, target, model)
        if status != call_status.OK:
            self._failed_models.add((model.provider, model.key))
        return np.array([status], np.int16)

    def release_probes(self) -> None:
        """Give up the half-open probes of this request whose status has not been recorded."""
        self.router_state.release_probes(self._probe_token)

    def call_recorded_model(self, batch: TaskBatch, options: CallOptions = NO_OPTIONS) -> Ints:
        return self.call_model(batch, self._get_requested_target(options))

    def call_default_model(self, batch: TaskBatch) -> Ints:
        if self._requested_model or self.tasks.call_type != CallType.CHAT:
            return self.call_recorded_model(batch)
        model_name = self.router_state.policy.baseline
        if not model_name:
            raise InputError(
                "no rule matches this request, and it has no default model. Pass `model`, set the "
                "policy's `baseline`, or end its rules with `match: {}`."
            )
        return self.call_model(batch, ModelTarget(model=model_name))

    def apply_backoff(self, rows: Ints, delay_ms: float) -> None:
        if self.caller:
            self.sleep(delay_ms / 1000)

    def estimate_call(self, rows: Ints, target: ModelTarget, output_tokens: float) -> CallEstimate:
        if target.is_recorded:
            target = self._get_requested_target(target.options)
        model = target.configure_model(self.resolve_model(target.model, target.provider))
        input_tokens = np.nan_to_num(self.tasks.input_tokens[rows])
        is_deferred = model.options.service_tier in DEFERRED_TIERS
        latency_ms = None if is_deferred else model.assume.latency_ms
        return CallEstimate(
            cost_usd=estimate_cost_usd(model, input_tokens, output_tokens, self.tasks.time_s[rows]),
            typical_latency_ms=np.nan if latency_ms is None else latency_ms,
            fits_context_window=np.array([not self._exceeds_context_window(model, CallSpec())]),
        )

    def is_breaker_open(self, batch: TaskBatch, target: ModelTarget) -> Bools:
        model = self.resolve_model(target.model, target.provider)
        return np.array([self.router_state.is_breaker_open(model)])

    def has_model_failed(self, rows: Ints, target: ModelTarget) -> Bools:
        model = self.resolve_model(target.model, target.provider)
        return np.array([(model.provider, model.key) in self._failed_models])

    def classify_responses(self, batch: TaskBatch, classifier: ResponseClassifier) -> Ints:
        if not len(batch.rows):
            return np.empty(0, np.int16)
        reply = self.replies[batch.call_spec.purpose]
        if isinstance(classifier.feature, str):
            values = np.array([getattr(reply, classifier.feature)], np.float64)
        else:
            response_batch = ResponseBatch(
                response=pa.array([reply.text], pa.large_string()),
                finish_reason=pa.array([reply.finish_reason], pa.large_string()),
                prompt=pa.array([self.request.prompt], pa.large_string()),
            )
            values = np.asarray(classifier.feature.compute_values(response_batch))
        classes = classifier.classify_values(values)
        if classes[0] == UNCLASSIFIED:
            method = "check" if classifier.feature == "check_passed" else "recorded"
            raise InputError(
                f"`accept: {{by: {method}}}` requires `{classifier.feature}`, but the reply has "
                f"none. Return Reply(text, {classifier.feature}=X) from `call`."
            )
        return classes

    def get_answer_scores(self, rows: Ints) -> Floats:
        return np.full(len(rows), np.nan)  # Scores arrive later, through `Router.feedback`.

    def get_answer_costs_usd(self, rows: Ints) -> Floats:
        return np.array([self.replies[CallPurpose.ANSWER].cost_usd], np.float64)

    def mark_rows_assumed(self, rows: Ints) -> None:
        raise InputError("`assume` and `by: assumed` can replace a response only in a replay.")

    def get_route_state(self, route_key: int, column_count: int) -> Array:
        return self.history_slot.get_history(route_key, column_count)

    def add_trace_message(self, rows: Ints, build_message: Callable[[int], str]) -> None:
        pass

    @property
    def _requested_model(self) -> str | None:
        """The request's `model`, or else its `requested_model`."""
        return self.tasks.get_label("model") or self.tasks.get_label("requested_model")

    def _get_requested_target(self, options: CallOptions) -> RecordedTarget:
        if not self._requested_model:
            raise InputError(
                "this request can stay on the model that the caller requested, as `recorded` or "
                "as a non-chat call, but names none. Pass `model`."
            )
        return RecordedTarget.from_options(self._requested_model, options)

    def _exceeds_context_window(self, model: ModelInfo, call_spec: CallSpec) -> bool:
        """Return whether the request that `call_spec` sends is too large for `model`."""
        if self.tasks.call_type != CallType.CHAT:
            return False  # The window limits each of the request's inputs, not their sum.
        if call_spec.purpose == CallPurpose.ANSWER:
            return self.tasks.token_counter.exceeds_context_window(model)
        request = self._build_request(call_spec)
        if not exceeds_context_window(model, request.max_input_tokens):
            return False  # The upper bound avoids tokenizing.
        return bool(exceeds_context_window(model, request.estimated_input_tokens))

    def _build_request(self, call_spec: CallSpec) -> ChatRequest:
        """Return the application's request, or the classifier or verifier request about it."""
        if call_spec.purpose == CallPurpose.ANSWER:
            return self.request
        is_verifier = call_spec.purpose == CallPurpose.VERIFY
        answer = self.replies[CallPurpose.ANSWER].text if is_verifier else None
        return self.request.build_routing_request(call_spec.instructions, answer)

    def _send_call(self, batch: TaskBatch, target: ModelTarget, model: ModelInfo) -> int:
        """Pass one call to `caller`, store its reply or its exception, and return its status."""
        purpose = batch.call_spec.purpose
        address = EndpointAddress.from_target(target, model)
        options = model.options.to_policy_keys()
        # As in a replay, the `params` of a `models:` entry do not apply to `recorded`.
        params = {} if isinstance(target, RecordedTarget) else _copy_params(model)
        call = Call(
            model=target.model,
            provider=model.provider,
            messages=self._build_request(batch.call_spec).messages,
            purpose=purpose.value,
            reason=format_route_path(batch.route_path),
            base_url=address.base_url,
            api_key_env=address.api_key_env,
            cache_ttl=options.get("cache_ttl"),
            service_tier=options.get("service_tier"),
            reasoning_effort=options.get("reasoning_effort", params.get("reasoning_effort")),
            params=params,
        )
        self.calls.append(call)
        if not self.caller:
            return _SERVICE_UNAVAILABLE
        try:
            reply = self.caller(call)
        except Exception as error:
            self.last_error = error
            status = call_status.get_error_status(error)
        else:
            reject_awaitable(reply)
            status = call_status.OK
            self.replies[purpose] = reply if isinstance(reply, Reply) else Reply(reply or "")
            if purpose == CallPurpose.ANSWER:
                self.answer_call = call
        self.router_state.record_call_status(model, status)
        return status


def _copy_params(model: ModelInfo) -> dict[str, Any]:
    return deepcopy(model.params) if model.params else {}


def _reject_response_dependent_routes(batch: TaskBatch) -> None:
    for kind in _RESPONSE_DEPENDENT_KINDS:
        if batch.has_step(kind):
            raise InputError(
                f"this request reaches a {kind}, which requires model responses. Pass `call=`, a "
                "function that takes a Call and returns the response."
            )
