"""One run's problems and their answers, as thoughts in its graph. Nothing here calls a model."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_

from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.modules.consensus import majority
from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import GraphTask, Values


class Answers:
    def __init__(self, task: GraphTask, graph: ThoughtGraph, merges_by_code: bool) -> None:
        self._task, self._graph, self._merges_by_code = task, graph, merges_by_code
        self.parts: dict[Thought, list[Thought]] = {}
        self.times_given: dict[Thought, int] = {}
        self._distinct: dict[Thought, dict[str, Thought]] = defaultdict(dict)
        self._sources: dict[Thought, list[list[Thought]]] = {}
        self._gaps: dict[Thought, int] = {}
        self._lossy: dict[Thought, list[Thought]] = {}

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
            answer.complaint = self._complaint(answer, parents)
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

    def best_so_far(self, problem: Thought, merge: Callable[[Thought, list[Thought]], Thought] | None) -> list[Thought]:
        """The best answer to the problem or, with none, the best answers to its parts, merged if there is a way."""
        if standing := [answer for answer in self._distinct[problem].values() if answer.status != "pruned"]:
            if all(answer.score is None for answer in standing):
                standing = [answer for answer in standing if not answer.complaint] or standing
                return majority({answer: self.times_given[answer] for answer in standing})[:1]
            return ranked(standing)[:1]
        found = [answer for part in self.parts.get(problem, []) for answer in self.best_so_far(part, merge)]
        return [merge(problem, found)] if merge and found else found

    def _complaint(self, answer: Thought, parents: list[Thought]) -> str | None:
        complaints = [self._task.check(answer.inputs, answer.outputs)]
        if lost := self._lost(answer, parents):
            complaints.append(f"The merge dropped: {', '.join(lost)}.")
        if gaps := self._count_gaps(answer, parents):
            complaints.append(f"No answer came for {gaps} of its parts.")
        return " ".join(filter(None, complaints)) or None

    def _count_gaps(self, answer: Thought, parents: list[Thought]) -> int:
        """How many of the smallest parts a merge had no answer to."""
        if answer.operation == "aggregate" and parents[0].problem != answer.problem:
            covered = sum(self._size(self.problem(part)) - self._gaps.get(part, 0) for part in parents)
            self._gaps[answer] = self._size(self.problem(answer)) - covered
        return self._gaps.get(answer, 0)

    def _size(self, problem: Thought) -> int:
        return sum(map(self._size, self.parts.get(problem, []))) or 1

    def _lost(self, answer: Thought, parents: list[Thought]) -> list[str]:
        """What a model's merge lacks of all that its parts held, or of what its rivals agreed on."""
        if answer.operation == "refine":
            self._sources[answer] = self._sources.get(parents[0], [])
        elif answer.operation == "aggregate" and parents[0].problem == answer.problem:
            self._sources[answer] = [[rival] for rival in parents]
        elif answer.operation == "aggregate" and not self._merges_by_code:
            # A part that lost something itself is passed over for its own parts, so that the loss is not forgotten.
            self._sources[answer] = [[held for part in parents for held in self._lossy.get(part, [part])]]
        losses = [
            Counter(map(str, self._task.dropped([part.outputs for part in source], answer.outputs)))
            for source in self._sources.get(answer, [])
        ]
        if lost := list(reduce(and_, losses).elements()) if losses else []:
            self._lossy[answer] = self._sources[answer][0]
        return lost


def ranked(answers: Sequence[Thought]) -> list[Thought]:
    """Best first. The scored come before the unscored, and of equals, one with no complaint and then the earlier."""
    return sorted(answers, key=lambda answer: (answer.score is None, -(answer.score or 0), bool(answer.complaint)))


def show(values: Values) -> str:
    return "\n".join(f"{name}: {serialize_for_json(value)}" for name, value in values.items())
