"""Let the branches of one run go at their own pace. They share its state with no lock, since only one works at once."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from dspy_thoughts.runtime.loop import Job, Suspendable, event_loop, in_scope, is_on_loop, wait
from dspy_thoughts.search.budget import OutOfBudget

T = TypeVar("T")


def interleave(functions: Sequence[Callable[[], T]], owner: object) -> list[T]:
    """Run each function in this thread while the others wait for `owner`. At a cap, all get to record what they had."""
    results: dict[Suspendable, T] = {}
    new: dict[Suspendable, Job[Any]] = {}
    waiting: dict[asyncio.Task[Any], Suspendable] = {}
    caps: list[OutOfBudget] = []

    def resume(branch: Suspendable, step: Callable[[], Any]) -> None:
        try:
            found = step()
        except OutOfBudget as cap:
            caps.append(cap)
        else:
            (results if branch.dead else new)[branch] = found

    async def next_done() -> list[asyncio.Task[Any]]:
        waiting.update({asyncio.create_task(in_scope(job), context=b.gr_context.copy()): b for b, job in new.items()})
        new.clear()
        try:
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            cancel()
            raise
        return [task for task in waiting if task.done()]

    def cancel() -> None:
        for task in waiting:
            task.cancel()

    branches = [Suspendable(function) for function in functions]
    try:
        for branch in branches:
            branch.gr_context, branch.owner = contextvars.copy_context(), None if is_on_loop() else owner
            resume(branch, branch.switch)
        while new or waiting:
            for task in wait(next_done, owner):
                branch, error = waiting.pop(task), task.exception()
                resume(branch, partial(branch.throw, error) if error else partial(branch.switch, task.result()))
    finally:
        if waiting:
            event_loop().call_soon_threadsafe(cancel)
    if caps:
        raise caps[0]
    return [results[branch] for branch in branches]
