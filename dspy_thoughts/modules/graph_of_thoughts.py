"""Graph of Thoughts (Besta et al., 2024)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.field_split import collects, rules_for
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.modules.runs.split import SplitRun
from dspy_thoughts.modules.tunable import Labelling
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.chunks import cut
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.settings import TEMPERATURES, Axes, GraphSettings
from dspy_thoughts.search.tasks import GraphTask, Task, Values, defines

# The defaults with `split`: one call for each chunk, and no refining.
MAP_AND_REDUCE = {"samples": 1, "rounds": 0, "reasoning": False, "parts": 8, "keep": 4}
CHUNK_SIZES = [None, 4000, 1500]


class GraphOfThoughts(AnswerSearch[GraphSettings]):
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
        level = [run.root]
        for _ in range(self.settings.max_depth):
            level = run.split(level)
        answers = self._solve(run, [run.root])
        run.score_by_code(answers)
        return run.keep_best(answers, 1)

    def _solve(self, run: GraphRun, problems: list[Thought]) -> list[Thought]:
        """Answer the leaves among the problems, and merge the others from the answers to their parts."""
        leaves = [problem for problem in problems if not run.parts(problem)]
        wholes = [problem for problem in problems if run.parts(problem)]
        answers = run.improve(run.generate(leaves)) if leaves else []
        if not wholes:
            return answers
        parts = [part for whole in wholes for part in run.parts(whole)]
        merged = run.aggregate(run.in_parallel(partial(self._solve, run), parts), into=wholes)
        return answers + (merged if run.merges_by_code else run.improve(merged))

    @property
    def rules(self) -> GraphTask:
        return rules_for(self.signature) if self.settings.split else super().rules

    def initial_settings(self, given: Mapping[str, Any]) -> Values:
        # A task's parts are small enough to answer outright. A whole problem deserves a chain of thought.
        defaults = {"reasoning": not isinstance(self.task, GraphTask)}
        values = super().initial_settings(given)
        return (self._split_defaults() if values.get("split") else defaults) | values

    def changed_settings(self, changes: Mapping[str, Any]) -> Values:
        is_newly_split = changes.get("split") and not self.settings.split
        return super().changed_settings({**self._split_defaults(), **changes} if is_newly_split else changes)

    def _split_defaults(self) -> Values:
        if isinstance(self.task, GraphTask):
            raise ValueError("split= goes with a signature. A GraphTask has its own `split`.")
        return MAP_AND_REDUCE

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

    def tuning_space(self) -> Axes:
        if self.settings.split:
            ranking: Axes = {} if collects(self.signature, self.settings) else {"keep": [1, 2, 4]}
            joining: Axes = {"use_merge": [True, False]} if defines(self.rules, "merge") else {}
            return {"chunk_size": CHUNK_SIZES, **ranking, **joining, "parts": [4, 8, 16]}
        parts = {"parts": [2, 4]} if defines(self.task, "split") else {}
        work: Axes = {"samples": [1, 2, 3], "keep": [1, 2], "rounds": [0, 1, 2], "threshold": [0.5, 0.9]}
        return {**parts, **work, "temperature": TEMPERATURES}

    def first_trials(self, axes: Axes, fewer_demos: Axes) -> list[Axes]:
        if not self.settings.split:
            return super().first_trials(axes, fewer_demos)
        return [{"keep": [1], "use_merge": [False]}, {"keep": [2]}, fewer_demos, {"chunk_size": axes["chunk_size"][1:]}]

    def single_path(self) -> Self:
        return self.replace(samples=1, keep=self.settings.keep if self.settings.split else 1, rounds=0)

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        if self.settings.split:  # Labels come from the final answer, so no call is spent on ranking.
            is_merging = role == "aggregator"
            keep = max(2, self.settings.keep) if is_merging else 1
            return self.replace(samples=1, rounds=0, scoring="random", keep=keep, use_merge=not is_merging)
        return super().for_labelling(role, by_oracle)

    def typical_calls(self, inputs: Values, share: float) -> float:
        if field := self.settings.split:
            chunks = len(cut(inputs[field], self.settings.chunk_size)) if inputs else self.settings.parts
            ranking = 0 if collects(self.signature, self.settings) else chunks * share
            return chunks * self.settings.samples + ranking + math.ceil(chunks / self.settings.parts)
        return super().typical_calls(inputs, share if self.settings.rounds else 1)

    def _planned_calls(self, inputs: Values) -> int | None:
        settings = self.settings
        if defines(self.rules, "split") and not inputs:
            return None
        leaves, wholes = self._count_problems(inputs, settings.max_depth)
        problems = leaves if self.merger.merges_by_code else leaves + wholes
        each_round = settings.keep + (not wholes)  # Rivals for a whole problem are merged before they are refined.
        answers = problems * (settings.samples + settings.rounds * each_round)
        return answers + self.scoring_calls(answers if answers > problems else 0)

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

    def _new_run(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> GraphRun:
        return (SplitRun if self.settings.split else GraphRun)(self, inputs, client, graph)
