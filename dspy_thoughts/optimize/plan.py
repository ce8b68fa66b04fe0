"""A tuning's inputs, checked before anything is spent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import dspy

from dspy_thoughts.data.splits import Splits
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.metrics import is_solved
from dspy_thoughts.eval.progress import Reporter
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.lora_provider import checked_options
from dspy_thoughts.lm.models import price_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in, searches_in
from dspy_thoughts.optimize.compile_steps import PromptStep, Step
from dspy_thoughts.optimize.finetuning import FinetuneStep, model_to_finetune
from dspy_thoughts.optimize.labels.collect import Labeller, labelled_roles
from dspy_thoughts.optimize.merge_rules import MergeRulesStep
from dspy_thoughts.optimize.prompts.compiler import Recipe
from dspy_thoughts.optimize.rivals import Rival
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.study.space import Space
from dspy_thoughts.optimize.study.study import Goal
from dspy_thoughts.optimize.teaching import Teacher
from dspy_thoughts.optimize.training.linear import can_probe
from dspy_thoughts.optimize.training.step import TrainingStep, default_trainer
from dspy_thoughts.optimize.training.trainer import EvaluatorTrainer
from dspy_thoughts.records.partial_gold import gold_names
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
    trainer: EvaluatorTrainer | dspy.BaseLM | None
    traces: int
    ablations: bool
    start_run_id: str | None = None
    finetuned: Sequence[str] = ()
    """The roles whose models are to be fine-tuned."""
    teacher: Teacher | None = None
    rivals: Mapping[str, Rival] = field(default_factory=dict)
    rivals_note: str | None = None
    """Why the program of the warm start's run is not among the rivals."""

    @property
    def has_chain_baselines(self) -> bool:
        """Only a path can be confirmed by the task's `solved`, so with no other metric a chain cannot be scored."""
        return self.baselines and self.labeller.scorer.metric is not is_solved and not self.space.chooses_models

    @property
    def merges_records(self) -> bool:
        """Whether the student is a search that samples records, of which the training problems have gold values."""
        student = self.student
        if not (isinstance(student, SearchModule) and student.samples_records) or self.space.keeps_prompt(
            "", "aggregator"
        ):
            return False
        return any(gold_names(example.keys(), student.signature.output_fields) for example in self.data.train)

    def steps(self, path: str, role: str) -> list[Step]:
        """Return the steps that compile a role, in order."""
        steps: list[Step] = [] if self.why_not(path, role) else [PromptStep(self.space.variants(path, role))]
        return [*steps, *filter(None, [self.finetuning(path, role), self._fitting(path, role)])]

    def _fitting(self, path: str, role: str) -> Step | None:
        if role == "aggregator" and self._learns_rules and not self.space.keeps_prompt(path, role):
            return MergeRulesStep()
        return self.training(path) if role == "evaluator" else None

    def finetuning(self, path: str, role: str) -> FinetuneStep | None:
        search = searches_in(self.student)[path]
        if role not in self.finetuned or not search.has_job(role) or not (lm := model_to_finetune(search, role)):
            return None
        later_roles = self.roles()[self.roles().index((path, role)) + 1 :]
        later = [self._fitting(path, role), *(step for key in later_roles for step in self.steps(*key))]
        return FinetuneStep(lm, holds_out=self.merges_records or any(step and not step.is_idle for step in later))

    def finetunings(self) -> dict[tuple[str, str], FinetuneStep]:
        return {key: step for key in self.roles() if (step := self.finetuning(*key))}

    def check_finetuning(self) -> None:
        steps = self.finetunings()
        if idle := sorted(set(self.finetuned) - {role for _, role in steps}):
            raise ValueError(f"This program has no {idle[0]} that asks a model, so there is none to fine-tune.")
        for (path, role), step in steps.items():
            if self.space.varies_model(path, role):
                raise ValueError(f"The {role} has several models. To fine-tune it, give it one.")
            if not getattr(getattr(step.lm, "provider", None), "finetunable", False):
                raise ValueError(
                    f"DSPy cannot fine-tune {step.lm.model}. Give the {role} a local model, or one with a provider= "
                    "that offers fine-tuning."
                )
            if is_local(step.lm):
                checked_options(step.lm.train_kwargs)
            elif self.budget.dollars is not None:
                raise ValueError(
                    f"Fine-tuning {step.lm.model} has no known price, so a cap in dollars cannot hold. Cap tokens or "
                    "calls. Those do not cover the provider's job."
                )

    @property
    def _learns_rules(self) -> bool:
        """In a pipeline, the gold values are not the search's own outputs."""
        return isinstance(self.student, SearchModule) and self.student.merges_chunks_by_field

    def training(self, path: str) -> TrainingStep:
        if path not in self._trainable():
            return TrainingStep(None)
        target = SearchPath(self.student, path)
        method = target.search.role("evaluator").trainer()
        if source := self.trainer or (method and EvaluatorTrainer(method, seed=self.recipe.seed)):
            return TrainingStep(source, is_requested=True)
        if self.recipe.teleprompters.get("evaluator") or self.why_not(path, "evaluator"):
            return TrainingStep(None)
        values = sum(state.is_value for state in self.states)
        return TrainingStep(default_trainer(target, self.labeller, values, len(self.data.train), self.recipe.seed))

    def _trainable(self) -> dict[str, SearchModule]:
        """Return the searches whose evaluator scores candidates one by one."""
        evaluators = {
            path: (search, search.roles().get("evaluator")) for path, search in searches_in(self.student).items()
        }
        return {path: search for path, (search, own) in evaluators.items() if own and "candidate" in own.fields}

    def check_trainers(self) -> None:
        if self.trainer and not self._trainable():
            raise ValueError("A cheap evaluator needs a tree or graph that values its candidates one by one.")
        for path, search in self._trainable().items():
            if getattr(self.training(path).source, "method", None) == "probe" and not can_probe(search):
                raise ValueError("A probe reads the hidden states of one local model. For any other, use signals.")

    def roles(self) -> list[tuple[str, str]]:
        """Return each search's path with each of its roles, in the order of compiling."""
        searches = searches_in(self.student).items()
        return [(path, name) for path, search in searches for name in labelled_roles(search)]

    def why_not(self, path: str, role: str) -> str | None:
        """Return why a role's prompt is not to be compiled."""
        search = searches_in(self.student)[path]
        if role not in labelled_roles(search):
            return "no label says what it should write"
        if not self.recipe.candidates or self.space.keeps_prompt(path, role):
            return "that was asked for"
        if not search.has_job(role):
            return "whole chains need none" if role == "answerer" else "code does its job"
        if role != "generator" and (search.merger.merges_fields or self.space.chooses_models):
            return "the fields are merged by code"
        if role == "evaluator" and search.role(role).layers()[-1].max_calls(1) == 0:
            return "it asks no model"
        return "the space has no settings that call it" if self.space.rules_out(path, role) else None

    def models(self) -> list[dspy.BaseLM]:
        """Return all that the tuning is known to call, apart from the rivals'."""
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
            self.trainer,
            *(models_in(self.teacher.search).values() if self.teacher else ()),
            *held,
        ]
        return [lm for lm in (*models_in(self.student).values(), *others) if isinstance(lm, dspy.BaseLM)]

    def unpriced_models(self) -> list[dspy.BaseLM]:
        of_rivals = [lm for rival in self.rivals.values() for lm in rival.models()]
        return [lm for lm in (*self.models(), *of_rivals) if price_of(lm) is None]

    @property
    def is_priced(self) -> bool:
        return not self.unpriced_models()
