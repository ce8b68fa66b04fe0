"""The quotations and page numbers that stand beside a value in a sheet."""

import re
from collections import defaultdict
from collections.abc import Sequence

from dspy_thoughts.data.columns import Column
from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.finder import Span, passage
from dspy_thoughts.eval.fields import item_index
from dspy_thoughts.records.fields import is_within
from dspy_thoughts.records.values import normalize
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.views.wording import UNSUPPORTED, shortened

# In characters: the words around one value, and a whole cell, which xlsx must be able to hold.
CONTEXT, MAX_CELL = 120, 16_000
BETWEEN, NO_QUOTE = " | ", "(none)"


class Quotes:
    """Those of one row. A list's cells have a line for each item, as its value has."""

    def __init__(self, fields: Sequence[Values], inputs: Values) -> None:
        self._fields = fields
        names = {source["field"] for field in fields for source in field["sources"]}
        self._documents = {name: Document(inputs[name]) for name in names if name in inputs}
        self._texts: dict[tuple[str, int | None], str] = {}

    def cells(self, column: Column) -> tuple[str | None, str | int | None]:
        """Return the quotations of a column's value, and their pages."""
        lines: dict[int, list[Values]] = defaultdict(list)
        for field in self._fields:
            if is_within(field["path"], column.path) and (field["sources"] or field["unsupported"]):
                lines[item_index(field["path"], column.path) or 0].append(field)
        if not lines:
            return None, None
        context = min(CONTEXT, MAX_CELL // 2 // sum(map(len, lines.values())))
        quotes, pages = zip(*(self._line(lines[index], context) for index in range(max(lines) + 1)), strict=True)
        page = shortened("\n".join(own or NO_QUOTE for own in pages), MAX_CELL) if any(pages) else None
        return shortened("\n".join(quotes), MAX_CELL), int(page) if page and page.isdecimal() else page

    def _line(self, fields: Sequence[Values], context: int) -> tuple[str, str]:
        sources = [source for field in fields for source in _distinct(field["sources"])]
        passages = dict.fromkeys(
            (self._passage(source, context), source.get("page")) for source in _joined(sources, context)
        )
        quotes = [quote for quote, _ in passages] + [f"({UNSUPPORTED})"] * any(field["unsupported"] for field in fields)
        return BETWEEN.join(quotes) or NO_QUOTE, BETWEEN.join(str(page) for _, page in passages if page)

    def _passage(self, source: Values, context: int) -> str:
        """Return the value's words with some around them, from their own page alone."""
        name, item, start, end = source["field"], source.get("item"), source["start"], source["end"]
        if name not in self._documents:
            return " ".join(source.get("quote", "").split())
        if (name, item) not in self._texts:
            self._texts[name, item] = self._documents[name].text(item)
        text = self._texts[name, item]
        around = passage(text, Span(start, end), context)
        before, after = text[around.start : start].rpartition("\f")[2], text[end : around.end].partition("\f")[0]
        return " ".join(f"{before}{text[start:end]}{after}".split())


def _distinct(sources: Sequence[Values]) -> list[Values]:
    """Keep the first place of the same words. Equal numbers all stay, since they may be the terms of a sum."""
    first: dict[object, Values] = {}
    for index, source in enumerate(sources):
        words = normalize(source.get("quote", ""))
        first.setdefault(words if re.search(r"[^\W\d]", words) else index, source)
    return list(first.values())


def _joined(sources: Sequence[Values], gap: int) -> list[Values]:
    """Join places that are near each other on one page, as the fields of one item often are."""
    joined: list[Values] = []
    for source in sorted(sources, key=lambda own: (own["field"], own.get("item", 0), own["start"])):
        last = joined[-1] if joined else {}
        if (
            all(last.get(key) == source.get(key) for key in ("field", "item", "page"))
            and source["start"] <= last["end"] + gap
        ):
            last["end"] = max(last["end"], source["end"])
        else:
            joined.append(dict(source))
    return joined
