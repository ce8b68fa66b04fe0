"""A tuning's stage for a cascade: make the cheap evaluator, set it against the prompted one, and calibrate both."""

import time
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import dspy
from pydantic import BaseModel

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluator import Valued, rival_ranking
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.states import raw_values
from dspy_thoughts.lm.learned.loading import load_network
from dspy_thoughts.optimize.labels.collect import overruled
from dspy_thoughts.optimize.labels.sampling import hold_out, thinned
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.optimize.prompts.compiler import VALUE_TRIED_STATES, RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training.trainer import NEEDS_BOTH, EvaluatorTrainer, Training, distinct
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import Calibration, fingerprint
from dspy_thoughts.scoring.cascade import CheapEvaluator
from dspy_thoughts.scoring.values import Valuation
from dspy_thoughts.search.tasks import Values

# Of the stage's part of a cap. The rest pays the prompted evaluator on the validation states.
LABELLING_SHARE = 0.8


class CascadeReport(BaseModel):
    """What the cheap evaluator learnt from, how it did on validation states, and what it cost to make."""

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


class Screening(BaseModel):
    report: CascadeReport
    screen: CheapEvaluator | None = None
    calibration: Calibration | None = None
    """The prompted evaluator's, on the same states."""


class Chance(CheapEvaluator):
    """Steers the first round's searches, which so meet states of every kind and cost no evaluator's call."""

    def values(self, client: ModelClient, evaluator: dspy.Module, questions: Sequence[Values]) -> list[Valuation]:
        return [Valuation(Random(repr(question)).random(), [], None) for question in questions]


def make_screen(cheap: EvaluatorTrainer | dspy.BaseLM, target: SearchPath, compiler: RoleCompiler) -> Screening:
    budget, search, report = compiler.budget, target.search, CascadeReport()
    found, spent, start = Screening(report=report), budget.spent(), time.monotonic()
    if isinstance(cheap, EvaluatorTrainer):
        with budget.share("Training the evaluator", LABELLING_SHARE):
            found.screen, val = train_in_rounds(cheap, target, compiler, report)
    else:
        given = compiler.given_for(target, "evaluator")["val"]
        found.screen = CheapEvaluator().on(cheap)
        val = compiler.labels(target, "evaluator", "val", None, LABELLING_SHARE / 2, given).states
    states = [state for beam in thinned(val, VALUE_TRIED_STATES, Random(compiler.recipe.seed)) for state in beam]
    if not found.screen or len({state.wins for state in states}) < 2:
        found.screen, report.note = None, NEEDS_BOTH
    else:
        compiler.labeller.scorer.progress("Comparing the evaluators", 0, 1)
        with budget.share("Comparing the evaluators"), client_for(search).open() as client:
            _compare(found, found.screen, target, client, states)
    calls, tokens, report.dollars, _ = (budget.spent() - spent).tolist()
    report.calls, report.tokens, report.seconds = round(calls), round(tokens), time.monotonic() - start
    return found


def _compare(
    found: Screening, screen: CheapEvaluator, target: SearchPath, client: ModelClient, states: list[LabelledState]
) -> None:
    evaluator, settings, report = target.search.evaluator, target.search.settings, found.report
    values = screen.values(client, evaluator, [state.inputs for state in states])
    cheap: list[Valued] = [(state, own.value or 0.0) for state, own in zip(states, values, strict=True)]
    if not screen.weights:
        found.screen = screen.model_copy(
            update={"calibration": calibrate(cheap, screen.fingerprint(evaluator, settings))}
        )
    strong = raw_values(client, evaluator, states)
    found.calibration = calibrate(strong, fingerprint(evaluator, settings, client.lm))
    report.cheap_ranking, report.prompted_ranking = rival_ranking(cheap), rival_ranking(strong)
    if screen.weights and report.cheap_ranking <= report.prompted_ranking:
        found.screen, report.note = None, "it did not beat the prompted one on the validation problems"


def train_in_rounds(
    trainer: EvaluatorTrainer, target: SearchPath, compiler: RoleCompiler, report: CascadeReport
) -> tuple[CheapEvaluator | None, list[LabelledState]]:
    """Each round searches with the evaluator so far, labels what it meets, and trains on all that is known."""
    data, given = compiler.data, compiler.given_for(target, "evaluator")
    compiler = replace(compiler, data=data._replace(train=data.train[: trainer.problems]))
    training = Training(trainer, compiler.labeller.scorer.progress)
    screen: CheapEvaluator | None = None
    known: dict[str, list[LabelledState]] = {"train": [], "val": []}
    for done in range(max(trainer.rounds, 1)):
        search = target.search.replace(band=0, near_cut=0)
        search.tuning.screen = screen or Chance()
        met: dict[str, list[LabelledState]] = {"train": [], "val": []}
        for split, part in (("val", 0.3), ("train", 1)) if trainer.rounds else ():
            met[split] = compiler.labels(
                target.holding(search), "evaluator", split, None, part / (trainer.rounds - done)
            ).states
            known[split] = list({(s.problem_id, s.key): s for s in known[split] + met[split]}.values())
        wrong = _misjudged(screen, met["train"])
        report.misjudged += [len(wrong)] * bool(screen)
        train, val = (overruled(known[split], given[split]) for split in known)
        if len({state.wins for state in val}) < 2:
            train, val = hold_out(train, val)
        screen, report.train_states = training.fit(train, val, wrong) or screen, len(distinct(train))
    report.curve = training.curve
    return screen, val


def _misjudged(screen: CheapEvaluator | None, states: list[LabelledState]) -> set[str]:
    if not (screen and screen.weights):
        return set()
    values = load_network(screen.weights).values([state.inputs for state in states])
    return {state.key for state, value in zip(states, values, strict=True) if (value >= 0.5) != state.wins}
