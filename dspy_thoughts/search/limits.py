"""Limits on the size, nesting and encoding of a search's inputs."""

import re
from collections.abc import Mapping, ValuesView
from typing import Any

from pydantic import BaseModel

# About a million tokens, which is the longest context on offer.
MAX_CHARACTERS = 4_000_000
MAX_NESTING = 64


def check_input(name: str, value: Any) -> None:
    """Refuse a value that is too large, or has text that cannot be sent."""
    level, size = [value], 0
    for _ in range(MAX_NESTING + 1):
        size += sum(len(item) if isinstance(item, str) else 1 for item in level)
        if size > MAX_CHARACTERS:
            raise ValueError(f"{name!r} is longer than the limit of {MAX_CHARACTERS:,} characters.")
        for text in (item for item in level if isinstance(item, str) and not item.isascii()):
            if half := re.search("[\ud800-\udfff]", text):
                raise ValueError(f"{name!r} holds {half[0]!a}, which is half of a character, as when an emoji is cut.")
        holders = map(_contents, level)
        if not (level := [item for held in holders if isinstance(held, _HOLDERS) for item in held]):
            return
    raise ValueError(f"{name!r} is nested more than {MAX_NESTING} deep.")


def _contents(item: Any) -> Any:
    if isinstance(item, BaseModel) and not hasattr(item, "serialize_model"):  # An attachment is not counted as text.
        return (vars(item) | (item.model_extra or {})).values()
    return [*item, *item.values()] if isinstance(item, Mapping) else item


_HOLDERS = (list, tuple, set, ValuesView)
