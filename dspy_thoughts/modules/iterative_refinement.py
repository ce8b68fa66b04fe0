"""Iterative refinement (Madaan et al., 2023)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import Axes, RefiningSettings
from dspy_thoughts.search.tasks import Values


class IterativeRefinement(AnswerSearch[RefiningSettings]):
    """One chain of thought, refined until it scores the `threshold` or the `rounds` are up."""

    settings_type = RefiningSettings
    role_names = ("generator", "evaluator", "refiner")
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "rounds": 3}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.improve(run.generate([run.root], samples=1))

    def tuning_space(self) -> Axes:
        return {"rounds": [1, 2, 4], "threshold": [0.5, 0.9]}

    def typical_calls(self, inputs: Values, share: float) -> float:
        return super().typical_calls(inputs, share if self.settings.rounds else 1)

    def _planned_calls(self, inputs: Values) -> int | None:
        answers = 1 + self.settings.rounds
        return answers + self.scoring_calls(answers if answers > 1 else 0)
