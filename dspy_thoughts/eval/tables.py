"""Scores as tables for a terminal."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dspy_thoughts.eval.evaluation import Evaluation


def methods_table(methods: Mapping[str, Evaluation], title: str) -> Table:
    first = next(iter(methods.values()))
    measures = list(first.measures)
    priced = any(method.cost for method in methods.values())
    rows = [
        [
            name,
            method.score,
            *(method.measures[measure] for measure in measures),
            f"{method.calls:.1f}",
            f"{method.tokens:,.0f}",
            *([None if method.cost is None else f"{method.cost:.5f}"] if priced else []),
            ", ".join(method.by_code),
        ]
        for name, method in methods.items()
    ]
    columns = ["method", first.metric, *measures, "calls", "tokens", *["dollars"] * priced, "by code"]
    return table(title, columns, rows)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    grid = Table(*columns, title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text(as_text(_cell(value))) for value in row))
    return grid


def plain_text(renderable: Any) -> str:
    console = Console(width=120, color_system=None)
    with console.capture() as captured:
        console.print(renderable)
    return captured.get()


def as_text(text: str) -> str:
    """Spell out control codes, so that a model's words cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda code: repr(code[0])[1:-1], text)


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        return "-" if set(value) == {None} else " -> ".join(map(_cell, value))
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
