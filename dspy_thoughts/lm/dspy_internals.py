"""Every use of DSPy's private names, and every patch to DSPy. They are why one minor version of it is supported.

Importing this module checks that those names still exist. Other modules use only DSPy's public API and this one.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import dspy
from dspy.lm15 import Message, Request, Response

# Some of the names below are imported only for other modules.
# ruff: noqa: F401

UNSUPPORTED = f"dspy-thoughts does not work with DSPy {dspy.__version__}: {{}}. Install a version that it requires."

try:
    from dspy._vendor.lm15.providers import anthropic
    from dspy._vendor.lm15.providers.async_base import AsyncOpenAIChatLM
    from dspy._vendor.lm15.providers.base import BaseProviderLM
    from dspy._vendor.lm15.serde import response_from_dict, response_to_dict
    from dspy.clients.backend_selection import CLIENT_KEYS, select_backend
    from dspy.clients.cache import Cache
    from dspy.clients.call_result import CACHE_FORMAT, CallResult, combine, response_text
    from dspy.clients.costs import estimate_cost
    from dspy.clients.engines.lm15_engine import AsyncLM15Engine
    from dspy.clients.errors import error_boundary
    from dspy.clients.execution import IGNORED_CACHE_KEYS, finalize, prepare
    from dspy.clients.execution import _engine as select_engine
    from dspy.clients.execution import _price_result as price_result
    from dspy.clients.execution import _result as make_result
    from dspy.clients.lm15_boundary import repair_tool_arguments
    from dspy.clients.model_metadata import model_info, rate
    from dspy.clients.provider import Provider, TrainingJob
    from dspy.clients.requests import build_request
    from dspy.clients.utils_finetune import TrainDataFormat, get_finetune_directory
    from dspy.dsp.utils.settings import thread_local_overrides
    from dspy.signatures.signature import _default_instructions as default_instructions
    from dspy.utils.callback import _get_active_callbacks, with_callbacks
    from dspy.utils.callback_context import _ACTIVE_COMPILES
    from dspy.utils.parallelizer import ParallelExecutor
except ImportError as error:
    raise ImportError(UNSUPPORTED.format(error)) from error

Responses = Sequence[Response]
"""One response for each sample. Each has the usage of the whole request."""
Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]

COMPILED_FLAG = "_compiled"
SAMPLING = ("max_tokens", "temperature", "seed")


def check_attributes() -> None:
    """Raise ImportError if DSPy lacks a private attribute that this module uses or a method that it patches."""
    used = [
        (anthropic, ["anthropic_adaptive_class", "_reasoning_thinking_budget"]),
        (AsyncLM15Engine, ["_target"]),
        (AsyncOpenAIChatLM, ["_send", "_build", "_inner", "response_from_openai_chat"]),
        (BaseProviderLM, ["_build", "_http_error"]),
        (ParallelExecutor, ["execute"]),
        (dspy.Tool, ["_validate_and_parse_args"]),
        (dspy.Example(), ["_input_keys"]),
        (dspy.Module(), [COMPILED_FLAG]),
        (Cache(enable_disk_cache=False, enable_memory_cache=False, disk_cache_dir=""), ["_lock"]),
    ]
    for owner, names in used:
        present = {*dir(owner), *getattr(owner, "__annotations__", ())}
        if missing := [name for name in names if name not in present]:
            owner_name = getattr(owner, "__name__", type(owner).__name__)
            raise ImportError(UNSUPPORTED.format(f"{owner_name} has no {missing[0]}"))


check_attributes()


@cache
def patch_dspy(lm_call: Wrapper, lm_acall: Wrapper, evaluate: Wrapper, run_in_parallel: Wrapper) -> None:
    """Wrap four of DSPy's methods, once for the process."""
    dspy.BaseLM.__call__ = lm_call(dspy.BaseLM.__call__)
    dspy.BaseLM.acall = lm_acall(dspy.BaseLM.acall)
    dspy.Evaluate.__call__ = evaluate(dspy.Evaluate.__call__)
    ParallelExecutor.execute = run_in_parallel(ParallelExecutor.execute)


def with_lm_callbacks(lm: dspy.BaseLM, acall: Callable[..., Any]) -> Callable[..., Any]:
    return with_callbacks(acall) if _get_active_callbacks(lm) else acall


