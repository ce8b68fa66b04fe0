"""Measure an evaluator on labelled states, with no search and no tuning."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np
from pydantic import BaseModel
from rich.console import RenderableType
from rich.text import Text

from dspy_thoughts.data.given_states import read_states
from dspy_thoughts.data.states import LabelledState, group_by
from dspy_thoughts.eval.evaluator import DepthReport, Valued, auroc, grouped, report_by_depth
from dspy_thoughts.eval.intervals import Estimate
from dspy_thoughts.eval.progress import Listener, Reporter
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.tables import table
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.roles.evaluators.base import BaseEvaluator, ScoringContext
from dspy_thoughts.search.views.terminal import plain_text

RESAMPLES = 200
BATCH_SIZE = 64


class EvaluatorReport(BaseModel):
    """How well an evaluator's values separate the states that are labelled good from the rest."""

    problems: int
    states: int
    winners: int
    auroc: Estimate | None
    """With a bootstrap interval over problems. None if all states have the same label."""
    auroc_by_position: float | None
    """The baseline to beat: the AUROC of ranking states by depth alone, shallowest first."""
    depths: list[DepthReport]
    calls: int
    tokens: int
    bad_replies: int

    def __rich_console__(self, *_: Any) -> Iterator[RenderableType]:
        rows: list[list[Any]] = [[d.depth, d.states, d.winners, d.auroc, d.calibration_error] for d in self.depths]
        rows.append(["all", self.states, self.winners, self.auroc, None])
        columns = ["depth", "states", "good ones", "AUROC", "calibration error"]
        yield table(f"The evaluator on {self.problems} problems, with a 95% interval", columns, rows)
        if self.auroc_by_position is not None:
            yield Text(f"A guess from the depth alone has AUROC {self.auroc_by_position:.2f}.")
        yield Text(f"{self.calls:,} calls, {self.tokens:,} tokens, {self.bad_replies} bad replies.")

    def __str__(self) -> str:
        return plain_text(self)


def evaluate_states(
    program: SearchModule, states: Any, *, limit: int | None = None, progress: Listener | None = None
) -> EvaluatorReport:
    """Measure the program's evaluator on labelled states or step-labelled traces, of the first `limit` problems.

    Example:
        print(evaluate_states(TreeOfThoughts("question -> answer"), "traces.jsonl").auroc)
    """
    values = [state for state in read_states(states, program) if state.is_value]
    problems = list(group_by(values, lambda state: state.problem_id).values())[:limit]
    if not (chosen := [state for problem in problems for state in problem]):
        raise ValueError("None of the states is a value for the evaluator.")
    valued: list[Valued] = []
    with client_for(program).open() as client:
        for start in range(0, len(chosen), BATCH_SIZE):
            Reporter(progress)("Valuing states", start, len(chosen))
            batch = chosen[start : start + BATCH_SIZE]
            valued += judged(program.role("evaluator"), ScoringContext(client, program), batch)
    return EvaluatorReport(
        problems=len(problems),
        states=len(chosen),
        winners=sum(state.wins for state in chosen),
        auroc=auroc_estimate(valued),
        auroc_by_position=auroc([(state, -state.depth) for state in chosen]),
        depths=report_by_depth(valued, None, None),
        calls=client.ledger.counted.calls,
        tokens=client.ledger.counted.tokens,
        bad_replies=client.bad_replies.total(),
    )


def judged(evaluator: BaseEvaluator, context: ScoringContext, states: Sequence[LabelledState]) -> list[Valued]:
    """Return each state with its score, calibrated if the context asks for that and the calibration is not stale."""
    context = context._replace(calibrated=context.calibrated and not evaluator.is_stale(context))
    scores = evaluator.score(context, [state.candidate for state in states], None)
    return [(state, score.at(state.depth)) for state, score in zip(states, scores, strict=True)]


def auroc_estimate(valued: Sequence[Valued]) -> Estimate | None:
    if (mean := auroc(valued)) is None:
        return None
    rng, groups = Random(0), list(grouped(valued, "problem_id").values())
    draws = (auroc([pair for group in rng.choices(groups, k=len(groups)) for pair in group]) for _ in range(RESAMPLES))
    low, high = np.percentile([draw for draw in draws if draw is not None], [2.5, 97.5]) if groups[1:] else (None, None)
    return Estimate(mean=mean, low=low, high=high, n=len(groups))
