"""What an engine asks of an evaluator."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from dspy_thoughts.roles.base import Role
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import Calibration
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class Candidate(NamedTuple):
    """A thought to be scored."""

    inputs: Values
    """The evaluator's input fields."""
    depth: int = 0
    thought: Thought | None = None
    """None for a labelled state that was read from a file."""


class Score(NamedTuple):
    value: float | None
    """Before calibration. None if the budget left the candidate unasked, and 0 if no reply could be read."""
    replies: Sequence[Reply] = ()
    fault: str | None = None
    """Why there is no readable value."""
    unread: str | None = None
    """The last reply that could not be read."""
    calibration: Calibration | None = None

    def at(self, depth: int) -> float:
        """Return the calibrated value for a thought at this depth."""
        value = self.value or 0.0
        return self.calibration.probability(value, depth) if self.calibration else value


class ScoringContext(NamedTuple):
    client: ModelClient
    search: Any
    calibrated: bool = True
    """False to ignore calibrations."""
    strong: "BaseEvaluator | None" = None
    """For the cheap evaluator of a cascade, the one behind it."""


class BaseEvaluator(Role):
    """Scores candidates from 0 to 1. To write one as a `forward` on one candidate, subclass `Evaluator`."""

    fitted: ClassVar[tuple[str, ...]] = ("calibration",)
    compares: ClassVar[bool] = False
    """Whether a score only ranks the candidates that were scored together, so that no threshold applies."""

    calibration: Calibration | None = None

    def score(self, context: ScoringContext, candidates: Sequence[Candidate], cutoff: Cutoff | None) -> list[Score]:
        """Score each candidate. Given a `cutoff`, sampling may stop once it is clear which ones are kept."""
        raise NotImplementedError

    def fingerprint(self, context: ScoringContext) -> str:
        """Return a hash of all that decides the raw values. A calibration holds for one fingerprint."""
        raise NotImplementedError

    def max_calls(self, candidates: int) -> int | None:
        """Return the most model calls that scoring takes, or None if that is not known."""
        return None

    def prepare(self, client: ModelClient) -> None:
        """Set up a run's client, before any call."""

    def early_asks(self, context: ScoringContext, questions: Sequence[Values]) -> list[Ask]:
        """Return calls that `score` is certain to make for these inputs, so that they can be sent early."""
        return []

    def trainer(self) -> str | None:
        """Return the method of `EvaluatorTrainer` that it needs, if it has weights that are not trained yet."""
        return None

    def is_usable(self, context: ScoringContext) -> bool:
        """Return whether it can score this search's candidates."""
        return True

    def simplified(self, context: ScoringContext) -> "BaseEvaluator":
        """Return the evaluator without the parts that this search would never call."""
        return self

    def is_stale(self, context: ScoringContext) -> bool:
        """Return whether it has changed since it was calibrated."""
        return bool(self.calibration and self.calibration.fingerprint != self.fingerprint(context))

    def _calibration(self, context: ScoringContext) -> Calibration | None:
        return self.calibration if context.calibrated else None

    def as_keywords(self) -> Values:
        return {"evaluation": "value", "value_batch": 1} | super().as_keywords()
