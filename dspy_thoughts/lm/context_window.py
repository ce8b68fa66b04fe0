"""What is known of the longest prompt that a model takes. It is counted in bytes, since that needs no tokenizer."""

import math
import re

from dspy.lm15 import Request, TextPart

BYTES_PER_TOKEN = 3.5
# How much of an input is tried next, after a refusal.
SHRINK = 0.7
STATED_CONTEXT = re.compile(
    r"(?:(?:context|maximum prompt) (?:length|size|window|holds)|[Ll]imit)\D{0,12}(\d+)\b(?!,\d)|> (\d+) maximum"
)


def prompt_bytes(request: Request) -> int:
    """Return the size of a request's text, without its attachments."""
    texts = [part.text for message in request.messages for part in message.parts_of(TextPart)]
    return len("".join([str(request.system or ""), *texts]).encode())


class ContextWindow:
    def __init__(self) -> None:
        self.max_bytes = math.inf
        self.proven_bytes = 0
        """The longest prompt that has been answered."""

    def note_reply(self, size: int) -> None:
        self.proven_bytes = max(self.proven_bytes, size)

    def note_refusal(self, overhead: int, input_bytes: int, message: str, reply_tokens: int) -> None:
        """`overhead` is the part of the prompt that cannot be cut."""
        limit = overhead + SHRINK * input_bytes
        if stated := STATED_CONTEXT.search(message):
            context = int(stated[1] or stated[2])
            estimate = max(context - reply_tokens, context / 2) * BYTES_PER_TOKEN
            # The estimate is cautious, and must not leave the input almost no room.
            limit = min(limit, max(estimate, overhead + estimate / 8))
        self.max_bytes = min(self.max_bytes, limit)
