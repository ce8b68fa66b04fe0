"""When a tuner tries a trained evaluator without being asked."""

from collections.abc import Sequence

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.lm.learned.loading import has_torch
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.prompts.compiler import RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training.linear import can_probe
from dspy_thoughts.optimize.training.trainer import MIN_STATES, PAID_PROBLEMS, EvaluatorTrainer

# The fewest training problems on which a probe or signals are tried, and the most that each is fitted on.
MIN_PROBLEMS, PROBE_PROBLEMS, SIGNALS_PROBLEMS = 40, 400, 64


def can_train(search: SearchModule) -> bool:
    """Return whether the evaluator is a prompt that nothing has replaced."""
    is_prompt = type(search.evaluator) is dspy.Predict and search.settings.scoring != "random"
    return is_prompt and not search.tuning.cheap_evaluator


def may_train(target: SearchPath, labeller: Labeller, given_states: int, problems: int) -> bool:
    """Return whether the labels could be enough for some trainer."""
    return (has_torch() and (is_labelled_cheaply(target, labeller) or given_states >= MIN_STATES)) or bool(
        linear_trainers(target.search, problems)
    )


def linear_trainers(search: SearchModule, problems: int, seed: int = 0) -> list[EvaluatorTrainer]:
    """Return those that the model allows. A step's label takes rollouts, so fewer problems are labelled for steps."""
    if problems < MIN_PROBLEMS or not search.has_job("generator"):
        return []
    limit = PAID_PROBLEMS if search.labelling == "steps" else PROBE_PROBLEMS
    probe = [EvaluatorTrainer("probe", problems=limit, seed=seed)] if can_probe(search) else []
    return [*probe, EvaluatorTrainer("signals", problems=min(limit, SIGNALS_PROBLEMS), seed=seed)]


def is_labelled_cheaply(target: SearchPath, labeller: Labeller) -> bool:
    """Return whether a tree's states get their labels from code."""
    return labeller.is_free(target) or (target.search.labelling == "steps" and labeller.by_oracle(target, "evaluator"))


def default_trainers(
    target: SearchPath, compiler: RoleCompiler, known: Sequence[LabelledState]
) -> list[EvaluatorTrainer]:
    """`known` are the states that the evaluator's prompt was compiled on. With none, the search has no use for one."""
    seed = compiler.recipe.seed
    if has_torch() and compiler.labeller.is_free(target):
        return [EvaluatorTrainer("auto", seed=seed)]
    trainers = linear_trainers(target.search, len(compiler.data.train), seed) if known else []
    if has_torch() and is_labelled_cheaply(target, compiler.labeller):
        trainers.append(EvaluatorTrainer("auto", rounds=1, problems=PAID_PROBLEMS, seed=seed))
    elif has_torch() and len(known) >= MIN_STATES:
        trainers.append(EvaluatorTrainer("auto", rounds=0, seed=seed))
    return trainers
