"""What is known of the longest prompt that a model takes. It is counted in bytes, since that needs no tokenizer."""

import math
import re

BYTES_PER_TOKEN = 3.5
# How much of an input is tried next, after a refusal.
SHRINK = 0.7
STATED_CONTEXT = re.compile(r"context (?:length|size|window|holds)\D{0,12}(\d+)|> (\d+) maximum")


class ContextWindow:
    def __init__(self) -> None:
        self.max_bytes = math.inf
        self.proven_bytes = 0
        """The longest prompt that has been answered."""

    def note_reply(self, prompt_bytes: int) -> None:
        self.proven_bytes = max(self.proven_bytes, prompt_bytes)

    def note_refusal(self, overhead: int, input_bytes: int, message: str, reply_tokens: int) -> None:
        """`overhead` is the part of the prompt that cannot be cut."""
        limit = overhead + SHRINK * input_bytes
        if stated := STATED_CONTEXT.search(message):
            context = int(stated[1] or stated[2])
            estimate = max(context - reply_tokens, context / 2) * BYTES_PER_TOKEN
            # The estimate is cautious, and must not leave the input almost no room.
            limit = min(limit, max(estimate, overhead + estimate / 8))
        self.max_bytes = min(self.max_bytes, limit)
