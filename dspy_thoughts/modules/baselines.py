"""The cheaper methods that a search has to beat. Each is a small graph, so it is budgeted and counted the same way."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.graph_run import GraphRun
from dspy_thoughts.search.bounds import valuing_calls
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class Direct(GraphOfThoughts):
    """One call, straight to the answer."""

    task_type = None
    role_names: ClassVar[tuple[str, ...]] = ("generator",)
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": False, "samples": 1}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.generate([run.root], samples=1)

    def _planned_calls(self, inputs: Values) -> int | None:
        return 1


class ChainOfThought(Direct):
    """One call that reasons before it answers."""

    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 1}


class SelfConsistency(Direct):
    """`samples` chains of thought, and a vote on their answers (Wang et al., 2022).

    With `lead`, it stops sampling once one answer is that many votes ahead.
    """

    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 5}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.aggregate(run.generate([run.root]), by="count")

    def _planned_calls(self, inputs: Values) -> int | None:
        return self.settings.samples


class BestOfN(Direct):
    """`samples` chains of thought, of which the evaluator, or the task's `score`, picks one."""

    role_names = ("generator", "evaluator")
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 5}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.keep_best(run.generate([run.root]), 1)

    def _planned_calls(self, inputs: Values) -> int | None:
        return self.settings.samples + valuing_calls(self.settings, self.settings.samples)


class IterativeRefinement(Direct):
    """One chain of thought, refined until it scores the `threshold` or the `rounds` are up (Madaan et al., 2023)."""

    role_names = ("generator", "evaluator", "refiner")
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 1, "rounds": 3}

    def plan(self, run: GraphRun) -> list[Thought]:
        return self.improve(run, run.generate([run.root], samples=1))

    def _planned_calls(self, inputs: Values) -> int | None:
        return 1 + self.settings.rounds + valuing_calls(self.settings, 1 + self.settings.rounds)
