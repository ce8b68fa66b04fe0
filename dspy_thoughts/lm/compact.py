"""A DSPy adapter with no markup, for models too small to write XML or JSON reliably."""

import json
import re
from dataclasses import dataclass
from datetime import date
from typing import Any, get_args, get_origin

import dspy
from dspy.adapters import Prompt
from dspy.adapters.base import user_message
from dspy.adapters.utils import serialize_for_json
from dspy.lm15 import Message
from dspy.utils.exceptions import AdapterParseError
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from dspy_thoughts.lm.dspy_internals import in_prompts_names
from dspy_thoughts.parsing.blocks import fenced_blocks, is_fenced, lines_in
from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.fields import choices_of, is_container, is_scalar, read_values, says_none, without_none
from dspy_thoughts.parsing.lists import EMPTY, number_items, text_items
from dspy_thoughts.parsing.structures import check_nesting, load_container

# How these types are asked for. A small model answers a JSON schema with a schema.
PLAIN_FORMS = {str: "", int: ", as a number", float: ", as a number", date: ", as YYYY-MM-DD"}


@dataclass(frozen=True)
class Lines:
    """Marks a list field, through `Annotated`, whose items stand one on a line."""

    numbered: bool = False


def as_lines(items: list[str]) -> list[str]:
    """A `Lines` field's items. Other adapters read several lines with no markup between them as a single item."""
    return lines_in(items[0]) if len(items) == 1 and "\n" in items[0].strip() else items


