"""Self-consistency (Wang et al., 2022)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import LEADS, SAMPLES, TEMPERATURES, Axes, SamplingSettings
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.selection.votes import typical_votes


class SelfConsistency(AnswerSearch[SamplingSettings]):
    """`samples` chains of thought, and a vote on their answers.

    With `lead`, it stops sampling once one answer is that many votes ahead.
    """

    settings_type = SamplingSettings
    is_a_vote = True
    optional_roles = ("aggregator",)
    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True, "samples": 5}

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.aggregate(run.generate([run.root]), by="fields" if self.merger.merges_fields else "count")

    def tuning_space(self) -> Axes:
        stopping = {"lead": LEADS} if self.settings.lead or self.models else {}
        return {"samples": SAMPLES, **stopping, "temperature": TEMPERATURES}

    def typical_calls(self, inputs: Values, share: float) -> float:
        return typical_votes(self.settings.samples, self.settings.lead)

    def _planned_calls(self, inputs: Values) -> int | None:
        return self.settings.samples
