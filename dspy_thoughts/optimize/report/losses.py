"""Where a search that failed lost its answer."""

from functools import partial
from typing import Literal, get_args

from pydantic import BaseModel

from dspy_thoughts.eval.running import client_for
from dspy_thoughts.optimize.labels.by_rollouts.paths import PathFinisher
from dspy_thoughts.optimize.labels.collect import has_oracle
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.search.budget import Cap
from dspy_thoughts.search.paths import Path
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.views.wording import CAPS, value_text
from dspy_thoughts.signatures.graph import show

Cause = Literal["never proposed", "pruned", "cut by the budget"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
MAX_QUOTED = 100


class Loss(BaseModel):
    problem_id: str
    cause: Cause
    depth: int
    by_oracle: bool
    """Without a tree's oracle only finished answers are judged, so a good path dropped half way is missed."""
    thought: int | None = None
    """The id of the thought that should have won, or after which no good step was proposed."""


def find_loss(case: Case) -> Loss:
    program = case.visit.search
    search = case.visit.pred.search
    by_oracle = program.labelling == "steps" and has_oracle(case.target.program)
    loss = partial(Loss, problem_id=case.problem_id, by_oracle=by_oracle)
    was_cut, thoughts = search.stop_reason in get_args(Cap), search.graph.thoughts
    missing: Cause = "cut by the budget" if was_cut else "never proposed"
    made = [thought for thought in thoughts if thought.status in ("open", "pruned", "solved")]
    if not by_oracle:
        if better := _better_answers(case, made):
            return loss(cause="pruned", depth=max(1, better[0].depth), thought=better[0].id)
        if "moves" in search.by_code and not was_cut:  # Code proposed every move.
            missing = "pruned"
        return loss(cause=missing, depth=max(1, thoughts[-1].depth))
    winners = [thought for thought in made if program.rules.oracle(thought.state, case.example) >= 0.5]
    last = max(winners, key=lambda thought: (thought.depth, thought.status == "open"), default=thoughts[0])
    if any(thought.parents == [last.id] for thought in thoughts):
        return loss(cause="never proposed", depth=last.depth + 1, thought=last.id)
    if last.status == "open" and (was_cut or not last.depth):
        return loss(cause=missing, depth=last.depth + 1, thought=last.id)
    return loss(cause="pruned", depth=last.depth, thought=last.id)


def describe_loss(loss: Loss, case: Case) -> str:
    where = f" in {case.target.path}" if case.target.path else ""
    return f"{loss.cause.capitalize()}{where}: {_explanation(loss, case)}."


def _explanation(loss: Loss, case: Case) -> str:
    if loss.cause == "cut by the budget":
        return f"the cap on {CAPS[case.visit.pred.search.stop_reason]} stopped the search at depth {loss.depth}"
    if loss.thought is None:
        is_pruned = loss.cause == "pruned"
        return "code listed every move, and no good path was kept" if is_pruned else "no finished answer was better"
    if loss.cause == "never proposed":
        return f"no step after thought {loss.thought} could still win"
    thought = case.graph[loss.thought]
    merit = "could still win" if loss.by_oracle else "had a better answer"
    text = value_text(show(thought.outputs) if thought.outputs else thought.text, MAX_QUOTED)
    fate = f"was dropped: {thought.reason}" if thought.reason else "was not chosen"
    return f"thought {thought.id} {merit} ({text}), but {fate}"


def _better_answers(case: Case, made: list[Thought]) -> list[Thought]:
    """Return the finished answers that would have scored above the one that was given, best first."""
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
    scores = dict(zip(ends, case.scores(answers), strict=True))
    return sorted((end for end in ends if scores[end] > given), key=lambda end: -scores[end])
