"""The model's side of one tree search: puts the tree's questions to the roles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dspy_thoughts.lm.compact import as_lines
from dspy_thoughts.modules.door import NOT_SENT, Ask, Door, Reply
from dspy_thoughts.modules.judge import Judge
from dspy_thoughts.modules.voting import vote
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.tree import Proposal
from dspy_thoughts.signatures.tree import generator_inputs, value_inputs, vote_inputs

# How many of the latest critiques the generator sees.
LESSONS = 3


class TreeThinker:
    def __init__(self, program: Any, problem: Values, door: Door, graph: ThoughtGraph) -> None:
        self._program, self._problem, self._door, self._graph = program, problem, door, graph
        self._task, self._settings = program.rules, program.settings
        self._judge = Judge(door, program.evaluator, program.tuning.calibration)
        self._charged: set[int] = set()
        self._failure: Thought | None = None
        self._lessons: list[str] = []
        self.made_by: dict[Thought, Reply] = {}

    def propose(self, parents: Sequence[Thought]) -> list[list[Proposal]]:
        if parents and self._failure:
            self._learn_from(self._failure)
        samples = self._settings.branching if self._settings.generation == "sample" else 1
        asks = [
            Ask("generator", self._program.generator, self._inputs(parent), sample)
            for parent in parents
            for sample in range(samples)
        ]
        replies = self._door.ask(asks)
        for reply in replies:
            self._door.reject_empty(reply, {"steps": reply.outputs.get("steps") or reply.outputs.get("step")})
        each = iter(replies)
        return [[step for _ in range(samples) for step in proposals(next(each))] for _ in parents]

    def credit(self, thought: Thought, proposal: Proposal) -> None:
        if reply := proposal.call:
            self.made_by[thought] = reply
            # One reply may hold several steps. The first bears its cost.
            if id(reply) not in self._charged:
                self._charged.add(id(reply))
                reply.charge(thought)

    def value(self, rivals: Sequence[Thought]) -> None:
        if self._settings.evaluation == "vote":
            ballot = partial(vote_inputs, self._task, self._problem)
            vote(self._door, self._program.evaluator, rivals, self._settings.ballot_size, ballot)
        else:
            questions = [value_inputs(self._task, self._problem, self._graph[t.parents[0]], t) for t in rivals]
            self._judge.score(rivals, questions)

    def reflect(self, failure: Thought) -> None:
        # The critique is asked for with the next proposal, so that none is paid for and never read.
        self._failure = failure

    def threshold(self) -> float | None:
        # A share of votes says nothing about a thought's own chances.
        return None if self._settings.evaluation == "vote" or self._judge.stale else self._settings.threshold

    def check_budget(self) -> None:
        self._door.check_budget()

    def _inputs(self, parent: Thought) -> Values:
        lessons = "\n".join(self._lessons[-LESSONS:])
        return generator_inputs(self._task, self._problem, parent.state, self._settings, lessons)

    def _learn_from(self, failure: Thought) -> None:
        self._failure = None
        steps = [thought.text for thought in self._graph.lineage(failure)[1:]]
        steps += [f"{t.text} ({t.reason})" for t in self._graph.thoughts if t.parents == [failure.id] and t.reason]
        inputs = {**self._problem, "attempt": "\n".join(steps)}
        [reply] = self._door.ask([Ask("reflector", self._program.reflector, inputs)])
        reply.charge(failure)
        if not reply.fault and (critique := reply.outputs.get("critique")):
            failure.complaint = critique
            self._lessons.append(critique)


def proposals(reply: Reply) -> list[Proposal]:
    """The steps in a generator's reply. If it was cut off, the last is not to be trusted."""
    if reply.fault == NOT_SENT:
        return []
    texts = [
        str(text or "").strip()
        for text in as_lines(reply.outputs.get("steps") or []) or [reply.outputs.get("step", "")]
    ]
    faults = [None] * (len(texts) - 1) + [reply.fault]
    return [
        Proposal(text, fault or (None if text else "empty"), reply) for text, fault in zip(texts, faults, strict=True)
    ]
