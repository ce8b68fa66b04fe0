"""Graph of Thoughts (Besta et al., 2024)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import dspy

from dspy_thoughts.documents.annotations import is_a, is_collection, is_single_value
from dspy_thoughts.documents.document import Document
from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.base import DEFAULT_BUDGET
from dspy_thoughts.modules.field_split import FieldSplit, merge_mode
from dspy_thoughts.modules.migrations import upgrade_split
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.modules.runs.split import SplitRun
from dspy_thoughts.modules.tunable import Labelling
from dspy_thoughts.roles.base import Role
from dspy_thoughts.roles.chunk_aggregator import ChunkAggregator
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.settings import TEMPERATURES, Axes, GraphSettings
from dspy_thoughts.search.tasks import GraphTask, Task, Values, defines
from dspy_thoughts.signatures.chunks import chunk_roles, output_types
from dspy_thoughts.signatures.derive import Signature

# The defaults with `split`: one call for each chunk, no refining, and no value dropped.
MAP_AND_REDUCE = {"samples": 1, "rounds": 0, "reasoning": False, "parts": 8, "keep": None, "threshold": 0.9}
# Keeping a value raises F1 if its probability is above half of that F1 (Lipton et al., 2014).
F1_THRESHOLD = 0.35
CHUNK_SIZES = [None, 4000, 1500]
MIN_SCORE = "aggregator.min_score"


class GraphOfThoughts(AnswerSearch[GraphSettings]):
    """Answer a problem in parts, or several times over, and merge and refine the answers.

    It takes a signature, in the place of `dspy.ChainOfThought`, or a `GraphTask`. Its roles are `generator`,
    `evaluator`, `aggregator` and `refiner`. With `split="FIELD"` it reads a long text or list in chunks, and `merge`
    may give an output its rule. For a graph of another shape, override `plan`.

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
            return run.solve(must_fit_cap=self.budget.calls == DEFAULT_BUDGET.calls)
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
        return FieldSplit() if self.settings.split else super().rules

    def initial_settings(self, given: Mapping[str, Any]) -> Values:
        # A task's parts are small enough to answer outright. A whole problem deserves a chain of thought.
        defaults = {"reasoning": not isinstance(self.task, GraphTask)}
        values = super().initial_settings(_without_merge(given))
        return (self._split_defaults() if values.get("split") else defaults) | values

    def changed_settings(self, changes: Mapping[str, Any]) -> Values:
        changes = _without_merge(changes)
        is_newly_split = changes.get("split") and not self.settings.split
        return super().changed_settings({**self._split_defaults(), **changes} if is_newly_split else changes)

    def _split_defaults(self) -> Values:
        if isinstance(self.task, GraphTask):
            raise ValueError("split= goes with a signature. A GraphTask has its own `split`.")
        return MAP_AND_REDUCE

    def role_signatures(self) -> dict[str, Signature]:
        if not (field := self.settings.split):
            return super().role_signatures()
        user: Any = self.signature
        roles = chunk_roles(user, self.settings.reasoning, field)
        return {name: own for name, own in roles.items() if not (name == "refiner" and self.searches_a_module)}

    def update_roles(self, before: Mapping[str, Signature], changes: Mapping[str, Any]) -> None:
        if changes.get("merge") is not None:
            if not self.settings.split:
                raise ValueError("merge= gives rules for the chunks of a long input, so it goes with split=.")
            changes = {**changes, "aggregator.rules": changes["merge"]}
        super().update_roles(before, changes)

    def set_role(self, name: str, role: dspy.Module) -> None:
        """With `split`, the rules stay when the aggregator behind them changes."""
        if name == "aggregator" and self.settings.split and not isinstance(role, ChunkAggregator):
            present = vars(self).get(name)
            outer = present if isinstance(present, ChunkAggregator) else ChunkAggregator()
            outer.module, role = role, outer
        super().set_role(name, role)

    def restore_roles(self, saved: Mapping[str, Any]) -> None:
        super().restore_roles(upgrade_split(saved, self.signature) if self.settings.split else saved)

    def _built(self, name: str, current: Role | None, changes: Mapping[str, Any]) -> Role:
        return super()._built(name, current.module if isinstance(current, ChunkAggregator) else current, changes)

    def with_defaults(self, inputs: Values) -> Values:
        """A pandas Series or a NumPy array is split as a list."""
        field = self.settings.split
        if field and hasattr(inputs.get(field), "tolist"):
            inputs = inputs | {field: inputs[field].tolist()}
        return super().with_defaults(inputs)

    @property
    def merge_mode(self) -> str:
        return merge_mode(self.settings, self.role("aggregator"))

    @property
    def merges_chunks_by_field(self) -> bool:
        return bool(self.settings.split) and self.merge_mode == "fields"

    def suits(self, task: Task) -> bool:
        return super().suits(task) and "strategy" not in task.settings

    @property
    def labelling(self) -> Labelling:
        return "chunks" if self.settings.split else "parts"

    def has_job(self, role: str) -> bool:
        if not self.settings.split:
            return True
        jobs = {"evaluator": self.merge_mode != "merge", "refiner": False}
        return jobs.get(role, True)

    def tuning_space(self) -> Axes:
        if self.settings.split:
            return self._split_space()
        parts = {"parts": [2, 4]} if defines(self.task, "split") else {}
        work: Axes = {"samples": [1, 2, 3], "keep": [1, 2], "rounds": [0, 1, 2], "threshold": [0.5, 0.9]}
        return {**parts, **work, "temperature": TEMPERATURES}

    def _split_space(self) -> Axes:
        outputs, mode = output_types(self.signature), self.merge_mode
        space: dict[str, Any] = {"chunk_size": CHUNK_SIZES}
        if mode == "rank" or (mode == "fields" and not all(map(is_collection, outputs.values()))):
            space["keep"] = [1, 2, 4]
        if mode == "fields" and not is_single_value(outputs):
            space[MIN_SCORE] = [None, F1_THRESHOLD, 2 * F1_THRESHOLD]
        if all(is_a(kind, list) for kind in outputs.values()):
            space["use_merge"] = [True, False]
        return space | {"parts": [4, 8, 16]}

    def first_trials(self, axes: Axes, fewer_demos: Axes) -> list[Axes]:
        if not self.settings.split:
            return super().first_trials(axes, fewer_demos)
        judged: Axes = {"keep": [1], MIN_SCORE: [F1_THRESHOLD]}
        other_rules: Axes = {"aggregator.prompt": axes.get("aggregator.prompt", [])[1:]}
        return [judged, {**other_rules, **judged}, {"keep": [2]}, fewer_demos, {"chunk_size": axes["chunk_size"][1:]}]

    def single_path(self) -> Self:
        return self.replace(samples=1, keep=self.settings.keep if self.settings.split else 1, rounds=0)

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        if not self.settings.split or (role == "generator" and by_oracle):
            return super().for_labelling(role, by_oracle)
        # Labels come from the final answer, so no call is spent on judging.
        changes: Values = {"samples": 1, "rounds": 0, "keep": 1, "use_merge": True}
        if not (role == "evaluator" and self.role(role).layers()[1:]):  # A cascade may read the generator's calls.
            changes["scoring"] = "random"
        if role == "aggregator":
            is_listing = all(is_a(kind, list) for kind in output_types(self.signature).values())
            keep = self.settings.keep and max(2, self.settings.keep)
            changes |= {"keep": keep, "use_merge": self.settings.use_merge and not is_listing}
        judges_every_value = role == "evaluator" and self.merges_chunks_by_field
        return self.replace(**changes, **{MIN_SCORE: 0 if judges_every_value else None})

    def typical_calls(self, inputs: Values, share: float) -> float:
        if field := self.settings.split:
            chunks = len(Document(inputs[field]).cut(self.settings.chunk_size)) if inputs else self.settings.parts
            is_judged = self.settings.keep or self.role("aggregator").min_score is not None
            ranking = chunks * share if is_judged and self.has_job("evaluator") else 0
            return chunks * self.settings.samples + ranking + math.ceil(chunks / self.settings.parts)
        return super().typical_calls(inputs, share if self.settings.rounds else 1)

    def _planned_calls(self, inputs: Values) -> int | None:
        settings = self.settings
        if defines(self.rules, "split") and not inputs:
            return None
        leaves, wholes = self._count_problems(inputs, settings.max_depth)
        problems = leaves if self.merger.merges_by_code else leaves + wholes
        # Rivals for a whole problem are merged before they are refined.
        each_round = (settings.keep or settings.samples + settings.rounds) + (not wholes)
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


def _without_merge(given: Mapping[str, Any]) -> Values:
    """The aggregator owns that keyword, since a rule may be a function."""
    return {name: value for name, value in given.items() if name != "merge"}
