"""Best of N."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.direct import Direct
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.modules.tunable import TEMPERATURES, Axes
from dspy_thoughts.search.bounds import valuing_calls
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class BestOfN(Direct):
    """`samples` chains of thought, of which the evaluator, or the task's `score`, picks one."""

    role_names = ("generator", "evaluator")
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 5}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.keep_best(run.generate([run.root]), 1)

    def tuning_space(self) -> Axes:
        return {"samples": [3, 5, 9], "temperature": TEMPERATURES}

    def _planned_calls(self, inputs: Values) -> int | None:
        return self.settings.samples + valuing_calls(self.settings, self.settings.samples)
