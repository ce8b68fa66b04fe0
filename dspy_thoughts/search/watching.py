"""Stream each new thought to a callback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dspy_thoughts.search.record import Thought, ThoughtGraph

_watcher: ContextVar[Callable[[Thought], object] | None] = ContextVar("watcher", default=None)


@contextmanager
def watch(callback: Callable[[Thought], object]) -> Iterator[None]:
    """Call back with each thought of the searches in the block, before the search next waits for its model.

    The thought is the graph's own, so its score and status may yet change. The call may come from another thread.

    Example:
        with watch(lambda thought: print(thought.depth, thought.text)):
            tot(question="What is the sum of the first five primes?")
    """
    token = _watcher.set(callback)
    try:
        yield
    finally:
        _watcher.reset(token)


def is_watched() -> bool:
    return _watcher.get() is not None


def announcer(graph: ThoughtGraph) -> Callable[[], None] | None:
    """Return a function that sends the graph's new thoughts to the callback, or None outside `watch`."""
    if not (callback := _watcher.get()):
        return None
    told: set[int] = set()

    def announce() -> None:
        for thought in [thought for thought in graph.thoughts if id(thought) not in told]:
            told.add(id(thought))
            callback(thought)

    return announce
