"""The strategies on whole answers. `chains` is a vote that stops once it is settled, and `ab_mcts` refines as well."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from random import Random
from typing import Any

from dspy_thoughts.lm import continuing
from dspy_thoughts.modules.context import TreeContext
from dspy_thoughts.modules.runs import forks
from dspy_thoughts.modules.runs.agent import follow_one_path
from dspy_thoughts.modules.runs.answers import answer_step, working_in
from dspy_thoughts.modules.runs.forks import Chain, Fork
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.asks import NOT_SENT, Ask, Reply, content_key
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.scoring.evidence import Evidence
from dspy_thoughts.scoring.judge import Judge
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.settings import MAX_SIZE
from dspy_thoughts.search.steps import StepByStep, Steps
from dspy_thoughts.search.strategies import AdaptiveBranching
from dspy_thoughts.search.strategies.ab_mcts import ab_mcts
from dspy_thoughts.search.tasks import GraphTask, Values, call_each, checked_score, defines
from dspy_thoughts.search.tree import UNKNOWN, observe
from dspy_thoughts.selection.votes import Group, Poll, votes_to_settle, weighted
from dspy_thoughts.signatures.tree import value_inputs

# How many long texts the evaluator chooses among.
FREE_TEXT_CHAINS = 3


class ChainRun:
    """One run. Evidence counts in this order: the task's checker, votes, and the evaluator if it is to be used."""

    def __init__(
        self, program: TreeContext, rules: Any, inputs: Values, client: ModelClient, graph: ThoughtGraph
    ) -> None:
        self._program, self._rules, self._settings, self._inputs = program, rules, program.settings, inputs
        self._client, self._graph, self._poll = client, graph, Poll(program.task, inputs)
        self._is_adaptive = isinstance(program.settings, AdaptiveBranching)
        self._checker = with_blocking_methods(program.task) if isinstance(program.task, GraphTask) else GraphTask()
        self._scores = self._settings.use_score and defines(self._checker, "score")
        self._root = graph.add("start", [], state=rules.start(**inputs))
        self._children: dict[tuple[Thought, str], Thought] = {}
        self._chains: list[Chain] = []
        self._checked: dict[Thought, float] = {}
        """The task's own scores."""
        self._drawn: Counter[Thought | str] = Counter()
        """How many were asked for: fresh chains, forks, and the refinements of each answer."""
        self._refinements: dict[Thought, int] = {}
        """How many times over an answer is a refinement."""
        self._forked: set[Thought] = set()

    def search(self) -> Outcome:
        with suppress(OutOfBudget):
            self._ab_mcts() if self._is_adaptive else self._vote()
        return self._outcome()

    def _vote(self) -> None:
        while wanted := self._wanted():
            if drafts := self._to_repair()[:wanted]:
                self._refine(drafts)
            elif not (self._settings.forks and self._in_doubt() and self._fork(wanted)):
                self._sample(wanted)
            if self._in_doubt() and (self._trusts_evaluator or self._is_free_text()):
                self._value([chain.leaf for chain in self._standing()])

    def _ab_mcts(self) -> None:
        def extend(draft: Thought | None) -> tuple[Thought | None, float]:
            leaves = self._refine([draft]) if draft else self._sample(1)
            self._value([leaf for leaf in leaves if not leaf.complaint])
            return (leaves[0], leaves[0].score or 0.0) if leaves else (None, 0.0)

        turns = ab_mcts(extend, Random(content_key([self._settings.seed, self._inputs])))
        while self._left():
            next(turns)

    def _left(self) -> int:
        return 0 if 1 in self._checked.values() else self._settings.samples - self._drawn.total()

    def _wanted(self) -> int:
        """The fewest further chains that could settle the answer."""
        lead, left = self._settings.lead, self._left()
        if lead and self._is_free_text():
            left = min(left, FREE_TEXT_CHAINS - len(self._standing()))
        wanted = votes_to_settle(self._count(), lead, left)
        return min(wanted, 1) if lead and self._scores else wanted

    def _to_repair(self) -> list[Thought]:
        """The answers with a complaint that have not been refined, and that have rounds left."""
        leaves = [chain.leaf for chain in self._chains if chain.leaf.complaint and not self._drawn[chain.leaf]]
        return [leaf for leaf in leaves if self._refinements[leaf] < (self._settings.rounds or 0)]

    def _sample(self, count: int) -> list[Thought]:
        asks = [self._program.sample_ask(self._inputs, self._draw("fresh")) for _ in range(count)]
        if self._program.tools:
            path = partial(follow_one_path, self._program, self._rules)
            asks = [replace(ask, module=path, config=self._program.step_config(ask.lm)) for ask in asks]
        return self._ask("generate", asks, [None] * count)

    def _refine(self, drafts: list[Thought]) -> list[Thought]:
        asks = [self._program.refine_ask(self._inputs, draft, self._draw(draft)) for draft in drafts]
        return self._ask("refine", asks, drafts)

    def _fork(self, wanted: int) -> bool:
        """Continue the most promising prefixes, if any. Each is worth a vote, and no chain is forked twice."""
        branching = self._settings.branching
        if not (width := min(wanted, self._settings.beam_width or wanted, self._left() // branching)):
            return False
        chains = [c for c in self._standing() if not c.forked_at and self._forked.isdisjoint(c.steps)]
        if self._trusts_evaluator:
            self._value([step for chain in chains for step in forks.steps_to_value(chain)])
        found = {fork.prefix: fork for fork in map(self._best_fork, chains) if fork}
        best = sorted(found.values(), key=lambda fork: -fork.promise)[:width]
        self._forked.update(fork.prefix for fork in best)
        each = [fork for fork in best for _ in range(branching)]
        # A fork's number is beyond any fresh chain's, so the two never share a seed.
        asks = [self._program.sample_ask(self._inputs, MAX_SIZE + self._draw("fork")) for _ in each]
        asks = [replace(ask, config={continuing.OPTION: fork.start}) for ask, fork in zip(asks, each, strict=True)]
        self._ask("generate", asks, [fork.prefix for fork in each])
        return bool(each)

    def _best_fork(self, chain: Chain) -> Fork | None:
        if self._trusts_evaluator:
            return forks.before_the_drop(chain)
        rivals = [leaf for group in self._count() if chain.leaf not in group.answers for leaf in group.answers]
        return forks.before_the_disagreement(chain, rivals)

    def _draw(self, kind: Thought | str) -> int:
        self._drawn[kind] += 1
        return self._drawn[kind] - 1

    def _ask(self, operation: Operation, asks: Sequence[Ask], sources: Sequence[Thought | None]) -> list[Thought]:
        """Returns the new answers, checked. A source is the draft that is refined, or the prefix that is forked."""
        pairs = zip(self._client.ask(asks), sources, strict=True)
        found = [self._record(operation, reply, source) for reply, source in pairs if reply.fault != NOT_SENT]
        self._check(leaves := list(filter(None, found)))
        self._client.ledger.check()
        return leaves

    def _record(self, operation: Operation, reply: Reply, source: Thought | None) -> Thought | None:
        outputs = self._client.answer_in(reply, self._program.signature)
        if reply.fault:
            reply.charge(self._graph.add(operation, [source or self._root], status="bad_reply", reason=reply.fault))
            return None
        draft, forked_at = (source, None) if operation == "refine" else (None, source)
        path, acted = [draft or self._root], reply.outputs.pop("_steps", None)
        texts = working_in(reply) if acted is None else [f"{state.steps[-1]}\n" for _, state in acted]
        for text, state in [(text.strip(), None) for text in texts] if acted is None else acted:
            known = self._children.get((path[-1], text))
            path.append(known or self._add("generate" if path[1:] else operation, path[-1], text, state))
            path[-1].evidence = path[-1].evidence or Evidence.of(reply, text)
        twin = self._children.get((path[-1], last := answer_step(outputs)))
        reply.charge(leaf := self._add("generate" if path[1:] else operation, path[-1], last))
        leaf.evidence = Evidence.of(reply)
        # A refiner rewrites the answer alone, and a module is run again.
        is_rewritten = draft and not self._program.searches_a_module
        leaf.deferred = [*(draft.deferred if draft and is_rewritten else leaf.deferred), *reply.deferred]
        if twin and twin.outputs and twin.deferred == leaf.deferred:
            leaf.status, leaf.same_as = "merged", twin.id
        leaf.outputs, self._refinements[leaf] = outputs, self._refinements[draft] + 1 if draft else 0
        self._chains.append(Chain(reply, texts, path[1:], leaf, forked_at))
        return leaf

    def _add(self, operation: Operation, parent: Thought, text: str, state: Steps | None = None) -> Thought:
        before = self._root.state if operation == "refine" else parent.state
        child = self._graph.add(operation, [parent], text=text, state=state or before.then(text))
        observe(self._rules, child)
        self._children.setdefault((parent, text), child)
        return child

    def _check(self, leaves: list[Thought]) -> None:
        calls = [(self._inputs, leaf.outputs) for leaf in leaves]
        for leaf, complaint in zip(leaves, call_each(self._checker.check, calls), strict=True):
            leaf.complaint = complaint
        for leaf, score in zip(leaves, call_each(self._checker.score, calls) if self._scores else (), strict=False):
            if score is not None:
                leaf.score = self._checked[leaf] = checked_score(self._checker, score) or 0.0

    def _standing(self) -> list[Chain]:
        """The chains that the checker has nothing against, and scores no lower than any other."""
        scores = [(chain, self._checked.get(chain.leaf)) for chain in self._chains]
        clean = [(chain, score) for chain, score in scores if score == 1 or not (score == 0 or chain.leaf.complaint)]
        top = max((score or 0 for _, score in clean), default=0)
        return [chain for chain, score in clean if score == top or (score is None and top < 1)]

    def _count(self) -> list[Group]:
        """A fresh chain has one vote, and the forks of a prefix share one."""
        chains = self._standing()
        siblings = Counter(chain.forked_at for chain in chains)
        votes = {chain.leaf: 1 / siblings[chain.forked_at] if chain.forked_at else 1.0 for chain in chains}
        return self._poll.count(weighted(votes) if self._trusts_evaluator else votes)

    def _in_doubt(self) -> bool:
        return len(self._count()) > 1 and 1 not in self._checked.values()

    def _is_free_text(self) -> bool:
        return not self._scores and self._poll.is_free_text([chain.leaf for chain in self._standing()])

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._client, self._program, unreadable=None)

    @cached_property
    def _trusts_evaluator(self) -> bool:
        """Not once its prompt or model is no longer the one that was measured. AB-MCTS has to go by it."""
        return self._is_adaptive or (self._settings.use_evaluator and not self._judge.stale)

    def _value(self, thoughts: list[Thought]) -> None:
        new = [thought for thought in dict.fromkeys(thoughts) if thought.score is None]
        self._judge.score(new, [question_on(self._rules, self._inputs, self._graph, thought) for thought in new])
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
                why = "failed its check" if leaf.complaint else "not the best" if note else "lost the vote"
                leaf.status, leaf.reason = "pruned", why
        if solved := self._checked.get(best.leaf) == 1:
            best.leaf.status = "solved"
        path, complaint = self._graph.lineage(best.leaf), None if solved else best.leaf.complaint
        trace = [call for thought in path if thought in chains for call in chains[thought].reply.trace]
        by_code = {"score"} if self._checked else set()
        found = Outcome(best.leaf.outputs, path, "".join(best.texts), solved, by_code, trace, complaint, groups, note)
        return found._replace(reply=best.reply, deferred=best.leaf.deferred)


def question_on(rules: StepByStep, inputs: Values, graph: ThoughtGraph, thought: Thought) -> Values:
    """What the evaluator is asked. A refinement starts afresh, so its draft is no part of the work so far."""
    return value_inputs(rules, inputs, graph[0 if thought.operation == "refine" else thought.parents[0]], thought)
