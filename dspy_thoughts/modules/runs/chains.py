"""The `chains` strategy: whole chains of thought, cut into a tree, and a vote that stops once it is settled."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from dspy_thoughts.lm import continuing
from dspy_thoughts.modules.runs.answers import answer_step
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.asks import NOT_SENT, Ask, Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.judge import Judge
from dspy_thoughts.search.bounds import VALUED_STEPS
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.settings import LARGEST_SIZE
from dspy_thoughts.search.steps import StepByStep, Steps, agreed_steps, cut_into_steps
from dspy_thoughts.search.tasks import GraphTask, Values, checked_score, defines
from dspy_thoughts.search.tree import UNKNOWN
from dspy_thoughts.selection.votes import Group, Poll, votes_to_settle, weighted
from dspy_thoughts.signatures.tree import value_inputs

# How many long texts the evaluator chooses among.
FREE_TEXT_CHAINS = 3


class Chain(NamedTuple):
    reply: Reply
    texts: list[str]
    """The reasoning as it was written, cut into steps."""
    steps: list[Thought]
    leaf: Thought
    checked: float | None
    """The task's own score of the answer."""
    forked_at: Thought | None


class Fork(NamedTuple):
    promise: float
    prefix: Thought
    start: str
    """The reply up to the end of that step."""


