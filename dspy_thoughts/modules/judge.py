"""One run's view of the evaluator: calibrated scores, and a threshold only while it means what it was tuned to."""

import warnings
from collections.abc import Sequence

import dspy

from dspy_thoughts.modules.calibration import Calibration, fingerprint
from dspy_thoughts.modules.door import Door
from dspy_thoughts.modules.valuing import value
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class Judge:
    def __init__(self, door: Door, evaluator: dspy.Module, calibration: Calibration | None) -> None:
        self._door, self._evaluator = door, evaluator
        self.stale = bool(calibration and calibration.fingerprint != fingerprint(evaluator, door.settings, door.lm))
        self._calibration = None if self.stale else calibration
        if self.stale:
            warnings.warn(
                "The evaluator's prompt, model or scoring has changed since it was calibrated, so thoughts are ranked "
                "without a threshold. Tune again to restore it.",
                stacklevel=1,
            )

    def score(self, thoughts: Sequence[Thought], questions: Sequence[Values]) -> None:
        for thought, (raw, replies) in zip(thoughts, value(self._door, self._evaluator, questions), strict=True):
            thought.score = raw
            if self._calibration and raw is not None:
                thought.score = self._calibration.probability(raw, thought.depth)
            for reply in replies:
                reply.charge(thought)
