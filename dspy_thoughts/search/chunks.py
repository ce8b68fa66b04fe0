"""The sizes of inputs and of their chunks."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pydantic_core import to_json

from dspy_thoughts.records.fields import leaves, to_plain

T = TypeVar("T")

# In characters. About 3,000 tokens, so that the longest input has fewer chunks than the default cap has calls.
CHUNK_SIZE = 12_000
# By default each item of a list is a chunk. A longer list is packed into about this many.
MAX_ITEM_CHUNKS = 100


def size_to_fit(value: Any, max_bytes: float) -> int:
    """Return the size in characters that cuts a value into similar chunks, each of about `max_bytes` or less."""
    even_share = 1.2 / math.ceil(byte_size(value) / max_bytes)
    return max(1, int(length(value) * min(even_share, max_bytes / byte_size(value))))


def pack(
    items: Iterable[T], size: Callable[[T], int], max_size: float, max_count: int, min_count: int = 1
) -> list[list[T]]:
    """Group neighbours. A group is over `max_size` only to reach `min_count`."""
    groups: list[list[T]] = []
    total = 0
    for item in items:
        count = len(groups[-1]) if groups else max_count
        if count >= max_count or (count >= min_count and total + size(item) > max_size):
            groups.append([])
            total = 0
        groups[-1].append(item)
        total += size(item)
    return groups


def length(value: Any) -> int:
    """Return about how many characters a value takes in a prompt."""
    return len(_as_text(value))


def byte_size(value: Any) -> int:
    """Return the size in bytes, which across languages follows tokens more closely than characters do."""
    return len(_as_text(value).encode())


def span_text(value: Any) -> str:
    """Return the text that spans count in. A value that is no text gives its single values, one on each line."""
    values = (own for _, own in leaves(to_plain(value)))
    return "\n".join(str(own) for own in values if not isinstance(own, dict | list | None))


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return "".join(map(_as_text, value))
    return to_json(value, fallback=str, bytes_mode="base64").decode()
