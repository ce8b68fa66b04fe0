"""The threads of a run: as few as keep all its jobs moving, and the order among them."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from dspy_thoughts.modules.threads import spawn

T = TypeVar("T")
Job = Callable[[], object]


class Crew:
    """Each worker calls one more as it takes a job, and that one gets to run only when the others wait.

    So replies from a cache cost no change of thread, and replies from a server have as many as `most`.
    """

    def __init__(self, jobs: Iterable[Job], most: int) -> None:
        self._todo, self._most = deque(jobs), most
        self._context = contextvars.copy_context()
        self._changed = threading.Condition(threading.Lock())
        self._workers, self._busy, self._called = 0, 0, False
        self._error: BaseException | None = None

    def add(self, jobs: Iterable[Job]) -> None:
        """For a job that finds more to do."""
        with self._changed:
            self._todo += jobs

    def run(self, timeout: float | None = None, *, patient: bool = False) -> bool:
        """Whether all were done in time. The first error is raised at once or, if `patient`, when no job is running."""
        try:
            if timeout is None:  # A caller that has to watch the clock cannot wait for a reply itself.
                self._workers = 1
                self._work(called=False)
            with self._changed:
                self._call_another()
                done = self._changed.wait_for(lambda: self._is_over(patient), timeout)
        finally:
            self._todo.clear()
        if self._error:
            raise self._error
        return done

    def _is_over(self, patient: bool) -> bool:
        return (not self._busy and not self._todo) or (self._error is not None and not patient)

    def _work(self, called: bool = True) -> None:
        with self._changed:
            self._called &= not called
            while self._todo and not self._error:
                job, self._busy = self._todo.popleft(), self._busy + 1
                self._call_another()
                self._changed.release()
                try:
                    job()
                except BaseException as error:
                    self._error = error if isinstance(error, KeyboardInterrupt) else self._error or error
                finally:
                    self._changed.acquire()
                    self._busy -= 1
            self._todo.clear()
            self._workers -= 1
            self._changed.notify()

    def _call_another(self) -> None:
        if self._todo and not self._called and self._workers < self._most:
            self._called, self._workers = True, self._workers + 1
            spawn(partial(self._context.copy().run, self._work))


class Turn:
    """An event that costs a tenth of `threading.Event`, for which there is one for each call."""

    def __init__(self) -> None:
        self._pending, self._once = threading.Lock(), threading.Lock()
        self._pending.acquire()

    def end(self) -> None:
        if self._once.acquire(blocking=False):
            self._pending.release()

    def wait(self, timeout: float | None) -> None:
        if self._pending.acquire(timeout=-1 if timeout is None else timeout):
            self._pending.release()


class Baton:
    """Lets the branches of one run share its state with no other lock: only one works, while the others wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None

    def side_by_side(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        results: dict[int, T] = {}

        def work(position: int) -> None:
            self._take()
            try:
                results[position] = jobs[position]()
            finally:
                self._drop()

        with self.put_down():
            Crew([partial(work, position) for position in range(len(jobs))], len(jobs)).run(patient=True)
        return [results[position] for position in range(len(jobs))]

    @contextmanager
    def put_down(self) -> Iterator[None]:
        if held := self._holder == threading.get_ident():
            self._drop()
        try:
            yield
        finally:
            if held:
                self._take()

    def _take(self) -> None:
        self._lock.acquire()
        self._holder = threading.get_ident()

    def _drop(self) -> None:
        self._holder = None
        self._lock.release()
