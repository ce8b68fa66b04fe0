"""OpenAI's Responses API. No response is stored, so a request holds its whole conversation."""

import time
import uuid
from collections.abc import Iterator
from itertools import count
from typing import Any, Literal

import dspy
from pydantic import BaseModel, Field, PositiveInt

from dspy_thoughts.http_api.conversation import Message, ReplyForm, facts_of, finish_reason
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Values

INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class TextOptions(BaseModel):
    format: Values | None = None


class ResponsesRequest(BaseModel):
    input: str | list[Message] = Field(min_length=1)
    instructions: str | None = None
    stream: bool | None = False
    max_output_tokens: PositiveInt | None = None
    text: TextOptions | None = None
    tools: list[Any] | None = Field(None, max_length=0)
    previous_response_id: None = None
    conversation: None = None
    background: Literal[False] | None = None
    budget: Budget = Budget()

    @property
    def messages(self) -> list[Message]:
        turns = [Message(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        return [Message(role="system", content=self.instructions), *turns] if self.instructions else turns


class ModelResponse:
    """One reply, whole or as events."""

    def __init__(self, model: str, form: ReplyForm) -> None:
        self._id, self._form, self._numbers = uuid.uuid4().hex, form, count()
        self._head = {"id": f"resp_{self._id}", "object": "response", "created_at": int(time.time()), "model": model}
        self._head |= {"parallel_tool_calls": False, "tool_choice": "none", "tools": [], "error": None}

    def whole(self, pred: dspy.Prediction) -> Values:
        search, reason = pred.search, INCOMPLETE.get(finish_reason(pred.search))
        status = "incomplete" if reason else "completed"
        usage = {
            "input_tokens": search.tokens - search.reply_tokens,
            "output_tokens": search.reply_tokens,
            "total_tokens": search.tokens,
            "input_tokens_details": {"cached_tokens": search.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": search.thinking_tokens},
        }
        output = [self._message(status, [_part(self._form.text(pred))])]
        ending = {"status": status, "incomplete_details": reason and {"reason": reason}}
        return self._head | facts_of(search) | ending | {"output": output, "usage": usage}

    def opening(self) -> Iterator[Values]:
        yield self._event("created", response=self._head | {"status": "in_progress", "output": []})

    def closing(self, pred: dspy.Prediction) -> Iterator[Values]:
        response = self.whole(pred)
        [message] = response["output"]
        [part] = message["content"]
        place = {"item_id": message["id"], "output_index": 0, "content_index": 0}
        yield self._event("output_item.added", output_index=0, item=self._message("in_progress", []))
        yield self._event("content_part.added", **place, part=_part(""))
        yield self._event("output_text.delta", **place, delta=part["text"], logprobs=[])
        yield self._event("output_text.done", **place, text=part["text"], logprobs=[])
        yield self._event("content_part.done", **place, part=part)
        yield self._event("output_item.done", output_index=0, item=message)
        yield self._event(response["status"], response=response)

    def _message(self, status: str, content: list[Values]) -> Values:
        return {"type": "message", "id": f"msg_{self._id}", "role": "assistant", "status": status, "content": content}

    def _event(self, kind: str, **fields: Any) -> Values:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _part(text: str) -> Values:
    return {"type": "output_text", "text": text, "annotations": []}
