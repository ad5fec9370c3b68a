"""Tests of `Router.route_async`."""

import asyncio
import gc
import threading
import warnings
from contextvars import ContextVar
from functools import partial

import pytest

import routecli
from tests.conftest import MODELS

TIMEOUT_S = 20  # Reached only if a test deadlocks.
BREAKER_POLICY = {"model": "small", "fallback": "other", "breaker": {"failures": 1}}


class ApiError(Exception):
    status_code = 503


class AsyncClient:
    async def __call__(self, call):
        return await reply_with_model(call)


async def reply_with_model(call, prefix=""):
    await asyncio.sleep(0)
    return prefix + call.model


async def fail_on_small_model(call):
    if call.model == "small":
        raise ApiError
    return call.model


ASYNC_CALLERS = [
    reply_with_model,
    partial(reply_with_model, prefix=""),
    AsyncClient(),
    lambda call: reply_with_model(call),
]


def build_router(policy):
    return routecli.load_policy(policy, MODELS)


def run_coroutine(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT_S))


async def start_blocked_request(router, **fields):
    """Start a request, and return its task and its `Call` once that is in progress."""
    calls = asyncio.Queue()

    async def block_forever(call):
        calls.put_nowait(call)
        await asyncio.Event().wait()

    task = asyncio.create_task(router.route_async(call=block_forever, **fields))
    return task, await calls.get()


async def cancel_task(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("caller", [*ASYNC_CALLERS, lambda call: call.model])
def test_cascade_returns_accepted_response(caller):
    first_step = {"route": "small", "accept": {"regex": "large"}}
    router = build_router({"cascade": [first_step, "large"]})
    decision = run_coroutine(router.route_async("hi", call=caller))
    assert decision.response == "large"
    assert [call.model for call in decision.calls] == ["small", "large"]


def test_decision_without_caller_equals_that_of_route():
    router = build_router(BREAKER_POLICY)
    assert run_coroutine(router.route_async("hi")) == router.route("hi")


def test_last_error_is_raised():
    with pytest.raises(ApiError):
        run_coroutine(build_router("small").route_async("hi", call=fail_on_small_model))


@pytest.mark.parametrize("caller", ASYNC_CALLERS)
def test_route_rejects_async_caller_without_warning(caller):
    router = build_router(BREAKER_POLICY | {"fallback_on": "any"})
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        with pytest.raises(TypeError, match="route_async"):
            router.route("hi", call=caller)
        gc.collect()
    assert not [warning for warning in caught_warnings if warning.category is RuntimeWarning]
    assert router.route("hi").model == "small"


def test_thousand_requests_overlap_without_threads():
    router = build_router({"split": {"small": 1, "large": 1}})
    barrier = asyncio.Barrier(1000)
    thread_ids = set()

    async def echo_prompt(call):
        thread_ids.add(threading.get_ident())
        await barrier.wait()
        return call.messages[0]["content"]

    async def route_requests():
        requests = (router.route_async(str(index), call=echo_prompt) for index in range(1000))
        return await asyncio.gather(*requests)

    responses = [decision.response for decision in run_coroutine(route_requests())]
    assert responses == list(map(str, range(1000)))
    assert thread_ids == {threading.get_ident()}


def test_synchronous_calls_overlap_beyond_default_thread_pool():
    router = build_router("small")
    barrier = threading.Barrier(50, timeout=TIMEOUT_S)

    async def route_requests():
        requests = (router.route_async("hi", call=lambda _: str(barrier.wait())) for _ in range(50))
        return await asyncio.gather(*requests)

    assert len({decision.response for decision in run_coroutine(route_requests())}) == 50


def test_backoff_yields_to_event_loop_and_can_be_cancelled():
    router = build_router(
        {"model": "small", "fallback": "other", "backoff": {"initial_ms": 60_000}}
    )

    async def route_with_timeout():
        async with asyncio.timeout(0.05):
            await router.route_async("hi", call=fail_on_small_model)

    with pytest.raises(TimeoutError):
        asyncio.run(route_with_timeout())


def test_timeout_inside_caller_uses_fallback_and_opens_breaker():
    async def call_with_timeout(call):
        async with asyncio.timeout(0.01):
            if call.model == "small":
                await asyncio.Event().wait()
            return "hello"

    router = build_router(BREAKER_POLICY)
    assert run_coroutine(router.route_async("hi", call=call_with_timeout)).model == "other"
    assert router.route("hi").model == "other"


def test_caller_sees_context_variables():
    variable = ContextVar("variable")

    async def read_variable(_):
        return variable.get()

    async def route_requests():
        variable.set("tenant")
        callers = (read_variable, lambda _: variable.get())
        return [(await build_router("small").route_async("hi", call)).response for call in callers]

    assert run_coroutine(route_requests()) == ["tenant", "tenant"]


def test_cancellation_releases_only_own_probe(monkeypatch):
    router = build_router(BREAKER_POLICY)

    async def cancel_requests():
        monkeypatch.setattr("routecli.runtime.router_state.monotonic", lambda: 0)
        earlier_task, _ = await start_blocked_request(router)
        router.feedback(router.route("hi"), error=503)
        monkeypatch.setattr("routecli.runtime.router_state.monotonic", lambda: 61)
        probe_task, probe_call = await start_blocked_request(router)
        assert probe_call.model == "small"
        await cancel_task(earlier_task)
        assert router.route("hi").model == "other"
        await cancel_task(probe_task)
        assert router.route("hi").model == "small"

    run_coroutine(cancel_requests())


def test_cancelled_request_changes_neither_breaker_nor_sticky_model():
    rules = [{"match": {"contains": "prove"}, "route": "large"}, {"match": {}, "route": "small"}]
    router = build_router({"rules": rules, "sticky": True, "breaker": {"failures": 1}})

    async def cancel_request():
        task, _ = await start_blocked_request(router, prompt="prove it", conversation="a")
        await cancel_task(task)

    run_coroutine(cancel_request())
    assert router.route("thanks", conversation="a").model == "small"
    assert router.route("prove it", conversation="b").model == "large"


def test_slow_first_turn_does_not_replace_sticky_model():
    rules = [{"match": {"contains": "prove"}, "route": "large"}, {"match": {}, "route": "small"}]
    router = build_router({"rules": rules, "sticky": True})

    async def finish_other_turn_first(_):
        return router.route("thanks", conversation="a").model

    run_coroutine(router.route_async("prove it", finish_other_turn_first, conversation="a"))
    assert router.route("prove it", conversation="a").model == "small"