class ChainRun:
    """One run. Evidence counts in this order: the task's checker, votes, and the evaluator if it is to be used."""

    def __init__(self, program: Any, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        self._program, self._settings, self._inputs = program, program.settings, inputs
        self._client, self._graph, self._poll = client, graph, Poll(program.task, inputs)
        self._checker = program.task if isinstance(program.task, GraphTask) else GraphTask()
        self._scores = self._settings.use_score and defines(self._checker, "score")
        self._root = graph.add("start", [], state=Steps())
        self._children: dict[tuple[Thought, str], Thought] = {}
        self._chains: list[Chain] = []
        self._fresh = self._continued = 0
        self._forked: set[Thought] = set()

    def search(self) -> Outcome:
        with suppress(OutOfBudget):
            while wanted := self._wanted():
                if not (self._settings.forks and self._in_doubt() and self._fork(wanted)):
                    self._sample(wanted)
                if self._in_doubt() and (self._trusts_evaluator or self._is_free_text()):
                    self._value([chain.leaf for chain in self._standing()])
        return self._outcome()

    def _wanted(self) -> int:
        """The fewest further chains that could settle the answer."""
        lead, left = self._settings.lead, self._settings.samples - self._fresh - self._continued
        if any(chain.checked == 1 for chain in self._chains):
            return 0
        if lead and self._is_free_text():
            left = min(left, FREE_TEXT_CHAINS - len(self._standing()))
        wanted = votes_to_settle(self._count(), lead, left)
        return min(wanted, 1) if lead and self._scores else wanted

    def _sample(self, count: int) -> None:
        first, self._fresh = self._fresh, self._fresh + count
        self._ask([(self._chain_ask(sample), None) for sample in range(first, self._fresh)])

    def _fork(self, wanted: int) -> bool:
        """Continue the most promising prefixes, if any. Each is worth a vote, and no chain is forked twice."""
        branching, left = self._settings.branching, self._settings.samples - self._fresh - self._continued
        if not (width := min(wanted, self._settings.beam_width or wanted, left // branching)):
            return False
        chains = [c for c in self._standing() if not c.forked_at and self._forked.isdisjoint(c.steps)]
        if self._trusts_evaluator:
            self._value([chain.steps[n] for chain in chains for n in _spread(len(chain.steps))])
        found = {fork.prefix: fork for fork in map(self._best_fork, chains) if fork}
        asks = []
        for fork in sorted(found.values(), key=lambda fork: -fork.promise)[:width]:
            self._forked.add(fork.prefix)
            for _ in range(branching):
                # Its number is beyond any fresh chain's, so the two never share a seed.
                ask = self._chain_ask(LARGEST_SIZE + self._continued, {continuing.OPTION: fork.start})
                asks.append((ask, fork.prefix))
                self._continued += 1
        self._ask(asks)
        return bool(asks)

    def _best_fork(self, chain: Chain) -> Fork | None:
        """After the last step before the value drops most or, with no values, before a rival chain disagrees."""
        if self._trusts_evaluator:
            valued = [(n, t.score) for n, t in enumerate([*chain.steps, chain.leaf], 1) if t.score is not None]
            drops = [(before - after, n, before) for (n, before), (_, after) in pairwise(valued) if after < before]
            _, depth, promise = max(drops, default=(0, 0, 0))
        else:
            rivals = {leaf for group in self._count() if chain.leaf not in group.answers for leaf in group.answers}
            agreed = [agreed_steps(chain.texts, str(rival.state)) for rival in rivals]
            promise = depth = max(agreed, default=0)
        if (depth := min(depth, len(chain.steps) - 1)) < 1:
            return None
        before, prefix, _ = chain.reply.text.partition("".join(chain.texts[:depth]))
        # A provider that is held to JSON cannot begin in the middle of it.
        return Fork(promise, chain.steps[depth - 1], before + prefix) if prefix and "{" not in before else None

    def _chain_ask(self, sample: int, config: Values | None = None) -> Ask:
        return Ask("generator", self._program.generator, self._inputs, sample, config or {})

    def _ask(self, asks: Sequence[tuple[Ask, Thought | None]]) -> None:
        for (_, prefix), reply in zip(asks, self._client.ask([ask for ask, _ in asks]), strict=True):
            if reply.fault != NOT_SENT:
                self._record(reply, prefix)
        self._client.ledger.check()

    def _record(self, reply: Reply, forked_at: Thought | None) -> None:
        outputs = self._client.answer_in(reply, self._program.signature)
        if reply.fault:
            at = forked_at or self._root
            reply.charge(self._graph.add("generate", [at], status="bad_reply", reason=reply.fault))
            return
        texts, path = cut_into_steps(str(reply.outputs.get("reasoning") or "")), [self._root]
        for text in map(str.strip, texts):
            path.append(self._children.get((path[-1], text)) or self._add(path[-1], text))
        twin = self._children.get((path[-1], last := answer_step(outputs)))
        reply.charge(leaf := self._add(path[-1], last))
        if twin and twin.outputs:
            leaf.status, leaf.same_as = "merged", twin.id
        leaf.outputs, leaf.complaint = outputs, self._checker.check(self._inputs, outputs)
        if self._scores:
            leaf.score = checked_score(self._checker, self._checker.score(self._inputs, outputs))
        self._chains.append(Chain(reply, texts, path[1:], leaf, leaf.score, forked_at))

    def _add(self, parent: Thought, text: str) -> Thought:
        child = self._graph.add("generate", [parent], text=text, state=StepByStep().step(parent.state, text))
        self._children.setdefault((parent, text), child)
        return child

    def _standing(self) -> list[Chain]:
        """The chains that the checker has nothing against, and scores no lower than any other."""
        clean = [c for c in self._chains if c.checked == 1 or not (c.checked == 0 or c.leaf.complaint)]
        top = max((chain.checked or 0 for chain in clean), default=0)
        return [chain for chain in clean if chain.checked == top or (chain.checked is None and top < 1)]

    def _count(self) -> list[Group]:
        """A fresh chain has one vote, and the forks of a prefix share one."""
        chains = self._standing()
        siblings = Counter(chain.forked_at for chain in chains)
        votes = {chain.leaf: 1 / siblings[chain.forked_at] if chain.forked_at else 1.0 for chain in chains}
        return self._poll.count(weighted(votes) if self._trusts_evaluator else votes)

    def _in_doubt(self) -> bool:
        return len(self._count()) > 1 and all(chain.checked != 1 for chain in self._chains)

    def _is_free_text(self) -> bool:
        return not self._scores and self._poll.is_free_text([chain.leaf for chain in self._standing()])

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._client, self._program.evaluator, self._program.tuning, unreadable=None)

    @cached_property
    def _trusts_evaluator(self) -> bool:
        """Not once its prompt or model is no longer the one that was measured."""
        return self._settings.use_evaluator and not self._judge.stale

    def _value(self, thoughts: list[Thought]) -> None:
        new = [thought for thought in dict.fromkeys(thoughts) if thought.score is None]
        self._judge.score(new, [value_inputs(StepByStep(), self._inputs, self._graph[t.parents[0]], t) for t in new])
        self._client.ledger.check()

    def _outcome(self) -> Outcome:
        if not self._chains:
            return Outcome({}, [], "", False, set(), [])
        groups, note, chains = self._count(), None, {chain.leaf: chain for chain in self._chains}
        winners = groups[0].answers if groups else [chain.leaf for chain in self._standing() or self._chains]
        if self._is_free_text() and self._in_doubt():
            winners, groups = [chain.leaf for chain in self._standing()], []
            valued = sum(leaf.score is not None for leaf in winners)
            choice = f"the evaluator chose among {valued}" if valued else "this is the first"
            note = f"long text has no majority, so {choice}"
        best = chains[max(winners, key=lambda leaf: UNKNOWN if leaf.score is None else leaf.score)]
        for leaf in chains:
            if leaf.status == "open" and leaf is not best.leaf and (note or leaf not in winners):
                leaf.status, leaf.reason = "pruned", "not the best" if note else "lost the vote"
        if solved := best.checked == 1:
            best.leaf.status = "solved"
        by_code = {"score" for chain in self._chains if chain.checked is not None}
        path, complaint = self._graph.lineage(best.leaf), None if solved else best.leaf.complaint
        return Outcome(
            best.leaf.outputs, path, "".join(best.texts), solved, by_code, best.reply.trace, complaint, groups, note
        )


def _spread(steps: int) -> range:
    """The places of the few steps that are valued, evenly spread over a chain."""
    stride = math.ceil(steps / VALUED_STEPS) or 1
    return range(stride - 1, steps - 1, stride)
