"""One run's problems and their answers, as thoughts in its graph. Nothing here calls a model."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import GraphTask, Values


class Answers:
    def __init__(self, task: GraphTask, graph: ThoughtGraph) -> None:
        self._task, self._graph = task, graph
        self.parts: dict[Thought, list[Thought]] = {}
        self.times_given: dict[Thought, int] = {}
        self._distinct: dict[Thought, dict[str, Thought]] = defaultdict(dict)
        self._merged_from: dict[Thought, list[Thought]] = {}

    def pose(self, operation: Operation, inputs: Values, parents: list[Thought]) -> Thought:
        return self._graph.add(operation, parents, inputs=inputs, text=show(inputs))

    def add(
        self, operation: Operation, problem: Thought, parents: list[Thought], outputs: Values, reasoning: str = ""
    ) -> tuple[Thought, Thought]:
        """Record an answer. Returns it and the answer that stands for it, which is an earlier one if they are equal."""
        answer = self._graph.add(
            operation,
            parents,
            inputs=problem.inputs,
            outputs=outputs,
            problem=problem.id,
            text=f"{reasoning}\n{show(outputs)}".strip(),
        )
        first = self._distinct[problem].setdefault(json.dumps(serialize_for_json(outputs), sort_keys=True), answer)
        self.times_given[first] = self.times_given.get(first, 0) + 1
        if first is answer:
            answer.complaint = self._complaint(answer, problem, parents)
        else:
            answer.status, answer.same_as = "merged", first.id
        return answer, first

    def problem(self, answer: Thought) -> Thought:
        if answer.problem is None:
            raise ValueError(f"Thought {answer.id} poses a problem, where an answer is wanted. Generate from it first.")
        return self._graph[answer.problem]

    def whole(self, problem: Thought) -> Thought:
        """The problem that this one was split from, or itself."""
        return self._graph[problem.parents[0]] if problem.operation == "split" else problem

    def by_problem(self, answers: Iterable[Thought]) -> dict[Thought, list[Thought]]:
        groups = defaultdict(list)
        for answer in dict.fromkeys(answers):
            groups[self.problem(answer)].append(answer)
        return dict(groups)

    def best_so_far(self, problem: Thought) -> list[Thought]:
        """The best answer to the problem or, with none, the best answers to its parts."""
        if standing := [answer for answer in self._distinct[problem].values() if answer.status != "pruned"]:
            return ranked(standing)[:1]
        return [answer for part in self.parts.get(problem, []) for answer in self.best_so_far(part)]

    def _complaint(self, answer: Thought, problem: Thought, parents: list[Thought]) -> str | None:
        complaints = [self._task.check(answer.inputs, answer.outputs)]
        if answer.operation == "aggregate":
            self._merged_from[answer] = [parent for parent in parents if parent.problem != problem.id]
        elif answer.operation == "refine":
            self._merged_from[answer] = self._merged_from.get(parents[0], [])
        parts = [part.outputs for part in self._merged_from.get(answer, [])]
        if parts and (lost := self._task.dropped(parts, answer.outputs)):
            complaints.append(f"The merge dropped: {', '.join(map(str, lost))}.")
        return " ".join(filter(None, complaints)) or None


def ranked(answers: Sequence[Thought]) -> list[Thought]:
    """Best first. The scored come before the unscored, and of equals, one with no complaint and then the earlier."""
    return sorted(answers, key=lambda answer: (answer.score is None, -(answer.score or 0), bool(answer.complaint)))


def show(values: Values) -> str:
    return "\n".join(f"{name}: {serialize_for_json(value)}" for name, value in values.items())
