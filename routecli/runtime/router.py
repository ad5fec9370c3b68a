"""The router returned by `load_policy`, which runs the replay's route code on single requests."""

from collections.abc import Callable
from functools import partial
from time import sleep
from typing import Any

import numpy as np

from routecli.base import call_status
from routecli.base.call_type import CallType
from routecli.base.errors import InputError, NoModelError
from routecli.catalog.catalog import ModelCatalog
from routecli.policy.backend import TaskBatch
from routecli.policy.option_validation import validate_route_options
from routecli.policy.routes.adaptive import COST_USD_COLUMN, SCORE_COLUMN, AdaptiveRoute
from routecli.policy.routes.cascade import CascadeRoute
from routecli.policy.spec import Policy
from routecli.policy.sticky import call_sticky_model
from routecli.runtime.awaitables import reject_async_caller
from routecli.runtime.backend import RuntimeBackend
from routecli.runtime.conversations import ConversationStore
from routecli.runtime.request_fields import RequestFields
from routecli.runtime.request_task import FeaturePlan, RequestTask
from routecli.runtime.router_state import HistorySlot, RouterState
from routecli.runtime.types import AsyncModelCaller, Decision, ModelCaller
from routecli.workload.chat.request import ChatRequest
from routecli.workload.schema import CallPurpose
lazy from routecli.runtime import event_loop


class Router:
    """Routes requests with one policy. An instance can be shared between threads and tasks."""

    def __init__(self, policy: Policy, catalog: ModelCatalog, seed: int) -> None:
        _reject_assumed_tests(policy)
        validate_route_options(policy, catalog)
        self.name = policy.name
        self._state = RouterState(policy.spec, catalog, seed)
        self._conversations = ConversationStore(policy.spec)
        self._feature_plan = FeaturePlan(policy.get_scan_requirements())
        routes = policy.spec.route.iter_routes()
        self._is_adaptive = any(isinstance(route, AdaptiveRoute) for route in routes)

    def route(
        self, prompt: str | None = None, call: ModelCaller | None = None, **fields: Any
    ) -> Decision:
        """Route one request.

        Args:
            prompt: The user's message, unless `messages` is passed.
            call: A function that sends a `Call` and returns the response. With it, the router
                makes the calls, including retries, fallbacks and acceptance tests. If none
                succeeds, the last exception from `call` is re-raised. Without it, the router only
                selects a model.
            **fields: Task fields, as in a workload, such as `messages` or `category`.

        Raises:
            TypeError: A key of `fields` is not a task field, or `call` is async.
            NoModelError: Open breakers or context windows excluded every model.
        """
        reject_async_caller(call)
        return self._route_request(RequestFields.from_arguments(prompt, fields), call, sleep)

    async def route_async(
        self,
        prompt: str | None = None,
        call: AsyncModelCaller | ModelCaller | None = None,
        **fields: Any,
    ) -> Decision:
        """Route one request as `route` does, without blocking the event loop on calls or backoff.

        An async `call` is awaited in the current task, and a synchronous one runs in a thread. A
        cancelled call counts as neither a success nor a failure of its model.
        """
        request_fields = RequestFields.from_arguments(prompt, fields)
        if call is None:
            return self._route_request(request_fields, None, sleep)  # A dry run never waits.
        caller = partial(event_loop.wait_for_reply, call)
        return await event_loop.run_in_greenlet(
            partial(self._route_request, request_fields, caller, event_loop.wait_for_delay)
        )

    def feedback(
        self,
        decision: Decision,
        score: float | None = None,
        cost_usd: float | None = None,
        error: BaseException | int | str | None = None,
    ) -> None:
        """Report the outcome of `decision` to the adaptive routes and the circuit breakers.

        Args:
            decision: A result of `route`.
            score: The quality of the answer, from 0 to 1.
            cost_usd: The cost of the call.
            error: The exception, HTTP status or error message of a failed call. It sets the score
                to 0.
        """
        if score is not None and not 0 <= score <= 1:
            raise InputError(f"score is {score}, but must be between 0 and 1.")
        # If `route` made the call, it has already updated the breaker.
        if decision.response is None:
            model = self._state.catalog.resolve_model(decision.model, decision.provider)
            status = call_status.OK if error is None else call_status.get_error_status(error)
            self._state.record_call_status(model, status)
        if error is not None:
            score = 0
        if score is not None:
            self._state.update_history(decision._request_index, SCORE_COLUMN, score)
        if cost_usd is not None:
            self._state.update_history(decision._request_index, COST_USD_COLUMN, cost_usd)

    def _route_request(
        self, fields: RequestFields, call: ModelCaller | None, wait: Callable[[float], object]
    ) -> Decision:
        """Route the request `fields` through `call`, with `wait(delay_s)` for each backoff."""
        state = self._state
        slot = state.allocate_history_slot() if self._is_adaptive else HistorySlot(0, 0, {})
        tasks = RequestTask(fields, self._feature_plan, state.catalog, row_count=slot.row + 1)
        request = ChatRequest(fields.messages or [{"role": "user", "content": fields.prompt or ""}])
        backend = RuntimeBackend(state, tasks, slot, request, call, wait)
        try:
            status = self._run_policy(backend)
        except BaseException:
            backend.release_probes()
            raise
        return self._build_decision(backend, status)

    def _build_decision(self, backend: RuntimeBackend, status: int) -> Decision:
        """Describe the calls of `backend`, or raise the error behind its final `status`."""
        request_index = backend.history_slot.request_index
        if backend.caller and status == call_status.OK and backend.answer_call:
            selected_call = backend.answer_call
            fallbacks = []
            response = backend.replies[CallPurpose.ANSWER].text
        elif not backend.caller and backend.calls:
            selected_call = backend.calls[0]
            fallbacks = [fallback.model for fallback in backend.calls[1:]]
            response = None
            # Clears the score of 0 that the dry run's simulated failures recorded.
            self._state.update_history(request_index, SCORE_COLUMN, np.nan)
        elif backend.last_error:
            raise backend.last_error
        else:
            raise NoModelError(
                f"policy {self.name!r} has no available model: {call_status.format_status(status)}."
            )
        return Decision(
            model=selected_call.model,
            provider=selected_call.provider,
            reason=selected_call.reason,
            fallbacks=fallbacks,
            response=response,
            calls=backend.calls,
            _request_index=request_index,
        )

    def _run_policy(self, backend: RuntimeBackend) -> int:
        """Route the request of `backend`, or reuse a turn's model, and return the final status."""
        route = self._state.policy.route
        task = backend.tasks
        rows = np.array([backend.history_slot.row])
        if task.call_type != CallType.CHAT:
            batch = TaskBatch(rows, requires_call_type_rule=True)
            return int(route.route_with_failover(batch, backend)[0])
        selection = self._conversations.find_selection(task)
        if selection:
            statuses = call_sticky_model(selection, rows, backend, self._conversations.description)
        else:
            statuses = route.route_with_failover(TaskBatch(rows), backend)
            selection = backend.selected_targets[-1] if backend.selected_targets else None
        if selection:
            self._conversations.record_selection(task, selection)
        return int(statuses[0])


def _reject_assumed_tests(policy: Policy) -> None:
    """Raise `InputError` if a cascade in `policy` uses `by: assumed`."""
    for route in policy.spec.route.iter_routes():
        tests = route.acceptance_tests if isinstance(route, CascadeRoute) else []
        if any(test.by == "assumed" for test in tests):
            raise InputError(
                f"{policy.locate_value('assumed')}: `by: assumed` only simulates a test in a "
                "replay. To route real requests, use heuristic, learned, judge, regex or json."
            )
