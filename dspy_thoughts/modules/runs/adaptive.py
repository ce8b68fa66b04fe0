"""One run of an adaptive graph. Sibling graphs advance in step, so each layer is one concurrent batch."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from dspy_thoughts.lm.compact import as_lines
from dspy_thoughts.modules.context import AdaptiveContext
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.roles.judge import Judge
from dspy_thoughts.runtime.asks import NOT_SENT, UNSUPPORTED, Ask, Reply
from dspy_thoughts.runtime.client import LOGPROBS, ModelClient
from dspy_thoughts.search.budget import Cap, OutOfBudget
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.adaptive import WHOLE_PROBLEM, read_subquestion
from dspy_thoughts.signatures.graph import show
from dspy_thoughts.signatures.scales import uncertainty

_warn_once = cache(logging.getLogger(__name__).warning)


@dataclass(eq=False)
class Goal:
    """The whole problem, or a sub-question."""

    thought: Thought
    text: str
    findings: list[Thought] = field(default_factory=list)
    """The answers that it depends on, and then those to its own sub-questions."""
    answer: Thought | None = None
    draft: Thought | None = None
    """A low-confidence answer, used if no better one is found."""

    @property
    def parts(self) -> list[Thought]:
        """The answers to its own sub-questions."""
        return [finding for finding in self.findings if finding.id not in self.thought.parents]

    @property
    def needs_answer(self) -> bool:
        """Whether to ask for an answer. A draft is replaced only if sub-questions have been answered since."""
        return not self.answer and (not self.draft or bool(self.parts))


class AdaptiveRun:
    def __init__(self, program: AdaptiveContext, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        self._program, self._inputs, self._client, self._graph = program, inputs, client, graph
        self._settings = program.settings
        self._root = Goal(graph.add("start", [], inputs=inputs, text=show(inputs)), WHOLE_PROBLEM)
        self._asked = {_normalize(str(given)): self._root.thought for given in inputs.values()}
        self._judge = Judge(client, program)
        self._reserved: list[Goal] = []
        self._cut_by: Cap | None = None
        self._by_entropy = self._settings.difficulty == "entropy"
        self._traces: defaultdict[Thought, list[Any]] = defaultdict(list)

    def search(self) -> Outcome:
        answer = self._solve()
        if not answer:
            return Outcome()
        path = self._graph.lineage(answer)
        trace = [call for thought in path for call in self._traces[thought]]
        reasoning = "\n".join(thought.text for thought in path if thought.problem is not None)
        deferred = [action for thought in path for action in thought.deferred]
        return Outcome(answer.outputs, path, reasoning, trace=trace, deferred=deferred)

    def _solve(self) -> Thought | None:
        root = self._root
        self._client.ledger.keep_room = True
        with suppress(OutOfBudget):
            self._decompose(self._hard([root]), nesting=0)
        for goal in self._reserved:
            goal.thought.status, goal.thought.reason = "pruned", "the budget ran out"
        if root.needs_answer:
            root.answer = self._record(root, self._client.ask_last(self._ask(root)))
        self._client.ledger.cap = self._client.ledger.cap or self._cut_by
        return self._settle(root)

    def _decompose(self, goals: list[Goal], nesting: int) -> None:
        """Decompose each goal, layer by layer, until the planner gives no more sub-questions."""
        for _ in range(self._settings.max_layers):
            # Plan only if the budget also covers answering one sub-question.
            goals = self._affordable(goals, calls_each=2)
            replies = self._client.ask([self._plan(goal) for goal in goals])
            layers = {goal: self._layer(goal, reply) for goal, reply in zip(goals, replies, strict=True)}
            if not (nodes := [node for layer in layers.values() for node in layer]):
                return
            if nesting < self._settings.max_nesting:
                self._decompose(self._hard(nodes), nesting + 1)
            self._answer(nodes)
            for goal, layer in layers.items():
                goal.findings += [node.answer for node in layer if node.answer]
            self._client.ledger.check()
            goals = [goal for goal in goals if layers[goal]]

    def _layer(self, goal: Goal, reply: Reply) -> list[Goal]:
        """Return the new sub-questions in a planner's reply. If the reply was cut off, drop the last."""
        reply.charge(goal.thought)
        self._traces[goal.thought] += reply.trace
        lines = as_lines(reply.outputs.get("subquestions") or [])
        layer: list[Goal] = []
        for text, numbers in map(read_subquestion, lines[:-1] if reply.fault else lines):
            if not text:
                continue
            if len(layer) == self._settings.max_width or not self._affordable([goal], calls_each=1):
                break
            uses = [goal.findings[n - 1] for n in sorted(set(numbers)) if 1 <= n <= len(goal.findings)]
            thought = self._graph.add("split", [goal.thought, *uses], text=text)
            if (first := self._asked.setdefault(_normalize(text), thought)) is not thought:
                thought.status, thought.same_as = "merged", first.id
                continue
            layer.append(Goal(thought, text, uses))
            self._reserved.append(layer[-1])
        return layer

    def _hard(self, goals: list[Goal]) -> list[Goal]:
        """Return the goals above the threshold of difficulty. Each one's thought is scored by how easy it is."""
        if self._by_entropy:
            self._draft(self._affordable(goals, calls_each=1))
        if not self._by_entropy:
            calls_each = self._program.role("evaluator").max_calls(1) or 1
            asked = self._affordable([goal for goal in goals if not goal.answer], calls_each)
            self._judge.score([goal.thought for goal in asked], [{**self._inputs, "goal": goal.text} for goal in asked])
        return [goal for goal in goals if not goal.answer and self._is_hard(goal)]

    def _is_hard(self, goal: Goal) -> bool:
        return goal.thought.score is not None and 1 - goal.thought.score > self._settings.threshold

    def _draft(self, goals: list[Goal]) -> None:
        """Answer each goal directly, and accept the answers with low token entropy."""
        replies = self._client.ask([replace(self._ask(goal), config=LOGPROBS, tentative=True) for goal in goals])
        for goal, reply in zip(goals, replies, strict=True):
            goal.draft = self._record(goal, reply)
            if reply.logprobs:
                goal.thought.score = 1 - uncertainty(reply.logprobs) if goal.draft else 0.0
                goal.answer = None if self._is_hard(goal) else goal.draft
            elif self._by_entropy and reply.fault in (None, UNSUPPORTED):
                self._by_entropy = False
                _warn_once("The model gives no log-probabilities, so difficulty is judged by reflection.")

    def _answer(self, nodes: list[Goal]) -> None:
        """Answer each node with the call reserved for it. Retry a bad reply once."""
        self._reserved = [goal for goal in self._reserved if goal not in nodes]
        pending = [node for node in nodes if node.needs_answer]
        for sample in range(2):
            replies = self._client.ask([self._ask(node, sample) for node in pending])
            for node, reply in zip(pending, replies, strict=True):
                node.answer = self._record(node, reply)
            pending = [] if sample else self._affordable([n for n in pending if not (n.answer or n.draft)], 1)
        for node in nodes:
            if not self._settle(node):
                node.thought.status, node.thought.reason = "pruned", "no answer could be had"

    def _settle(self, goal: Goal) -> Thought | None:
        goal.answer = goal.answer or goal.draft
        if goal.draft and goal.draft is not goal.answer:
            goal.draft.status, goal.draft.reason = "pruned", "too unsure"
        return goal.answer

    def _affordable(self, goals: list[Goal], calls_each: int) -> list[Goal]:
        """Return as many goals as the budget allows, after reserving a call for each unanswered sub-question."""
        room, cap = self._client.ledger.room()
        spare = max(0, room - sum(not goal.answer for goal in self._reserved))
        if len(goals) * calls_each <= spare:
            return goals
        self._cut_by = cap
        return goals[: int(spare // calls_each)]

    def _plan(self, goal: Goal) -> Ask:
        inputs = {**self._context(goal), "goal": goal.text, "at_most": self._settings.max_width}
        return Ask("planner", self._program.planner, inputs)

    def _ask(self, goal: Goal, sample: int = 0) -> Ask:
        if goal is self._root:
            return Ask("answerer", self._program.answerer, self._context(goal), sample)
        return Ask("generator", self._program.generator, {**self._context(goal), "goal": goal.text}, sample)

    def _context(self, goal: Goal) -> Values:
        return {**self._inputs, "findings": [" ".join(finding.text.split()) for finding in goal.findings]}

    def _record(self, goal: Goal, reply: Reply) -> Thought | None:
        if reply.fault in (NOT_SENT, UNSUPPORTED):
            reply.charge(goal.thought)
            return None
        signature = self._program.signature if goal is self._root else self._program.roles()["generator"]
        outputs = self._client.answer_in(reply, signature)
        answer = self._graph.add("aggregate" if goal.parts else "generate", [goal.thought, *goal.parts])
        reply.charge(answer)
        if reply.fault:
            answer.status, answer.reason = "bad_reply", reply.fault
            return None
        answer.outputs, answer.problem, answer.deferred = outputs, goal.thought.id, reply.deferred
        if goal is self._root:
            answer.text = str(reply.outputs.get("reasoning") or show(outputs))
        else:
            answer.text = f"{goal.text} {outputs['finding']}"
        self._traces[answer] += reply.trace
        return answer


def _normalize(question: str) -> str:
    return " ".join(question.casefold().split()).rstrip("?. ")
