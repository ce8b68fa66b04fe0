"""OpenAI's chat completions, to and from a signature's inputs and outputs."""

import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

import dspy
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.search.budget import CAPS, Budget
from dspy_thoughts.search.result import Search
from dspy_thoughts.search.settings import first_fault
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.views.wording import value_text

FACTS = {"answered", "calibrated", "stop_reason", "complaint", "note", "calls", "tokens", "cost", "calls_by_model"}


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: str
    content: str | list[TextPart] | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Its `model` and its sampling options are passed over, since the program has its own."""

    messages: list[Message] = Field(min_length=1)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = Field(None, max_length=0)
    budget: Budget = Budget()

    def inputs(self, typed: type[BaseModel]) -> Values:
        """A lone text input gets the whole conversation. Several inputs are a JSON object in the last message."""
        fields, last = typed.model_fields, self.messages[-1]
        if last.role != "user":
            raise ValueError("The last message must be the user's.")
        name, *others = [name for name in fields if fields[name].is_required()] or list(fields)[:1]
        if others:
            try:
                return dict(typed.model_validate_json(last.text))
            except ValidationError as error:
                wanted = ", ".join(fields)
                raise ValueError(
                    f"The last message must be a JSON object of {wanted}. Bad {first_fault(error)}"
                ) from None
        if fields[name].annotation is not str:
            return {name: FieldType(fields[name].annotation).read(last.text, name)}
        return {name: "\n\n".join(f"{m.role}: {m.text}" for m in self.messages) if self.messages[1:] else last.text}


class Completion:
    """One reply, whole or in chunks."""

    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}

    def whole(self, pred: dspy.Prediction) -> Values:
        choice = {"index": 0, "message": {"role": "assistant", **_said(pred)}, "finish_reason": _finish(pred.search)}
        return self._head | {"object": "chat.completion", "choices": [choice], **facts_of(pred.search)}

    def opening(self) -> Values:
        return self._chunk({"role": "assistant", "content": ""})

    def closing(self, pred: dspy.Prediction, usage_apart: bool) -> Iterator[Values]:
        """No part of the answer is known until the search has ended."""
        facts = facts_of(pred.search)
        yield self._chunk(_said(pred))
        yield self._chunk({}, _finish(pred.search)) | facts | ({"usage": None} if usage_apart else {})
        if usage_apart:
            yield self._chunk({}) | facts | {"choices": []}

    def _chunk(self, delta: Values, finish: str | None = None) -> Values:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}


def facts_of(search: Search) -> Values:
    """Usage is that of all the search's calls."""
    usage = {"prompt_tokens": search.tokens - search.reply_tokens, "completion_tokens": search.reply_tokens}
    return {
        "usage": usage | {"total_tokens": search.tokens},
        "confidence": search.confidence,
        "search": search.model_dump(include=FACTS),
    }


def _said(pred: dspy.Prediction) -> Values:
    outputs = pred.search.outputs
    answer = next(iter(outputs.values())) if len(outputs) == 1 else outputs
    return {"content": value_text(answer, sys.maxsize) if outputs else "", "reasoning_content": str(pred.reasoning)}


def _finish(search: Search) -> str:
    return "length" if search.stop_reason in (*CAPS, "max_seconds") else "stop"
