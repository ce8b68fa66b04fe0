"""A request for the hidden states of a reply that is written already."""

from typing import Any

import torch
from dspy.lm15 import Request

from dspy_thoughts.lm.embedded.sequence import Sequence
from dspy_thoughts.lm.embedded.template import Prompt


class Reading(Sequence):
    """It writes nothing. Only its last token, and those that have left the cache, are computed again."""

    def __init__(self, prompt: Prompt, request: Request, context: int, tokenizer: Any, text: str, start: int) -> None:
        reply, before = (
            tokenizer.encode(own, add_special_tokens=False, split_special_tokens=True)
            for own in (text, text[:start].rstrip())
        )
        tokens = [*prompt.tokens, *reply][: context - 1]
        super().__init__(prompt._replace(tokens=tokens), request, context, tokenizer, set())
        self._first = min(len(prompt.tokens) + len(before), len(tokens))
        self.features: list[float] = []

    def guess(self, free: int, most: int) -> list[int]:
        return []

    def advance(self, logits: torch.Tensor) -> str:
        return "stop"

    def finish(self, hidden: torch.Tensor | None) -> None:
        """Take the state at the last token before the candidate, and the mean over the candidate."""
        if hidden is not None:
            states = hidden[[node.slot for node in self.path[self._first - 1 :]]].float()
            mean = (states[1:] if len(states) > 1 else states).mean(0)
            self.features = torch.cat([states[0], mean]).tolist()
