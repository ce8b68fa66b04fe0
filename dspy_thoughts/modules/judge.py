"""One run's view of the evaluator: calibrated scores, and a threshold only while it means what it was tuned to."""

import threading
import warnings
from collections.abc import Sequence

import dspy

from dspy_thoughts.modules.asks import Ask
from dspy_thoughts.modules.calibration import Calibration, fingerprint
from dspy_thoughts.modules.door import Door
from dspy_thoughts.modules.valuing import certain_asks, value
from dspy_thoughts.search.choice import Bounds, Choice
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class Judge:
    def __init__(self, door: Door, evaluator: dspy.Module, calibration: Calibration | None) -> None:
        self._door, self._evaluator = door, evaluator
        self.stale = bool(calibration and calibration.fingerprint != fingerprint(evaluator, door.settings, door.lm))
        self._calibration = None if self.stale else calibration
        self._known: dict[str, float] = {}
        self._lock = threading.Lock()
        if self.stale:
            warnings.warn(
                "The evaluator's prompt, model or scoring has changed since it was calibrated, so thoughts are ranked "
                "without a threshold. Tune again to restore it.",
                stacklevel=1,
            )

    def calibrated(self, raw: float, depth: int) -> float:
        return self._calibration.probability(raw, depth) if self._calibration else raw

    def score(self, thoughts: Sequence[Thought], questions: Sequence[Values], choice: Choice | None = None) -> None:
        """A question that this run has put before is not put again."""
        keys = [repr(question) for question in questions]
        new = {key: index for index, key in reversed(list(enumerate(keys))) if key not in self._known}
        places = sorted(new.values())

        def undecided(bounds: list[Bounds]) -> list[bool]:
            depths = [thoughts[index].depth for index in places]
            scaled = [
                (self.calibrated(low, d), self.calibrated(high, d))
                for (low, high), d in zip(bounds, depths, strict=True)
            ]
            return choice.undecided(scaled) if choice else []

        settles = undecided if choice and len(places) == len(thoughts) else None
        found = value(self._door, self._evaluator, [questions[index] for index in places], settles)
        for index, (raw, replies, fault) in zip(places, found, strict=True):
            for reply in replies:
                reply.charge(thoughts[index])
            if fault == "too_long":  # Whatever follows it would be longer still.
                thoughts[index].status, thoughts[index].reason = "pruned", fault
            elif raw is not None:
                self._known[keys[index]] = raw
        for thought, key in zip(thoughts, keys, strict=True):
            thought.score = self.calibrated(self._known[key], thought.depth) if key in self._known else None

    def ahead(self, questions: Sequence[Values], asked: set[str]) -> list[Ask]:
        """The calls that `score` will make for these, where that can be told already. `asked` gains them."""
        with self._lock:
            new = {key: q for q in questions if (key := repr(q)) not in asked and key not in self._known}
            asked.update(new)
        return certain_asks(self._door, self._evaluator, list(new.values()))
