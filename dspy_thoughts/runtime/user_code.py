"""Run a user's functions, sync or async, without holding up the loop that sends the requests."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeVar

from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.loop import Job, in_thread, on_users_loop, run_all, wait
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import IllegalThought, Task, is_built_in

T = TypeVar("T", bound=Task)

MAY_BE_ASYNC = ("step", "check", "score", "observation")


async def call(function: Callable[[], Any]) -> Any:
    """Call the function in a worker thread, and await what it returns if that is awaitable."""
    result = await in_thread(function)
    return await on_users_loop(result) if inspect.isawaitable(result) else result


class Blocking:
    """An async function as a plain one, which ends at the run's deadline. `each` makes many calls at once."""

    def __init__(self, function: Callable[..., Awaitable[Any]]) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Any:
        [result] = self.each([args])
        if isinstance(result, IllegalThought):
            raise result
        return result

    def each(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        client = ModelClient.around() or ModelClient(Settings())
        results: list[Any] = [None] * len(calls)

        async def one(position: int) -> None:
            try:
                results[position] = await self._function(*calls[position])
            except IllegalThought as why:
                results[position] = why

        async def all_of_them() -> None:
            async with client.ledger.deadline():
                await run_all(deque[Job[None]](partial(one, n) for n in range(len(calls))), client.settings.concurrency)

        if calls:
            wait(all_of_them, client)
        return results


def with_blocking_methods(task: T) -> T:
    """Return the task or, if it has async methods, a copy on which those are `Blocking`."""
    names = [name for name in MAY_BE_ASYNC if asyncio.iscoroutinefunction(getattr(task, name, None))]
    blocking = copy(task) if names else task
    for name in names:
        method = getattr(task, name)
        setattr(blocking, name, Blocking(method if is_built_in(task) else partial(_on_users_loop, method)))
    return blocking


async def _on_users_loop(method: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Any:
    return await on_users_loop(method(*args))
