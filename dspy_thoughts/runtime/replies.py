"""The reply cache, which also merges identical requests in flight."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from dspy_thoughts.lm.cache import may_keep
from dspy_thoughts.lm.call import LMCall
from dspy_thoughts.lm.dspy_internals import Responses
from dspy_thoughts.runtime.loop import in_thread

_in_flight: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()


class ReplyCache:
    """Uses DSPy's cache. With `keeps_all` it also keeps every reply in memory, since DSPy's cache may be off."""

    def __init__(self, keeps_all: bool) -> None:
        self.kept: dict[str, Responses] | None = {} if keeps_all else None

    async def fetch(self, call: LMCall, send: Callable[[], Awaitable[Responses]]) -> tuple[Responses, bool]:
        """Return the responses, and whether a request was sent. If it fails, a waiting duplicate is sent next."""
        if self.kept is None and not call.is_cached_by_dspy:
            return await send(), True
        key, kept = call.key(), {} if self.kept is None else self.kept
        async with _in_flight.setdefault((asyncio.get_running_loop(), key), asyncio.Lock()):
            found = kept.get(key) or await call.from_dspys_cache(in_thread)
            responses = found or await send()
            if may_keep(call.lm, responses):
                kept[key] = responses
        return responses, not found
