"""Make one attempt at one request, with DSPy's cache, callbacks, history and usage tracking.

DSPy's own async call has other cache keys than its sync one, retries where a budget cannot count it, sends a request
for each of `n` samples, and drops an error's body. So `LMCall` takes the same steps itself.
"""

from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import dspy
from dspy.lm15 import ProviderError, Request, Response, ServerError

from dspy_thoughts.lm import cache
from dspy_thoughts.lm import dspy_internals as internals
from dspy_thoughts.lm.dspy_internals import CallResult, Responses
from dspy_thoughts.lm.models import list_price, server_of
from dspy_thoughts.lm.prompt_cache import with_prefix_marked
from dspy_thoughts.lm.quirks import failure_in, read_error_body
from dspy_thoughts.lm.templated import without_fields

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class LMCall:
    def __init__(self, lm: dspy.BaseLM, request: Request, options: dict[str, Any], samples: int = 1) -> None:
        self.lm, self.request, self.samples, self._options = lm, request, samples, options
        if samples > 1:
            options = options | {"rollout_id": (samples, options.get("rollout_id"))}
        own = {name: value for name, value in options.items() if name not in ("cache", "rollout_id")}
        self._call = internals.prepare(
            lm, request, own, cache=options.get("cache"), rollout_id=options.get("rollout_id")
        )
        # A subclass that overrides `__call__` is called through it.
        self._is_plain = type(lm).__call__ is dspy.BaseLM.__call__
        self.is_cached_by_dspy: bool = self._call.cache

    def key(self) -> str:
        """Return the cache key, which unlike DSPy's includes the server's address."""
        return dspy.cache.cache_key(self._call.key(self.lm) | {"server": server_of(self.lm)}, ["api_key", "timeout"])

    async def from_dspys_cache(self, in_thread: InThread) -> Responses | None:
        record = cache.get(self.lm, self._call.key(self.lm)) if self.is_cached_by_dspy else None
        result = internals.load_cached_result(record)
        return await self.send(in_thread, result) if result and cache.may_keep(self.lm, result.responses) else None

    async def send(self, in_thread: InThread, cached: Any = None) -> Responses:
        """Send the request, or log a cached result. A sync engine runs through `in_thread`, and cannot be cancelled."""
        if not self._is_plain:
            return (cached or await self._call_subclass(in_thread)).responses
        result = cached

        async def acall(instance: dspy.BaseLM, prompt: Request, **options: Any) -> Response:
            nonlocal result
            result = result or await self._execute(in_thread)
            return internals.finalize(instance, self._call, result)

        await internals.with_lm_callbacks(self.lm, acall)(self.lm, self.request, **self._options)
        return result.responses

    async def _call_subclass(self, in_thread: InThread) -> Any:
        once = copy(self.lm)
        once.num_retries = 0
        response = await in_thread(partial(once, self.request, **self._options | {"cache": False}))
        return self._stored(CallResult.native(response))

    def _stored(self, result: Any) -> Any:
        if self.is_cached_by_dspy and cache.may_keep(self.lm, result.responses):
            cache.put(self.lm, self._call.key(self.lm), result.dump())
        return result

    async def _execute(self, in_thread: InThread) -> Any:
        lm, call, request = self.lm, self._call, self._call.request
        is_async = isinstance(lm.engine, str) or lm.async_engine is not None
        # DSPy would switch to litellm for a chat template's fields, though its own client can send them.
        engine, provider = internals.select_engine(lm, replace(call, request=without_fields(request)), is_async)
        with internals.error_boundary(lm.model, provider=provider, unexpected=True):
            if isinstance(lm.engine, str) and isinstance(engine, internals.AsyncLM15Engine):
                first, *others = await _post(engine, with_prefix_marked(request), self.samples)
            else:
                complete = partial(engine.complete, request)
                first, others = await (complete() if is_async else in_thread(complete)), []
            if first.finish_reason == "error":
                raise ServerError("The reply ended in an error.")
            result = internals.make_result(lm, first, call, provider)
        # For a name that it does not know, DSPy reads the whole price list twice, which doubles a call's CPU time.
        if isinstance(lm.engine, str) and list_price(lm.model):
            internals.price_result(lm, result, provider, request)
        result.responses += tuple(others)
        result.outputs += map(internals.response_text, others)
        return self._stored(result)


async def _post(engine: Any, request: Request, samples: int) -> Responses:
    """Send the request, and add to an error what DSPy's client leaves out of its body."""
    last_body = b""

    def on_reply(status: int, body: bytes) -> None:
        nonlocal last_body
        last_body = body
        if status < 400 and (failure := failure_in(body)):
            raise failure

    try:
        return await internals.post(engine, request, samples, on_reply)
    except ProviderError as error:
        message, delay = read_error_body(last_body)
        error.message = message or error.message
        error.retry_after = delay or error.retry_after
        raise
