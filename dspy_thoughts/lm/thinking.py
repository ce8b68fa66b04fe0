"""What a model writes before its reply: how much is allowed, and keeping it apart from the reply."""

import re
from dataclasses import replace
from itertools import accumulate

from dspy.lm15 import Message, Request, Response, TextPart, ThinkingPart

OPEN, CLOSE = "<think>", "</think>"
CLOSING = f"\n{CLOSE}\n"
# The option of a call that says how many tokens of thinking it allows, besides `max_tokens`. 0 turns thinking off.
OPTION = "thinking_tokens"
DEFAULT_THINKING_TOKENS = 2048


def allowance(request: Request) -> int | None:
    """Return the tokens that the model may think for, or None if that is left to the model."""
    return (request.config.extensions or {}).get(OPTION)


def with_thinking_apart(response: Response) -> Response:
    """Move thinking that a server left in the text to a part of its own, and drop its log-probabilities.

    The opening tag may have been the prompt's, and the closing one may have been cut off.
    """
    text = "".join(part.text for part in response.message.parts if isinstance(part, TextPart))
    if start := _reply_start(text):
        thought = text[:start].strip().removeprefix(OPEN).removesuffix(CLOSE).strip()
        others = [part for part in response.message.parts if not isinstance(part, TextPart)]
        parts = ThinkingPart(thought), *others, TextPart(text[start:])
        response = replace(response, message=Message.assistant(parts))
    tokens = response.logprobs or ()
    if start := _reply_start("".join(token.token for token in tokens)):
        ends = accumulate(len(token.token) for token in tokens)
        return replace(response, logprobs=tuple(t for t, end in zip(tokens, ends, strict=True) if end > start) or None)
    return response


def _reply_start(text: str) -> int:
    """With no opening tag, a closing one counts only where a reply follows, and not in a quotation or a field."""
    is_opened = text.lstrip().startswith(OPEN)
    found = re.search(rf"{CLOSE}\s*" if is_opened else rf"{CLOSE}(?:\s+|(?=[\w<]))(?!\s|</)", text)
    return found.end() if found else len(text) * is_opened


def thinking_tokens(response: Response) -> int:
    """Count thinking tokens as the provider reports them, or else by their share of the reply's characters."""
    if response.usage.reasoning_tokens:
        return response.usage.reasoning_tokens
    parts = with_thinking_apart(response).message.parts
    thought, reply = (sum(len(p.text) for p in parts if isinstance(p, kind)) for kind in (ThinkingPart, TextPart))
    return round((response.usage.output_tokens or 0) * thought / (thought + reply)) if thought else 0
