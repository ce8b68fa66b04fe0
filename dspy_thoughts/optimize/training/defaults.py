"""When a tuner tries a trained evaluator without being asked."""

from collections.abc import Sequence

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.lm.learned.loading import has_torch
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.prompts.compiler import RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training.trainer import MIN_STATES, PAID_PROBLEMS, EvaluatorTrainer


def can_train(search: SearchModule) -> bool:
    """Return whether the extra is installed, and the evaluator is a prompt that nothing has replaced."""
    is_prompt = type(search.evaluator) is dspy.Predict and search.settings.scoring != "random"
    return has_torch() and is_prompt and not search.tuning.screen


def is_labelled_cheaply(target: SearchPath, labeller: Labeller) -> bool:
    """Return whether a tree's states get their labels from code."""
    return labeller.is_free(target) or (target.search.labelling == "steps" and labeller.by_oracle(target, "evaluator"))


def default_trainer(
    target: SearchPath, compiler: RoleCompiler, known: Sequence[LabelledState]
) -> EvaluatorTrainer | None:
    """`known` are the states that the evaluator's prompt was compiled on. No rollout is paid for to add to them."""
    seed = compiler.recipe.seed
    if compiler.labeller.is_free(target):
        return EvaluatorTrainer("auto", seed=seed)
    if is_labelled_cheaply(target, compiler.labeller):
        return EvaluatorTrainer("auto", rounds=1, problems=PAID_PROBLEMS, seed=seed)
    return EvaluatorTrainer("auto", rounds=0, seed=seed) if len(known) >= MIN_STATES else None
