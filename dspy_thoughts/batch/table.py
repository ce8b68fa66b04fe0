"""The columns that a batch adds to its input, and their cells for each result."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from dspy_thoughts.batch.quotes import Quotes
from dspy_thoughts.batch.review import ReviewRule, marked_fields
from dspy_thoughts.batch.writers import Cell
from dspy_thoughts.data.columns import CHECKED, ERROR, FACTS, FIELDS, PAGE, PREFIX, QUOTE, REVIEW, STATUS, columns_of
from dspy_thoughts.data.tables import plain_name
from dspy_thoughts.documents.annotations import is_a
from dspy_thoughts.eval.fields import item_index
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.search.tasks import Values

# In characters.
VALUE_WIDTH, QUOTE_WIDTH, NARROW_WIDTH = 28, 60, 10
MAX_ITEMS_NAMED = 20


class ResultTable:
    """A sheet is for a person: it has a column for each field. JSON Lines and Parquet keep each output whole."""

    def __init__(self, program: SearchModule, rule: ReviewRule | None, is_sheet: bool, has_pages: bool) -> None:
        self._outputs, self._rule, self._is_sheet = columns_of(program.signature), rule, is_sheet
        self._leaves = [leaf for output in self._outputs for leaf in output.leaves]
        self._has_quotes, self._has_pages = has_quotes(program), has_pages
        self._names_fields = self._has_quotes or bool(rule and rule.by_field)
        self.has_review = self._has_quotes or rule is not None
        self.counts = Counter[str]()
        """The `rows` and the `cells` that have been marked."""

    def names(self, taken: Collection[str]) -> list[str]:
        """Return the columns. A name that the input has already gets a prefix, so that no column is lost."""
        used, names = set(map(plain_name, taken)), []
        for name, _ in self._cells({"status": "missing"}, {}, {}):
            while plain_name(name) in used:
                name = PREFIX + name
            used.add(plain_name(name))
            names.append(name)
        return names

    def row(self, result: Values, inputs: Values) -> list[Any]:
        marked = marked_fields(result, [leaf.path for leaf in self._leaves], self._rule) if self.has_review else {}
        self.counts.update(rows=bool(marked), cells=len(marked))
        return [cell for _, cell in self._cells(result, inputs, marked)]

    def _cells(self, result: Values, inputs: Values, marked: dict[str, list[str]]) -> Iterator[tuple[str, Any]]:
        outputs = result.get("outputs", [None] * len(self._outputs))
        if self._is_sheet:
            yield from self._field_cells(outputs, Quotes(result.get("fields", ()), inputs), marked)
        else:
            yield from zip((output.path for output in self._outputs), outputs, strict=True)
        yield STATUS, result["status"]
        yield from ((name, result.get(name)) for name in FACTS)
        if self._names_fields and not self._is_sheet:
            yield FIELDS, result.get("fields", [])
        if self.has_review:
            yield REVIEW, self._review_cell(marked)
        if self.has_review and self._is_sheet:
            yield CHECKED, Cell("no" if marked else None, NARROW_WIDTH, is_marked=bool(marked))
        yield ERROR, result.get("error")

    def _field_cells(self, outputs: list[Any], quotes: Quotes, marked: Collection[str]) -> Iterator[tuple[str, Any]]:
        values = (cell for output, value in zip(self._outputs, outputs, strict=True) for cell in output.cells(value))
        for leaf, value in zip(self._leaves, values, strict=True):
            is_text = leaf.is_list or is_a(leaf.annotation, str)
            yield leaf.path, Cell(value, VALUE_WIDTH, leaf.path in marked, is_text)
            if self._has_quotes:
                quote, page = quotes.cells(leaf)
                yield QUOTE.format(leaf.path), Cell(quote, QUOTE_WIDTH)
                if self._has_pages:
                    yield PAGE.format(leaf.path), Cell(page, NARROW_WIDTH)

    def _review_cell(self, marked: dict[str, list[str]]) -> Any:
        if not self._names_fields:
            return bool(marked)
        if not self._is_sheet:
            return [path for paths in marked.values() for path in paths]
        return Cell("; ".join(_with_items(column, paths) for column, paths in marked.items()) or None, VALUE_WIDTH)


def has_quotes(program: SearchModule) -> bool:
    return bool(getattr(program.settings, "split", None))


def _with_items(column: str, paths: list[str]) -> str:
    """Name a marked column and, where only a few items of its list are in doubt, their numbers."""
    indices = [item_index(path, column) for path in paths]
    numbers = sorted({index + 1 for index in indices if index is not None})
    if None in indices or len(numbers) > MAX_ITEMS_NAMED:
        return column
    return f"{column} (item{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))})"
