"""A cheap evaluator in front of a strong one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import dspy
from pydantic import NonNegativeInt

from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.roles.base import Role, Wrapper
from dspy_thoughts.roles.evaluators.base import BaseEvaluator, Candidate, Score, ScoringContext
from dspy_thoughts.roles.evaluators.prompt import PromptEvaluator
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.settings import Axes, Probability
from dspy_thoughts.search.tasks import Values


class Cascade(Wrapper, BaseEvaluator):
    """Scores every candidate with a cheap evaluator, and asks a strong one only where that is unsure.

    Args:
        cheap: An evaluator, or a smaller model to give the strong one's prompt to.
        strong: By default a `PromptEvaluator`.
        band: Cheap scores within this width around 0.5 go on to the strong evaluator. With 1, all do.
        near_cut: How many candidates on each side of a beam's cut go on too.

    Example:
        tot = TreeOfThoughts("question -> answer", strategy="beam")
        tot.evaluator = Cascade(TrainedEvaluator(), PromptEvaluator(), band=0.5)
    """

    keywords: ClassVar[Mapping[str, str]] = {"band": "band", "near_cut": "near_cut"}

    band: Probability = 0.0
    near_cut: NonNegativeInt = 0

    def __init__(self, cheap: dspy.Module | dspy.BaseLM, strong: dspy.Module | None = None, **settings: Any) -> None:
        super().__init__(_as_evaluator(strong), **settings)
        self.cheap = SmallerModel.of(cheap) if isinstance(cheap, dspy.BaseLM) else _as_evaluator(cheap)
        if self.cheap.compares or self.strong.compares:
            raise ValueError("A cascade needs evaluators that judge each candidate by itself, which a vote does not.")

    @property
    def strong(self) -> BaseEvaluator:
        return self.module

    def score(self, context: ScoringContext, candidates: Sequence[Candidate], cutoff: Cutoff | None) -> list[Score]:
        if self.band == 1 or not candidates:
            return self.strong.score(context, candidates, cutoff)
        scores = self.cheap.score(self._for_cheap(context), candidates, None)
        values = [None if score.fault else score.at(own.depth) for score, own in zip(scores, candidates, strict=True)]
        unsure = self._unsure(values, cutoff)
        for n, strong in zip(unsure, self.strong.score(context, [candidates[n] for n in unsure], None), strict=True):
            kept = scores[n] if strong.fault and not scores[n].fault else strong
            scores[n] = kept._replace(replies=[*scores[n].replies, *strong.replies])
        return scores

    def _unsure(self, values: Sequence[float | None], cutoff: Cutoff | None) -> list[int]:
        """Return the positions of the values that are missing, in the band, or near the cut."""
        found = {n for n, value in enumerate(values) if value is None or abs(value - 0.5) < self.band / 2}
        if cutoff and len(every := [*values, *cutoff.scored]) > cutoff.keep:
            ranked = sorted(range(len(every)), key=lambda n: -(every[n] or 0))
            found.update(ranked[max(0, cutoff.keep - self.near_cut) : cutoff.keep + self.near_cut])
        return sorted(n for n in found if n < len(values))

    def _for_cheap(self, context: ScoringContext) -> ScoringContext:
        return context._replace(strong=self.strong)

    def fingerprint(self, context: ScoringContext) -> str:
        return self.cheap.fingerprint(self._for_cheap(context)) + self.strong.fingerprint(context)

    def is_stale(self, context: ScoringContext) -> bool:
        return self.strong.is_stale(context) or (self.band < 1 and self.cheap.is_stale(self._for_cheap(context)))

    def simplified(self, context: ScoringContext) -> BaseEvaluator:
        return self if self.band < 1 and self.cheap.is_usable(self._for_cheap(context)) else self.strong

    def max_calls(self, candidates: int) -> int | None:
        cheap, strong = self.cheap.max_calls(candidates), self.strong.max_calls(candidates)
        if cheap == 0 and not (self.band or self.near_cut):
            return 0
        return strong and strong + (strong if cheap is None else cheap)

    def prepare(self, client: ModelClient) -> None:
        self.cheap.prepare(client)
        self.strong.prepare(client)

    def trainer(self) -> str | None:
        return self.cheap.trainer()

    def tuning_space(self) -> Axes:
        return {"band": [0.0, 0.5, 0.8, 0.95, 1.0], "near_cut": [0, 1, 2]}

    def as_keywords(self) -> Values:
        return self.strong.as_keywords() | Role.as_keywords(self)


class SmallerModel(BaseEvaluator):
    """The cheap side of a cascade that gives the strong evaluator's prompt to another model."""

    may_block = True

    model: ModelName | None = None
    _lm: dspy.BaseLM | None = None

    @classmethod
    def of(cls, lm: dspy.BaseLM) -> "SmallerModel":
        evaluator = cls(model=ModelName.of(lm))
        evaluator._lm = lm
        return evaluator

    def score(self, context: ScoringContext, candidates: Sequence[Candidate], cutoff: Cutoff | None) -> list[Score]:
        return self._evaluator(context).score(context, candidates, cutoff)

    def fingerprint(self, context: ScoringContext) -> str:
        return self._evaluator(context).fingerprint(context)

    def connect(self, lm_for: Callable[[ModelName], dspy.BaseLM]) -> None:
        self._lm = self.model and lm_for(self.model)

    def _evaluator(self, context: ScoringContext) -> BaseEvaluator:
        self._lm = self._lm or (self.model and self.model.connect())
        evaluator: Any = copy_of(context.strong)
        evaluator.set_lm(self._lm)
        evaluator.calibration = self.calibration
        return evaluator


def _as_evaluator(module: dspy.Module | None) -> BaseEvaluator:
    return module if isinstance(module, BaseEvaluator) else PromptEvaluator(module)
