"""The two ways that a tree is searched: by single steps, or by whole chains. Its strategy says which."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.chains import ChainRun
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.steps import search_by_steps
from dspy_thoughts.modules.tunable import CHEAPEST
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.bounds import ANSWERING
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import Axes, around
from dspy_thoughts.search.strategies import BUILT_IN, STEP_WISE, AdaptiveBranching, Chains
from dspy_thoughts.search.tasks import TreeTask, Values, defines
from dspy_thoughts.selection.votes import typical_votes

# The share of a search that is left once it can stop at a proof.
UNTIL_SOLVED = 0.3


class Engine:
    """Runs a tree's search, and gives the tuner its tuning space and cost estimates."""

    samples_answers: ClassVar[bool]
    reshaping: ClassVar[tuple[str, ...]] = ()
    """The settings whose change needs new replies."""

    def __init__(self, tree: Any, settings: Any) -> None:
        self.tree, self.settings = tree, settings

    def rival_strategies(self) -> list[str]:
        """Return the strategies that a study may try in place of the current one."""
        tree = self.tree
        # A user's generator of whole chains would be lost with a change of strategy.
        has_own_chains = tree.searches_a_module or (tree.is_custom("generator") and not tree.writes_steps)
        # Vote shares only compare siblings, and the other strategies need absolute scores.
        if self.settings.strategy not in BUILT_IN or tree.role("evaluator").compares or has_own_chains or tree.models:
            return []
        return [kind.name for kind in STEP_WISE]


class BySteps(Engine):
    samples_answers = False

    @staticmethod
    def check(tree: Any) -> None:
        if tree.searches_a_module:
            raise ValueError("A module gives whole answers, so it takes no step-wise strategy or setting.")

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        return search_by_steps(self.tree, self.tree.rules, inputs, client, graph)

    @property
    def lists_moves(self) -> bool:
        return self.settings.lists_moves(self.tree.rules)

    def tuning_space(self) -> Axes:
        settings, tree = self.settings, self.tree
        axes: dict[str, Sequence[Any]] = {}
        if not self.lists_moves:
            axes["branching"] = around(settings.branching, 2, 3 if settings.generation == "propose" else 2)
        if not (isinstance(tree.task, TreeTask) or tree.tools):  # A task's rules, or its tools, say how deep it is.
            axes["max_depth"] = range(max(2, settings.max_depth - 1), settings.max_depth + 3)
        if not tree.role("evaluator").compares:
            axes["threshold"] = [None, *(n / 100 for n in range(1, 21))]
        return axes

    def first_trials(self, axes: Axes, fewer_demos: Axes) -> list[Axes]:
        # A small model's usual failure is a good step that it never proposes.
        widest = {"branching": sorted(axes.get("branching", []), reverse=True)}
        return [CHEAPEST, widest, widest | dict(fewer_demos)]

    def single_path(self) -> Values:
        limits = {"branching": self.settings.steps_per_ask, "max_expansions": self.settings.max_depth}
        return {"strategy": "dfs", "order": "proposal", "threshold": None, **limits}

    def pruning(self) -> tuple[int | None, float | None]:
        return self.settings.width_limit(), self.settings.threshold

    def typical_calls(self, inputs: Values, share: float) -> float:
        rules, settings, cap = self.tree.rules, self.settings, self.tree.budget.calls
        if inputs and self.lists_moves:
            moves = len(set(rules.moves(rules.start(**inputs))))
            return min(moves * (settings.width_limit() or settings.branching), cap or math.inf)
        return SearchModule.typical_calls(self.tree, inputs, share * (UNTIL_SOLVED if defines(rules, "solved") else 1))

    def most_calls(self) -> int | None:
        if self.lists_moves:
            return None
        rules, settings = self.tree.rules, self.settings
        after_illegal_starts = settings.first_asks if isinstance(self.tree.task, TreeTask) else 0
        answering = 0 if defines(rules, "answer") else ANSWERING
        scoring = self.tree.scoring_calls(settings.max_scored())
        return settings.max_calls(rules) + scoring + after_illegal_starts + answering

    def warnings(self) -> list[str]:
        message = "With max_depth=1 there is nothing to search: it picks one first step. Raise it, or use BestOfN."
        return [message] if self.settings.max_depth == 1 else []


class ByChains(Engine):
    samples_answers = True
    reshaping = ("strategy", "forks", "branching", "max_depth")
    lists_moves = False

    @staticmethod
    def check(tree: Any) -> None:
        if isinstance(tree.task, TreeTask):
            raise ValueError("A TreeTask checks each step, so it cannot be searched by whole chains.")

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        return ChainRun(self.tree, self.tree.rules, inputs, client, graph).search()

    def rival_strategies(self) -> list[str]:
        return super().rival_strategies() if self.settings.rounds is None else [Chains.name, AdaptiveBranching.name]

    def tuning_space(self) -> Axes:
        return {}

    def first_trials(self, axes: Axes, fewer_demos: Axes) -> list[Axes]:
        """One chain, a longer vote, weighted votes, and another strategy."""
        another: Axes = {"strategy": ["beam", "ab_mcts"], "branching": [2]}
        return [{"samples": [1]}, {"samples": [16], "lead": [3]}, {"use_evaluator": [True]}, another, fewer_demos]

    def single_path(self) -> Values:
        return {"samples": 1}

    def pruning(self) -> tuple[int | None, float | None]:
        return None, None

    def typical_calls(self, inputs: Values, share: float) -> float:
        steps = self.settings.max_depth / 2 if self.tree.tools else 1
        return steps * typical_votes(self.settings.samples, getattr(self.settings, "lead", None))

    def most_calls(self) -> int | None:
        if self.tree.searches_a_module:
            return None
        calls_per_chain = 1 + (self.settings.max_depth if self.tree.tools else 0)
        return self.settings.samples * calls_per_chain + self.tree.scoring_calls(self.settings.max_scored())

    def warnings(self) -> list[str]:
        roles = [] if self.tree.tools else self._roles_for_steps()
        return [f'Chains do not call your {role} as it is. Give strategy="beam".' for role in roles]

    def _roles_for_steps(self) -> Iterator[str]:
        """Yield the user's own roles that only a step-wise search would call."""
        tree = self.tree
        takes_a_state = any("state" in own.signature.input_fields for own in tree.generator.predictors())
        if takes_a_state and not tree.searches_a_module:
            yield "generator"
        if tree.is_custom("evaluator") and not self.settings.trusts_evaluator(lambda: False):
            yield "evaluator"
        if "answerer" in tree.roles() and tree.is_custom("answerer"):
            yield "answerer"


ENGINES: dict[str, type[BySteps] | type[ByChains]] = {"steps": BySteps, "answers": ByChains}
