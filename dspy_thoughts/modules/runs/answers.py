"""One run's problems and their answers, as thoughts in its graph. Nothing here calls a model."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_
from typing import Any

from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.search.record import Action, Operation, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.signatures.graph import show


class Answers:
    def __init__(self, task: GraphTask, graph: ThoughtGraph, merges_by_code: bool) -> None:
        self._task, self._graph, self._merges_by_code = task, graph, merges_by_code
        self.parts: dict[Thought, list[Thought]] = {}
        self.times_given: dict[Thought, int] = {}
        self._distinct: dict[Thought, dict[str, Thought]] = defaultdict(dict)
        self._sources: dict[Thought, list[list[Thought]]] = {}
        self._gaps: dict[Thought, int] = {}
        self._lossy: dict[Thought, list[Thought]] = {}
        self._left_out: dict[Thought, Sequence[str]] = {}
        self.not_needed: set[Thought] = set()
        """Parts that a merge rightly goes without, since they hold nothing or were outranked."""

    def pose(self, operation: Operation, inputs: Values, parents: list[Thought]) -> Thought:
        return self._graph.add(operation, parents, inputs=inputs, text=show(inputs))

    def leave_out(self, problem: Thought, names: Sequence[str]) -> None:
        """Keep these inputs from the roles that work on a problem above its parts."""
        if names:
            self._left_out[problem] = names
            problem.role_inputs = problem.inputs | {name: _stand_in(problem.inputs[name], []) for name in names}

    def left_out(self, problem: Thought) -> Sequence[str]:
        return self._left_out.get(problem, ())

    def add(
        self,
        operation: Operation,
        problem: Thought,
        parents: list[Thought],
        outputs: Values,
        reasoning: str = "",
        deferred: Sequence[Action] = (),
        covers: Sequence[Thought] = (),
    ) -> tuple[Thought, Thought]:
        """Record an answer. Returns it and the answer that stands for it, which is an earlier one if they are equal.

        `covers` are the answers to parts that went into it, where its parents are merges of those.
        """
        answer = self._graph.add(
            operation,
            parents,
            inputs=problem.inputs,
            outputs=outputs,
            problem=problem.id,
            deferred=deferred,
            text=f"{reasoning}\n{show(outputs)}".strip(),
        )
        if operation == "refine":
            answer.role_inputs = parents[0].role_inputs
        elif names := self._left_out.get(problem):
            findings = [show(parent.outputs) for parent in parents]
            answer.role_inputs = problem.inputs | {name: _stand_in(problem.inputs[name], findings) for name in names}
        key = json.dumps([serialize_for_json(outputs), list(map(str, deferred))], sort_keys=True)
        first = self._distinct[problem].setdefault(key, answer)
        self.times_given[first] = self.times_given.get(first, 0) + 1
        if first is answer:
            answer.complaint = self._complaint(answer, list(covers) or parents)
        else:
            answer.status, answer.same_as = "merged", first.id
        return answer, first

    def problem(self, answer: Thought) -> Thought:
        if answer.problem is None:
            raise ValueError(f"Thought {answer.id} poses a problem, where an answer is wanted. Generate from it first.")
        return self._graph[answer.problem]

    def whole(self, problem: Thought) -> Thought:
        """Return the problem that this one was split from, or itself."""
        return self._graph[problem.parents[0]] if problem.operation == "split" else problem

    def by_problem(self, answers: Iterable[Thought]) -> dict[Thought, list[Thought]]:
        groups = defaultdict(list)
        for answer in dict.fromkeys(answers):
            groups[self.problem(answer)].append(answer)
        return dict(groups)

    def open_answers(self, problem: Thought) -> list[Thought]:
        return [answer for answer in self._distinct[problem].values() if answer.status != "pruned"]

    def _complaint(self, answer: Thought, parents: list[Thought]) -> str | None:
        complaints = []
        if lost := self._lost(answer, parents):
            complaints.append(f"The merge dropped: {', '.join(lost)}.")
        if gaps := self._count_gaps(answer, parents):
            complaints.append(f"No answer came for {gaps} of its parts.")
        return " ".join(complaints) or None

    def _count_gaps(self, answer: Thought, parents: list[Thought]) -> int:
        """Return how many of the smallest parts a merge had no answer to."""
        if answer.operation == "aggregate" and parents[0].problem != answer.problem:
            covered = sum(self._size(self.problem(part)) - self._gaps.get(part, 0) for part in parents)
            self._gaps[answer] = self._size(self.problem(answer)) - covered
        elif answer.operation in ("aggregate", "refine"):  # Rewriting an answer does not read the parts that it lacks.
            self._gaps[answer] = min(self._gaps.get(parent, 0) for parent in parents)
        return self._gaps.get(answer, 0)

    def _size(self, problem: Thought) -> int:
        if parts := self.parts.get(problem):
            return sum(map(self._size, parts))
        return int(problem not in self.not_needed)

    def _lost(self, answer: Thought, parents: list[Thought]) -> list[str]:
        """Return what a model's merge lacks of all that its parts held, or of what its rivals agreed on."""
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


def _stand_in(value: Any, findings: list[str]) -> Any:
    """Return what a role gets for a long input: its parts' answers if the type can hold them, and otherwise nothing."""
    if isinstance(value, str):
        return "\n".join(findings)
    if isinstance(value, list | tuple):
        return findings if all(isinstance(item, str) for item in value) else []
    return type(value)() if isinstance(value, set | dict) else None


def inherited_calls(parents: Sequence[Thought]) -> list[Action]:
    """Return the deferred calls of the answers that another is made from. Of rivals, only the first one's."""
    firsts = {parent if parent.problem is None else parent.problem: parent for parent in reversed(parents)}
    return [action for parent in reversed(firsts.values()) for action in parent.deferred]


def ranked(answers: Sequence[Thought]) -> list[Thought]:
    """Sort best first: those with no complaint, then by score, with the unscored last. Equals keep their order."""
    return sorted(answers, key=lambda answer: (bool(answer.complaint), answer.score is None, -(answer.score or 0)))