class CompactAdapter(dspy.Adapter):
    """Plain chat turns: a lone field is just its value, and several are `Name: value` lines.

    Searches use it by themselves on a local model. For other DSPy modules, configure it:

        dspy.configure(lm=local_lm("HuggingFaceTB/SmolLM2-360M-Instruct"), adapter=CompactAdapter())
    """

    def __call__(self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Any, demos: Any, inputs: Any) -> Any:
        return super().__call__(lm, _reply_end(lm, signature) | lm_kwargs, signature, demos, inputs)

    async def acall(self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Any, demos: Any, inputs: Any) -> Any:
        return await super().acall(lm, _reply_end(lm, signature) | lm_kwargs, signature, demos, inputs)

    def format(self, signature: Any, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        turns = []
        for demo in (in_prompts_names(signature, demo) for demo in demos):
            if all(name in demo for name in signature.output_fields):
                turns.append(user_message(_write(signature.input_fields, demo)))
                turns.append(Message.assistant(_write(signature.output_fields, demo)))
        turns.append(user_message(_write(signature.input_fields, inputs)))
        return Prompt(system=f"{signature.instructions}\n{_reply_format(signature.output_fields)}", messages=turns)

    def format_assistant_message_content(self, signature: Any, outputs: dict[str, Any], *_: Any, **__: Any) -> str:
        """Write a reply to fine-tune on. A record's lists of texts are JSON: a model cannot foresee an item's comma."""
        fields, values = signature.output_fields, in_prompts_names(signature, outputs)
        lists = [name for name, field in fields.items() if field.annotation == list[str] and not _lines(field)]
        as_json = {name: _json(values[name]) for name in lists if len(fields) > 1 and values.get(name)}
        return _write(fields, values | as_json)

    def parse(self, signature: Any, completion: str, context: Context | None = None) -> dict[str, Any]:
        fields, context = signature.output_fields, context or Context()
        texts = _sections(list(fields), completion.rpartition("</think>")[2].strip())
        for name in filter(lambda name: is_fenced(fields[name]), fields):
            if f"{_label(name).lower()}:" not in completion.lower() and (blocks := fenced_blocks(completion)):
                texts[name] = max(blocks, key=len)
        try:
            raw = {name: context.attempt(name, _raw_value, field, texts[name]) for name, field in fields.items()}
            return read_values({name: field.annotation for name, field in fields.items()}, raw, context)
        except (KeyError, ValueError, OverflowError) as error:
            raise AdapterParseError("CompactAdapter", signature, completion, message=str(error)) from error


def _reply_end(lm: dspy.BaseLM, signature: Any) -> dict[str, Any]:
    """Return the options that end a one-field reply. Only the embedded engine gets them; others may refuse them."""
    first, *others = signature.output_fields.values()
    if others or "choices" not in lm.supported_params:
        return {}
    if choices := choices_of(first.annotation):
        return {"choices": choices}
    return {"stop": ["\n"]} if _is_flat_list(first.annotation) and not _lines(first) else {}


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _is_flat_list(annotation: Any) -> bool:
    return get_origin(annotation) in (list, set) and get_args(annotation)[0] in (str, int, float)


def _lines(field: FieldInfo) -> Lines | None:
    return next((mark for mark in field.metadata if isinstance(mark, Lines)), None)


def _reply_format(fields: dict[str, FieldInfo]) -> str:
    if len(fields) > 1:
        lines = [f"{_label(name)}: <{_wanted(name, field)}>" for name, field in fields.items()]
        return "\n".join(["Reply in this form:", *lines])
    [(name, field)] = fields.items()
    return f"Reply {'' if choices_of(field.annotation) else 'with only '}{_wanted(name, field)}."


def _wanted(name: str, field: Any) -> str:
    desc = field.json_schema_extra["desc"]
    described = not desc.startswith("${")
    what = desc.rstrip(".") if described else f"the {_label(name).lower()}"
    if choices := choices_of(field.annotation):
        listed = " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))
        return f"{listed} ({what})" if described else listed
    if _lines(field) or field.annotation in (str, dspy.Reasoning):
        return what
    if _is_flat_list(field.annotation):
        return f"{what}, separated by commas" + (f", or {EMPTY}" if get_args(field.annotation)[0] is str else "")
    if (kind := without_none(field.annotation)) in PLAIN_FORMS:
        return what + PLAIN_FORMS[kind] + ("" if kind is field.annotation else ", or None")
    return f"{what}, as JSON of the schema {json.dumps(TypeAdapter(field.annotation).json_schema())}"


def _write(fields: dict[str, FieldInfo], values: Any) -> str:
    texts = {name: _text(serialize_for_json(values[name]), _lines(fields[name])) for name in fields if name in values}
    if len(fields) == 1:
        return "".join(texts.values()) or EMPTY
    if any("\n" in text for text in texts.values()):
        # A line of a value that reads like the start of another field is indented, and so stays part of the value.
        label = re.compile(rf"\n(?=(?:{'|'.join(map(_label, fields))}):)", re.IGNORECASE)
        texts = {name: label.sub("\n  ", text) for name, text in texts.items()}
    separators = {name: "\n" if "\n" in text else " " for name, text in texts.items()}
    return "\n".join(f"{_label(name)}:{separators[name]}{text or EMPTY}" for name, text in texts.items())


def _text(value: Any, lines: Lines | None = None) -> str:
    if isinstance(value, list) and lines:
        return "\n".join((f"{n}. " if lines.numbered else "") + _text(item) for n, item in enumerate(value, 1))
    if isinstance(value, list) and all(map(_is_bare, value)):
        return ", ".join(map(str, value)) or EMPTY
    return _json(value) if isinstance(value, list | dict) else str(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_bare(item: Any) -> bool:
    """Return whether the item reads back the same from a comma-separated line."""
    return type(item) in (int, float) or (isinstance(item, str) and "\n" not in item and text_items(item) == [item])


def _sections(names: list[str], reply: str) -> dict[str, str]:
    """Each field's text. Unlabelled opening text is the first field's, and the last line may stand for the last."""
    by_label = {_label(name).lower(): name for name in names}
    labels = "|".join(map(re.escape, by_label))
    start = r"\A" if len(names) == 1 else "^"
    opening, *rest = re.split(rf"{start}[*# ]*({labels})\**:\**", reply, flags=re.IGNORECASE | re.MULTILINE | re.ASCII)
    texts = {names[0]: opening.strip()}
    texts |= {by_label[label.lower()]: text.strip() for label, text in zip(rest[::2], rest[1::2], strict=True)}
    if names[0] == "reasoning":  # Some models work it all out first, and put a mere summary under the label.
        texts["reasoning"] = max(texts["reasoning"], opening.strip(), key=len)
    if names[-1] not in texts and texts[names[0]]:
        texts[names[-1]] = texts[names[0]].splitlines()[-1]
    return texts


def _raw_value(field: FieldInfo, text: str) -> Any:
    """Return the field's text or, for a collection, its items, with each number and choice still as text."""
    annotation = without_none(field.annotation)
    if is_scalar(annotation):
        # A small model shows its working on the lines before a number.
        return text if choices_of(annotation) else text.rpartition("\n")[2]
    if says_none(field.annotation, text):
        return None
    if annotation is not str:
        check_nesting(text)
    if _is_flat_list(annotation) and not text.startswith('["'):
        [kind] = get_args(annotation)
        return lines_in(text) if _lines(field) else text_items(text) if kind is str else number_items(text, kind)
    return load_container(text) if is_container(annotation) else text
