"""Cut one input into chunks: text at paragraphs and sentences, and a list by its items."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json
from semantic_text_splitter import TextSplitter

T = TypeVar("T")

# In characters. About 3,000 tokens, so that the longest input has fewer chunks than the default cap has calls.
CHUNK_SIZE = 12_000
# By default each item of a list is a chunk. A longer list is packed into about this many.
MAX_ITEM_CHUNKS = 100
# The splitter's time grows with the square of a text that has no breaks, so it gets this many chunks' worth at a time.
WINDOW = 8


class Chunk(NamedTuple):
    value: Any
    start: int
    end: int
    """Its place in the whole, in characters or in items."""


def cut(value: Any, size: int | None = None) -> list[Chunk]:
    """Return chunks of at most `size` characters. Only an item that is not text can be longer."""
    if isinstance(value, str):
        return list(_cut_text(value, size or CHUNK_SIZE))
    per_chunk = len(value) if size else math.ceil(len(value) / MAX_ITEM_CHUNKS)
    size, chunks, start = size or CHUNK_SIZE, [], 0
    for items in pack(value, length, size, per_chunk):
        end = start + len(items)
        if isinstance(items[0], str) and len(items[0]) > size:
            chunks += [Chunk([piece.value], start, end) for piece in _cut_text(items[0], size)]
        else:
            chunks.append(Chunk(items, start, end))
        start = end
    return chunks


def cut_to_fit(value: Any, max_bytes: float) -> list[Chunk]:
    """Return chunks of similar size, each of about `max_bytes` or less."""
    even_share = 1.2 / math.ceil(byte_size(value) / max_bytes)
    return cut(value, max(1, int(length(value) * min(even_share, max_bytes / byte_size(value)))))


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


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return "".join(map(_as_text, value))
    return to_json(value, fallback=str, bytes_mode="base64").decode()


def _cut_text(text: str, size: int) -> Iterator[Chunk]:
    splitter, offset = TextSplitter(size), 0
    while offset < len(text):
        window_end = offset + WINDOW * size
        found = splitter.chunk_indices(text[offset:window_end])
        chunks = [Chunk(piece, offset + start, offset + start + len(piece)) for start, piece in found]
        # The window may have cut its last chunk short.
        is_unfinished = window_end < len(text) and chunks and chunks[-1].start > offset
        offset = chunks.pop().start if is_unfinished else window_end
        yield from chunks
