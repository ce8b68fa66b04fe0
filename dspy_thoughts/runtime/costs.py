"""Compute a request's worst-case cost before it is sent, and its actual cost afterwards."""

import dspy
from dspy.lm15 import Message, Request, Response, TextPart, Usage

from dspy_thoughts.lm.catalog import listed_cost
from dspy_thoughts.lm.context_window import prompt_bytes
from dspy_thoughts.lm.dspy_internals import route_of, thinking_budget
from dspy_thoughts.lm.features import REASONING_MAX_TOKENS
from dspy_thoughts.lm.models import given_price, price_of
from dspy_thoughts.lm.thinking import allowance
from dspy_thoughts.search.budget import Spend

# What a chat template may add to each turn, and what an image or other attachment is assumed to take at most.
TURN_TOKENS = 16
ATTACHMENT_TOKENS = 4096


def worst_spend(lm: dspy.BaseLM, request: Request, samples: int = 1) -> Spend:
    """Return an upper bound that needs no tokenizer: no token is shorter than a byte."""
    attachments = sum(not isinstance(part, TextPart) for message in request.messages for part in message.parts)
    prompt = prompt_bytes(request) + ATTACHMENT_TOKENS * attachments + TURN_TOKENS * (len(request.messages) + 2)
    limit = (request.config.max_tokens or REASONING_MAX_TOKENS) + (allowance(request) or 0) + thinking_budget(request)
    reply = samples * limit
    if not _has_list_price(lm):
        return Spend(1, prompt + reply, _flat_cost(lm, prompt, reply))
    # Tokens that are written to the prompt cache, or spent on reasoning, may have a higher price.
    usages = [
        Usage(input_tokens=prompt, output_tokens=reply, cache_write_tokens=written, reasoning_tokens=reasoning)
        for written in (0, prompt)
        for reasoning in (0, reply)
    ]
    _, name = route_of(lm.model)
    replies = [Response(None, name, Message.assistant(""), "stop", usage) for usage in usages]
    return Spend(1, prompt + reply, max(_cost(lm, request, response) for response in replies))


def actual_spend(lm: dspy.BaseLM, request: Request, response: Response, worst: Spend) -> Spend:
    """Return the cost of what the provider reports, or the worst case where it reports nothing."""
    prompt, reply = response.usage.input_tokens, response.usage.output_tokens
    if prompt is None or reply is None:
        return worst
    return Spend(1, prompt + reply, _cost(lm, request, response))


def _cost(lm: dspy.BaseLM, request: Request, response: Response) -> float:
    listed = listed_cost(request, response) if _has_list_price(lm) else None
    return _flat_cost(lm, response.usage.input_tokens, response.usage.output_tokens) if listed is None else listed


def _has_list_price(lm: dspy.BaseLM) -> bool:
    return isinstance(lm.engine, str) and not given_price(lm.model) and price_of(lm) is not None


def _flat_cost(lm: dspy.BaseLM, prompt: int, reply: int) -> float:
    price = price_of(lm)
    return prompt * price.prompt + reply * price.reply if price else 0.0
