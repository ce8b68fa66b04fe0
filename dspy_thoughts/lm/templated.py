"""The request fields of servers that apply a chat template themselves: vLLM, SGLang and llama.cpp."""

from dataclasses import replace
from typing import Any

import dspy
from dspy.lm15 import Request

from dspy_thoughts.lm.continuing import start_of, with_start
from dspy_thoughts.lm.dspy_internals import route_of
from dspy_thoughts.lm.thinking import OPTION, allowance

TEMPLATE = "chat_template_kwargs"
# vLLM's name and llama.cpp's. Each ignores the other's.
THINKING_BUDGETS = "thinking_token_budget", "thinking_budget_tokens"
# What chat templates call it: most, and then Granite's and DeepSeek's.
THINKING_SWITCHES = "enable_thinking", "thinking"
CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}
FIELDS = frozenset({TEMPLATE, *THINKING_BUDGETS, *CONTINUING})


def is_templated(lm: dspy.BaseLM) -> bool:
    return isinstance(lm.engine, str) and route_of(lm.model)[0] == "vllm"


def in_servers_terms(request: Request, refused: frozenset[str]) -> Request:
    """Translate a request's thinking and reply start into the server's fields, leaving out `refused` ones."""
    continues = bool(start_of(request)) and refused.isdisjoint(CONTINUING)
    request = with_start(request, as_turn=continues)
    if allowance(request) is None and not continues:
        return request
    config, added = request.config, dict[str, Any](CONTINUING if continues else {})
    own = {name: value for name, value in (config.extensions or {}).items() if name != OPTION}
    # A server's reasoning parser would take all of a continuation for thinking, and leave no reply.
    if (tokens := 0 if continues else allowance(request)) is not None:
        added[TEMPLATE] = {**own.get(TEMPLATE, {}), **dict.fromkeys(THINKING_SWITCHES, bool(tokens))}
        added |= dict.fromkeys(THINKING_BUDGETS if tokens else (), tokens)
        config = replace(config, max_tokens=config.max_tokens and config.max_tokens + tokens)
    extensions = own | {name: value for name, value in added.items() if name not in refused}
    return replace(request, config=replace(config, extensions=extensions or None))


def fields_in(request: Request) -> frozenset[str]:
    return FIELDS.intersection(request.config.extensions or ())


def fields_named(request: Request, message: str) -> set[str]:
    """Return the fields that an error message names. For a Mistral tokenizer, vLLM says only `chat_template`."""
    return {name for name in fields_in(request) if name.removesuffix("_kwargs") in message}


def without_fields(request: Request) -> Request:
    kept = {name: value for name, value in (request.config.extensions or {}).items() if name not in FIELDS}
    return replace(request, config=replace(request.config, extensions=kept or None)) if fields_in(request) else request
