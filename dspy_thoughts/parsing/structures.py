"""Load a list or a record from JSON as models write it."""

import json
import re
from contextlib import suppress
from itertools import accumulate
from typing import Any

from dspy.adapters.utils import parse_value

# Repairing JSON takes time with the square of its depth.
MAX_OPEN_BRACKETS = 200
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
    with suppress(ValueError):
        return json.loads(text)
    start, end = min(map(f"{text}[{{".index, "[{")), max(map(text.rfind, "]}")) + 1
    loaded = parse_value(JSON_VALUE.sub(_quoted_if_not_plain, text[start:end]), Any)
    return loaded if isinstance(loaded, list | dict) else text


def _quoted_if_not_plain(found: re.Match[str]) -> str:
    bare = (found["bare"] or "").strip()
    is_plain = not re.search(r"\d", bare) or re.fullmatch(r"-?\d+(?:\.\d+)?", bare) or re.search(r"#|//|[()]", bare)
    return found[0] if is_plain else json.dumps(bare)


def check_nesting(text: str) -> None:
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[\[\]{}]", text))
    if any(depth > MAX_OPEN_BRACKETS for depth in depths):
        raise ValueError(f"It has over {MAX_OPEN_BRACKETS} open brackets.")
