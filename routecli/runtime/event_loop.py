"""Runs the synchronous route code on an asyncio event loop.

Each request runs in a greenlet. To wait, the greenlet hands an awaitable to the request's task and
is suspended until the task has awaited it. So routes are written once, and need no thread.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from inspect import isawaitable
from typing import Any, cast

from greenlet import getcurrent, greenlet

from routecli.runtime.awaitables import close_coroutine, is_async_caller
from routecli.runtime.types import AsyncModelCaller, Call, ModelCaller, Reply


async def run_in_greenlet[ResultT](function: Callable[[], ResultT]) -> ResultT:
    """Return `function()`, awaiting in the current task whatever it waits for.

    An exception of an awaitable, including `CancelledError`, is raised inside `function`.
    """
    worker = greenlet(function)
    value = worker.switch()
    while not worker.dead:
        try:
            result = await value
        except BaseException as error:
            value = worker.throw(type(error), error, error.__traceback__)
        else:
            value = worker.switch(result)
    return cast(ResultT, value)


def wait_for_reply(caller: AsyncModelCaller | ModelCaller, call: Call) -> Reply | str:
    """Suspend the current greenlet until `caller` has answered `call`."""
    return _wait_for(_send_call(caller, call))


def wait_for_delay(delay_s: float) -> None:
    """Suspend the current greenlet for `delay_s` seconds."""
    _wait_for(asyncio.sleep(delay_s))


def _wait_for[ResultT](awaitable: Awaitable[ResultT]) -> ResultT:
    parent = getcurrent().parent
    assert parent is not None
    return cast(ResultT, parent.switch(awaitable))


async def _send_call(caller: AsyncModelCaller | ModelCaller, call: Call) -> Reply | str:
    reply: Any = caller(call) if is_async_caller(caller) else await _call_in_thread(caller, call)
    while isawaitable(reply):
        reply = await reply
    return cast(Reply | str, reply)


async def _call_in_thread(caller: Callable[[Call], Any], call: Call) -> Any:
    """Run `caller(call)` in a new thread. The loop's small default pool would queue slow calls."""
    executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="routecli-call")
    future = executor.submit(copy_context().run, caller, call)
    executor.shutdown(wait=False)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        future.add_done_callback(_discard_reply)
        raise


def _discard_reply(future: Future[Any]) -> None:
    if not future.cancelled() and future.exception() is None:
        close_coroutine(future.result())
