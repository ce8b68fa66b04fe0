"""Mark the part of a prompt that later requests repeat, for providers that cache only up to a mark."""

import re
from dataclasses import replace

from dspy.lm15 import CacheConfig, Message, Request, TextPart

from dspy_thoughts.lm.catalog import listed_facts
from dspy_thoughts.lm.dspy_internals import route_of

# Where a tree's `state` field opens, in the XML, chat and compact adapters. The problem's inputs stand before it.
STATE_FIELD = re.compile(r"^(?:<state>|\[\[ ## state ## \]\]|State:)", re.MULTILINE)
# In characters. Providers do not cache much less than this.
MIN_SHARED_INPUT = 4000


def with_prefix_marked(request: Request) -> Request:
    """Mark the end of a long input that a tree's steps share, or else the end of the instructions and demos.

    Writing to the cache costs extra, so an input that is sent only once is not marked.
    """
    needs_marks = route_of(request.model)[0] == "anthropic"
    if request.config.cache or not (needs_marks or listed_facts(request.model).get("supports_prompt_cache_breakpoint")):
        return request
    *demos, last = request.messages
    if halves := _split_before_state(last):
        messages, mark = (*demos, *halves), CacheConfig(prefix_until_index=len(demos))
    elif needs_marks:
        messages = request.messages
        mark = CacheConfig(prefix_until_index=len(demos) - 1) if demos else CacheConfig(prefix="stable")
    else:
        return request
    return replace(request, messages=messages, config=replace(request.config, cache=mark))


def _split_before_state(message: Message) -> tuple[Message, Message] | None:
    """Split a turn in two, since DSPy marks only whole messages. Returns None if it has no long shared input."""
    *earlier, last = message.parts
    if message.role != "user" or not isinstance(last, TextPart):
        return None
    start = max((found.start() for found in STATE_FIELD.finditer(last.text)), default=0)
    has_attachment = not all(isinstance(part, TextPart) for part in earlier)
    if not last.text[:start].strip() or (start < MIN_SHARED_INPUT and not has_attachment):
        return None
    return Message.user((*earlier, TextPart(last.text[:start]))), Message.user(last.text[start:])
