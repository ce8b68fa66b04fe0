"""A tuning's stage for a cascade: make the cheap evaluator, set it against the prompted one, and calibrate both."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import cast

import dspy
from pydantic import BaseModel, ConfigDict, Field

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluator import Valued, rival_ranking
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.states import raw_values
from dspy_thoughts.lm.learned.loading import load_network
from dspy_thoughts.lm.learned.weights import ModelUnavailable
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.collect import overruled
from dspy_thoughts.optimize.labels.sampling import hold_out, thinned
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.optimize.prompts.compiler import VALUE_TRIED_STATES, RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training.linear import train_linear
from dspy_thoughts.optimize.training.trainer import NEEDS_BOTH, PAID_PROBLEMS, EvaluatorTrainer, Training, distinct
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import Calibration, fingerprint
from dspy_thoughts.scoring.cascade import CheapEvaluator
from dspy_thoughts.scoring.linear import Method

# Of the stage's part of a cap. The rest pays the prompted evaluator on the validation states.
LABELLING_SHARE = 0.8


class CascadeReport(BaseModel):
    """What the cheap evaluator learnt from, how it did on validation states, and what it cost to make."""

    method: str | None = None
    rivals: dict[str, float] = {}
    """The `cheap_ranking` of each other method that was tried."""
    note: str | None = None
    """Why it is not in the tuned program."""
    train_states: int = 0
    misjudged: list[int] = []
    """For each round after the first, how many of the states that it visited it had wrong."""
    curve: list[dict[str, float]] = []
    cheap_ranking: float | None = None
    prompted_ranking: float | None = None
    """How often each values a winner above a loser of the same beam."""
    calls: int = 0
    tokens: int = 0
    dollars: float = 0
    seconds: float = 0


class Cascade(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    report: CascadeReport
    cheap_evaluator: CheapEvaluator | None = Field(default=None, alias="screen")
    calibration: Calibration | None = None
    """The prompted evaluator's, on the same states."""
    train_keys: list[str] = []
    sources: dict[str, int] = {}


def best_cascade(
    candidates: Sequence[EvaluatorTrainer | dspy.BaseLM],
    target: SearchPath,
    compiler: RoleCompiler,
    known: Sequence[LabelledState],
    required: bool,
) -> Cascade:
    """Make each, and return the one that ranks the validation states best, with the cost of all."""
    made = []
    for done, cheap in enumerate(candidates):
        with compiler.budget.share("Training the evaluator", 1 / (len(candidates) - done)):
            made.append(make_cascade(cheap, target, compiler, known, required))
    if not made:
        return Cascade(report=CascadeReport(note="its share of the cap ran out"))
    best = max(made, key=lambda found: (found.cheap_evaluator is not None, found.report.cheap_ranking or 0))
    for other in (found.report for found in made if found is not best):
        for cost in ("calls", "tokens", "dollars", "seconds"):
            setattr(best.report, cost, getattr(best.report, cost) + getattr(other, cost))
        if other.method and other.cheap_ranking is not None:
            best.report.rivals[other.method] = other.cheap_ranking
    return best


def make_cascade(
    cheap: EvaluatorTrainer | dspy.BaseLM,
    target: SearchPath,
    compiler: RoleCompiler,
    known: Sequence[LabelledState],
    required: bool,
) -> Cascade:
    """`known` are training states that are labelled already. Unless it is `required`, a missing model is only noted."""
    budget, search, report = compiler.budget, target.search, CascadeReport()
    found, spent, start = Cascade(report=report), budget.spent(), time.monotonic()
    val: list[LabelledState] = []
    if isinstance(cheap, EvaluatorTrainer) and cheap.method in ("probe", "signals"):
        report.method = cheap.method
        with budget.share("Training the evaluator", LABELLING_SHARE):
            found.cheap_evaluator, train, val = train_linear(
                cast(Method, cheap.method), cheap.problems, target, compiler
            )
            _note_states(found, train)
    elif isinstance(cheap, EvaluatorTrainer):
        report.method = "encoder"
        try:
            with budget.share("Training the evaluator", LABELLING_SHARE):
                val = train_in_rounds(cheap, target, compiler, known, found)
        except ModelUnavailable as error:
            if required:
                raise
            report.note = f"no evaluator could be trained ({error})"
            return found
    else:
        given = compiler.given_for(target, "evaluator")["val"]
        found.cheap_evaluator = CheapEvaluator().on(cheap)
        val = compiler.labels(target, "evaluator", "val", None, LABELLING_SHARE / 2, given).states
    states = [state for beam in thinned(val, VALUE_TRIED_STATES, Random(compiler.recipe.seed)) for state in beam]
    if not found.cheap_evaluator or len({state.wins for state in states}) < 2:
        found.cheap_evaluator, report.note = None, NEEDS_BOTH
    else:
        compiler.labeller.scorer.progress("Comparing the evaluators", 0, 1)
        with budget.share("Comparing the evaluators"), client_for(search).open() as client:
            _compare(found, found.cheap_evaluator, target, client, states)
    calls, tokens, report.dollars, _ = (budget.spent() - spent).tolist()
    report.calls, report.tokens, report.seconds = round(calls), round(tokens), time.monotonic() - start
    return found


