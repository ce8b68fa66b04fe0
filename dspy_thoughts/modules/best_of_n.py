"""Best of N."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import TEMPERATURES, Axes, SamplingSettings
from dspy_thoughts.search.tasks import Values


class BestOfN(AnswerSearch[SamplingSettings]):
    """`samples` chains of thought, of which the evaluator, or the task's `score`, picks one."""

    settings_type = SamplingSettings
    role_names = ("generator", "evaluator")
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 5}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.keep_best(run.generate([run.root]), 1)

    def tuning_space(self) -> Axes:
        return {"samples": [3, 5, 9], "temperature": TEMPERATURES}

    def _planned_calls(self, inputs: Values) -> int | None:
        return self.settings.samples + self.scoring_calls(self.settings.samples)
