"""Validate the `teleprompter` option, and normalize it to a list for each role."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import dspy

from dspy_thoughts.optimize.finetuning import FINETUNE
from dspy_thoughts.optimize.labels.collect import ROLE_ORDER
from dspy_thoughts.optimize.prompts.teleprompters import STOCK, Choice
from dspy_thoughts.optimize.training.trainer import METHODS, EvaluatorTrainer

Chain: TypeAlias = Choice | Sequence[Choice] | None
NAMES = (*STOCK, *METHODS)


def by_role(given: Chain | Mapping[str, Chain]) -> dict[str, list[Choice]]:
    """Return the teleprompters by role. A trainer in a list for all roles applies only to the evaluator."""
    if not isinstance(given, Mapping):
        shared = _checked(given)
        given = {role: [c for c in shared if role == "evaluator" or not _is_trainer(c)] for role in ROLE_ORDER}
    if unknown := sorted(given.keys() - set(ROLE_ORDER)):
        raise ValueError(f"There is no role {unknown[0]!r} to compile. Choose from: {', '.join(ROLE_ORDER)}.")
    return {role: _checked(chain) for role, chain in given.items() if chain}


def take_finetuned(chains: dict[str, list[Choice]]) -> list[str]:
    """Remove `finetune` from the roles that write, and return those. It runs after their prompts are chosen."""
    roles = [role for role, chain in chains.items() if role != "evaluator" and FINETUNE in chain]
    chains.update({role: [choice for choice in chains[role] if choice != FINETUNE] for role in roles})
    return roles


def take_trainer(
    chains: dict[str, list[Choice]], lm: dspy.BaseLM | None, seed: int
) -> EvaluatorTrainer | dspy.BaseLM | None:
    """Remove and return the evaluator's trainer, which runs after its prompt is chosen."""
    found: list[Any] = [lm] if lm else []
    for role, chain in chains.items():
        trainers: list[Any] = list(filter(_is_trainer, chain))
        if trainers and role != "evaluator":
            raise ValueError(f"Only the evaluator can be trained, not the {role}. To train its model, give {FINETUNE}.")
        chains[role] = [choice for choice in chain if not _is_trainer(choice)]
        found += [EvaluatorTrainer(t, seed=seed) if t in METHODS else t for t in trainers]
    if found[1:]:
        raise ValueError("A cascade has one cheap evaluator. Give one trainer, or cheap_lm.")
    return next(iter(found), None)


def _checked(chain: Any) -> list[Choice]:
    choices = list(chain) if isinstance(chain, list | tuple) else [chain] if chain else []
    for choice in choices:
        if choice not in NAMES and (isinstance(choice, type) or not hasattr(choice, "compile")):
            raise ValueError(f"{choice!r} is not a teleprompter. Give an instance, or one of: {', '.join(NAMES)}.")
    return choices


def _is_trainer(choice: Choice) -> bool:
    return isinstance(choice, EvaluatorTrainer) or choice in METHODS
