"""All that needs DSPy's private names. They are why its range is one minor version.

DSPy's own async call has other cache keys than its sync one, retries out of a budget's sight, makes a request for each
of `n` samples, and drops an error's body. So `LMCall` takes the same steps itself.
"""

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import dspy
from dspy._vendor.lm15.providers import anthropic
from dspy._vendor.lm15.serde import response_from_dict, response_to_dict
from dspy.clients import execution
from dspy.clients.call_result import CACHE_FORMAT, CallResult, combine, response_text
from dspy.clients.engines.lm15_engine import AsyncLM15Engine
from dspy.clients.errors import error_boundary
from dspy.clients.lm15_boundary import repair_tool_arguments
from dspy.clients.requests import CLIENT_KEYS, build_request
from dspy.dsp.utils.settings import thread_local_overrides
from dspy.lm15 import Message, ProviderError, Request, Response, ServerError
from dspy.signatures.signature import _default_instructions as default_instructions
from dspy.utils import callback_context
from dspy.utils.callback import _get_active_callbacks, with_callbacks

from dspy_thoughts.lm import cache
from dspy_thoughts.lm.models import list_price, server_of
from dspy_thoughts.lm.prompt_cache import with_prefix_marked
from dspy_thoughts.lm.quirks import failure_in, quirks_of, read_error_body
from dspy_thoughts.lm.templated import without_fields

__all__ = [
    "LMCall",
    "Responses",
    "as_outputs",
    "budgets_thinking_apart",
    "context_overrides",
    "default_instructions",
    "direct_requests",
    "has_inputs",
    "in_prompts_names",
    "is_compiling",
    "response_from_dict",
    "response_text",
    "response_to_dict",
    "speaks_chat",
    "thinking_beside",
]

Responses = Sequence[Response]
"""One for each sample. Each has the usage of the whole request."""
SAMPLING = ("max_tokens", "temperature", "seed")
InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class LMCall:
    """One attempt at one request, with DSPy's cache, callbacks, history and usage."""

    def __init__(self, lm: dspy.BaseLM, request: Request, options: dict[str, Any], samples: int = 1) -> None:
        self.lm, self.request, self.samples, self._options = lm, request, samples, options
        if samples > 1:
            options = options | {"rollout_id": (samples, options.get("rollout_id"))}
        own = {name: value for name, value in options.items() if name not in ("cache", "rollout_id")}
        self._call = execution.prepare(
            lm, request, own, cache=options.get("cache"), rollout_id=options.get("rollout_id")
        )
        # A subclass that has its own way of being called is called that way.
        self._is_plain = type(lm).__call__ is dspy.BaseLM.__call__
        self.is_cached_by_dspy: bool = self._call.cache

    def key(self) -> str:
        """Return a hash of all that decides the reply, the server's address included."""
        return dspy.cache.cache_key(self._call.key(self.lm) | {"server": server_of(self.lm)}, ["api_key", "timeout"])

    async def from_dspys_cache(self, in_thread: InThread) -> Responses | None:
        record = cache.get(self.lm, self._call.key(self.lm)) if self.is_cached_by_dspy else None
        if not isinstance(record, dict) or record.get("_dspy_format") != CACHE_FORMAT:
            return None
        result = CallResult.load(record)
        return await self.send(in_thread, result) if cache.may_keep(self.lm, result.responses) else None

    async def send(self, in_thread: InThread, cached: Any = None) -> Responses:
        """`in_thread` runs an engine that has no async form. Only such an engine cannot be cancelled."""
        if not self._is_plain:
            return (cached or await self._call_subclass(in_thread)).responses
        result = cached

        async def acall(instance: dspy.BaseLM, prompt: Request, **options: Any) -> Response:
            nonlocal result
            result = result or await self._execute(in_thread)
            return execution.finalize(instance, self._call, result)

        await (with_callbacks(acall) if _get_active_callbacks(self.lm) else acall)(
            self.lm, self.request, **self._options
        )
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
        # DSPy would send for litellm at the sight of a chat template's fields, though its own client passes them on.
        engine, provider = execution._engine(lm, replace(call, request=without_fields(request)), is_async)
        with error_boundary(lm.model, provider=provider, unexpected=True):
            if isinstance(lm.engine, str) and isinstance(engine, AsyncLM15Engine):
                first, *others = await _post(engine, with_prefix_marked(request), self.samples)
            else:
                complete = partial(engine.complete, request)
                first, others = await (complete() if is_async else in_thread(complete)), []
            if first.finish_reason == "error":
                raise ServerError("The reply ended in an error.")
            result = execution._result(lm, first, call, provider)
        # For a name that it does not know, DSPy reads the whole price list twice, which doubles a call's CPU time.
        if isinstance(lm.engine, str) and list_price(lm.model):
            execution._price_result(lm, result, provider, request)
        result.responses += tuple(others)
        result.outputs += map(response_text, others)
        return self._stored(result)


