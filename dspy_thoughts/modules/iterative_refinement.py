"""Iterative refinement (Madaan et al., 2023)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.direct import Direct
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.modules.tunable import Axes
from dspy_thoughts.search.bounds import valuing_calls
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class IterativeRefinement(Direct):
    """One chain of thought, refined until it scores the `threshold` or the `rounds` are up."""

    role_names = ("generator", "evaluator", "refiner")
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 1, "rounds": 3}

    def plan(self, run: GraphRun) -> list[Thought]:
        return self.improve(run, run.generate([run.root], samples=1))

    def tuning_space(self) -> Axes:
        return {"rounds": [1, 2, 4], "threshold": [0.5, 0.9]}

    def _planned_calls(self, inputs: Values) -> int | None:
        answers = 1 + self.settings.rounds
        return answers + valuing_calls(self.settings, answers if answers > 1 else 0)
