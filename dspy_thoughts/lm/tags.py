"""Keep a value's text from passing for markup. DSPy's adapters put it in the prompt as it is, and then act on it.

A field's tag would end the field. An attachment's marker would have the file that it names read and sent.
"""

import copy
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, get_args

import dspy
from dspy.adapters.types.base_type import CUSTOM_TYPE_END_IDENTIFIER as END
from dspy.adapters.types.base_type import CUSTOM_TYPE_START_IDENTIFIER as START
from dspy.adapters.utils import serialize_for_json
from dspy.lm15 import Message, Response, TextPart
from pydantic import BaseModel

Values = dict[str, Any]
Escape = Callable[[str], str]

_MARKER = re.compile(f"<(?={START[1:]}|{END[1:]})")
_CHAT_TAG = re.compile(r"\[(?=\[ ## \w+ ## \]\])")


def without_tags(adapter: Any, signature: Any, inputs: Values, demos: list[Values]) -> tuple[Values, list[Values]]:
    """Escape all markup in the text of the inputs and demos. Attachments that are objects stay attachments."""
    escape = _escape_for(adapter, signature)

    def escape_saved(text: str) -> str:
        return text if _is_saved_attachment(text) else escape(text)

    def in_demo(name: str, value: Any) -> Any:
        # A demo that was loaded from a file has markers where its images were.
        may_attach = name in signature.fields and _holds_attachments(signature.fields[name].annotation)
        return _each_text(value, escape_saved if may_attach and not isinstance(value, BaseModel) else escape)

    escaped = {name: _each_text(value, escape) for name, value in inputs.items()}
    return escaped, [{name: in_demo(name, value) for name, value in demo.items()} for demo in demos]


def without_markers(value: Any) -> Any:
    """Escape a value that an adapter out of our reach will write, as GEPA's does."""
    return _each_text(value, _escape_markers)


def reply_without_markers(response: Response) -> Response:
    """An adapter may put a reply to another model, as `TwoStepAdapter` does, and so may the modules after a search."""
    parts = response.message.parts
    if not any(isinstance(part, TextPart) and _MARKER.search(part.text) for part in parts):
        return response
    escaped = [TextPart(_escape_markers(part.text)) if isinstance(part, TextPart) else part for part in parts]
    return replace(response, message=Message.assistant(escaped))


def _escape_markers(text: str) -> str:
    return _MARKER.sub("< ", text)


def _escape_for(adapter: Any, signature: Any) -> Escape:
    if isinstance(adapter, dspy.XMLAdapter):
        tag = re.compile(rf"<(?=\s*+/?\s*+(?:{'|'.join(map(re.escape, signature.fields))})\b[^<>]*+>)")
        return lambda text: tag.sub("&lt;", _escape_markers(text))
    if isinstance(adapter, dspy.ChatAdapter):
        return lambda text: _CHAT_TAG.sub("[ ", _escape_markers(text))
    return _escape_markers


def _each_text(value: Any, escape: Escape) -> Any:
    """Return a copy with each text escaped, or the value itself if that changes nothing."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return value if (text := escape(value)) == value else text
    if isinstance(value, Mapping):
        pairs = list(value.items())
        return value if (escaped := _each_text(pairs, escape)) is pairs else dict(escaped)
    if isinstance(value, list | tuple | set | frozenset):
        items = [_each_text(item, escape) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, BaseModel):
        held = vars(value) | (value.model_extra or {})
        return value if (escaped := _each_text(held, escape)) is held else value.model_copy(update=escaped)
    if is_dataclass(value) and not isinstance(value, type):
        held = {field.name: getattr(value, field.name) for field in fields(value)}
        if (escaped := _each_text(held, escape)) is not held:
            value = copy.copy(value)
            for name, item in escaped.items():
                object.__setattr__(value, name, item)
        return value
    written = serialize_for_json(value)
    return value if (escaped := _each_text(written, escape)) is written else escaped


def _holds_attachments(annotation: Any, within: tuple[Any, ...] = ()) -> bool:
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return any(_holds_attachments(inner, within) for inner in get_args(annotation))
    inner = [] if annotation in within else [field.annotation for field in annotation.model_fields.values()]
    return issubclass(annotation, dspy.Type) or any(_holds_attachments(one, (*within, annotation)) for one in inner)


def _is_saved_attachment(text: str) -> bool:
    """Return whether the text is one marker and no more, and names no file."""
    if not (text.startswith(START) and text.endswith(END)) or _MARKER.search(payload := text[len(START) : -len(END)]):
        return False
    try:
        return all(part.get("type") != "tool_result" and "path" not in part for part in json.loads(payload))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False
