"""Samples of one prompt that go in one request: the first asks for them all, and the others take theirs from it."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import LMInvalidRequestError

from dspy_thoughts.lm.failures import is_unsupported
from dspy_thoughts.lm.several import gives_several, note_one_only, unpack
from dspy_thoughts.modules.crew import Turn


class Bundle:
    def __init__(self, size: int) -> None:
        self.size = size
        self.ready = Turn()
        self._responses: list[Response] = []

    def fetch(self, lm: dspy.BaseLM, send: Callable[[int], Response]) -> None:
        """Any that do not come are left to requests of their own."""
        try:
            self._responses = unpack(send(self.size))
        except LMInvalidRequestError as error:
            if not is_unsupported(error):
                raise
        if len(self._responses) < self.size:
            note_one_only(lm)
        self.ready.end()

    def take(self, place: int, timeout: float | None) -> Response | None:
        self.ready.wait(timeout)
        return self._responses[place] if place < len(self._responses) else None


def bundled(asks: Sequence[Any], default: dspy.BaseLM | None) -> dict[int, tuple[Bundle, int]]:
    """By an ask's position, its bundle and its place there. Sample 0 has the model's own settings, so it goes alone."""
    found: dict[int, tuple[Bundle, int]] = {}
    later = [(position, ask) for position, ask in enumerate(asks) if ask.sample and not ask.config]
    for (module, _), same in groupby(later, key=lambda pair: (pair[1].module, pair[1].inputs)):
        predictor, positions = getattr(module, "func", module), [position for position, _ in same]
        lm = type(predictor) is dspy.Predict and (predictor.lm or default)
        if len(positions) > 1 and lm and gives_several(lm):
            bundle = Bundle(len(positions))
            found |= {position: (bundle, place) for place, position in enumerate(positions)}
    return found
