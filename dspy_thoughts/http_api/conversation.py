"""Convert messages to a signature's inputs, and a prediction to a reply, for both of OpenAI's APIs."""

import sys
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import dspy
from pydantic import BaseModel, ValidationError

from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.parsing.fields import without_none
from dspy_thoughts.search.limits import check_input
from dspy_thoughts.search.result import Search
from dspy_thoughts.search.settings import first_fault
from dspy_thoughts.search.tasks import Task, TreeTask, Values
from dspy_thoughts.search.views.wording import value_text

OUTCOME_FIELDS = {"answered", "calibrated", "stop_reason", "complaint", "note", "status", "status_reason"}
COST_FIELDS = {"calls", "tokens", "cost", "calls_by_model"}
SYSTEM_ROLES = ("system", "developer")


class TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str


class Message(BaseModel):
    role: str
    content: str | list[TextPart] | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class Problem(NamedTuple):
    inputs: Values
    instructions: str = ""
    """The client's system and developer messages, unless they are already part of an input."""


def problem_from(messages: Sequence[Message], program: SearchModule, typed: type[BaseModel]) -> Problem:
    """Convert messages to inputs. A single text input gets the whole conversation, and several are read as JSON."""
    fields, last = typed.model_fields, messages[-1]
    if last.role != "user":
        raise ValueError("The last message must be the user's.")
    instructions = "\n\n".join(message.text for message in messages if message.role in SYSTEM_ROLES)
    history = next((name for name in fields if without_none(fields[name].annotation) is dspy.History), None)
    plain = [name for name in fields if name != history]
    name, *others = [name for name in plain if fields[name].is_required()] or plain[:1] or list(fields)
    if others:
        return Problem(_from_json(last.text, typed), instructions)
    if history and plain:
        past = _history(messages, name, next(iter(program.signature.output_fields)))
        return Problem({name: FieldType(fields[name].annotation).read(last.text, name), history: past}, instructions)
    if fields[name].annotation is not str:
        return Problem({name: FieldType(fields[name].annotation).read(last.text, name)}, instructions)
    if type(program.task) is not Task:
        return Problem({name: last.text}, instructions)
    if any(getattr(program.settings, setting, None) for setting in ("split", "truncate")):
        turns = [message for message in messages if message.role not in SYSTEM_ROLES]
        return Problem({name: _transcript(turns)}, instructions)
    return Problem({name: _transcript(messages)})


def _transcript(messages: Sequence[Message]) -> str:
    if len(messages) == 1:
        return messages[0].text
    return "\n\n".join(f"{message.role}: {message.text}" for message in messages)


def with_instructions(program: SearchModule, instructions: str) -> SearchModule:
    """Return a copy with the client's instructions appended to those of every role but the evaluator."""
    check_input("instructions", instructions)
    other = program.deepcopy()
    for role in other.roles().keys() - {"evaluator"}:
        for predictor in getattr(other, role).predictors():
            signature = predictor.signature
            predictor.signature = signature.with_instructions(f"{signature.instructions}\n\n{instructions}")
    return other


def check_inputs(program: SearchModule, inputs: Values) -> None:
    inputs = program.with_defaults(inputs)
    if isinstance(program.task, TreeTask):
        program.task.start(**inputs)  # It refuses bad inputs.


def _from_json(text: str, typed: type[BaseModel]) -> Values:
    try:
        return dict(typed.model_validate_json(text))
    except ValidationError as error:
        wanted = ", ".join(typed.model_fields)
        raise ValueError(f"The last message must be a JSON object of {wanted}. Bad {first_fault(error)}") from None


def _history(messages: Sequence[Message], input_name: str, output_name: str) -> dspy.History:
    turns: list[Values] = []
    for message in messages[:-1]:
        if message.role == "user":
            turns.append({input_name: message.text})
        elif message.role == "assistant" and turns:
            turns[-1][output_name] = message.text
    return dspy.History(messages=turns)


class ReplyFormat(NamedTuple):
    """The response format and stop sequences that a client requested."""

    keys: list[str] | None = None
    """The keys of the JSON object to return, or None for plain text."""
    stop: Sequence[str] = ()

    @classmethod
    def of(cls, wanted: Values | None, stop: str | Sequence[str] | None, program: SearchModule) -> "ReplyFormat":
        """Parse the requested format. Raises ValueError if the program's outputs do not match its schema."""
        stops = [stop] if isinstance(stop, str) else stop or ()
        wanted = wanted or {}
        kind, outputs = wanted.get("type", "text"), program.signature.output_fields
        if kind in ("text", "json_object"):
            return cls(None if kind == "text" else list(outputs), stops)
        try:
            schema = wanted.get("json_schema", wanted)["schema"]
            types = {name: own.get("type") for name, own in schema["properties"].items()}
        except (LookupError, TypeError, AttributeError):
            raise ValueError("The response format must be text, json_object, or the schema of an object.") from None
        given = {"reasoning": {"type": "string"}} | program.signature.model_json_schema()["properties"]
        for name, own in types.items():
            is_output = name in outputs or name == "reasoning"
            if not is_output or not _matches_schema(given[name], schema["properties"][name], own):
                offered = ", ".join(f"{name} ({given[name].get('type', 'any')})" for name in outputs)
                raise ValueError(f"The program cannot give {name!r} as the schema asks. Its outputs are {offered}.")
        return cls(list(types), stops)

    def text(self, pred: dspy.Prediction) -> str:
        outputs = pred.search.outputs
        if not outputs:
            return ""
        answer = {key: pred[key] for key in self.keys} if self.keys else outputs
        text = value_text(answer if self.keys or len(outputs) > 1 else next(iter(outputs.values())), sys.maxsize)
        return text[: min((text.index(stop) for stop in self.stop if stop and stop in text), default=len(text))]


def _matches_schema(given: Values, wanted: Values, kind: Any) -> bool:
    is_same_type = kind == given.get("type") or (kind, given.get("type")) == ("number", "integer")
    are_same_items = wanted.get("items", {}).get("type") == given.get("items", {}).get("type")
    return is_same_type and are_same_items and ("enum" not in wanted or wanted["enum"] == given.get("enum"))


def finish_reason(search: Search) -> Literal["stop", "length", "content_filter"]:
    """Return `stop` only for a complete answer. The API has only `length` for an incomplete one."""
    if search.status == "whole":
        return "stop"
    return "content_filter" if "refused" in search.bad_replies else "length"


def search_metadata(search: Search) -> Values:
    """Return the usage, summed over all the search's calls, with its confidence and status."""
    usage = {"prompt_tokens": search.tokens - search.reply_tokens, "completion_tokens": search.reply_tokens}
    return {
        "usage": usage | {"total_tokens": search.tokens},
        "confidence": search.confidence,
        "search": search.model_dump(include=OUTCOME_FIELDS | COST_FIELDS),
    }
