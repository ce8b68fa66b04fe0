"""Tables as they stand in `docs/results.md`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.eval.intervals import paired_gain


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (columns, *rows)]
    lines.insert(1, "|---" * len(columns) + "|")
    return "\n".join(lines)


def methods_table(methods: Mapping[str, Evaluation], against: str, score: str = "Right") -> str:
    """Each method's score and cost, and its difference from the method `against`, paired by problem."""
    base = methods[against]
    rows = []
    for name, found in methods.items():
        difference = "" if name == against else f"{paired_gain(found.scores, base.scores):+.2f}"
        rows.append([name, found.score, difference, f"{found.calls:.1f}", f"{found.tokens:,.0f}"])
    return table([f"Method (n={base.score.n})", score, "Difference", "Calls", "Tokens"], rows)