async def post(
    engine: AsyncLM15Engine, request: Request, samples: int, on_reply: Callable[[int, bytes], None]
) -> Responses:
    """Send a request with DSPy's client for the provider, asking for all samples at once.

    `on_reply` gets the status and body of each HTTP reply before DSPy parses it, and may raise.
    """
    provider, routed = engine._target(request)

    async def send(http_request: Any) -> Any:
        reply = await provider._send(http_request)
        on_reply(reply.status, reply.body)
        return reply

    if samples == 1:
        observed = copy(provider)
        observed._send = send
        return [repair_tool_arguments(await observed.complete(routed))]
    http_request, _ = await provider._build(provider._inner._build, routed, stream=False)
    body = json.loads(http_request.body) | {"n": samples}
    reply = await send(replace(http_request, body=json.dumps(body).encode()))
    if reply.status >= 400:
        raise provider._inner._http_error(reply)
    body = reply.json()
    return [provider.response_from_openai_chat(body, choice=n) for n in range(len(body.get("choices") or [0]))]


def uses_chat_completions(lm: dspy.BaseLM) -> bool:
    """Return whether DSPy's own client calls the model through chat completions, which take `n`."""
    if not isinstance(lm.engine, str) or type(lm).__call__ is not dspy.BaseLM.__call__:
        return False
    call = prepare(lm, Request(lm.model, (Message.user("."),)), {})
    engine, _ = select_engine(lm, call, True)
    return isinstance(engine, AsyncLM15Engine) and hasattr(engine._target(call.request)[0], "response_from_openai_chat")


def has_thinking_budget(model: str) -> bool:
    """Return whether the model is an older Claude, for which DSPy adds a thinking budget to a request's limit."""
    return route_of(model)[0] == "anthropic" and not anthropic.anthropic_adaptive_class(model)


def thinking_budget(request: Request) -> int:
    """Return the tokens of thinking that DSPy adds to the request's limit."""
    return has_thinking_budget(request.model) and (anthropic._reasoning_thinking_budget(request) or 0)


@cache
def route_of(model: str) -> tuple[str, str]:
    """Return the provider that DSPy sends a model string to, and the model's name there."""
    if route := select_backend(dspy.LM(model)).resolution:
        return route.provider, route.model
    provider, _, name = model.partition("/")
    return provider, name


def direct_requests(
    lm: dspy.BaseLM, prompt: Any, options: dict[str, Any], with_sampling: Callable[[dict[str, Any]], dict[str, Any]]
) -> Iterator[tuple[Request, dict[str, Any]]]:
    """Yield each request that `lm(prompt, **options)` would make, with the options for its client.

    `with_sampling` adds a run's options to those that the caller chose.
    """
    own = {name: value for name, value in options.items() if value is not None}
    identity = {name: own.pop(name) for name in ("cache", "rollout_id") if name in own}
    call = prepare(lm, prompt, own, **identity)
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
    """Convert responses to the list that `lm("text")` returns."""
    logprobs = bool((lm.kwargs | options).get("logprobs"))
    results = [CallResult.native(response, model_type=lm.model_type, logprobs=logprobs) for response in responses]
    return combine(results, model_type=lm.model_type).outputs


def load_cached_result(record: Any) -> CallResult | None:
    """Return the result in a record of DSPy's cache, or None if it has another format."""
    is_current = isinstance(record, dict) and record.get("_dspy_format") == CACHE_FORMAT
    return CallResult.load(record) if is_current else None


def evict_from_memory(key: str) -> None:
    with dspy.cache._lock:
        dspy.cache.memory_cache.pop(key, None)


def limit_sqlite_pages(pages: int) -> None:
    """Limit the pages of DSPy's disk cache that SQLite keeps in memory, on this thread's connections."""
    for shard in dspy.cache.disk_cache._shards:
        shard.reset("sqlite_cache_size", pages, update=False)


def context_overrides() -> dict[str, Any]:
    """Return the settings that `dspy.context` has given this thread."""
    return dict(thread_local_overrides.get())


def is_compiling() -> bool:
    """Return whether a teleprompter is running in this thread."""
    return bool(_ACTIVE_COMPILES.get())


def has_inputs(example: dspy.Example) -> bool:
    return example._input_keys is not None


def validate_arguments(tool: dspy.Tool, arguments: dict[str, Any]) -> None:
    """Raise ValueError if the tool would refuse the arguments, without calling it."""
    tool._validate_and_parse_args(**arguments)


def in_prompts_names(signature: Any, demo: Any) -> dict[str, Any]:
    """Rename a demo's fields as the prompt does. `dspy.ChainOfThought` prompts for its reasoning as `plan`."""
    names = {field.json_schema_extra.get("__dspy_reasoning_field"): name for name, field in signature.fields.items()}
    return {names.get(name, name): value for name, value in demo.items()}
