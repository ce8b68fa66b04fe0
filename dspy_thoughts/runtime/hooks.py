"""Wrappers for the DSPy methods that would otherwise bypass a run's caps, or really run a deferred tool.

DSPy's callbacks can watch these calls, but cannot change or refuse them. Outside a search, a tuning or an evaluation,
each wrapper only passes its call on.
"""

import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import dspy

from dspy_thoughts.lm.dspy_internals import patch_dspy
from dspy_thoughts.runtime.binding import CALL, bound_context
from dspy_thoughts.runtime.deferral import collecting, dry_run, pending_calls
from dspy_thoughts.runtime.loop import from_any_loop, run_sync
from dspy_thoughts.runtime.sending import is_counted

_installing = threading.Lock()


def install_hooks() -> None:
    with _installing:
        patch_dspy(_through_client, _through_client_async, _as_dry_run, _with_pending_calls)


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
    """Tell DSPy's worker threads that a teleprompter is running. They inherit only DSPy's settings."""

    @wraps(execute)
    def inheriting(*args: Any, **kwargs: Any) -> Any:
        with collecting(pending_calls()):
            return execute(*args, **kwargs)

    return inheriting
