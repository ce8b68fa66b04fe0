"""Scores as tables for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.search.views.terminal import as_text


def methods_table(methods: Mapping[str, Evaluation], title: str) -> Table:
    first = next(iter(methods.values()))
    measures = list(dict.fromkeys(measure for method in methods.values() for measure in method.measures))
    priced = any(method.cost for method in methods.values())
    several = len({model for method in methods.values() for model in method.calls_by_model}) > 1
    rows = [
        [
            name,
            method.score,
            *(method.measures.get(measure) for measure in measures),
            f"{method.calls:.1f}",
            f"{method.tokens:,.0f}",
            f"{method.cost:.5f}" if priced and method.cost is not None else None,
            _calls_by_model(method) if several else None,
            ", ".join(method.by_code),
        ]
        for name, method in methods.items()
    ]
    columns = ["method", first.metric, *measures, "calls", "tokens", "dollars", "by model", "by code"]
    return table(title, columns, rows)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Build a table, without any column that is empty."""
    cells = [list(map(_cell, row)) for row in rows]
    used = [n for n in range(len(columns)) if any(row[n] not in ("-", "") for row in cells)]
    names = [columns[n] for n in used]
    grid = Table(*names, title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in cells:
        grid.add_row(*(Text(as_text(row[n])) for n in used))
    return grid


def _calls_by_model(method: Evaluation) -> str:
    return "\n".join(f"{n:.1f} {model.rpartition('/')[2]}" for model, n in method.calls_by_model.items())


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        return "-" if set(value) == {None} else " -> ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.2f}"
    return "-" if value is None else str(value)
