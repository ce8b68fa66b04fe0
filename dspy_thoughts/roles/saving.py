"""A role's class, settings and weights as JSON. DSPy saves its prompts."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field

from dspy_thoughts.roles.aggregators import CodeAggregator, PromptAggregator, VoteAggregator
from dspy_thoughts.roles.base import Prompted, Role
from dspy_thoughts.roles.chunk_aggregator import ChunkAggregator
from dspy_thoughts.roles.evaluators.batched import BatchedEvaluator
from dspy_thoughts.roles.evaluators.cascade import Cascade, SmallerModel
from dspy_thoughts.roles.evaluators.probe import ProbeEvaluator
from dspy_thoughts.roles.evaluators.prompt import PromptEvaluator
from dspy_thoughts.roles.evaluators.trained import TrainedEvaluator
from dspy_thoughts.roles.evaluators.vote import VoteEvaluator
from dspy_thoughts.roles.fields import FieldAggregator
from dspy_thoughts.search.tasks import class_name

_EVALUATORS = PromptEvaluator, BatchedEvaluator, VoteEvaluator, TrainedEvaluator, ProbeEvaluator, SmallerModel
_AGGREGATORS = PromptAggregator, ChunkAggregator, VoteAggregator, CodeAggregator, FieldAggregator
BUILT_IN: dict[str, Callable[[], Role]] = {class_name(kind): kind for kind in (*_EVALUATORS, *_AGGREGATORS)}
BUILT_IN[class_name(Cascade)] = lambda: Cascade(TrainedEvaluator())


class SavedRole(BaseModel):
    kind: str
    """The class's name. It is compared, and never imported."""
    fields: dict[str, Any] = Field({}, exclude_if=lambda fields: not fields)
    parts: dict[str, "SavedRole"] = Field({}, exclude_if=lambda parts: not parts)

    @classmethod
    def of(cls, role: Role) -> "SavedRole":
        built_in = class_name(type(role)) in BUILT_IN  # A user's class may come to have other defaults.
        defaults = vars(role.schema()) if built_in else {}
        unchanged = {name for name, value in defaults.items() if role.fields[name] == value}
        fields = role.schema(**role.fields).model_dump(mode="json", exclude=unchanged)
        parts = {name: cls.of(part) for name, part in role.parts().items()}
        return cls(kind=class_name(type(role)), fields=fields, parts=parts)

    def restore(self, current: Role | None) -> Any:
        """Build the role around the prompt and the user's code that `current` has. That one may be changed."""
        role = self._blank(current)
        role.configure(**vars(role.schema()) | self.fields)
        for name, part in self.parts.items():
            if name not in role.parts():
                raise ValueError(f"its {self.kind} has no part {name!r}.")
            own = getattr(current, name, None) if name != "module" or role is current else current
            setattr(role, name, part.restore(own))
        return role

    def _blank(self, current: Role | None) -> Role:
        layers = current.layers() if current else []
        if same := [layer for layer in layers if class_name(type(layer)) == self.kind]:
            return same[0]
        if self.kind not in BUILT_IN:
            raise ValueError(f"it has a role of the class {self.kind}. Set one on a search, and pass that as into=.")
        role = BUILT_IN[self.kind]()
        if isinstance(role, Prompted) and layers and isinstance(layers[-1], Prompted):
            role.adopt(layers[-1])
        return role
