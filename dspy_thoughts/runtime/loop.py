"""The event loop on which all model calls run, and the ways onto it from synchronous code and from other loops.

Searches are plain functions, as the papers write them and as users extend them. One that waits for a model calls
`wait`. In a thread, that blocks. On the loop the function runs in a greenlet, which `wait` suspends, so a thousand
searches need no thread. SQLAlchemy joins its two faces in the same way.
"""

import asyncio
import math
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import anyio.to_thread
import dspy
from greenlet import getcurrent, greenlet

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, T]]

# A DSPy setting, and not a context variable, since DSPy's own threads inherit only those.
SCOPE = "thoughts_cancel_scope"
# The setting that holds the loop from which a search was awaited.
CALLERS_LOOP = "thoughts_callers_loop"

_starting = threading.Lock()
_cancelled: deque[futures.Future[Any]] = deque()


@dataclass
class CancelScope:
    """What a worker thread has started on the loop. The thread cannot be cancelled, but its requests can."""

    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    cancelled: bool = False


class Suspendable(greenlet):
    """A function that hands each job to its parent, and goes on with the result. With an `owner`, only that one's."""

    owner: object = None


def event_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _start(__name__)


def is_on_loop() -> bool:
    return threading.current_thread().name == __name__


def wait(job: Job[T], owner: object = None) -> T:
    """Run the job on the loop, from synchronous code."""
    if isinstance(current := getcurrent(), Suspendable) and current.owner in (None, owner):
        return current.parent.switch(job)
    if is_on_loop():
        raise RuntimeError("A callback or an async engine cannot itself wait for a search or one of its roles.")
    future = asyncio.run_coroutine_threadsafe(in_scope(job), event_loop())
    try:
        return future.result()
    except futures.CancelledError:
        raise asyncio.CancelledError from None  # Which, unlike the other, `except Exception` lets through.
    finally:
        future.cancel()


async def from_any_loop(job: Job[T]) -> T:
    """Run the job on the loop, from the caller's own."""
    future = asyncio.run_coroutine_threadsafe(in_scope(job), loop := event_loop())
    try:
        return await asyncio.shield(wrapped := asyncio.wrap_future(future))
    except asyncio.CancelledError:
        # Those cancelled together arrive together, or the connection that one frees would carry the next one's request.
        _cancelled.append(future)
        asyncio.get_running_loop().call_soon(loop.call_soon_threadsafe, _cancel_together)
        await asyncio.wait([wrapped])
        raise


async def on_users_loop(awaitable: Awaitable[T]) -> T:
    """Await a user's coroutine on the caller's loop, to which its connections belong, or else on one kept for that."""

    async def job() -> T:
        return await awaitable

    with _starting:
        loop = dspy.settings.get(CALLERS_LOOP) or _start(f"{__name__}.user")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job(), loop))


async def run_sync(function: Callable[[], T], *, may_block: bool) -> T:
    """Run a plain function from the loop: in a worker thread if it may block, as a user's code may."""
    return await (in_thread if may_block else _in_greenlet)(function)


async def run_all(jobs: deque[Job[Any]], most: int) -> None:
    """Run the jobs in order, `most` at a time. A job may add more. The first error cancels the rest."""
    running: set[asyncio.Task[Any]] = set()
    try:
        while jobs or running:
            running.update(asyncio.create_task(jobs.popleft()()) for _ in range(min(len(jobs), most - len(running))))
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            if failed := [task for task in done if task.cancelled() or task.exception()]:
                failed[0].result()
    finally:
        await cancel_all(running)


async def cancel_all(tasks: set[asyncio.Task[Any]]) -> None:
    """Return once they have closed their requests and settled their cost."""
    if cancelled := [task for task in tasks if task.cancel()]:
        await asyncio.gather(*cancelled, return_exceptions=True)


async def in_scope(job: Job[T]) -> T:
    """Run the job so that it ends when the thread that asked for it is abandoned."""
    scope, task = dspy.settings.get(SCOPE) or CancelScope(), asyncio.current_task()
    if scope.cancelled or not task:
        raise asyncio.CancelledError
    scope.tasks.add(task)
    try:
        return await job()
    finally:
        scope.tasks.discard(task)


async def in_thread(function: Callable[[], T]) -> T:
    """Run the function in a worker thread. Cancelling abandons the thread, and closes its requests."""
    with dspy.context(**{SCOPE: (scope := CancelScope())}):
        try:
            # The callers bound how many run. A bound here could starve a thread's own nested calls.
            return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=_no_limit())
        except asyncio.CancelledError:
            scope.cancelled = True
            await cancel_all(scope.tasks)
            raise


async def _in_greenlet(function: Callable[[], T]) -> T:
    child = Suspendable(function)
    child.gr_context = getcurrent().gr_context
    step: Callable[[], Awaitable[Any]] | Any = child.switch()
    while not child.dead:
        try:
            result = await step()
        except BaseException as error:
            step = child.throw(type(error), error, error.__traceback__)
        else:
            step = child.switch(result)
    return step  # type: ignore[return-value]


def _cancel_together() -> None:
    while _cancelled:
        _cancelled.popleft().cancel()


@cache
def _no_limit() -> anyio.CapacityLimiter:
    return anyio.CapacityLimiter(math.inf)


@cache
def _start(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        forever = loop.create_task(asyncio.Event().wait())
        while True:
            # asyncio gives either of these to the task's caller, and then also stops the loop with it.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_until_complete(forever)

    threading.Thread(target=run, name=name, daemon=True).start()
    return loop


# A forked child has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start.cache_clear)
