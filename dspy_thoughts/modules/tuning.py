"""All that is tuned about a search besides its prompts, as a DSPy `Parameter` so that DSPy saves and copies it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import dspy
from dspy.predict.parameter import Parameter
from pydantic import BaseModel

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.models import is_private, make_lm
from dspy_thoughts.modules.calibration import Calibration
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.settings import Settings

S = TypeVar("S", bound=Settings)

# These choose a role's fields, so they are fixed once the roles are built.
STRUCTURAL = ("generation", "evaluation", "reasoning", "reflect")


class ModelName(BaseModel):
    """A model as it is saved: no key, header or address."""

    model: str
    own_server: bool = False

    @classmethod
    def of(cls, lm: dspy.BaseLM) -> "ModelName":
        return cls(model=lm.model, own_server=is_private(lm))

    def connect(self, api_base: str | None = None) -> dspy.LM:
        if self.own_server and not api_base:
            raise ValueError(
                f"The program was made with {self.model} on a server whose address is not saved. "
                "Give that server again, with lm= or --api-base."
            )
        if "://" in self.model:  # Some of litellm's providers take their address from the model's name.
            raise ValueError("The saved model's name holds an address, which is never used. Give lm= or --model.")
        return make_lm(self.model, api_base if self.own_server else None)

    def check_stand_in(self, configured: dspy.BaseLM) -> None:
        if self.own_server and not (is_private(configured) or is_local(configured)):
            raise ValueError(
                f"The program was made with {self.model} on a server of your own, and DSPy is configured with the "
                f"public {configured.model}. To send its inputs there, give that as lm=."
            )


@dataclass
class Tuning(Parameter, Generic[S]):
    settings: S
    budget: Budget
    calibration: Calibration | None = None
    model: ModelName | None = None
    """The model that it was tuned with, which serves when no other is configured."""

    def reset(self) -> None:
        """Teleprompters reset a student before they compile it. That clears demos, and must not clear settings."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return {name: value and value.model_dump(mode="json") for name, value in vars(self).items()}

    def load_state(self, state: dict[str, Any]) -> None:
        settings = self.settings.of(state["settings"])
        for name in STRUCTURAL:
            if (saved := getattr(settings, name, None)) != getattr(self.settings, name, None):
                raise ValueError(f"The saved search has {name}={saved!r}. Construct this one with that setting too.")
        self.settings, self.budget = settings, Budget(**state["budget"])
        self.calibration = state["calibration"] and Calibration(**state["calibration"])
        self.model = state["model"] and ModelName(**state["model"])
