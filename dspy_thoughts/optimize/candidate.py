"""One compiled version of a role, in a form that can be stored and put into any copy of the search."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, Self

import dspy
from pydantic import BaseModel, Field, PrivateAttr
from pydantic_core import to_jsonable_python

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.roles.base import Role
from dspy_thoughts.roles.evaluators.base import ScoringContext
from dspy_thoughts.roles.saving import SavedRole
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.scoring.calibration import Calibration

UNTUNED = "untuned"


class Wording(BaseModel):
    """One predictor's prompt."""

    signature: dict[str, Any]
    demos: list[dict[str, Any]]
    lm: ModelName | None = Field(default=None, exclude_if=lambda lm: lm is None)
    """The model that compiling gave it, if that is not the student's."""


class RoleCandidate(BaseModel):
    name: str
    wordings: list[Wording]
    role: SavedRole | None = Field(default=None, exclude_if=lambda role: role is None)
    """Its class, settings and weights, if those are not the student's."""
    calibrations: list[Calibration] = []
    """For an evaluator's prompt, one for each model and setting that the study may give it."""
    problems: list[str] | None = None
    """The ids of the problems that it learnt from, where that is known."""
    _models: dict[str, dspy.BaseLM] = PrivateAttr(default_factory=dict)

    @classmethod
    def of(
        cls,
        name: str,
        role: dspy.Module,
        states: Iterable[LabelledState] = (),
        before: Sequence[dspy.BaseLM | None] = (),
    ) -> Self:
        """Take a role's prompts. `before` has each predictor's model before compiling, to tell a new one by."""
        candidate = cls(name=name, wordings=[], problems=sorted({state.problem_id for state in states}))
        for predictor, old in zip_longest(predictors_of(role), before):
            demos = [{k: v for k, v in demo.items() if k not in ("logprobs", "augmented")} for demo in predictor.demos]
            wording = Wording(signature=predictor.signature.dump_state(), demos=to_jsonable_python(demos))
            if old and predictor.lm and ModelName.of(predictor.lm) != ModelName.of(old):
                wording.lm = ModelName.of(predictor.lm)
                candidate.remember([predictor.lm])
            candidate.wordings.append(wording)
        return candidate

    @classmethod
    def from_calls(cls, name: str, role: dspy.Module, runs: Sequence[LabelledState]) -> Self:
        """Make a candidate whose demos are each predictor's own call in each of the runs."""
        candidate = cls.of(name, role, runs)
        for place, wording in enumerate(candidate.wordings):
            wording.demos = [run.calls[place] for run in runs if run.calls[place]]
        return candidate

    @property
    def demos(self) -> int:
        return max((len(wording.demos) for wording in self.wordings), default=0)

    def with_demos(self, count: int) -> Self:
        wordings = [wording.model_copy(update={"demos": wording.demos[:count]}) for wording in self.wordings]
        return self.model_copy(update={"wordings": wordings})

    def with_role(self, name: str, role: Role, problems: Iterable[str]) -> Self:
        """Return a candidate with the same prompts, in a role that was trained on these problems too."""
        changes = {"name": f"{self.name}+{name}", "role": SavedRole.of(role), "problems": self._learnt(problems)}
        return self.model_copy(update=changes)

    def with_model(self, name: str, lm: dspy.BaseLM, problems: Iterable[str]) -> Self:
        """Return a candidate with the same instructions and no demos, on a model that was trained on these problems."""
        wordings = [Wording(signature=own.signature, demos=[], lm=ModelName.of(lm)) for own in self.wordings]
        candidate = self.model_copy(update={"name": name, "wordings": wordings, "problems": self._learnt(problems)})
        candidate.remember([lm])
        return candidate

    def _learnt(self, problems: Iterable[str]) -> list[str] | None:
        return None if self.problems is None else sorted({*self.problems, *problems})

    def identity(self) -> dict[str, Any]:
        """Return what a stored study knows it by. An adapter's checksum is in its model's name."""
        return self.model_dump(exclude={"problems": True, "wordings": {"__all__": {"lm": {"lora"}}}})

    def remember(self, models: Iterable[dspy.BaseLM]) -> None:
        """Keep connected models, whose keys and addresses a stored name lacks."""
        self._models = {lm.model: lm for lm in models} | self._models

    def on(self, student: dspy.Module) -> Any:
        """Return a copy of the student's role that is this candidate."""
        role = copy_of(student)
        if self.role:
            role = self.role.restore(role)
            for _, part in role.named_sub_modules(Role):
                part.connect(self._model)
        if self.name != UNTUNED:
            for predictor, wording in zip(predictors_of(role), self.wordings, strict=True):
                predictor.signature = predictor.signature.load_state(wording.signature)
                predictor.demos = [dspy.Example(demo) for demo in wording.demos]
                predictor.lm = self._model(wording.lm) if wording.lm else predictor.lm
        return role

    def _model(self, name: ModelName) -> dspy.BaseLM:
        """A fine-tuned model that is known only by name is reached as its provider's other models are."""
        provider = name.model.partition("/")[0]
        siblings = [lm for lm in self._models.values() if lm.model.startswith(f"{provider}/") and not is_local(lm)]
        if name.model not in self._models:
            self._models[name.model] = siblings[0].copy(model=name.model) if siblings else name.restore()
        return name.restore(self._models[name.model])


def predictors_of(role: dspy.Module) -> list[dspy.Predict]:
    """Return the predictors that teleprompters compile. In a cascade, those are the strong evaluator's."""
    return (role.predictor if isinstance(role, Role) else role).predictors()


def same_fields(one: SearchModule, other: SearchModule, role: str) -> bool:
    """Return whether a prompt for the role in one fits the other. That for whole chains does not fit single steps."""
    return role in other.roles() and list(one.roles()[role].fields) == list(other.roles()[role].fields)


def with_candidate(search: SearchModule, name: str, candidate: RoleCandidate, **settings: Any) -> SearchModule:
    """Return a copy of the search with the candidate as its role. The `settings` override the candidate's own."""
    search = search.deepcopy()
    search.set_role(name, candidate.on(search.role(name)))
    search.change_settings(settings)
    if name == "evaluator":
        prompted = search.role(name).layers()[-1]
        own = prompted.fingerprint(scoring_context(search))
        known = [*candidate.calibrations, prompted.calibration]
        prompted.calibration = next((found for found in known if found and found.fingerprint == own), None)
    return search


def scoring_context(search: SearchModule) -> ScoringContext:
    """Return a context in which to inspect the search's evaluator. Its client is not open."""
    return ScoringContext(client_for(search), search)
