"""One call, budgeted and counted as a search is."""

from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import AnswerSettings
from dspy_thoughts.search.tasks import Values


class Direct(AnswerSearch[AnswerSettings]):
    """One call, straight to the answer."""

    settings_type = AnswerSettings

    def plan(self, run: GraphRun) -> list[Thought]:
        return run.generate([run.root], samples=1)

    def _planned_calls(self, inputs: Values) -> int | None:
        return 1
