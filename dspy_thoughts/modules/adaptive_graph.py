"""Adaptive Graph of Thoughts (Pandey et al., 2025)."""

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.adaptive import AdaptiveRun
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.bounds import adaptive_calls
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import AdaptiveSettings, Axes
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures import adaptive as roles
from dspy_thoughts.signatures.derive import Signature


class AdaptiveGraphOfThoughts(SearchModule[AdaptiveSettings]):
    """One chain of thought for an easy question, and layers of sub-questions for a hard one.

    The `evaluator` judges what is hard, the `planner` writes each layer and its dependencies, the `generator` answers
    sub-questions, and the `answerer` concludes. A hard sub-question becomes a graph of its own.

    Example:
        agot = AdaptiveGraphOfThoughts("question -> answer: int", threshold=0.4, max_layers=2)
        print(agot(question="How many primes lie between the 3rd and the 5th square?").answer)
    """

    settings_type = AdaptiveSettings

    def role_signatures(self) -> dict[str, Signature]:
        return {
            "evaluator": roles.difficulty_signature(self.signature),
            "planner": roles.plan_signature(self.signature),
            "generator": roles.finding_signature(self.signature),
            "answerer": roles.conclusion_signature(self.signature),
        }

    def tuning_space(self) -> Axes:
        return {"threshold": [0.2, 0.35, 0.5, 0.7], "max_width": [2, 3], "max_layers": [1, 2, 3], "max_nesting": [0, 1]}

    def most_calls(self, inputs: Values) -> int:
        return adaptive_calls(self.settings, self.scoring_calls(1))

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        return AdaptiveRun(self, inputs, client, graph).search()
