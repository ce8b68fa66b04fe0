"""Threads that are reused, and that a process does not wait for at its exit, as it would for a request that hangs."""

import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")

_idle: list[SimpleQueue[Callable[[], object]]] = []


def spawn(job: Callable[[], object]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        threading.Thread(target=_serve, args=(inbox := SimpleQueue(),), daemon=True, name="thoughts").start()
    inbox.put(job)


def in_background(job: Callable[[], T]) -> Future[T]:
    """Run the job in a copy of the caller's context."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    spawn(partial(contextvars.copy_context().run, run))
    return future


def _serve(inbox: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)


# A forked child has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
