"""Concurrent dispatch of API calls, within the budget and each provider's limits."""

import asyncio
import gc
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_list, format_usd
from routecli.live.budget import Budget
from routecli.live.call_request import CallRequest, compute_call_cost_usd
from routecli.live.error_classification import TIMEOUT_ERROR, CallFailure, ErrorCategory
from routecli.live.litellm_client import LitellmClient, ResolvedHost
from routecli.live.litellm_patches import patch_litellm
from routecli.live.options import (
    ANY_PROVIDER,
    DEFAULT_CONCURRENCY,
    Live,
    PerProviderLimit,
    normalize_provider_limits,
)
from routecli.live.progress import LiveProgressListener
from routecli.live.rate_limiting import ModelQueue, ProviderLimiter, QueuedCall
from routecli.policy.endpoint import Endpoint
from routecli.workload.schema import CallPurpose, CallRecord

# Stores a call's outcome, and returns the follow-up calls that the outcome requires.
type OutcomeHandler = Callable[[CallRequest, CallRecord], Iterable[CallRequest]]
type CallFuture = asyncio.Task[CallRecord | CallFailure]

STOP_REASON_INTERRUPTED = "interrupted"
# Calls that start simultaneously compete for the CPU, which would inflate their measured latency.
_MIN_INTERVAL_S = 0.002


@dataclass
class DispatchResults:
    """The calls of a run, each with its outcome or with the reason why it has none."""

    completed: list[tuple[CallRequest, CallRecord]] = field(default_factory=list)
    failed: list[tuple[CallRequest, str]] = field(default_factory=list)
    unsent: list[tuple[CallRequest, str]] = field(default_factory=list)
    # The completed calls whose stored outcome is a persistent failure, with its message.
    task_failures: list[tuple[CallRequest, str]] = field(default_factory=list)
    retry_counts: Counter[CallRequest] = field(default_factory=Counter)


