"""A tuning's inputs, checked before anything is spent."""

from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from dspy_thoughts.data.splits import Splits
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.metrics import is_solved
from dspy_thoughts.eval.progress import Reporter
from dspy_thoughts.lm.models import price_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in, searches_in
from dspy_thoughts.optimize.labels.collect import Labeller, labelled_roles
from dspy_thoughts.optimize.prompts.compiler import Recipe
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.study.space import Space
from dspy_thoughts.optimize.study.study import Goal
from dspy_thoughts.optimize.training.defaults import can_train, may_train
from dspy_thoughts.optimize.training.trainer import EvaluatorTrainer
from dspy_thoughts.search.budget import Budget


@dataclass(frozen=True)
class Plan:
    student: dspy.Module
    data: Splits
    states: Sequence[LabelledState]
    labeller: Labeller
    recipe: Recipe
    space: Space
    goal: Goal
    budget: Budget
    baselines: bool
    reporter: Reporter
    cheap: EvaluatorTrainer | dspy.BaseLM | None
    traces: int
    ablations: bool
    start_run_id: str | None = None

    @property
    def has_chain_baselines(self) -> bool:
        """Only a path can be confirmed by the task's `solved`, so with no other metric a chain cannot be scored."""
        return self.baselines and self.labeller.scorer.metric is not is_solved

    def cascades(self) -> list[str]:
        """Return the paths of the searches that may get a cheap evaluator: those whose evaluator values candidates."""
        paths = []
        for path, search in searches_in(self.student).items():
            evaluator = search.roles().get("evaluator")
            if evaluator and "candidate" in evaluator.fields and (self.cheap or self._may_train(path, search)):
                paths.append(path)
        return paths

    def _may_train(self, path: str, search: SearchModule) -> bool:
        """Return whether the user has left the evaluator to the tuner, and its labels could be enough."""
        is_chosen = self.recipe.teleprompters.get("evaluator") or self.why_not(path, "evaluator")
        target = SearchPath(self.student, path)
        has_labels = may_train(target, self.labeller, len(self.states), len(self.data.train))
        return has_labels and not is_chosen and can_train(search)

    def roles(self) -> list[tuple[str, str]]:
        """Return those to compile, in order, each after its search's path."""
        searches = searches_in(self.student).items()
        pairs = [(path, name) for path, search in searches for name in labelled_roles(search)]
        return [pair for pair in pairs if not self.why_not(*pair)]

    def why_not(self, path: str, role: str) -> str | None:
        """Return why a role is not to be compiled."""
        if role not in labelled_roles(searches_in(self.student)[path]):
            return "no label says what it should write"
        if not self.recipe.candidates or self.space.keeps_prompt(path, role):
            return "that was asked for"
        if not searches_in(self.student)[path].has_job(role):
            return "whole chains need none" if role == "answerer" else "code does its job"
        return "the space has no settings that call it" if self.space.rules_out(path, role) else None

    def models(self) -> list[dspy.BaseLM]:
        """Return all that the tuning is known to call."""
        held = [
            value
            for choices in self.recipe.teleprompters.values()
            for c in choices
            for value in getattr(c, "__dict__", {}).values()
        ]
        held += [setting.get("lm") for setting in held if isinstance(setting, dict)]
        others = [
            *self.space.models.values(),
            self.labeller.scorer.judge,
            self.labeller.policy.teacher,
            self.cheap,
            *held,
        ]
        return [lm for lm in (*models_in(self.student).values(), *others) if isinstance(lm, dspy.BaseLM)]

    @property
    def is_priced(self) -> bool:
        return all(price_of(lm) is not None for lm in self.models())
