"""Where a search that failed lost its answer."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, get_args

import dspy
from pydantic import BaseModel

from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import client_for, do_all
from dspy_thoughts.optimize.labels.by_rollouts.paths import PathFinisher
from dspy_thoughts.optimize.labels.collect import has_oracle
from dspy_thoughts.optimize.search_path import Case, SearchPath
from dspy_thoughts.search.budget import Cap
from dspy_thoughts.search.paths import Path
from dspy_thoughts.search.record import Thought

Cause = Literal["never proposed", "pruned", "cut by the budget"]
CAUSES: tuple[Cause, ...] = get_args(Cause)


class Loss(BaseModel):
    problem_id: str
    cause: Cause
    depth: int
    by_oracle: bool
    """Without a tree's oracle only finished answers are judged, so a good path dropped half way is missed."""


def find_losses(target: SearchPath, failed: Sequence[dspy.Example], scorer: Scorer) -> list[Loss]:
    jobs = [partial(_loss, case) for case in target.cases(scorer, failed)]
    return do_all(client_for(target.program), jobs, in_turn=has_oracle(target.program))


def _loss(case: Case) -> Loss:
    program = case.visit.search
    search = case.visit.pred.search
    by_oracle = program.labelling == "steps" and has_oracle(case.target.program)
    loss = partial(Loss, problem_id=case.problem_id, by_oracle=by_oracle)
    was_cut, thoughts = search.stop_reason in get_args(Cap), search.graph.thoughts
    missing: Cause = "cut by the budget" if was_cut else "never proposed"
    made = [thought for thought in thoughts if thought.status in ("open", "pruned", "solved")]
    if not by_oracle:
        if better := _better_answers(case, made):
            return loss(cause="pruned", depth=max(1, better[0].depth))
        if "moves" in search.by_code and not was_cut:  # Code proposed every move.
            missing = "pruned"
        return loss(cause=missing, depth=max(1, thoughts[-1].depth))
    winners = [thought for thought in made if program.rules.oracle(thought.state, case.example) >= 0.5]
    last = max(winners, key=lambda thought: (thought.depth, thought.status == "open"), default=thoughts[0])
    if any(thought.parents == [last.id] for thought in thoughts):
        return loss(cause="never proposed", depth=last.depth + 1)
    if last.status == "open" and (was_cut or not last.depth):
        return loss(cause=missing, depth=last.depth + 1)
    return loss(cause="pruned", depth=last.depth)


def _better_answers(case: Case, made: list[Thought]) -> list[Thought]:
    """Return the finished answers that would have scored above the one that was given."""
    program = case.visit.search
    if program.labelling == "steps" and not program.takes_models:
        ends = [t for t in made if t.depth >= program.settings.max_depth or program.rules.done(t.state)]
        with client_for(program).open() as client:
            finisher = PathFinisher(program, program.rules, case.visit.inputs, client, None)
            paths = finisher.answered([Path(t.state) for t in ends])
        answers = [path.outputs for path in paths]
    else:
        ends = [t for t in made if t.outputs and (not t.problem or program.labelling == "chunks")]
        answers = [thought.outputs for thought in ends]
    given = case.score(case.given_answer())
    return [end for end, score in zip(ends, case.scores(answers), strict=True) if score > given]
