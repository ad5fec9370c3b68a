"""Detection of an async `call`, which only `Router.route_async` can await."""

from inspect import isawaitable, iscoroutine, iscoroutinefunction

_ASYNC_CALLER_MESSAGE = (
    "`call` is async, but route() cannot await it. Use `await router.route_async(...)`, or pass "
    "a synchronous function."
)


def is_async_caller(call: object) -> bool:
    """Return whether `call` is a coroutine function, or an object whose `__call__` is one."""
    return callable(call) and (iscoroutinefunction(call) or iscoroutinefunction(call.__call__))


def reject_async_caller(call: object) -> None:
    """Raise `TypeError` if `call` is async."""
    if is_async_caller(call):
        raise TypeError(_ASYNC_CALLER_MESSAGE)


def reject_awaitable(reply: object) -> None:
    """Raise `TypeError` if `reply` is awaitable. A lambda can wrap an async client."""
    if not isinstance(reply, str) and isawaitable(reply):
        close_coroutine(reply)
        raise TypeError(_ASYNC_CALLER_MESSAGE)


def close_coroutine(reply: object) -> None:
    """Close `reply` if it is a coroutine, which prevents the "never awaited" warning."""
    if iscoroutine(reply):
        reply.close()
