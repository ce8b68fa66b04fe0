"""The Optuna study over settings and compiled prompts."""

import warnings
from collections.abc import Callable, Sequence
from math import sqrt
from statistics import fmean, stdev
from typing import Any

import dspy
import optuna
from pydantic import BaseModel, Field

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.prompts import UNTUNED, Prompt, with_prompts
from dspy_thoughts.optimize.runner import Runner

PROBLEMS_AT_ONCE = 4
RANDOM_TRIALS = 5


class Trial(BaseModel):
    """One point of the study, on the validation problems. A pruned trial stopped before the last of them."""

    number: int
    settings: dict[str, Any]
    prompts: dict[str, str]
    pruned: bool
    evaluation: Evaluation
    program: Any = Field(exclude=True, repr=False)


def run_study(
    student: SearchModule,
    space: dict[str, list[Any]],
    finalists: dict[str, Sequence[Prompt]],
    val: Sequence[dspy.Example],
    runner: Runner,
    *,
    trials: int,
    seed: int,
    record: Callable[[Trial], None],
) -> list[Trial]:
    """Trial 0 is the student as it came, and trial 1 the same with each role's best prompt."""
    done: list[Trial] = []

    def objective(trial: optuna.Trial) -> float:
        program, names = student, dict.fromkeys(finalists, UNTUNED)
        if trial.number:
            prompts = {role: _pick(trial, role, options) for role, options in finalists.items()}
            settings = {name: trial.suggest_categorical(name, values) for name, values in space.items()}
            program = with_prompts(student, prompts).replace(**settings)
            names = {role: prompt.name for role, prompt in prompts.items()}
        results: list[Any] = []
        while len(results) < len(val) and not (results and trial.number > 1 and trial.should_prune()):
            batch = val[len(results) : len(results) + (PROBLEMS_AT_ONCE if trial.number > 1 else len(val))]
            for result in runner.evaluate(program, batch, f"Trial {trial.number + 1} of {trials}").results:
                trial.report(result.score, len(results))
                results.append(result)
        pruned, evaluation = len(results) < len(val), Evaluation.of(results)
        values = program.settings.model_dump()
        done.append(
            Trial(
                number=trial.number,
                settings=values,
                prompts=names,
                pruned=pruned,
                evaluation=evaluation,
                program=program,
            )
        )
        record(done[-1])
        if pruned:
            raise optuna.TrialPruned
        return evaluation.score.mean

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
            study = optuna.create_study(direction="maximize", sampler=sampler, pruner=optuna.pruners.WilcoxonPruner())
        own = {name: value for name, value in student.settings.model_dump().items() if value in space.get(name, [])}
        study.enqueue_trial({})
        study.enqueue_trial(own | {role: options[0].name for role, options in finalists.items()})
        study.optimize(objective, n_trials=trials)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return done


def best_trial(trials: Sequence[Trial]) -> Trial:
    """The cheapest trial within one standard error of the highest score, paired by problem.

    On a few validation problems the top score is often luck, and would be paid for at every call ever after.
    """
    finished = [trial for trial in trials if not trial.pruned]
    top = max(finished, key=lambda trial: (round(trial.evaluation.score.mean, 9), -trial.evaluation.tokens))

    def is_close(trial: Trial) -> bool:
        gaps = [a - b for a, b in zip(top.evaluation.scores, trial.evaluation.scores, strict=True)]
        # A lead on a single problem is exactly one standard error, and counts as a lead.
        return fmean(gaps) < 1e-9 or fmean(gaps) < stdev(gaps) / sqrt(len(gaps)) - 1e-9

    return min(filter(is_close, finished), key=lambda trial: (trial.evaluation.tokens, -trial.evaluation.score.mean))


def _pick(trial: optuna.Trial, role: str, options: Sequence[Prompt]) -> Prompt:
    by_name = {prompt.name: prompt for prompt in options}
    return by_name[trial.suggest_categorical(role, list(by_name))]
