"""All that is tuned about a search besides its prompts, as a DSPy `Parameter` so that DSPy saves and copies it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import dspy
from dspy.predict.parameter import Parameter
from pydantic import BaseModel, Field

from dspy_thoughts.lm.names import ModelName, for_each_model
from dspy_thoughts.modules.migrations import upgrade_roles, upgrade_settings
from dspy_thoughts.roles.saving import SavedRole
from dspy_thoughts.scoring.calibration import Calibration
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
    fields: list[list[tuple[float, bool]]] = Field(default=[], exclude_if=lambda rows: not rows)
    """For records that it was not fitted on, each field's confidence and whether it was right."""
    run_id: str | None = None
    """The tuning's run in MLflow."""


class Origin(BaseModel):
    """Which of a tuning's other programs this is."""

    run_id: str
    """The tuning's run in MLflow."""
    name: str
    """The trial, baseline or ablation."""
    program: str
    """The identity that it had there."""


@dataclass
class Tuning(Parameter, Generic[S]):
    settings: S
    budget: Budget
    search: Any = field(repr=False, compare=False)
    """The search that holds it. Within a pipeline, DSPy saves and loads only this object and the predictors."""
    model: ModelName | None = None
    """The model that it was tuned with, which serves when no other is configured."""
    confidence: Calibration | None = None
    models: Sequence[dspy.BaseLM] = ()
    """Those that are sampled from in turn."""
    lm: dspy.BaseLM | None = None
    """The search's own model. It is saved as `model`."""
    test: HeldOutTest | None = field(default=None, repr=False)
    origin: Origin | None = field(default=None, repr=False)

    def reset(self) -> None:
        """Teleprompters reset a student before they compile it. That clears demos, and must not clear settings."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        model = ModelName.of(self.lm) if self.lm else self.model
        parts: dict[str, BaseModel | None]
        parts = {"settings": self.settings, "budget": self.budget, "model": model}
        optional = {"confidence": self.confidence, "test": self.test, "origin": self.origin}
        parts |= {key: part for key, part in optional.items() if part}
        state: dict[str, Any] = {key: part and part.model_dump(mode="json") for key, part in parts.items()}
        state["roles"] = {name: SavedRole.of(role).model_dump() for name, role in self.search.own_roles().items()}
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
        self.search.change_settings(settings.model_dump())
        self.search.restore_roles(upgrade_roles(state, settings))
        self.budget = Budget(**state["budget"])
        self.confidence = Calibration(**state["confidence"]) if state.get("confidence") else None
        self.test = HeldOutTest(**state["test"]) if state.get("test") else None
        self.origin = Origin(**state["origin"]) if state.get("origin") else None
        self.model = state["model"] and ModelName(**state["model"])
        if self.model:
            self.model.restore_price()
        self.models = for_each_model([ModelName(**name) for name in state.get("models", [])], self._restored)