def _compare(
    found: Cascade,
    cheap_evaluator: CheapEvaluator,
    target: SearchPath,
    client: ModelClient,
    states: list[LabelledState],
) -> None:
    evaluator, settings, report = target.search.evaluator, target.search.settings, found.report
    values = cheap_evaluator.values(
        client, target.search, [own.inputs for own in states], [own.thought for own in states]
    )
    cheap: list[Valued] = [(state, own.value or 0.0) for state, own in zip(states, values, strict=True)]
    if not cheap_evaluator.is_trained:
        found.cheap_evaluator = cheap_evaluator.model_copy(
            update={"calibration": calibrate(cheap, cheap_evaluator.fingerprint(evaluator, settings))}
        )
    strong = raw_values(client, evaluator, states)
    found.calibration = calibrate(strong, fingerprint(evaluator, settings, client.lm))
    report.cheap_ranking, report.prompted_ranking = rival_ranking(cheap), rival_ranking(strong)
    if cheap_evaluator.is_trained and report.cheap_ranking <= report.prompted_ranking:
        found.cheap_evaluator, report.note = None, "the trained one ranked the validation states no better"


def train_in_rounds(
    trainer: EvaluatorTrainer,
    target: SearchPath,
    compiler: RoleCompiler,
    labelled: Sequence[LabelledState],
    found: Cascade,
) -> list[LabelledState]:
    """Search with the evaluator so far, label the states, and train on all that is known. Returns validation states."""
    given, report = compiler.given_for(target, "evaluator"), found.report
    training = Training(trainer, compiler.labeller.scorer.progress)
    known = {"train": list(labelled), "val": []}
    for rounds_left in range(max(trainer.rounds, 1), 0, -1):
        met: dict[str, list[LabelledState]] = {"train": [], "val": []}
        for search, problems in _searches(trainer, target, compiler, found.cheap_evaluator, is_last=rounds_left == 1):
            data = compiler.data._replace(train=compiler.data.train[:problems], val=compiler.data.val[:problems])
            label = partial(replace(compiler, data=data).labels, target.holding(search), "evaluator")
            met["val"] += label("val", None, 0.3 / rounds_left).states
            met["train"] += label("train", None, 1 / rounds_left).states
        for split, states in met.items():
            known[split] = list({(state.problem_id, state.key): state for state in known[split] + states}.values())
        wrong = _misjudged(found.cheap_evaluator, met["train"])
        if found.cheap_evaluator:
            report.misjudged.append(len(wrong))
        train, val = (overruled(known[split], given[split]) for split in known)
        if len({state.wins for state in val}) < 2:
            train, val = hold_out(train, val)
        found.cheap_evaluator = training.fit(train, val, wrong) or found.cheap_evaluator
    _note_states(found, train)
    report.curve = training.curve
    return val


def _note_states(found: Cascade, train: Sequence[LabelledState]) -> None:
    learnt = distinct(train)
    found.train_keys, found.sources = [state.key for state in learnt], Counter(state.source for state in learnt)
    found.report.train_states = len(learnt)


def _searches(
    trainer: EvaluatorTrainer,
    target: SearchPath,
    compiler: RoleCompiler,
    cheap_evaluator: CheapEvaluator | None,
    is_last: bool,
) -> list[tuple[SearchModule, int]]:
    """Return a round's searches, each with its number of problems. Random values steer until there is an evaluator.

    Listed moves give labels for nothing. The model proposes other states too, so the last round adds some of those.
    """
    if not trainer.rounds:
        return []
    search = target.search.replace(band=0, near_cut=0, **{} if cheap_evaluator else {"scoring": "random"})
    search.tuning.cheap_evaluator = cheap_evaluator
    if not (compiler.labeller.is_free(target) and search.has_job("generator")):
        return [(search, trainer.problems)]
    paid = [(search, min(trainer.problems, PAID_PROBLEMS))] if is_last else []
    return [(search.replace(use_moves=True), trainer.problems), *paid]


def _misjudged(cheap_evaluator: CheapEvaluator | None, states: list[LabelledState]) -> set[str]:
    if not (cheap_evaluator and cheap_evaluator.weights):
        return set()
    values = load_network(cheap_evaluator.weights).values([state.inputs for state in states])
    return {state.key for state, value in zip(states, values, strict=True) if (value >= 0.5) != state.wins}
