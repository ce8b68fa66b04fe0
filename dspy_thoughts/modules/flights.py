"""Identical requests wait for one another, so that the first is sent and the others find its reply in a cache."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

_guard = threading.Lock()
_locks: "WeakValueDictionary[bytes, threading.Lock]" = WeakValueDictionary()


@contextmanager
def one_at_a_time(key: bytes) -> Iterator[None]:
    with _guard:
        lock = _locks.setdefault(key, threading.Lock())
    with lock:
        yield