class CallDispatcher:
    """Sends calls with retries, and accumulates their `results` and their cost in `budget`.

    The event loop runs in its own thread, so that it works when the caller already has a running
    loop, and so that KeyboardInterrupt is never raised between receiving and storing a response.
    """

    def __init__(self, options: Live, listener: LiveProgressListener) -> None:
        self.budget = Budget(options.budget_usd)
        self.results = DispatchResults()
        self.stop_reason: str | None = None
        self._options = options
        self._listener = listener
        self._client = LitellmClient(options.timeout_s)
        self._hosts: dict[Endpoint, ResolvedHost] = {}
        self._limiters: dict[tuple[str, str | None], ProviderLimiter] = {}  # By host and API key.
        self._queues: dict[Endpoint, ModelQueue] = {}
        self._in_flight: dict[CallFuture, tuple[QueuedCall, float]] = {}  # With the start time.
        self._sequence_numbers = itertools.count()
        self._state_changed = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._executor = ThreadPoolExecutor(max_workers=1)

    def prepare_endpoint(self, endpoint: Endpoint) -> ResolvedHost:
        """Validate `endpoint` and create its queue on first use, and return its host."""
        if endpoint not in self._hosts:
            resolved = self._client.prepare_endpoint(endpoint)
            self._hosts[endpoint] = resolved
            limiter = self._limiters.setdefault(
                (resolved.host, endpoint.api_key), self._build_limiter(endpoint, resolved.host)
            )
            self._queues[endpoint] = ModelQueue(limiter)
        return self._hosts[endpoint]

    def iter_unused_limit_warnings(self) -> Iterator[Diagnostic]:
        """Yield a warning for each per-provider limit that matches no prepared endpoint."""
        providers = {endpoint.model.provider for endpoint in self._hosts}
        hosts = {resolved.host for resolved in self._hosts.values()}
        known_names = sorted(providers | hosts)
        limits = {"--concurrency": self._options.concurrency, "--rpm": self._options.rpm}
        for flag, limit in limits.items():
            unused_names = normalize_provider_limits(limit).keys() - {*known_names, ANY_PROVIDER}
            for name in sorted(unused_names):
                yield Diagnostic(
                    "unused_provider_limit",
                    f"{flag} {name} matches no provider or host. "
                    f"This run calls: {format_list(known_names)}.",
                    {"option": flag, "provider": name, "known_providers": known_names},
                )

    def send_calls(
        self,
        calls: Iterable[CallRequest],
        handle_outcome: OutcomeHandler,
        answered_model_keys: Container[str],
    ) -> None:
        """Send `calls` and their follow-up calls, passing each outcome to `handle_outcome`.

        `answered_model_keys` are the models that have a successful outcome from any run.

        The first Ctrl-C waits for the calls in flight, which are billed anyway. The second one
        cancels them.
        """
        for endpoint, queue in self._queues.items():
            queue.has_stored_answers = endpoint.variant_key in answered_model_keys
        for call in calls:
            queued_call = QueuedCall(next(self._sequence_numbers), call)
            self._queues[call.endpoint].pending_calls.append(queued_call)
        with patch_litellm(), _freeze_gc():
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._client.open()
            future = self._executor.submit(
                self._loop.run_until_complete, self._dispatch_calls(handle_outcome)
            )
            while True:
                try:
                    return future.result()
                except KeyboardInterrupt:
                    self._loop.call_soon_threadsafe(self._handle_interrupt)

    @contextmanager
    def manage_resources(self) -> Iterator[None]:
        """Close the connections, the event loop and its thread on exit."""
        try:
            yield
        finally:
            if self._loop:
                self._executor.submit(self._loop.run_until_complete, self._close()).result()
                self._loop.close()
            self._executor.shutdown()

    def _build_limiter(self, endpoint: Endpoint, host: str) -> ProviderLimiter:
        """Build a limiter from the most specific limits that match `host` or `endpoint`."""

        def get_limit(limit: PerProviderLimit | None, default: float) -> float:
            limits = normalize_provider_limits(limit)
            names = (host, endpoint.model.provider, ANY_PROVIDER)
            return next((limits[name] for name in names if name in limits), default)

        concurrency = get_limit(self._options.concurrency, DEFAULT_CONCURRENCY)
        interval_s = 60 / get_limit(self._options.rpm, math.inf)
        return ProviderLimiter(int(concurrency), max(interval_s, _MIN_INTERVAL_S))

    def _handle_interrupt(self) -> None:
        if self.stop_reason == STOP_REASON_INTERRUPTED:
            for future in self._in_flight:
                future.cancel()
        elif self._in_flight:
            self._listener.on_interrupt(len(self._in_flight))
        self.stop_reason = STOP_REASON_INTERRUPTED
        self._state_changed.set()

    async def _dispatch_calls(self, handle_outcome: OutcomeHandler) -> None:
        """Run until no call is in flight and no queued call can be sent."""
        for endpoint, queue in self._queues.items():
            if queue.pending_calls and not queue.has_responded:
                await self._client.warm_up_endpoint(endpoint)
        while (wait_s := self._start_ready_calls()) is not None or self._in_flight:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._state_changed.wait()
            self._state_changed.clear()
            finished_futures = [future for future in self._in_flight if future.done()]
            for future in finished_futures:
                self._finish_call(future, handle_outcome)
            self._report_progress()
        for queue in self._queues.values():
            reason = queue.stop_reason or self.stop_reason or ""
            self.results.unsent += [(queued.call, reason) for queued in queue.pending_calls]
            for queued_call in queue.pending_calls:
                self.budget.cancel_reservation(queued_call.call)
            queue.pending_calls.clear()
            if any(
                queued.call.purpose != CallPurpose.GRADE and queue.may_be_outage(queued, failure)
                for queued, failure in queue.exhausted_calls
            ):
                await self._probe_model(queue)
            self._settle_exhausted_calls(queue, handle_outcome, is_final=True)

    async def _probe_model(self, queue: ModelQueue) -> None:
        """Resend a call that succeeded, to distinguish an outage from the failures of tasks."""
        call = queue.probe_call
        if not call or queue.stop_reason or self.stop_reason == STOP_REASON_INTERRUPTED:
            return
        if not self.budget.try_reserve_cost(call):
            return
        probe = QueuedCall(next(self._sequence_numbers), call)
        await asyncio.sleep(queue.get_ready_time_s(probe) - time.monotonic())
        queue.pending_calls.append(probe)
        started_s = time.monotonic()
        future = self._start_call(queue, probe, started_s)
        self.results.retry_counts[call] += 1
        await asyncio.wait([future])
        del self._in_flight[future]
        queue.finish_call()
        result = _get_call_result(future)
        if isinstance(result, CallFailure):
            self.budget.release_reservation(call, result.may_be_billed)
            if result.category != ErrorCategory.TASK_FAILED:
                return
        else:
            self._commit_cost(call, result)
        queue.record_success(call, started_s)

    def _report_progress(self) -> None:
        queued_count = sum(len(queue.pending_calls) for queue in self._queues.values())
        self._listener.on_progress(
            len(self.results.completed), len(self._in_flight) + queued_count, self.budget.spent_usd
        )

    def _start_ready_calls(self) -> float | None:
        """Start, in sequence order, every call that the limits and the budget allow.

        Returns:
            The seconds until the next queue's delay ends, or None if no queue is only delayed.
        """
        while not self.stop_reason:
            now_s = time.monotonic()
            open_queues = [queue for queue in self._queues.values() if queue.can_send]
            ready_queues = [queue for queue in open_queues if queue.ready_at_s <= now_s]
            if not ready_queues:
                return min((queue.ready_at_s - now_s for queue in open_queues), default=None)
            next_queue = min(ready_queues, key=lambda queue: queue.next_call.sequence_number)
            if not self.budget.can_afford_call(next_queue.next_call.call):
                self.budget.cancel_reservation(next_queue.next_call.call)
                next_queue.replace_next_call(next_queue.next_call.call.reduce_output_limit())
            queued_call = next_queue.next_call
            # Skipping to a cheaper call would bias the sample towards short tasks.
            if self.budget.try_reserve_cost(queued_call.call):
                self._start_call(next_queue, queued_call, now_s)
                continue
            if self._in_flight:
                break
            # Stopping before a retry would remove a probable failure from the sample.
            if reserved_retry := self._find_reserved_retry(open_queues):
                retry_queue, retry = reserved_retry
                if (wait_s := retry_queue.get_ready_time_s(retry) - now_s) > 0:
                    return wait_s
                if self.budget.try_reserve_cost(retry.call):
                    self._start_call(retry_queue, retry, now_s)
            else:
                self.stop_reason = self._format_budget_stop_reason(queued_call.call)
        return None

    def _find_reserved_retry(
        self, queues: Iterable[ModelQueue]
    ) -> tuple[ModelQueue, QueuedCall] | None:
        """Return a pending call of `queues` that has a reservation, with its queue."""
        for queue in queues:
            for queued_call in queue.pending_calls:
                if self.budget.has_reservation(queued_call.call):
                    return queue, queued_call
        return None

    def _start_call(self, queue: ModelQueue, queued_call: QueuedCall, now_s: float) -> CallFuture:
        """Send `queued_call`, which is pending in `queue` and has a reservation."""
        queue.start_call(queued_call, now_s)
        future = asyncio.create_task(self._client.send_call(queued_call.call))
        future.add_done_callback(lambda _: self._state_changed.set())
        self._in_flight[future] = (queued_call, now_s)
        return future

    def _format_budget_stop_reason(self, call: CallRequest) -> str:
        max_cost_usd = self.budget.get_max_cost_usd(call)
        reason = f"the next call could cost up to {format_usd(max_cost_usd)}"
        if max_cost_usd > self.budget.limit_usd:
            return (
                f"{reason}, which exceeds --budget {self.budget.limit_usd:g}. "
                "Raise --budget, or lower --max-tokens"
            )
        remaining_usd = max(self.budget.remaining_usd, 0)
        return f"{format_usd(remaining_usd)} of the budget remains, and {reason}"

    def _finish_call(self, future: CallFuture, handle_outcome: OutcomeHandler) -> None:
        """Settle the cost of a finished `future`, then store its outcome or handle its failure."""
        queued_call, started_s = self._in_flight.pop(future)
        call = queued_call.call
        queue = self._queues[call.endpoint]
        queue.finish_call()
        result = _get_call_result(future)
        if isinstance(result, CallFailure):
            self.budget.release_reservation(call, result.may_be_billed)
            if result.category != ErrorCategory.TASK_FAILED:
                retry = queue.record_failure(queued_call, result, started_s, time.monotonic())
                self._retry_or_fail_call(queue, retry, result)
                return
            outcome = self._build_error_outcome(call, result.message)
        else:
            outcome = result | CallRecord(cost_usd=round(self._commit_cost(call, result), 10))
        queue.record_success(call, started_s)
        self._complete_call(queued_call, outcome, handle_outcome)
        self._settle_exhausted_calls(queue, handle_outcome, is_final=False)

    def _commit_cost(self, call: CallRequest, result: CallRecord) -> float:
        """Charge the budget for the `result` of `call`, and return that cost in USD."""
        # A gateway may report a cost above the list price.
        list_cost_usd = compute_call_cost_usd(call.endpoint.model, result)
        cost_usd = max(list_cost_usd, result.get("cost_usd") or 0)
        self.budget.commit_cost(call, cost_usd)
        return cost_usd

    def _complete_call(
        self, queued_call: QueuedCall, outcome: CallRecord, handle_outcome: OutcomeHandler
    ) -> None:
        """Pass `outcome` to `handle_outcome`, and queue the follow-up calls that it returns."""
        self.results.completed.append((queued_call.call, outcome))
        for call in handle_outcome(queued_call.call, outcome):
            follow_up = QueuedCall(queued_call.sequence_number, call)
            self._queues[call.endpoint].pending_calls.appendleft(follow_up)

    def _settle_exhausted_calls(
        self, queue: ModelQueue, handle_outcome: OutcomeHandler, *, is_final: bool
    ) -> None:
        """Store each exhausted call of `queue` as its task's failure, or report it as failed.

        Unless `is_final`, a call that an outage may explain is kept for a later answer to settle.
        """
        unsettled_calls = []
        for queued_call, failure in queue.exhausted_calls:
            call = queued_call.call
            may_be_outage = queue.may_be_outage(queued_call, failure)
            # A judge's failure is not a result of any model under test.
            is_judge = call.purpose == CallPurpose.GRADE
            if may_be_outage and not is_judge and not is_final:
                unsettled_calls.append((queued_call, failure))
            elif is_judge or may_be_outage or not queue.is_task_failure(failure):
                self.results.failed.append((call, failure.message))
            else:
                self.results.task_failures.append((call, failure.message))
                outcome = self._build_error_outcome(call, failure.task_error)
                self._complete_call(queued_call, outcome, handle_outcome)
        queue.exhausted_calls = unsettled_calls

    def _build_error_outcome(self, call: CallRequest, error: str | None) -> CallRecord:
        input_tokens = round(call.chat_request.estimated_input_tokens)
        outcome = CallRecord(error=error, input_tokens=input_tokens, output_tokens=0)
        if error == TIMEOUT_ERROR:
            outcome["latency_ms"] = self._options.timeout_s * 1000
        return outcome

    def _retry_or_fail_call(
        self, queue: ModelQueue, queued_call: QueuedCall, failure: CallFailure
    ) -> None:
        """Return `queued_call` to `queue`, or mark it as exhausted if `failure` is final."""
        call = queued_call.call
        has_retries = queued_call.failure_count <= self._options.retries
        is_transient = failure.category in (ErrorCategory.TRANSIENT, ErrorCategory.RATE_LIMIT)
        if queue.stop_reason or self.stop_reason:
            queue.pending_calls.appendleft(queued_call)  # It will be reported as unsent.
        elif (
            is_transient and has_retries
        ) or failure.category == ErrorCategory.LOGPROBS_UNSUPPORTED:
            self.results.retry_counts[call] += 1
            queue.pending_calls.appendleft(queued_call)
            self.budget.try_reserve_cost(call)  # Later tasks must not spend the retry's budget.
        else:
            queue.exhausted_calls.append((queued_call, failure))

    async def _close(self) -> None:
        await self._client.close()
        background_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in background_tasks:
            task.cancel()
        await asyncio.gather(*background_tasks, return_exceptions=True)


def _get_call_result(future: CallFuture) -> CallRecord | CallFailure:
    if future.cancelled():
        return CallFailure(ErrorCategory.TRANSIENT, STOP_REASON_INTERRUPTED, may_be_billed=True)
    return future.result()


@contextmanager
def _freeze_gc() -> Iterator[None]:
    """Exclude existing objects from garbage collection: traversing litellm's stalls all calls."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
