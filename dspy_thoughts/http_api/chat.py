"""OpenAI's chat completions."""

import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

import dspy
from pydantic import BaseModel, Field, PositiveInt
from starlette.exceptions import HTTPException

from dspy_thoughts.http_api.conversation import Message, ReplyFormat, finish_reason, search_metadata
from dspy_thoughts.http_api.errors import error_body
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Values


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class ChatRequest(BaseModel):
    """A chat request. Its `model` and sampling options are ignored, since the program has its own."""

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
    """Builds one chat completion, as a single body or as stream chunks."""

    def __init__(self, model: str, reply_format: ReplyFormat, include_usage: bool) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._format, self._include_usage = reply_format, include_usage

    def body(self, pred: dspy.Prediction) -> Values:
        message = {"role": "assistant", **self._content(pred)}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason(pred.search)}
        return self._head | {"object": "chat.completion", "choices": [choice], **search_metadata(pred.search)}

    def start_events(self) -> Iterator[Values]:
        yield self._chunk({"role": "assistant", "content": ""})

    def end_events(self, pred: dspy.Prediction) -> Iterator[Values]:
        """Yield the answer in one chunk, since none of it is known until the search ends."""
        metadata = search_metadata(pred.search)
        yield self._chunk(self._content(pred))
        yield self._chunk({}, finish_reason(pred.search)) | metadata | ({"usage": None} if self._include_usage else {})
        if self._include_usage:
            yield self._chunk({}) | metadata | {"choices": []}

    def error_event(self, error: HTTPException) -> Values:
        return error_body(error)

    def _content(self, pred: dspy.Prediction) -> Values:
        return {"content": self._format.text(pred), "reasoning_content": str(pred.reasoning)}

    def _chunk(self, delta: Values, finish: str | None = None) -> Values:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}
