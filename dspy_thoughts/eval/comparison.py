"""Compare MLflow runs."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from pydantic import BaseModel
from rich.console import RenderableType
from rich.text import Text

from dspy_thoughts.eval.evaluation import Evaluation, Result
from dspy_thoughts.eval.intervals import Estimate, is_clear, paired_gain
from dspy_thoughts.eval.logbook import PROMPT_TEXT
from dspy_thoughts.eval.tables import table
from dspy_thoughts.search.views.terminal import as_text, plain_text
from dspy_thoughts.tracking.records import Record, read_runs

DIFF_LINES = 12
# Prefixes and suffixes of the parameters that are bookkeeping, not configuration.
HIDDEN_PARAMS = ("study", "best_trial", "trials", "problems", "prompt.", "_digest", "_problems")


class ComparedRun(BaseModel):
    id: str
    name: str
    score: Estimate
    calls: float
    tokens: float
    cost: float | None
    """Means for one problem."""
    shared_problems: int
    gain: Estimate | None
    """The paired score difference from the first run, on the problems that both have."""
    is_clear: bool


class Comparison(BaseModel):
    """The result of `compare`. It prints as a table."""

    runs: list[ComparedRun]
    settings: dict[str, list[str | None]]
    prompts: dict[str, list[str | None]]
    """Only the settings and prompts that differ, with one value per run."""
    notes: list[str]

    def __rich_console__(self, *_: Any) -> Iterator[RenderableType]:
        rows = [
            [n, run.name, run.score.n, run.score, _gain(run), f"{run.calls:.1f}", f"{run.tokens:,.0f}", _cost(run)]
            for n, run in enumerate(self.runs, 1)
        ]
        columns = ["", "run", "n", "score", "against run 1", "calls", "tokens", "dollars"]
        yield table("Means for one problem, with 95% intervals", columns, rows)
        yield from (Text(as_text(note)) for note in self.notes)
        if self.settings:
            columns = ["", *(f"run {n}" for n in range(1, len(self.runs) + 1))]
            yield table("Settings that differ", columns, [[name, *values] for name, values in self.settings.items()])
        for role, (first, *others) in self.prompts.items():
            for n, other in enumerate(others, 2):
                if first and other and other != first:
                    yield Text(as_text(f"The {role}'s prompt, from run 1 to run {n}:"), "bold")
                    yield from _diff_lines(first, other)

    def __str__(self) -> str:
        return plain_text(self)


def compare(*runs: str) -> Comparison:
    """Compare each MLflow run with the first. Give run ids, run names, or an experiment's name for all its runs.

    Example:
        print(compare(first.report.run_id, second.report.run_id))
    """
    if not (records := read_runs(runs)):
        raise ValueError("Give at least one run or experiment.")
    first = records[0]
    compared = [_compared(record, first) for record in records]
    notes = [
        f"Run {n} used other problems than run 1: they share {run.shared_problems}, of {run.score.n} and "
        f"{len(first.results)}. " + ("Only those are paired." if run.gain else "Their scores do not compare.")
        for n, run in enumerate(compared[1:], 2)
        if run.shared_problems < max(len({row["problem_id"] for row in r.results}) for r in (first, records[n - 1]))
    ]
    if len({record.params.get("metric") for record in records}) > 1:
        notes.append("The runs were scored by different metrics.")
    params = [
        {k: v for k, v in record.params.items() if _is_shown(k, v, record) and not k.startswith(PROMPT_TEXT)}
        for record in records
    ]
    prompts = _differing([record.prompts for record in records])
    return Comparison(runs=compared, settings=_differing(params), prompts=prompts, notes=notes)


def _is_shown(name: str, value: str, record: Record) -> bool:
    is_main_model = name.startswith("model.") and value == record.params["model"]
    return not (is_main_model or name.startswith(HIDDEN_PARAMS) or name.endswith(HIDDEN_PARAMS))


def _compared(record: Record, first: Record) -> ComparedRun:
    texts = [{name: json.loads(row[name]) for name in ("inputs", "outputs")} for row in record.results]
    found = Evaluation.of([Result(**row | own, measures={}) for row, own in zip(record.results, texts, strict=True)])
    own, theirs = ({row["problem_id"]: row["score"] for row in r.results} for r in (record, first))
    shared = [id for id in own if id in theirs]
    pairs = [[scores[id] for id in shared] for scores in (own, theirs)] if shared and record is not first else []
    return ComparedRun(
        id=record.id,
        name=record.name,
        **found.model_dump(include={"score", "calls", "tokens", "cost"}),
        shared_problems=len(shared),
        gain=paired_gain(*pairs) if pairs else None,
        is_clear=bool(pairs) and is_clear(*pairs),
    )


def _differing(each: Sequence[Mapping[str, str]]) -> dict[str, list[str | None]]:
    """Return the entries that differ between runs. A missing entry is a difference only for models and budgets."""
    values = {name: [own.get(name) for own in each] for name in sorted({name for own in each for name in own})}
    return {name: found for name, found in values.items() if len(set(found) - {None}) > 1 or _is_optional(name, found)}


def _is_optional(name: str, values: list[str | None]) -> bool:
    return name.startswith(("model.", "budget.")) and len(set(values)) > 1


def _gain(run: ComparedRun) -> str | None:
    return f"{run.gain:+.2f}{', clear' if run.is_clear else ''}" if run.gain else None


def _cost(run: ComparedRun) -> str | None:
    return None if run.cost is None else f"{run.cost:.5f}"


def _diff_lines(before: str, after: str) -> Iterator[Text]:
    diff = islice(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm=""), 2, None)
    lines = [line for line in diff if line[0] in "+-" and line[1:].strip()]
    for line in lines[:DIFF_LINES]:
        yield Text(as_text(line), "green" if line[0] == "+" else "red", no_wrap=True, overflow="ellipsis")
    yield Text(f"and {len(lines) - DIFF_LINES} more lines\n" if lines[DIFF_LINES:] else "")
