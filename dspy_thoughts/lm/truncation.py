"""Detect a server that cuts an overlong prompt and replies as if it had read it all, as Ollama does.

The only sign is the reported number of prompt tokens. Where that looks like a limit, the prompt is sent again with
padding. If the number does not grow, the server is cutting it.
"""

from dataclasses import replace

from dspy.lm15 import Request, TextPart

PADDING_TOKENS = 64
# Context sizes, and the half of one that Ollama keeps, are multiples of these, give or take a few special tokens.
ROUND_SIZES, SLACK = (1000, 1024), 4
# Prose takes about four bytes a token.
MAX_BYTES_PER_TOKEN = 8


def may_be_cut(prompt_bytes: int, reported_tokens: int) -> bool:
    if not min(ROUND_SIZES) - SLACK <= reported_tokens < prompt_bytes:
        return False
    is_round = any((reported_tokens + SLACK) % size <= 2 * SLACK for size in ROUND_SIZES)
    return is_round or prompt_bytes > MAX_BYTES_PER_TOKEN * reported_tokens


def padded(request: Request) -> Request:
    """Return the request with a longer prompt, and room for a reply of one token."""
    *earlier, last = request.messages
    last = replace(last, parts=(*last.parts, TextPart(" x" * PADDING_TOKENS)))
    return replace(request, messages=(*earlier, last), config=replace(request.config, max_tokens=1))


def was_cut(reported_tokens: int, padded_tokens: int) -> bool:
    return abs(padded_tokens - reported_tokens) < PADDING_TOKENS / 4
