"""The cheaper methods that a search has to beat. Each is a small graph, so it is budgeted and counted the same way."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.graph_run import GraphRun
from dspy_thoughts.search.record import Thought


class Direct(GraphOfThoughts):
    """One call, straight to the answer."""

    task_type = None
    role_names = ("generator",)
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": False, "samples": 1}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.generate([run.root], samples=1)


class ChainOfThought(Direct):
    """One call that reasons before it answers."""

    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 1}


class SelfConsistency(Direct):
    """`samples` chains of thought, and a vote on their typed, normalised answers (Wang et al., 2022)."""

    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 5}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.aggregate(run.generate([run.root]), by="count")
