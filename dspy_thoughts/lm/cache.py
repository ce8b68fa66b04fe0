"""Read and write DSPy's cache of replies.

This adds the server to DSPy's key, and bounds its cache in memory, which would hold a million replies.
"""

import itertools
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.lm15 import Response, TextPart

from dspy_thoughts.lm.dspy_internals import IGNORED_CACHE_KEYS, evict_from_memory, limit_sqlite_pages
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.models import is_self_hosted, server_of

# The DSPy setting that limits reuse of a self-hosted model's replies to one command or tuning.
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
        limit_sqlite_pages(MAX_PAGES_PER_SHARD)  # It would keep up to 512 MB.


def may_keep(lm: dspy.BaseLM, responses: Sequence[Response]) -> bool:
    """Return whether to cache the responses. A failing server may send empty ones, which are not cached."""
    return is_local(lm) or not any(map(_is_blank, responses))


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Reuse a self-hosted model's replies only within scopes of this name, since its weights may change."""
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
    """Mark a reply as used, and evict the least recently used ones from memory. They stay on disk."""
    key = dspy.cache.cache_key(request, IGNORED_CACHE_KEYS)
    with _lock:
        _in_memory[key] = None
        _in_memory.move_to_end(key)
        while len(_in_memory) > MAX_REPLIES_IN_MEMORY:
            oldest, _ = _in_memory.popitem(last=False)
            evict_from_memory(oldest)


def _is_blank(response: Response) -> bool:
    if response.finish_reason != "stop":
        return False
    return all(isinstance(part, TextPart) and not part.text.strip() for part in response.message.parts)
