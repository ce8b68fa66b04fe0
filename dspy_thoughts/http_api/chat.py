"""OpenAI's chat completions."""

import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

import dspy
from pydantic import BaseModel, Field, PositiveInt
from starlette.exceptions import HTTPException

from dspy_thoughts.http_api.conversation import Message, ReplyForm, facts_of, finish_reason
from dspy_thoughts.http_api.errors import error_body
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Values


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class ChatRequest(BaseModel):
    """Its `model` and its sampling options are passed over, since the program has its own."""

    messages: list[Message] = Field(min_length=1)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    response_format: Values | None = None
    stop: str | list[str] | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = Field(None, max_length=0)
    budget: Budget = Budget()


class Completion:
    """One reply, whole or in chunks."""

    def __init__(self, model: str, form: ReplyForm, usage_apart: bool) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._form, self._usage_apart = form, usage_apart

    def whole(self, pred: dspy.Prediction) -> Values:
        message = {"role": "assistant", **self._said(pred)}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason(pred.search)}
        return self._head | {"object": "chat.completion", "choices": [choice], **facts_of(pred.search)}

    def opening(self) -> Iterator[Values]:
        yield self._chunk({"role": "assistant", "content": ""})

    def closing(self, pred: dspy.Prediction) -> Iterator[Values]:
        """No part of the answer is known until the search has ended."""
        facts = facts_of(pred.search)
        yield self._chunk(self._said(pred))
        yield self._chunk({}, finish_reason(pred.search)) | facts | ({"usage": None} if self._usage_apart else {})
        if self._usage_apart:
            yield self._chunk({}) | facts | {"choices": []}

    def failure(self, error: HTTPException) -> Values:
        return error_body(error)

    def _said(self, pred: dspy.Prediction) -> Values:
        return {"content": self._form.text(pred), "reasoning_content": str(pred.reasoning)}

    def _chunk(self, delta: Values, finish: str | None = None) -> Values:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}