async def _post(engine: AsyncLM15Engine, request: Request, samples: int) -> Responses:
    """Post by DSPy's own client for the provider, with `n` added and the body of an error kept."""
    provider, routed = engine._target(request)
    tapped, replies = copy(provider), []

    async def send(wire: Any) -> Any:
        replies.append(await provider._send(wire))
        if replies[-1].status < 400 and (failure := failure_in(replies[-1].body)):
            raise failure
        return replies[-1]

    tapped._send = send
    try:
        if samples == 1:
            return [repair_tool_arguments(await tapped.complete(routed))]
        wire, _ = await provider._build(provider._inner._build, routed, stream=False)
        reply = await send(replace(wire, body=json.dumps(json.loads(wire.body) | {"n": samples}).encode()))
        if reply.status >= 400:
            raise provider._inner._http_error(reply)
        body = reply.json()
        return [provider.response_from_openai_chat(body, choice=n) for n in range(len(body.get("choices") or [0]))]
    except ProviderError as error:
        message, delay = read_error_body(replies[-1].body) if replies else (None, None)
        error.message, error.retry_after = message or error.message, delay or error.retry_after
        raise


def speaks_chat(lm: dspy.BaseLM) -> bool:
    """Return whether DSPy's own client reaches the model by chat completions, which have `n`."""
    if not isinstance(lm.engine, str) or type(lm).__call__ is not dspy.BaseLM.__call__:
        return False
    call = execution.prepare(lm, Request(lm.model, (Message.user("."),)), {})
    engine, _ = execution._engine(lm, call, True)
    return isinstance(engine, AsyncLM15Engine) and hasattr(engine._target(call.request)[0], "response_from_openai_chat")


def budgets_thinking_apart(model: str) -> bool:
    """Return whether DSPy adds a budget for thinking to a request's limit, as it does for older Claude models."""
    return quirks_of(model).budgets_thinking and not anthropic.anthropic_adaptive_class(model)


def thinking_beside(request: Request) -> int:
    """Return the tokens of thinking that DSPy adds to the request's limit."""
    return budgets_thinking_apart(request.model) and (anthropic._reasoning_thinking_budget(request) or 0)


def direct_requests(
    lm: dspy.BaseLM, prompt: Any, options: dict[str, Any], with_sampling: Callable[[dict[str, Any]], dict[str, Any]]
) -> Iterator[tuple[Request, dict[str, Any]]]:
    """Yield the requests of a call on a model, each with the options for its client.

    `with_sampling` adds a run's options to those that the caller chose.
    """
    own = {name: value for name, value in options.items() if value is not None}
    identity = {name: own.pop(name) for name in ("cache", "rollout_id") if name in own}
    call = execution.prepare(lm, prompt, own, **identity)
    transport = {name: value for name, value in own.items() if name in CLIENT_KEYS}
    default = build_request(lm, ".", {}).config
    for index, candidate in enumerate(call.candidates()):
        config = candidate.request.config
        chosen = {name: getattr(config, name) for name in SAMPLING if getattr(config, name) != getattr(default, name)}
        sample = {"rollout_id": f"{call.rollout_id}/{index}"} if index else {}
        added = with_sampling(identity | sample | {name: value for name, value in chosen.items() if value is not None})
        config = replace(config, **{name: added[name] for name in SAMPLING if name in added})
        client = transport | {name: added[name] for name in ("cache", "rollout_id") if name in added}
        yield replace(candidate.request, config=config), client


def as_outputs(lm: dspy.BaseLM, responses: Responses, options: dict[str, Any]) -> list[Any]:
    """Return what a model gives for a prompt that is plain text."""
    logprobs = bool((lm.kwargs | options).get("logprobs"))
    results = [CallResult.native(response, model_type=lm.model_type, logprobs=logprobs) for response in responses]
    return combine(results, model_type=lm.model_type).outputs


def context_overrides() -> dict[str, Any]:
    """Return the settings that `dspy.context` has given this thread."""
    return dict(thread_local_overrides.get())


def is_compiling() -> bool:
    """Return whether a teleprompter is at work in this thread."""
    return bool(callback_context._ACTIVE_COMPILES.get())


def has_inputs(example: dspy.Example) -> bool:
    return example._input_keys is not None


def in_prompts_names(signature: Any, demo: Any) -> dict[str, Any]:
    """Return the demo under the signature's names. In a prompt, `dspy.ChainOfThought` calls its reasoning a plan."""
    names = {field.json_schema_extra.get("__dspy_reasoning_field"): name for name, field in signature.fields.items()}
    return {names.get(name, name): value for name, value in demo.items()}
