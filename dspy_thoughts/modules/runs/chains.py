"""The engine on whole chains, which a tree's `chains` and `ab_mcts` strategies work on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from random import Random
from typing import Any

from dspy_thoughts.lm import continuing
from dspy_thoughts.modules.context import TreeContext
from dspy_thoughts.modules.runs.agent import STEPS, run_agent
from dspy_thoughts.modules.runs.answer_run import AnswerRun, Job, sample_ask
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.asks import Ask, Reply, content_key
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.scoring.evidence import Evidence
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.settings import MAX_SIZE
from dspy_thoughts.search.steps import StepByStep, Steps, cut_into_steps
from dspy_thoughts.search.strategies.chains import Chain
from dspy_thoughts.search.tasks import GraphTask, Values, defines
from dspy_thoughts.search.tree import UNKNOWN, observe
from dspy_thoughts.selection.votes import Group, weighted
from dspy_thoughts.signatures.graph import show
from dspy_thoughts.signatures.tree import value_inputs


class ChainRun(AnswerRun):
    """One run, in which each answer is the leaf of its own chain of steps."""

    unreadable_score = None

    def __init__(
        self, program: TreeContext, rules: Any, inputs: Values, client: ModelClient, graph: ThoughtGraph
    ) -> None:
        checker = with_blocking_methods(program.task) if isinstance(program.task, GraphTask) else GraphTask()
        super().__init__(program, checker, inputs, client, graph)
        self._tree, self._rules, self._settings = program, rules, program.settings
        self.code_can_score = self._settings.use_score and defines(checker, "score")
        self._root = graph.add("start", [], state=rules.start(**inputs))
        self._children: dict[tuple[Thought, str], Thought] = {}
        self.chains: dict[Thought, Chain] = {}
        """By leaf."""
        self.prefixes: dict[Thought, str] = {}
        """The steps that chains were continued from, each with the reply up to its end."""

    def search(self) -> Outcome:
        with suppress(OutOfBudget):
            self._settings.search(self)
        return self._choose()

    def left(self) -> int:
        """Return how many more chains may be drawn. After a proof, none are."""
        return 0 if self._has_proof() else self._settings.samples - self._samples.total()

    def rng(self, seed: int) -> Random:
        return Random(content_key([seed, self._inputs]))

    def sample(self, count: int) -> list[Thought | None]:
        return self._work([Job("generate", self._root, [self._root], self._inputs)] * count)

    def sample_after(self, prefixes: Mapping[Thought, str], count: int) -> None:
        """Continue each prefix `count` times. Its chains share one vote."""
        self.prefixes |= prefixes
        self._work([Job("generate", self._root, [prefix], self._inputs) for prefix in prefixes for _ in range(count)])

    def refine(self, drafts: Sequence[Thought]) -> list[Thought | None]:
        return self._work([self._refine_job(self._root, draft, self._inputs) for draft in drafts])

    def is_refined(self, leaf: Thought) -> bool:
        return bool(self._samples["refine", (leaf,)])

    def rivals_of(self, leaf: Thought) -> list[Thought]:
        """Return the standing leaves with another answer."""
        return [rival for group in self._tally() if leaf not in group.answers for rival in group.answers]

    def votes_to_settle(self, lead: int | None, left: int) -> int:
        return self._samples_wanted(self._root, self._tally, lead, left)

    def _ask(self, job: Job) -> Ask:
        if start := self.prefixes.get(job.parents[0]):
            # A continuation's number is beyond any fresh chain's, so the two never share a seed.
            sample = MAX_SIZE + self._next_sample(job._replace(parents=[]))
            return replace(sample_ask(self._tree, job.inputs, sample), config={continuing.OPTION: start})
        ask = super()._ask(job)
        if self._tree.tools and job.operation == "generate":
            return replace(
                ask, module=partial(run_agent, self._tree, self._rules), config=self._tree.step_config(ask.lm)
            )
        return ask

    def _record(self, job: Job, reply: Reply, outputs: Values) -> Thought:
        [source] = job.parents
        draft = source if job.operation == "refine" else None
        texts, steps = _steps_of(reply)
        path = [draft or self._root]
        for text, state in steps:
            step = self._children.get((path[-1], text)) or self._add(path[-1], draft, text, state)
            step.evidence = step.evidence or Evidence.of(reply, text)
            path.append(step)
        twin = self._children.get((path[-1], answer_step(outputs)))
        leaf = self._add(path[-1], draft, answer_step(outputs))
        leaf.outputs, leaf.evidence = outputs, Evidence.of(reply)
        # A refiner rewrites the answer alone, and a module is run again.
        earlier = draft if draft and not self._tree.searches_a_module else leaf
        leaf.deferred = [*earlier.deferred, *reply.deferred]
        if twin and twin.outputs and twin.deferred == leaf.deferred:
            leaf.status, leaf.same_as = "merged", twin.id
        prefix = source if source in self.prefixes else None
        refinements = self.chains[draft].refinements + 1 if draft else 0
        self.chains[leaf] = Chain(reply.text, texts, path[1:], leaf, prefix, refinements)
        self._credit(leaf, job, reply)
        self._unchecked.append(leaf)
        return leaf

    def _add(self, parent: Thought, draft: Thought | None, text: str, state: Steps | None = None) -> Thought:
        """Add a step. One that follows the draft begins a refinement, and so starts afresh."""
        operation: Operation = "refine" if parent is draft else "generate"
        before = self._root.state if parent is draft else parent.state
        child = self.graph.add(operation, [parent], text=text, state=state or before.then(text))
        observe(self._rules, child)
        self._children.setdefault((parent, text), child)
        return child

    def _check(self) -> None:
        leaves = self._unchecked
        super()._check()
        self.score_by_code(leaves)

    def _question(self, answer: Thought) -> Values:
        return question_on(self._rules, self._inputs, self.graph, answer)

    def standing(self) -> list[Thought]:
        return self._eligible(list(self.chains))

    def _tally(self) -> list[Group]:
        """Count the votes. A fresh chain has one, and the continuations of a prefix share one."""
        prefixes = {leaf: self.chains[leaf].prefix for leaf in self.standing()}
        siblings = Counter(prefixes.values())
        votes = {leaf: 1 / siblings[prefix] if prefix else 1.0 for leaf, prefix in prefixes.items()}
        return self._count(self._root, weighted(votes) if self.trusts_evaluator else votes)

    def _has_proof(self) -> bool:
        return any(map(self._is_proved, self.chains))

    def in_doubt(self) -> bool:
        return len(self._tally()) > 1 and not self._has_proof()

    def is_free_text(self) -> bool:
        if self._records.can_merge(self._root):
            return False
        return not self.code_can_score and self._poll(self._root).is_free_text(self.standing())

    @cached_property
    def trusts_evaluator(self) -> bool:
        return self._settings.trusts_evaluator(lambda: self._judge.stale)

    def _merge_fields(self) -> Thought | None:
        """Return the record merged from the chains' fields, unless a whole answer is proved or a repair is better."""

        def add(leaves: list[Thought], outputs: Values) -> Thought:
            answer = self.graph.add("aggregate", leaves, outputs=outputs, text=answer_step(outputs))
            self._unchecked.append(answer)
            self._check()
            return answer

        if self._has_proof() or not self._records.can_merge(self._root):
            return None
        merged = self._records.merge(self._root, add)
        if not merged or (merged.complaint and self.standing()):
            return None
        self.by_code.add("merge")
        return merged

    def _choose(self) -> Outcome:
        if not self.chains:
            return Outcome()
        with suppress(OutOfBudget):
            if merged := self._merge_fields():
                return self._outcome(merged, "".join(next(iter(self.chains.values())).texts), [])
        groups, note = self._records.central_first(self._tally()), None
        winners = groups[0].answers if groups else self.standing() or list(self.chains)
        if self.is_free_text() and self.in_doubt():
            winners, groups = self.standing(), []
            valued = sum(leaf.score is not None for leaf in winners)
            choice = f"the evaluator chose among {valued}" if valued else "this is the first"
            note = f"long text has no majority, so {choice}"
        best = max(winners, key=lambda leaf: UNKNOWN if leaf.score is None else leaf.score)
        for leaf in self.chains:
            if leaf.status == "open" and leaf is not best and (note or leaf not in winners):
                why = "not the best" if note else "lost the vote"
                leaf.status, leaf.reason = "pruned", "failed its check" if leaf.complaint else why
        return self._outcome(best, "".join(self.chains[best].texts), groups)._replace(note=note)


