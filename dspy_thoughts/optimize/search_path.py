"""One search in the program around it, and the problems that the program gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import dspy

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.metrics import is_solved
from dspy_thoughts.eval.running import Run, Visit, client_for, do_all, run_many, run_one
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in, with_searches
from dspy_thoughts.parsing.fields import allows_none
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.tasks import Values


class SearchPath(NamedTuple):
    program: dspy.Module
    path: str

    @property
    def search(self) -> SearchModule:
        return searches_in(self.program)[self.path]

    def holding(self, search: SearchModule) -> "SearchPath":
        return (
            self if search is self.search else SearchPath(with_searches(self.program, {self.path: search}), self.path)
        )

    def narrowed(self) -> "SearchPath":
        return self.holding(self.search.single_path())

    def cases(self, scorer: Scorer, examples: Sequence[dspy.Example]) -> list["Case"]:
        runs, search = run_many(self.program, examples), self.search
        pairs = zip(examples, runs, strict=True)
        return [Case(self, scorer, example, v) for example, run in pairs for v in run.visits if v.search is search]


@dataclass
class Case:
    """One call of the search, with the means to ask what the whole program would score on another answer."""

    target: SearchPath
    scorer: Scorer
    example: dspy.Example
    visit: Visit
    _scores: dict[str, float] = field(default_factory=dict)

    @cached_property
    def problem_id(self) -> str:
        return problem_id(self.example)

    @property
    def graph(self) -> ThoughtGraph:
        return self.visit.pred.search.graph

    @property
    def scores_for_free(self) -> bool:
        return not self.target.path and not self.scorer.asks_a_judge(self.target.program)

    def state(self, role: str, inputs: Values, group: object = None, **facts: Any) -> LabelledState:
        """Make a state of this problem. By default it is a reply to learn, by rollouts, in the problem's one group."""
        name = self.problem_id if group is None else f"{self.problem_id}/{group}"
        facts.setdefault("label", 1)
        facts.setdefault("source", "rollouts")
        return LabelledState(problem_id=self.problem_id, role=role, inputs=inputs, group=name, **facts)

    def score(self, outputs: Values) -> float:
        if not (answer := self._answer_in(outputs)):
            return 0.0
        if (key := digest(answer)) not in self._scores:
            self._scores[key] = self.scorer.score(self.target.program, self.example, self._run(outputs)).score
        return self._scores[key]

    def score_path(self, state: Any, outputs: Values) -> float:
        """Score the end of a tree's path."""
        if self.scorer.metric is is_solved:
            return float(self.visit.search.rules.solved(state))
        return self.score(outputs)

    def feedback(self, outputs: Values, role: str) -> str:
        pred = self._run(outputs).pred if self._answer_in(outputs) else None
        return self.scorer.feedback(self.target.program, self.example, pred, role)

    def _answer_in(self, outputs: Values) -> Values:
        fields = self.visit.search.signature.output_fields
        answer = {name: outputs.get(name) for name in fields}
        may_be_none = outputs and any(allows_none(field.annotation) for field in fields.values())
        return answer if may_be_none or any(value is not None for value in answer.values()) else {}

    def _run(self, outputs: Values) -> Run:
        """Return the whole program's run, had the search answered so."""
        answer = self._answer_in(outputs)
        search = self.visit.pred.search.model_copy(update={"answered": True, "outputs": answer})
        pred = dspy.Prediction(**{"reasoning": "", **outputs, **answer}, search=search)
        if not self.target.path:
            return Run(pred, [], {})
        return run_one(self.target.program, dict(self.example.inputs().items()), self.visit._replace(pred=pred))

    def given_answer(self) -> Values:
        """Return what the search answered, which is empty if it had nothing to give."""
        pred = self.visit.pred
        return {name: pred[name] for name in self.visit.search.signature.output_fields if pred.search.answered}

    def scores(self, answers: Sequence[Values]) -> list[float]:
        if self.scores_for_free:
            return [self.score(outputs) for outputs in answers]
        return do_all(client_for(self.target.program), [partial(self.score, outputs) for outputs in answers])
