"""Train an encoder in rounds: search with the evaluator so far, label the states, and train on all that is known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.collect import overruled
from dspy_thoughts.optimize.labels.sampling import has_both_labels, hold_out
from dspy_thoughts.optimize.prompts.compiler import RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training.trainer import (
    PAID_PROBLEMS,
    EvaluatorTrainer,
    Training,
    distinct,
    with_cheap_evaluator,
)
from dspy_thoughts.optimize.training_report import CascadeReport, Trained
from dspy_thoughts.roles.evaluators.trained import TrainedEvaluator


def train_in_rounds(
    trainer: EvaluatorTrainer,
    target: SearchPath,
    compiler: RoleCompiler,
    labelled: Sequence[LabelledState],
    report: CascadeReport,
) -> Trained:
    """Train on `labelled` and on each round's new states. Add the curve and the misjudged counts to `report`."""
    given = compiler.given_for(target, "evaluator")
    training = Training(trainer, compiler.labeller.scorer.progress)
    known = {"train": list(labelled), "val": []}
    evaluator: TrainedEvaluator | None = None
    for rounds_left in range(max(trainer.rounds, 1), 0, -1):
        met: dict[str, list[LabelledState]] = {"train": [], "val": []}
        for search, problems in _searches(trainer, target, compiler, evaluator, is_last=rounds_left == 1):
            data = compiler.data._replace(train=compiler.data.train[:problems], val=compiler.data.val[:problems])
            label = partial(replace(compiler, data=data).labels, target.holding(search), "evaluator")
            met["val"] += label("val", None, 0.3 / rounds_left).states
            met["train"] += label("train", None, 1 / rounds_left).states
        for split, states in met.items():
            known[split] = list({(state.problem_id, state.key): state for state in known[split] + states}.values())
        wrong = _misjudged(evaluator, met["train"]) if evaluator else set()
        report.misjudged += [len(wrong)] if evaluator else []
        train, val = (overruled(known[split], given[split]) for split in known)
        if not has_both_labels(val):
            train, val = hold_out(train, val)
        evaluator = training.fit(train, val, wrong) or evaluator
    report.curve = training.curve
    return Trained(evaluator, distinct(train), val)


def _searches(
    trainer: EvaluatorTrainer,
    target: SearchPath,
    compiler: RoleCompiler,
    evaluator: TrainedEvaluator | None,
    is_last: bool,
) -> list[tuple[SearchModule, int]]:
    """Return a round's searches, each with its number of problems. Round one uses random scores.

    Listed moves give labels for free. The model proposes other states too, so the last round adds some of those.
    """
    if not trainer.rounds:
        return []
    search = target.search.replace(band=0, near_cut=0)
    search = with_cheap_evaluator(search, evaluator) if evaluator else search.replace(scoring="random")
    if not (compiler.labeller.is_free(target) and search.has_job("generator")):
        return [(search, trainer.problems)]
    paid = [(search, min(trainer.problems, PAID_PROBLEMS))] if is_last else []
    return [(search.replace(use_moves=True), trainer.problems), *paid]


def _misjudged(evaluator: TrainedEvaluator, states: list[LabelledState]) -> set[str]:
    values = evaluator.values([state.inputs for state in states])
    return {state.key for state, value in zip(states, values, strict=True) if (value >= 0.5) != state.wins}
