"""Convert HTML to the text that a reader sees, with its structure as Markdown."""

import re
import warnings
from collections.abc import Callable
from typing import Any

from bs4 import BeautifulSoup, UnusualUsageWarning
from markdownify import MarkdownConverter

INLINE = ["a", "b", "strong", "i", "em", "code", "kbd", "samp", "img", "video", "pre"]
# The blocks of HTML that markdownify would run together.
BLOCKS = "address, aside, center, details, fieldset, figure, footer, form, header, legend, main, nav, summary"
UNSEEN = "title, script, style, template, [hidden], input[type=hidden i], option:not([selected])"
NOT_DISPLAYED = re.compile(r"(?<![-\w])display\s*:\s*none", re.IGNORECASE)


def to_markdown(html: str) -> str:
    """Keep headings, lists and tables. Inline markup is dropped, so that a quotation reads as it does on the page."""
    converter = MarkdownConverter(
        strip=INLINE, heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False
    )
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        soup = BeautifulSoup(html, "lxml")
    for unseen in [*soup.select(UNSEEN), *soup.find_all(style=NOT_DISPLAYED)]:
        unseen.extract()
    for block in soup.select(BLOCKS):
        block.name = "div"
    for preformatted in soup.select("pre"):
        preformatted.wrap(soup.new_tag("div"))
    for raised in soup.select("sup"):  # Or a footnote's mark would become one more digit of an amount.
        raised.insert(0, "^")
    for field in soup.select("input"):
        is_box = field.get("type") in ("checkbox", "radio")
        field.replace_with(
            ("[x] " if field.has_attr("checked") else "[ ] ") if is_box else f"{field.get('value', '')} "
        )
    for table in reversed(soup.find_all("table")):  # Inner tables first.
        text = _table_text(table, converter.convert_soup)
        table.clear()
        table.name = "div"
        table.append(soup.new_tag("pre", string=text))
    return converter.convert_soup(soup).strip()


def _table_text(table: Any, text_of: Callable[[Any], str]) -> str:
    """Write a row a line. A merged cell is repeated down its rows, so that every value stays under its header."""
    rows = table.find_all("tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    for number, row in enumerate(rows):
        column = 0
        for cell in row.find_all(["td", "th"]):
            cell.name = "div"
            text = text_of(cell.extract()).strip()
            while column in grid[number]:
                column += 1
            blanks = dict.fromkeys(range(column, column + _span(cell, "colspan")), "")
            for below in grid[number : number + _span(cell, "rowspan")]:
                below.update(blanks | {column: text})
    for part in [table, *table.find_all(["caption", "thead", "tbody", "tfoot", "tr"])]:
        part.name = "div"
    blocks = [text_of(table).strip()]  # The caption, and any text that stands outside the cells.
    grid = [cells for cells in grid if any(cells.values())]
    columns = sorted({column for cells in grid for column, text in cells.items() if text})
    if len(grid) < 2 or len(columns) < 2:  # It only lays out the page.
        return "\n\n".join(filter(None, blocks + [text for cells in grid for _, text in sorted(cells.items())]))
    lines = [[" ".join(cells.get(n, "").split()).replace("|", r"\|") for n in columns] for cells in grid]
    lines.insert(1, ["---"] * len(columns))
    return "\n\n".join(filter(None, [*blocks, "\n".join(f"| {' | '.join(line)} |" for line in lines)]))


def _span(cell: Any, name: str) -> int:
    given = re.match(r"\s*([1-9]\d{0,2})", cell.get(name, ""))
    return int(given[1]) if given else 1
