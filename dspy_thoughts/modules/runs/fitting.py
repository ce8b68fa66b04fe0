"""Fit one long input to the context of the models that read it."""

import math
from dataclasses import replace
from typing import Any

import dspy

from dspy_thoughts.documents.cutter import Chunk
from dspy_thoughts.documents.document import Document
from dspy_thoughts.lm.context_window import ContextWindow
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.modules.context import SearchContext
from dspy_thoughts.modules.runs.answer_run import sample_ask
from dspy_thoughts.runtime.asks import Reply, model_of
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.requests import reply_limit
from dspy_thoughts.search.chunks import byte_size, length, size_to_fit
from dspy_thoughts.search.settings import MIN_CHUNK_SIZE
from dspy_thoughts.search.tasks import Values

# In bytes: an adapter's own wording, and a prompt that any model is taken to hold.
MARKUP, SAFE_PROMPT = 600, 4000
# Until a model has refused a prompt, one that is this much longer than any answered is taken to fit too.
TOLERANCE = 1.1


class Room:
    """The room that a role's prompt leaves for one input, as far as its model's context is known."""

    def __init__(self, role: dspy.Module, others: Values, client: ModelClient) -> None:
        lm = model_of(role, client.lm) or client.lm
        prompts = [[own.signature.instructions, *map(dict, own.demos)] for own in role.predictors()]
        self._overhead = MARKUP + byte_size(others) + max(map(byte_size, prompts), default=0)
        self._window = provider_of(lm).window if lm else ContextWindow()
        self.reply_tokens = reply_limit(lm, client.settings)

    @property
    def bytes(self) -> float:
        return self._window.max_bytes - self._overhead

    def is_proven(self, value: Any) -> bool:
        proven: float = self._window.proven_bytes
        if self._window.max_bytes == math.inf:
            proven = max(SAFE_PROMPT, TOLERANCE * proven)
        return self._overhead + byte_size(value) <= proven

    def fit(self, document: Document, chunk: Chunk | None = None) -> list[Chunk]:
        """Return the parts of a chunk, or of the whole, if it is known to be too long and can be cut."""
        value = chunk.value if chunk else document.value
        if byte_size(value) <= self.bytes or self.bytes < MIN_CHUNK_SIZE:
            return []
        chunks = document.cut(size_to_fit(value, self.bytes), chunk)
        return chunks if len(chunks) > 1 else []

    def learn(self, value: Any, reply: Reply) -> None:
        if reply.fault == "too_long":
            self._window.note_refusal(self._overhead, byte_size(value), reply.text, self.reply_tokens)
        elif reply.spend.tokens:
            self._window.note_reply(self._overhead + byte_size(value))


def truncated(program: SearchContext, inputs: Values, client: ModelClient) -> Values:
    """Return the inputs with as much of the field `truncate` as the generator's model takes."""
    field = program.settings.truncate
    value = inputs[field]
    room = Room(program.generator, {name: own for name, own in inputs.items() if name != field}, client)
    while True:
        if MIN_CHUNK_SIZE <= room.bytes < byte_size(value):
            value = Document(value).cut(max(1, int(length(value) * room.bytes / byte_size(value))))[0].value
        if room.is_proven(value):
            break
        reply = client.ask_ahead(replace(sample_ask(program, inputs | {field: value}, 0), may_overflow=True))
        room.learn(value, reply)
        if reply.fault != "too_long" or not room.fit(Document(value)):
            break
    return inputs | {field: value}
