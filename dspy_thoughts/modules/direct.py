"""The base of the cheaper methods. Each is a small graph, so it is budgeted and counted as a search is."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.runs.graph import GraphRun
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
