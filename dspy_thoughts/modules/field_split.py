"""The rules of `split="FIELD"`, which follow from the signature."""

import re
from collections.abc import Collection, Hashable
from typing import Any, get_origin

from dspy_thoughts.parsing.fields import without_none
from dspy_thoughts.parsing.markup import strip_markup
from dspy_thoughts.runtime.asks import content_key
from dspy_thoughts.search.chunks import length
from dspy_thoughts.search.settings import GraphSettings
from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.signatures.derive import Signature
from dspy_thoughts.signatures.graph import is_collection

# In the name of an output that draws on the whole input.
COLLECTING = re.compile(
    r"summar|overview|digest|abstract|synopsis|outline|timeline|report|notes|review|translat"
    r"|(?:^|_)(?:total|count|sum|num|number|all|average|mean)(?:$|_)",
    re.IGNORECASE,
)
NOTHING = ("", "none", "null", "n/a")


class InputTooLong(ValueError):
    """The model's context cannot hold the input."""


class FieldSplit(GraphTask):
    def dropped(self, parts: list[Values], outputs: Values) -> list[Any]:
        """A merge need not repeat what several parts hold."""
        lost: dict[Hashable, Any] = {}
        for name, merged in outputs.items():
            if isinstance(merged, list | set):
                kept = set(map(item_key, merged))
                held = {item_key(item): item for part in parts for item in part[name] or ()}
                lost |= {key: item for key, item in held.items() if key not in kept}
        return list(lost.values())


class ListSplit(FieldSplit):
    """Every output is a list or a set, so code can join them."""

    def merge(self, inputs: Values, parts: list[Values]) -> Values:
        return {name: _joined([part[name] or [] for part in parts]) for name in parts[0]}


def rules_for(signature: Signature) -> FieldSplit:
    return (
        ListSplit() if all(_kind(field) in (list, set) for field in signature.output_fields.values()) else FieldSplit()
    )


def check_field(signature: Signature, setting: str, name: str) -> None:
    fields = signature.input_fields
    if name not in fields:
        raise ValueError(f"{setting}={name!r} names no input. Choose from: {', '.join(fields)}.")
    if _kind(fields[name]) not in (str, list, tuple):
        raise ValueError(f"{setting}={name!r} needs a field of text or a list, and that one is neither.")


def too_long_message(inputs: Values, split: str | None) -> str:
    if split:
        return f"No chunk fits the model's context beside the prompt. split={split!r} cuts no other input, and no demo."
    field = max(inputs, key=lambda name: length(inputs[name]))
    return (
        f"The prompt does not fit the model's context, and {field!r} has {length(inputs[field]):,} characters. "
        f'To read that in parts, use GraphOfThoughts(..., split="{field}"), or --set split={field}.'
    )


def collects(signature: Signature, settings: GraphSettings) -> bool:
    """Return whether every part adds to the output. Parts compete only to answer a question in another input."""
    if settings.collect is not None:
        return settings.collect
    outputs = signature.output_fields.items()
    gathers = any(is_collection(field.annotation) or COLLECTING.search(name) for name, field in outputs)
    return gathers or len(signature.input_fields) == 1


def holds_nothing(outputs: Values) -> bool:
    return all(map(_is_nothing, outputs.values()))


def empty_outputs(signature: Signature) -> Values:
    """Return the answer to an input that holds nothing, if the outputs' types have one."""
    fields = signature.output_fields
    if not all(is_collection(field.annotation) for field in fields.values()):
        return {}
    return {name: _kind(field)() for name, field in fields.items()}


def item_key(item: Any) -> Hashable:
    return " ".join(item.split()).casefold() if isinstance(item, str) else content_key(item)


def _is_nothing(value: Any) -> bool:
    if isinstance(value, str):
        return strip_markup(value).strip(" .").lower() in NOTHING
    return value is None or (isinstance(value, list | set | dict) and all(map(_is_nothing, value)))


def _joined(collections: list[Collection[Any]]) -> Any:
    """A text that an earlier part gave says nothing new. Equal numbers or records may each count."""
    items: list[Any] = []
    seen: set[Hashable] = set()
    for collection in collections:
        items += [item for item in collection if not (isinstance(item, str) and item_key(item) in seen)]
        seen.update(map(item_key, collection))
    return set(items) if any(isinstance(collection, set) for collection in collections) else items


def _kind(field: Any) -> Any:
    annotation = without_none(field.annotation)
    return get_origin(annotation) or annotation
