"""What goes into DSPy's cache of replies, and under which key.

DSPy's own key leaves out the server, and its cache in memory holds a million replies.
"""

import itertools
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.clients.execution import IGNORED_CACHE_KEYS
from dspy.lm15 import Response, TextPart

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.models import is_self_hosted, server_of

# The DSPy setting that names the piece of work whose replies from a self-hosted model may be used again.
SCOPE = "thoughts_cache_scope"
MAX_REPLIES_IN_MEMORY = 1024
MAX_PAGES_PER_SHARD = 64

_in_memory: OrderedDict[str, None] = OrderedDict()
_lock = threading.Lock()
_writes = itertools.count(1)


def get(lm: dspy.BaseLM, request: dict[str, Any]) -> Any:
    request = _with_origin(lm, request)
    record = dspy.cache.get(request, IGNORED_CACHE_KEYS)
    if record is not None:
        _note_use(request)
    return record


def put(lm: dspy.BaseLM, request: dict[str, Any], record: Any) -> None:
    request = _with_origin(lm, request)
    dspy.cache.put(request, record, IGNORED_CACHE_KEYS)
    _note_use(request)
    if next(_writes) % MAX_REPLIES_IN_MEMORY == 0 and dspy.cache.enable_disk_cache:
        _limit_page_cache()


def may_keep(lm: dspy.BaseLM, responses: Sequence[Response]) -> bool:
    """Return whether these are replies, and not the blanks that a server may give while it is failing."""
    return is_local(lm) or not any(map(_is_blank, responses))


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Keep a self-hosted model's replies for the work of this name alone. Its weights may change under its name."""
    with dspy.context(**{SCOPE: name}):
        yield


@contextmanager
def scope_until_finished(command: Sequence[str]) -> Iterator[None]:
    """Open a new scope, or that of the same command if it was interrupted."""
    key = {"unfinished_command": list(command)}
    name = dspy.cache.get(key) or uuid.uuid4().hex
    dspy.cache.put(key, name)
    try:
        with scope(name):
            yield
    except Exception:
        dspy.cache.put(key, "")
        raise
    dspy.cache.put(key, "")


def _with_origin(lm: dspy.BaseLM, request: dict[str, Any]) -> dict[str, Any]:
    origin = {"server": server_of(lm), "scope": dspy.settings.get(SCOPE) if is_self_hosted(lm) else None}
    return request | {name: value for name, value in origin.items() if value}


def _note_use(request: dict[str, Any]) -> None:
    """Drop the least recently used reply from memory. It stays on disk."""
    key = dspy.cache.cache_key(request, IGNORED_CACHE_KEYS)
    with _lock, dspy.cache._lock:
        _in_memory[key] = None
        _in_memory.move_to_end(key)
        while len(_in_memory) > MAX_REPLIES_IN_MEMORY:
            oldest, _ = _in_memory.popitem(last=False)
            dspy.cache.memory_cache.pop(oldest, None)


def _limit_page_cache() -> None:
    """SQLite would keep up to 512 MB of written pages in memory. The limit is on this thread's connections alone."""
    for shard in dspy.cache.disk_cache._shards:
        shard.reset("sqlite_cache_size", MAX_PAGES_PER_SHARD, update=False)


def _is_blank(response: Response) -> bool:
    if response.finish_reason != "stop":
        return False
    return all(isinstance(part, TextPart) and not part.text.strip() for part in response.message.parts)