def _steps_of(reply: Reply) -> tuple[list[str], list[tuple[str, Steps | None]]]:
    """Return a chain's working as it was written, and its steps. An agent's come with the states that they led to."""
    acted = reply.outputs.pop(STEPS, None)
    if acted is not None:
        return [f"{state.steps[-1]}\n" for _, state in acted], acted
    # A module of several calls shows what each but the last gave.
    calls = [{name: value for name, value in pred.items() if name != "logprobs" and value} for *_, pred in reply.trace]
    texts = [f"{show(call)}\n" for call in calls[:-1]] + cut_into_steps(str(reply.outputs.get("reasoning") or ""))
    return texts, [(text.strip(), None) for text in texts]


def answer_step(outputs: Values) -> str:
    """Write the outputs as the last step of a path."""
    final = {name: value for name, value in outputs.items() if name != "reasoning"} or outputs
    return "Answer: " + show(final).removeprefix(f"{next(iter(final))}: " if len(final) == 1 else "")


def question_on(rules: StepByStep, inputs: Values, graph: ThoughtGraph, thought: Thought) -> Values:
    """Return what the evaluator is asked. A refinement starts afresh, so its draft is no part of the work so far."""
    return value_inputs(rules, inputs, graph[0 if thought.operation == "refine" else thought.parents[0]], thought)
