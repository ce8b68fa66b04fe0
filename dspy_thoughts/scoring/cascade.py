"""The cheap evaluator of a cascade: a network, a linear model, or the evaluator's own prompt on a smaller model."""

import threading
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import dspy
from pydantic import BaseModel, ConfigDict, PrivateAttr

from dspy_thoughts.lm.learned.loading import load_network
from dspy_thoughts.lm.learned.weights import Weights
from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.loop import wait
from dspy_thoughts.scoring.calibration import Calibration, fingerprint
from dspy_thoughts.scoring.linear import LinearEvaluator, Roles
from dspy_thoughts.scoring.values import Valuation, value
from dspy_thoughts.search.choice import Choice
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

TRAINED = "trained evaluator"

_loading = threading.Lock()


class CheapEvaluator(BaseModel):
    model_config = ConfigDict(frozen=True)

    weights: Weights | None = None
    linear: LinearEvaluator | None = None
    model: ModelName | None = None
    calibration: Calibration | None = None

    _lm: dspy.BaseLM | None = PrivateAttr(default=None)

    def on(self, lm: dspy.BaseLM) -> Self:
        """Return a copy that asks this model."""
        other = self.model_copy(update={"model": ModelName.of(lm)})
        other._lm = lm
        return other

    @property
    def checksum(self) -> str | None:
        trained = self.weights or self.linear
        return trained.checksum if trained else None

    @property
    def is_trained(self) -> bool:
        return bool(self.weights or self.linear)

    def fingerprint(self, evaluator: dspy.Module, settings: Settings) -> str:
        return self.checksum[:16] if self.checksum else fingerprint(self._prompted(evaluator), settings, None)

    def values(
        self, client: ModelClient, search: Roles, questions: Sequence[Values], thoughts: Sequence[Thought | None]
    ) -> list[Valuation]:
        """Return the raw values, before calibration."""
        if self.is_trained:
            wait(partial(client.ledger.note_free_calls, TRAINED, len(questions)))
        if self.linear:
            return self.linear.values(client, search, questions, thoughts)
        if not self.weights:
            return value(client, self._prompted(search.evaluator), questions)
        with _loading:
            network = load_network(self.weights)
        return [Valuation(found, [], None) for found in network.values(questions)]

    def _prompted(self, evaluator: dspy.Module) -> dspy.Module:
        if self._lm is None and self.model:
            self._lm = self.model.connect()
        role = copy(evaluator) if type(evaluator) is dspy.Predict else evaluator.deepcopy()
        role.set_lm(self._lm)
        return role

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self


def unsure(values: Sequence[float | None], settings: Settings, choice: Choice | None) -> list[int]:
    """Return the positions of the values that go to the strong evaluator: in the band, by the cut, or missing."""
    found = {n for n, value in enumerate(values) if value is None or abs(value - 0.5) < settings.band / 2}
    if choice and len(every := [*values, *choice.scored]) > choice.keep:
        ranked = sorted(range(len(every)), key=lambda n: -(every[n] or 0))
        found.update(ranked[max(0, choice.keep - settings.near_cut) : choice.keep + settings.near_cut])
    return sorted(n for n in found if n < len(values))
