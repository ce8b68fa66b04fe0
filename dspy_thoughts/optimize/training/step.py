"""The step that puts a cheap evaluator in front of the prompted one."""

import time
from collections import Counter
from dataclasses import dataclass
from random import Random

import dspy

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluator import rival_ranking
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.states import judged
from dspy_thoughts.lm.learned.loading import has_torch
from dspy_thoughts.lm.learned.weights import ModelUnavailable
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.sampling import has_both_labels, thinned
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.optimize.prompts.compiler import VALUE_TRIED_STATES, CompiledRole, RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training.linear import can_probe, train_probe
from dspy_thoughts.optimize.training.rounds import train_in_rounds
from dspy_thoughts.optimize.training.trainer import (
    LINEAR_METHODS,
    MIN_STATES,
    NEEDS_BOTH,
    PAID_PROBLEMS,
    EvaluatorTrainer,
    with_cheap_evaluator,
)
from dspy_thoughts.optimize.training_report import CascadeReport, Trained
from dspy_thoughts.roles.evaluators.base import ScoringContext
from dspy_thoughts.roles.evaluators.cascade import SmallerModel

# Of the step's share of a cap. The rest pays the prompted evaluator on the validation states.
LABELLING_SHARE = 0.8
# By default a probe is tried from this many training problems, and fitted on at most this many.
MIN_PROBE_PROBLEMS, MAX_PROBE_PROBLEMS = 40, 400


@dataclass(frozen=True)
class TrainingStep:
    """Makes a cheap evaluator. A trained one is kept only if it ranks the validation states better than the prompt."""

    source: EvaluatorTrainer | dspy.BaseLM | None
    is_requested: bool = False

    @property
    def is_idle(self) -> bool:
        return self.source is None

    def checkpoint_name(self, role: str, so_far: CompiledRole) -> str:
        return f"trained/{role}/{digest([own.identity() for own in so_far.finalists])}"

    def compile(
        self, compiler: RoleCompiler, target: SearchPath, name: str, so_far: CompiledRole
    ) -> CompiledRole | None:
        is_unused = not (self.is_requested or so_far.states or compiler.labeller.is_free(target))
        if self.source is None or is_unused:
            return None
        budget, report = compiler.budget, CascadeReport(note="its share of the cap ran out")
        spent, start = budget.spent(), time.monotonic()
        role, trained = so_far.model_copy(update={"training": report}), Trained(None, [], [])
        with budget.share("Training the evaluator", LABELLING_SHARE):
            trained = self._train(compiler, target, so_far.states, report)
        report.train_states = len(trained.train)
        with budget.share("Comparing the evaluators"):
            role = self._validate(compiler, target.search, trained, role, report)
        calls, tokens, report.dollars, _ = (budget.spent() - spent).tolist()
        report.calls, report.tokens, report.seconds = round(calls), round(tokens), time.monotonic() - start
        return role

    def _train(
        self, compiler: RoleCompiler, target: SearchPath, labelled: list[LabelledState], report: CascadeReport
    ) -> Trained:
        if not isinstance(trainer := self.source, EvaluatorTrainer):
            given = compiler.given_for(target, "evaluator")["val"]
            trained = Trained(
                SmallerModel.of(trainer), [], compiler.labels(target, "evaluator", "val", None, 0.5, given).states
            )
        elif trainer.method in LINEAR_METHODS:
            report.method, trained = trainer.method, train_probe(trainer, target, compiler)
        else:
            report.method = "encoder"
            try:
                trained = train_in_rounds(trainer, target, compiler, labelled, report)
            except ModelUnavailable as error:
                if self.is_requested:
                    raise
                report.note = f"no evaluator could be trained ({error})"
                return Trained(None, [], [])
        report.note = NEEDS_BOTH
        return trained

    def _validate(
        self, compiler: RoleCompiler, search: SearchModule, trained: Trained, role: CompiledRole, report: CascadeReport
    ) -> CompiledRole:
        """Compare both evaluators on the same states, and calibrate both on them."""
        cheap, prompted = trained.evaluator, search.role("evaluator").layers()[-1]
        beams = thinned(trained.val, VALUE_TRIED_STATES, Random(compiler.recipe.seed))
        states = [state for beam in beams for state in beam]
        if not cheap or not has_both_labels(states):
            return role
        compiler.labeller.scorer.progress("Comparing the evaluators", 0, 1)
        with client_for(search).open() as client:
            context = ScoringContext(client, search, calibrated=False, strong=prompted)
            by_cheap, by_prompt = (judged(evaluator, context, states) for evaluator in (cheap, prompted))
        report.cheap_ranking, report.prompted_ranking = rival_ranking(by_cheap), rival_ranking(by_prompt)
        if trained.train and report.cheap_ranking <= report.prompted_ranking:
            report.note = "the trained one ranked the validation states no better"
            return role
        cheap.calibration = cheap.calibration or calibrate(by_cheap, cheap.fingerprint(context))
        problems = map(problem_id, compiler.data.train[: getattr(self.source, "problems", 0)])
        evaluator = with_cheap_evaluator(search, cheap).role("evaluator")
        candidate = role.best(prompted).with_role(report.method or "cheap-model", evaluator, problems)
        candidate.calibrations = [
            *filter(None, [calibrate(by_prompt, prompted.fingerprint(context))]),
            *candidate.calibrations,
        ]
        report.note = None
        role = role.model_copy(update={"finalists": [candidate]})
        if not trained.train:
            return role
        learnt = {
            "train_keys": [state.key for state in trained.train],
            "sources": Counter(s.source for s in trained.train),
        }
        return role.model_copy(update=learnt | {"note": None, "on_problems": False})


def default_trainer(
    target: SearchPath, labeller: Labeller, given_states: int, problems: int, seed: int
) -> EvaluatorTrainer | None:
    """Return a trainer only where one has been seen to win: an encoder on plentiful labels, and a probe on chunks."""
    search, evaluator = target.search, target.search.role("evaluator")
    if evaluator.is_custom or evaluator.layers()[1:] or not evaluator.max_calls(1):
        return None
    if search.labelling == "chunks" and can_probe(search) and problems >= MIN_PROBE_PROBLEMS:
        return EvaluatorTrainer("probe", problems=MAX_PROBE_PROBLEMS, seed=seed)
    if not has_torch():
        return None
    if labeller.is_free(target):
        return EvaluatorTrainer("auto", seed=seed)
    if search.labelling == "steps" and labeller.by_oracle(target, "evaluator"):
        return EvaluatorTrainer("auto", rounds=1, problems=PAID_PROBLEMS, seed=seed)
    return EvaluatorTrainer("auto", rounds=0, seed=seed) if given_states >= MIN_STATES else None
