"""OpenAI's Responses API. No response is stored, so a request holds its whole conversation."""

import time
import uuid
from collections.abc import Iterator
from itertools import count
from typing import Any, Literal

import dspy
from pydantic import BaseModel, Field, PositiveInt
from starlette.exceptions import HTTPException

from dspy_thoughts.http_api.conversation import Message, ReplyFormat, search_metadata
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
    """Builds one response, as a single body or as stream events."""

    def __init__(self, model: str, reply_format: ReplyFormat) -> None:
        self._id, self._format, self._numbers = uuid.uuid4().hex, reply_format, count()
        self._head = {"id": f"resp_{self._id}", "object": "response", "created_at": int(time.time()), "model": model}
        self._head |= {"parallel_tool_calls": False, "tool_choice": "none", "tools": [], "error": None}

    def body(self, pred: dspy.Prediction) -> Values:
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
        output = [self._message(status, [_part(self._format.text(pred))])]
        details = None if status == "completed" else {"reason": _incomplete_reason(search)}
        ending = {"status": status, "incomplete_details": details}
        return self._head | search_metadata(search) | ending | {"output": output, "usage": usage}

    def start_events(self) -> Iterator[Values]:
        yield self._event("created", response=self._head | {"status": "in_progress", "output": []})

    def end_events(self, pred: dspy.Prediction) -> Iterator[Values]:
        response = self.body(pred)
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

    def error_event(self, error: HTTPException) -> Values:
        """Return the error both at the top level, as the API defines it, and under `error`, where clients look."""
        body = error_body(error)
        return body["error"] | body | {"type": "error", "sequence_number": next(self._numbers)}

    def _message(self, status: str, content: list[Values]) -> Values:
        return {"type": "message", "id": f"msg_{self._id}", "role": "assistant", "status": status, "content": content}

    def _event(self, kind: str, **fields: Any) -> Values:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _incomplete_reason(search: Search) -> str | None:
    """Return why a response is incomplete, where the API has a name for that."""
    if "refused" in search.bad_replies:
        return "content_filter"
    return "max_output_tokens" if "cut_off" in search.bad_replies or search.stop_reason in CAPS else None


def _part(text: str) -> Values:
    return {"type": "output_text", "text": text, "annotations": []}
