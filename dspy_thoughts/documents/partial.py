"""The record that one chunk gives, in which any field may have no value."""

import re
from collections.abc import Callable, Mapping
from functools import reduce
from operator import or_
from types import GenericAlias
from typing import Any, ForwardRef, Optional, get_args

from pydantic import ConfigDict, Field, create_model

from dspy_thoughts.documents.annotations import child, fields_of, is_a, is_choice, item_type, members
from dspy_thoughts.records.fields import ROOT
from dspy_thoughts.records.values import is_empty

# The null that the prompt asks for, and the ways in which a model restates it.
ABSENT = r"(?:found|stated|mentioned|specified|provided|given|listed|present|available|applicable)"
NULL = re.compile(
    rf"\W*(?:none|null|n/a|nothing|(?:none|nothing|not|no(?: \w+){{1,3}}) {ABSENT})(?: (?:here|in th\w+ \w+))?\W*",
    re.IGNORECASE,
)


def partial_type(annotation: Any, keep: tuple[type, ...] = ()) -> Any:
    """Return the type with every field within it optional, at any depth, and with no validator or constraint.

    Descriptions stay. So do the classes in `keep`, which is for types that parse themselves, such as `dspy.Code`.
    """
    models: dict[type, Any] = {}

    def relax(annotation: Any) -> Any:
        return reduce(or_, map(relax_member, members(annotation)))

    def relax_member(kind: Any) -> Any:
        if fields_of(kind):
            return kind if issubclass(kind, keep) else models.get(kind) or model(kind)
        if is_a(kind, list):
            return GenericAlias(list, relax(item_type(kind)))
        if get_args(kind) and (is_a(kind, Mapping) or is_a(kind, tuple)):
            return GenericAlias(tuple if is_a(kind, tuple) else dict, tuple(map(relax, get_args(kind))))
        return kind

    def model(kind: type) -> Any:
        models[kind] = Optional[ForwardRef(f"Model{id(kind)}")]  # For a record that holds its own kind.  # noqa: UP045
        fields: dict[str, Any] = {
            name: (relax(field.annotation) | None, Field(None, description=field.description))
            for name, field in fields_of(kind).items()
        }
        config = ConfigDict(arbitrary_types_allowed=True)
        models[kind] = create_model(kind.__name__, __doc__=kind.__doc__, __config__=config, **fields)
        return models[kind]

    relaxed = relax(annotation)
    for own in models.values():
        own.model_rebuild(_types_namespace={f"Model{id(kind)}": made for kind, made in models.items()})
    return relaxed


class NullCleaner:
    """Removes the words for nothing from one chunk's plain record, unless the chunk has them as a value."""

    def __init__(self, text: str, is_found: Callable[[Any], Any]) -> None:
        self._text, self._is_found = text, is_found

    def clean(self, annotation: Any, value: Any) -> Any:
        if isinstance(value, dict):
            return self._clean_record(annotation, value)
        if isinstance(value, list):
            return self._clean_list(annotation, value, is_parallel=False)
        return None if self._is_null(value) and not is_choice(annotation) else value

    def _clean_record(self, annotation: Any, record: dict[Any, Any]) -> dict[Any, Any] | None:
        lists = {key: own for key, own in record.items() if isinstance(own, list) and fields_of(annotation)}
        lengths = {key: len(own) for key, own in lists.items() if not all(map(self._is_null, own))}
        kept = {}
        for key, value in record.items():
            kind, _ = child(annotation, ROOT, key)
            if key in lists:
                is_parallel = any(length == len(value) for other, length in lengths.items() if other != key)
                kept[key] = self._clean_list(kind, value, is_parallel)
            elif (cleaned := self.clean(kind, value)) is not None or value is None:
                kept[key] = cleaned
        return None if fields_of(annotation) and all(own is None for own in kept.values()) else kept

    def _clean_list(self, annotation: Any, values: list[Any], is_parallel: bool) -> list[Any]:
        """Beside a list as long, or among answers that are not quotations, an item for nothing holds a place."""
        items = [self.clean(item_type(annotation), value) for value in values]
        given = [item for item in items if item is not None]
        if len(given) == len(items):
            return given
        are_quotations = bool(given) and all(map(self._is_found, given))
        if is_parallel or None in values or (len(values) > 1 and not are_quotations):
            return [value if item is None else item for value, item in zip(values, items, strict=True)]
        return given

    def _is_null(self, value: Any) -> bool:
        if not isinstance(value, str):
            return False
        return is_empty(value) or (bool(NULL.fullmatch(value)) and not _stands_alone(value, self._text))


def _stands_alone(words: str, text: str) -> bool:
    """Return whether the text has the words as in "Pets: None", and not only as in "none of the tenants"."""
    pattern = r"\s+".join(map(re.escape, words.strip(" .*\"'()").split()))
    return bool(re.search(rf"(?<!\w)(?i:{pattern})(?! ?\w|\r?\n[a-z])", text))
