"""One long input, a text or a list: its chunks, and where each chunk's values stand in it."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from dspy_thoughts.documents.annotations import Outputs, is_choice, typed_leaves
from dspy_thoughts.documents.cutter import Chunk, Cutter
from dspy_thoughts.documents.finder import Finder, Span
from dspy_thoughts.documents.partial import NullCleaner
from dspy_thoughts.documents.parts import Part
from dspy_thoughts.records.fields import ROOT, to_plain
from dspy_thoughts.search.chunks import CHUNK_SIZE, MAX_ITEM_CHUNKS, length, pack, span_text


class Document:
    """A text, or a list, tuple, pandas Series or NumPy array."""

    def __init__(self, value: Any) -> None:
        self.value = value if isinstance(value, str) else list(value.tolist() if hasattr(value, "tolist") else value)
        self._cutters: dict[int | None, Cutter] = {}
        self._page_ends: dict[int | None, list[int]] = {}
        self._last_index: tuple[Chunk | None, list[tuple[Span, Finder]]] | None = None

    def cut(self, size: int | None = None, within: Chunk | None = None) -> list[Chunk]:
        """Return the chunks of the input, or of one chunk that proved too long.

        Each has at most `size` characters, unless it is one item that is no text. With no size each item of a list is
        a chunk, and a long list is packed.
        """
        if within and within.span:
            return list(self._cut_text(size or CHUNK_SIZE, within.span))
        if isinstance(self.value, str):
            return list(self._cut_text(size or CHUNK_SIZE, Span(0, len(self.value))))
        start, end = (within.start, within.end) if within else (0, len(self.value))
        return list(self._cut_items(size, start, end))

    def text(self, item: int | None = None) -> str:
        """Return the text that spans refer to. An item that is no text gives its values, one on each line."""
        return span_text(self.value if item is None else self.value[item])

    def quote(self, span: Span) -> str:
        return self.text(span.item)[span.start : span.end]

    def page(self, span: Span) -> int | None:
        """Return the page, counted from 1, in a text whose pages each end with a form feed. Other texts have none."""
        if span.item not in self._page_ends:
            self._page_ends[span.item] = [end.start() for end in re.finditer("\f", self.text(span.item))]
        ends = self._page_ends[span.item]
        return bisect_left(ends, span.start) + 1 if ends else None

    def share(self, chunk: Chunk) -> float:
        of_item = 1.0
        if chunk.span and chunk.span.item is not None:
            of_item = (chunk.span.end - chunk.span.start) / len(self.value[chunk.start])
        return of_item * (chunk.end - chunk.start) / len(self.value)

    def find_all(self, value: Any, chunk: Chunk | None = None) -> list[Span]:
        """Return the places where a single value stands, in one chunk or in the whole, as offsets in the whole.

        Those in a chunk's context come last.
        """
        spans = [
            Span(extent.start + span.start, extent.start + span.end, extent.item)
            for extent, finder in self._index(chunk)
            for span in finder.find_all(value)
        ]
        return sorted(spans, key=lambda span: not chunk.owns(span)) if chunk else spans

    def read(self, chunk: Chunk, outputs: Outputs, reply: Mapping[str, Any]) -> Part:
        """Return the partial record that a model gave for a chunk, with the evidence for each value."""
        record = to_plain({name: reply.get(name) for name in outputs})
        text = "\n".join(map(self.quote, self._extents(chunk)))
        find = partial(self.find_all, chunk=chunk)
        values = NullCleaner(text, find).clean(outputs, record) or {}
        spans, repeats = {}, Counter[tuple[str, str]]()
        for kind, path, value in typed_leaves(outputs, values, ROOT):
            if found := [] if is_choice(kind) else find(value):
                # A list's second "Oslo" is the chunk's second.
                spans[path.name] = found[min(repeats[path.key, repr(value)], len(found) - 1)]
                repeats[path.key, repr(value)] += 1
        return Part(chunk, self.share(chunk), values, spans, find)

    def _cut_text(self, size: int, extent: Span) -> Iterator[Chunk]:
        item = extent.item
        if item not in self._cutters:
            self._cutters[item] = Cutter(self.text(item))
        for chunk in self._cutters[item].cut(size, extent.start, extent.end):
            span = Span(chunk.start, chunk.end, item)
            yield chunk if item is None else chunk._replace(value=[chunk.value], start=item, end=item + 1, span=span)

    def _cut_items(self, size: int | None, start: int, end: int) -> Iterator[Chunk]:
        per_chunk = end - start if size else math.ceil((end - start) / MAX_ITEM_CHUNKS)
        size = size or CHUNK_SIZE
        for items in pack(self.value[start:end], length, size, per_chunk):
            if isinstance(items[0], str) and len(items[0]) > size:
                yield from self._cut_text(size, Span(0, len(items[0]), start))
            else:
                yield Chunk(items, start, start + len(items))
            start += len(items)

    def _extents(self, chunk: Chunk | None) -> list[Span]:
        """Return the text that the model is shown, which includes the context of a weak cut."""
        if chunk and chunk.span:
            return [Span(chunk.span.start - len(chunk.before), chunk.span.end + len(chunk.after), chunk.span.item)]
        if isinstance(self.value, str):
            return [Span(0, len(self.value))]
        items = range(chunk.start, chunk.end) if chunk else range(len(self.value))
        return [Span(0, len(self.text(item)), item) for item in items]

    def _index(self, chunk: Chunk | None) -> list[tuple[Span, Finder]]:
        """Only the last index is kept, since it is much larger than its text."""
        last = self._last_index
        if not last or last[0] is not chunk:
            last = self._last_index = chunk, [(extent, Finder(self.quote(extent))) for extent in self._extents(chunk)]
        return last[1]
