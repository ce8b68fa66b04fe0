"""One version of a role's prompt, in a form that can be stored and put into any copy of the search."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import dspy
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.copying import copy_of
from dspy_thoughts.scoring.calibration import Calibration, fingerprint

UNTUNED = "untuned"


class Wording(BaseModel):
    """Of one predictor."""

    signature: dict[str, Any]
    demos: list[dict[str, Any]]


class Prompt(BaseModel):
    name: str
    wordings: list[Wording]
    calibrations: list[Calibration] = []
    """For an evaluator, one for each model that it may run on."""
    problems: list[str] | None = None
    """The ids of those that it learnt from, where that is known."""

    @classmethod
    def of(cls, name: str, role: dspy.Module, states: Iterable[LabelledState] = ()) -> Self:
        """Only instructions and demos are taken. Teleprompters also erase a role's model and flag it as frozen."""
        wordings = []
        for predictor in role.predictors():
            demos = [{k: v for k, v in demo.items() if k not in ("logprobs", "augmented")} for demo in predictor.demos]
            wordings.append(Wording(signature=predictor.signature.dump_state(), demos=to_jsonable_python(demos)))
        return cls(name=name, wordings=wordings, problems=sorted({state.problem_id for state in states}))

    @classmethod
    def from_calls(cls, name: str, role: dspy.Module, runs: Sequence[LabelledState]) -> Self:
        """Make a prompt whose demos are each predictor's own call in each of the runs."""
        prompt = cls.of(name, role, runs)
        for place, wording in enumerate(prompt.wordings):
            wording.demos = [run.calls[place] for run in runs if run.calls[place]]
        return prompt

    @property
    def demos(self) -> int:
        return max((len(wording.demos) for wording in self.wordings), default=0)

    def with_demos(self, count: int) -> Self:
        wordings = [Wording(signature=wording.signature, demos=wording.demos[:count]) for wording in self.wordings]
        return self.model_copy(update={"wordings": wordings})

    def on(self, role: dspy.Module) -> dspy.Module:
        role = copy_of(role)
        if self.name != UNTUNED:
            for predictor, wording in zip(role.predictors(), self.wordings, strict=True):
                predictor.signature = predictor.signature.load_state(wording.signature)
                predictor.demos = [dspy.Example(demo) for demo in wording.demos]
        return role


def same_fields(one: SearchModule, other: SearchModule, role: str) -> bool:
    """Return whether a prompt for the role in one fits the other. That for whole chains does not fit single steps."""
    return role in other.roles() and list(one.roles()[role].fields) == list(other.roles()[role].fields)


def with_prompt(search: SearchModule, name: str, prompt: Prompt) -> SearchModule:
    search = search.deepcopy()
    setattr(search, name, role := prompt.on(getattr(search, name)))
    if name == "evaluator":
        own = fingerprint(role, search.settings, search.default_lm())
        known = [*prompt.calibrations, search.tuning.calibration]
        search.tuning.calibration = next((found for found in known if found and found.fingerprint == own), None)
    return search
