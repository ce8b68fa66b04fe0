"""Wrap the few methods of DSPy that would go around a run's caps, or make a deferred call in earnest.

DSPy's callbacks can watch these calls, but cannot change or refuse them. Outside a search, a tuning or an evaluation,
each wrapper only passes its call on.
"""

import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import dspy
from dspy.utils.parallelizer import ParallelExecutor

from dspy_thoughts.runtime.binding import CALL, bound_context
from dspy_thoughts.runtime.deferral import collecting, dry_run, pending_calls
from dspy_thoughts.runtime.loop import from_any_loop, run_sync
from dspy_thoughts.runtime.sending import is_counted

_installing = threading.Lock()
_installed = threading.Event()


def install_hooks() -> None:
    with _installing:
        if not _installed.is_set():
            dspy.BaseLM.__call__ = _through_client(dspy.BaseLM.__call__)
            dspy.BaseLM.acall = _through_client_async(dspy.BaseLM.acall)
            dspy.Evaluate.__call__ = _as_dry_run(dspy.Evaluate.__call__)
            ParallelExecutor.execute = _with_pending_calls(ParallelExecutor.execute)
            _installed.set()


def _through_client(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def routed(lm: dspy.BaseLM, prompt: Any = None, **options: Any) -> Any:
        with bound_context(lm):
            adapter = dspy.settings.get(CALL)
            if not adapter or is_counted.get():
                return call(lm, prompt, **options)
            return adapter.call_directly(lm, prompt, options)

    return routed


def _through_client_async(acall: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(acall)
    async def routed(lm: dspy.BaseLM, prompt: Any = None, **options: Any) -> Any:
        with bound_context(lm):
            adapter = dspy.settings.get(CALL)
            if not adapter or is_counted.get():
                return await acall(lm, prompt, **options)
            work = partial(adapter.call_directly, lm, prompt, options)
            return await from_any_loop(partial(run_sync, work, may_block=False))

    return routed


def _as_dry_run(evaluate: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(evaluate)
    def dry(*args: Any, **kwargs: Any) -> Any:
        with dry_run():
            return evaluate(*args, **kwargs)

    return dry


def _with_pending_calls(execute: Callable[..., Any]) -> Callable[..., Any]:
    """DSPy's threads inherit its settings, and not its note that a teleprompter is at work."""

    @wraps(execute)
    def inheriting(*args: Any, **kwargs: Any) -> Any:
        with collecting(pending_calls()):
            return execute(*args, **kwargs)

    return inheriting
