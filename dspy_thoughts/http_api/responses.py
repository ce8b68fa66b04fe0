"""OpenAI's Responses API. No response is stored, so a request holds its whole conversation."""

import time
import uuid
from collections.abc import Iterator
from itertools import count
from typing import Any, Literal

import dspy
from pydantic import BaseModel, Field, PositiveInt
from starlette.exceptions import HTTPException

from dspy_thoughts.http_api.conversation import Message, ReplyForm, facts_of
from dspy_thoughts.http_api.errors import error_body
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.result import Search
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.views.wording import CAPS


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
        search = pred.search
        status = "completed" if search.status == "whole" else "incomplete"
        usage = {
            "input_tokens": search.tokens - search.reply_tokens,
            "output_tokens": search.reply_tokens,
            "total_tokens": search.tokens,
            "input_tokens_details": {
                "cached_tokens": search.cached_tokens,
                "cache_write_tokens": search.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": search.thinking_tokens},
        }
        output = [self._message(status, [_part(self._form.text(pred))])]
        ending = {"status": status, "incomplete_details": None if status == "completed" else {"reason": _cause(search)}}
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

    def failure(self, error: HTTPException) -> Values:
        """The event's own fields are at its top, and OpenAI's client raises on the nested `error`."""
        body = error_body(error)
        return body["error"] | body | {"type": "error", "sequence_number": next(self._numbers)}

    def _message(self, status: str, content: list[Values]) -> Values:
        return {"type": "message", "id": f"msg_{self._id}", "role": "assistant", "status": status, "content": content}

    def _event(self, kind: str, **fields: Any) -> Values:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _cause(search: Search) -> str | None:
    """Return why a response is incomplete, where the API has a name for that."""
    if "refused" in search.bad_replies:
        return "content_filter"
    return "max_output_tokens" if "cut_off" in search.bad_replies or search.stop_reason in CAPS else None


def _part(text: str) -> Values:
    return {"type": "output_text", "text": text, "annotations": []}
