"""Load a list or a record from JSON as models write it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import Any

from dspy.adapters.utils import parse_value

# Repairing JSON takes time with the square of its depth.
MAX_OPEN_BRACKETS = 200
BRACKET = re.compile(r"[\[\]{}]")
# A string, or a value with no quotes. A comma that groups digits is part of the value.
JSON_VALUE = re.compile(
    r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
    r"""|(?P<bare>[^\s"'\[\]{}:,](?:[^"'\[\]{}:,\n]|(?<=\d),(?=\d{3}(?!\d)))*+)"""
)


def load_container(text: str) -> Any:
    """Return the list or dict in a text, or else the text.

    Repairing alone would make 3 of `3 million`, and two items of `$2,400`, so such values are quoted first.
    """
    check_nesting(text)
    brackets = [found.start() for found in BRACKET.finditer(text)]
    if not brackets:
        return text
    is_closed = text[brackets[-1]] in "]}" and sum(1 if text[place] in "[{" else -1 for place in brackets) <= 0
    body = text[brackets[0] : brackets[-1] + 1 if is_closed else None]
    with suppress(ValueError):
        return json.loads(body)
    loaded = parse_value(JSON_VALUE.sub(_quoted_if_not_plain, body), Any)
    return loaded if isinstance(loaded, list | dict) else text


def _quoted_if_not_plain(found: re.Match[str]) -> str:
    bare = (found["bare"] or "").strip()
    is_plain = not re.search(r"\d", bare) or re.fullmatch(r"-?\d+(?:\.\d+)?", bare) or re.search(r"#|//|[()]", bare)
    is_tight_list = re.fullmatch(r"[-\d.,]+", bare) and ", " not in found.string  # As in [1,200,3].
    return found[0] if is_plain or is_tight_list else json.dumps(bare)


def check_nesting(text: str) -> None:
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in BRACKET.findall(text))
    if any(depth > MAX_OPEN_BRACKETS for depth in depths):
        raise ValueError(f"It has over {MAX_OPEN_BRACKETS} open brackets.")


def without_places(value: list[Any] | dict[Any, Any], places: Iterable[tuple[Any, ...]]) -> Any:
    """Return a list or a record without the values at these places, each of which is a path of keys and indices."""
    within = defaultdict(list)
    for key, *rest in filter(None, places):
        within[key].append(tuple(rest))
    kept = {}
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        if key not in within:
            kept[key] = item
        elif all(within[key]) and isinstance(item, list | dict):
            kept[key] = without_places(item, within[key])
    return list(kept.values()) if isinstance(value, list) else kept
