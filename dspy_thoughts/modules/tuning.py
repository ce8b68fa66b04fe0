"""All that is tuned about a search besides its prompts, as a DSPy `Parameter` so that DSPy saves and copies it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import dspy
from dspy.predict.parameter import Parameter
from pydantic import BaseModel

from dspy_thoughts.lm.names import ModelName, for_each_model
from dspy_thoughts.modules.migrations import upgrade_settings
from dspy_thoughts.scoring.calibration import Calibration
from dspy_thoughts.scoring.cascade import CheapEvaluator
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.settings import Settings

S = TypeVar("S", bound=Settings)

# These choose a role's fields, so they are fixed once the roles are built.
STRUCTURAL = ("generation", "evaluation", "reasoning", "reflect", "split")


class HeldOutTest(BaseModel):
    """How a tuned program did on its test problems."""

    program: str
    """The identity of the program that was tested."""
    results: list[tuple[float | None, float]]
    """Each problem's confidence and score."""
    run_id: str | None = None
    """The tuning's run in MLflow."""


@dataclass
class Tuning(Parameter, Generic[S]):
    settings: S
    budget: Budget
    apply: Callable[[dict[str, Any]], None] = field(repr=False, compare=False)
    """Applies loaded settings to the search. Within a pipeline, DSPy tells only this object of them."""
    calibration: Calibration | None = None
    model: ModelName | None = None
    """The model that it was tuned with, which serves when no other is configured."""
    cheap_evaluator: CheapEvaluator | None = None
    confidence: Calibration | None = None
    models: Sequence[dspy.BaseLM] = ()
    """Those that are sampled from in turn."""
    lm: dspy.BaseLM | None = None
    """The search's own model. It is saved as `model`."""
    test: HeldOutTest | None = field(default=None, repr=False)

    def reset(self) -> None:
        """Teleprompters reset a student before they compile it. That clears demos, and must not clear settings."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        model = ModelName.of(self.lm) if self.lm else self.model
        parts: dict[str, BaseModel | None]
        parts = {"settings": self.settings, "budget": self.budget, "calibration": self.calibration, "model": model}
        optional = {"screen": self.cheap_evaluator, "confidence": self.confidence, "test": self.test}
        parts |= {key: part for key, part in optional.items() if part}
        state: dict[str, Any] = {key: part and part.model_dump(mode="json") for key, part in parts.items()}
        if self.models:
            state["models"] = [ModelName.of(lm).model_dump(mode="json") for lm in self.models]
        return state

    def _restored(self, name: ModelName) -> dspy.BaseLM:
        return name.restore(next((lm for lm in self.models if lm.model == name.model), None))

    def load_state(self, state: dict[str, Any]) -> None:
        settings = self.settings.of(upgrade_settings(state["settings"], type(self.settings)))
        for name in STRUCTURAL:
            if (saved := getattr(settings, name, None)) != getattr(self.settings, name, None):
                raise ValueError(f"The saved search has {name}={saved!r}. Construct this one with that setting too.")
        self.apply(settings.model_dump())
        self.budget = Budget(**state["budget"])
        self.confidence = Calibration(**state["confidence"]) if state.get("confidence") else None
        self.calibration = state["calibration"] and Calibration(**state["calibration"])
        self.test = HeldOutTest(**state["test"]) if state.get("test") else None
        self.model = state["model"] and ModelName(**state["model"])
        if self.model:
            self.model.restore_price()
        self.models = for_each_model([ModelName(**name) for name in state.get("models", [])], self._restored)
        self.cheap_evaluator = CheapEvaluator.model_validate(state["screen"]) if state.get("screen") else None
