"""Graph of Thoughts (Besta et al., 2024)."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Self

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.field_split import check_field, collects, rules_for
from dspy_thoughts.modules.runs.answers import ranked
from dspy_thoughts.modules.runs.fitting import truncated
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.split import SplitRun
from dspy_thoughts.modules.tunable import TEMPERATURES, Axes, Labelling
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.search.bounds import valuing_calls
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.chunks import cut
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.settings import GraphSettings
from dspy_thoughts.search.tasks import GraphTask, Task, Values, defines
from dspy_thoughts.signatures import graph as roles
from dspy_thoughts.signatures.derive import Signature

# The defaults with `split`: one call for each chunk, and no refining.
MAP_AND_REDUCE = {"samples": 1, "rounds": 0, "reasoning": False, "parts": 8, "keep": 4}
CHUNK_SIZES = [None, 4000, 1500]


class GraphOfThoughts(SearchModule[GraphSettings]):
    """Answer a problem in parts, or several times over, and merge and refine the answers.

    It takes a signature, in the place of `dspy.ChainOfThought`, or a `GraphTask`. Its roles are `generator`,
    `evaluator`, `aggregator` and `refiner`. With `split="FIELD"` it reads a long text or list in chunks. For a graph of
    another shape, override `plan`.

    Example:
        got = GraphOfThoughts("contract -> obligations: list[str]", split="contract")
        print(got(contract="The tenant pays the rent monthly. The landlord mends the roof.").obligations)
    """

    settings_type = GraphSettings
    task_type: ClassVar[type[Task] | None] = GraphTask
    role_names: ClassVar[tuple[str, ...]] = ("generator", "evaluator", "aggregator", "refiner")

    def plan(self, run: GraphRun) -> list[Thought]:
        """Split to the leaves, answer them, and merge upward. Returns answers to `run.root`."""
        if isinstance(run, SplitRun):
            return run.solve()
        levels = [[run.root]]
        while len(levels) <= self.settings.max_depth and (parts := run.split(levels[-1])):
            levels.append(parts)
        whole = self._by_branch(run, run.root) if levels[1:] and run.may_branch() else self._by_level(run, levels)
        run.score_by_code(whole)
        return run.keep_best(whole, 1)

    def _by_branch(self, run: GraphRun, problem: Thought) -> list[Thought]:
        """Each merge starts as soon as its own parts are answered."""
        if not run.parts(problem):
            return self.improve(run, run.generate([problem]))
        answered = run.branches(partial(self._by_branch, run), run.parts(problem))
        return self._merged(run, [answer for answers in answered for answer in answers], [problem])

    def _by_level(self, run: GraphRun, levels: list[list[Thought]]) -> list[Thought]:
        """In a fixed order, so that a cap always falls in the same place."""
        leaves = [problem for level in levels for problem in level if not run.parts(problem)]
        best = self.improve(run, run.generate(leaves))
        for level in reversed(levels[:-1]):
            best += self._merged(run, best, [problem for problem in level if run.parts(problem)])
        return [answer for answer in best if answer.problem == run.root.id]

    def _merged(self, run: GraphRun, answers: list[Thought], wholes: list[Thought]) -> list[Thought]:
        merged = run.aggregate(answers, into=wholes)
        return merged if run.merges_by_code else self.improve(run, merged)

    def improve(self, run: GraphRun, answers: list[Thought]) -> list[Thought]:
        """Keep the best answers to each problem, and work on them until one is good enough or the rounds are up."""
        by = self.settings.aggregation
        best = run.keep_best(answers) if by == "merge" else run.aggregate(answers, by=by)
        for _ in range(self.settings.rounds):
            if not (weak := run.unfinished(best)):
                break
            good = [answer for answer in best if answer not in set(weak)]
            if not run.parts(run.root):
                weak = run.keep_best(weak + run.aggregate(weak, samples=1))
            best = good + run.refine(weak)
        return best

    @property
    def rules(self) -> GraphTask:
        if self.settings.split:
            return rules_for(self.signature)
        return with_blocking_methods(self.task) if isinstance(self.task, GraphTask) else GraphTask()

    @property
    def takes_models(self) -> bool:
        return True

    def with_implied(self, given: Mapping[str, Any], is_new: bool) -> Values:
        for setting in ("split", "truncate"):
            if given.get(setting):
                check_field(self.signature, setting, given[setting])
        if given.get("split") and (is_new or not self.settings.split):
            if not self.task_type or isinstance(self.task, GraphTask):
                raise ValueError("split= goes with GraphOfThoughts on a signature. A GraphTask has its own `split`.")
            return {**MAP_AND_REDUCE, **given}
        # A task's parts are small enough to answer outright. A whole problem deserves a chain of thought.
        return {"reasoning": not isinstance(self.task, GraphTask), **given} if is_new else dict(given)

    def role_signatures(self) -> dict[str, Signature]:
        user: Any = self.signature
        reasoning, field = self.settings.reasoning, self.settings.split
        makers = {
            "generator": lambda: (
                roles.chunk_signature(user, reasoning, field) if field else roles.generate_signature(user, reasoning)
            ),
            "evaluator": lambda: roles.score_signature(user),
            "aggregator": lambda: roles.aggregate_signature(user, reasoning, field),
            "refiner": lambda: roles.refine_signature(user, reasoning),
        }
        return {name: makers[name]() for name in self.role_names if not (name == "refiner" and self.searches_a_module)}

    def suits(self, task: Task) -> bool:
        return super().suits(task) and "strategy" not in task.settings

    @property
    def labelling(self) -> Labelling:
        return "chunks" if self.settings.split else "parts"

    def has_job(self, role: str) -> bool:
        if not self.settings.split:
            return True
        jobs = {"evaluator": not collects(self.signature, self.settings), "refiner": False}
        return jobs.get(role, True)

    @property
    def has_oracle(self) -> bool:
        return defines(self.rules, "oracle")

    def tuning_space(self) -> Axes:
        if self.settings.split:
            ranking: Axes = {} if collects(self.signature, self.settings) else {"keep": [1, 2, 4]}
            joining: Axes = {"use_merge": [True, False]} if defines(self.rules, "merge") else {}
            return {"chunk_size": CHUNK_SIZES, **ranking, **joining, "parts": [4, 8, 16]}
        parts = {"parts": [2, 4]} if defines(self.task, "split") else {}
        work: Axes = {"samples": [1, 2, 3], "keep": [1, 2], "rounds": [0, 1, 2], "threshold": [0.5, 0.9]}
        return {**parts, **work, "temperature": TEMPERATURES} if self.task_type else {}

    def single_path(self) -> Self:
        return self.replace(samples=1, keep=self.settings.keep if self.settings.split else 1, rounds=0)

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        if self.settings.split:  # Labels come from the final answer, so no call is spent on ranking.
            is_merging = role == "aggregator"
            keep = max(2, self.settings.keep) if is_merging else 1
            return self.replace(samples=1, rounds=0, scoring="random", keep=keep, use_merge=not is_merging)
        if role == "generator" and by_oracle:
            return self.replace(calls=0)  # Splitting takes no model.
        if role in ("generator", "answerer", "aggregator"):
            return super().for_labelling(role, by_oracle)
        # The study may turn these up, so the evaluator has to have seen rivals, and the refiner drafts.
        return self.replace(samples=max(2, self.settings.samples), rounds=max(1, self.settings.rounds))

    def pruning(self) -> tuple[int | None, float | None]:
        return self.settings.keep, None

    def typical_calls(self, inputs: Values, share: float) -> float:
        if field := self.settings.split:
            chunks = len(cut(inputs[field], self.settings.chunk_size)) if inputs else self.settings.parts
            ranking = 0 if collects(self.signature, self.settings) else chunks * share
            return chunks * self.settings.samples + ranking + math.ceil(chunks / self.settings.parts)
        return super().typical_calls(inputs, share if self.settings.rounds else 1)

    def most_calls(self, inputs: Values) -> int | None:
        built_in = all(method.__module__.startswith("dspy_thoughts.") for method in (self.plan, self.improve))
        # Any chunk may be refused, and split again.
        return self._planned_calls(inputs) if built_in and not (self.settings.split or self.settings.truncate) else None

    def _planned_calls(self, inputs: Values) -> int | None:
        settings = self.settings
        if defines(self.rules, "split") and not inputs:
            return None
        leaves, wholes = self._count_problems(inputs, settings.max_depth)
        problems = leaves if settings.use_merge and defines(self.rules, "merge") else leaves + wholes
        each_round = settings.keep + (not wholes)  # Rivals for a whole problem are merged before they are refined.
        answers = problems * (settings.samples + settings.rounds * each_round)
        return answers + valuing_calls(settings, answers if answers > problems else 0)

    def _count_problems(self, inputs: Values, depth: int) -> tuple[int, int]:
        """Return the number of leaves, and of merges."""
        pieces = self.rules.split(inputs, self.settings.parts) if depth else []
        counts = [self._count_problems(piece, depth - 1) for piece in pieces] if len(pieces) > 1 else []
        if not counts:
            return 1, 0
        merges, left = 0, len(counts)
        while left > 1:
            left = math.ceil(left / self.settings.parts)
            merges += left
        return sum(leaves for leaves, _ in counts), merges + sum(below for _, below in counts)

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        if self.settings.truncate:
            inputs = truncated(self, inputs, client)
        run = (SplitRun if self.settings.split else GraphRun)(self, inputs, client, graph)
        try:
            answers = self.plan(run)
        except OutOfBudget:
            best = run.best_so_far()
        else:
            if not isinstance(answers, list) or any(answer.problem != run.root.id for answer in answers):
                raise ValueError(f"{type(self).__name__}.plan must return a list of answers to run.root.")
            with suppress(OutOfBudget):
                run.keep_best(answers, 1)
            best = next(iter(ranked(answers)), None)
        proved, made_by, votes = best in run.proved, list(run.made_by.items()), run.votes_for(best)
        run.put_in_order()
        if best is None:
            return Outcome({}, [], "", False, run.by_code, [])
        if proved:
            best.status = "solved"
        path, replies = graph.lineage(best), dict(made_by)
        trace = [call for thought in path if thought in replies for call in replies[thought].trace]
        reasoning = "\n".join(thought.text for thought in path if thought.problem is not None)
        complaint = None if proved else best.complaint
        outcome = Outcome(best.outputs, path, reasoning, proved, run.by_code, trace, complaint, votes)
        return outcome._replace(reply=replies.get(best), deferred=best.deferred)
