"""The values that a study tries unless told otherwise, and which settings matter beside which others."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from dspy_thoughts.modules.adaptive_graph import AdaptiveGraphOfThoughts
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.baselines import BestOfN, IterativeRefinement, SelfConsistency
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.search.settings import CHAIN_SETTINGS, CHAINS, STEP_SETTINGS
from dspy_thoughts.search.strategies import BUILT_IN
from dspy_thoughts.search.tasks import TreeTask, defines
from dspy_thoughts.search.tree import lists_moves

Axes = Mapping[str, Sequence[Any]]

TEMPERATURES = [0.5, 0.8, 1.0]
STEP_WISE = ["beam", "widening", "dfs", "best_first", "mcts"]
STRATEGIES_OF = {
    **dict.fromkeys(STEP_SETTINGS - {"branching"}, STEP_WISE),
    **{name: [CHAINS] for name in CHAIN_SETTINGS},
    "beam_width": [CHAINS, "beam", "widening"],
    "order": ["dfs"],
    "try_last": ["dfs"],
    "sure": ["dfs", "widening"],
    "iterations": ["mcts"],
    "exploration": ["mcts"],
    "simulation": ["mcts"],
}
# With a band of 1 the prompted evaluator gets every state, so the study can do without the cheap one.
CASCADE: Axes = {"band": [0.0, 0.5, 0.8, 0.95, 1.0], "near_cut": [0, 1, 2]}
CHEAPEST: Axes = {
    "strategy": ["beam"],
    "branching": [2],
    "beam_width": [1],
    "samples": [1, 3],
    "keep": [1],
    "rounds": [0, 1],
    "max_width": [2],
    "max_layers": [1],
    "max_nesting": [0],
}
# After the student's own settings: one chain, a longer vote, forks, and weighted votes where the study may have them.
FIRST_FOR_CHAINS: list[Axes] = [
    {"samples": [1]},
    {"samples": [16], "lead": [3]},
    {"forks": [True], "branching": [2], "beam_width": [2]},
    {"use_evaluator": [True]},
]


def first_changes(search: SearchModule) -> list[Axes]:
    """The values to try before the sampler takes over: for each trial, the first of each list that the space has."""
    return FIRST_FOR_CHAINS if search.settings.whole_chains else [CHEAPEST]


def asks_for_steps(chosen: Axes) -> bool:
    """Whether a user's space is one for the step-wise strategies alone."""
    own = {name.rpartition(".")[2]: values for name, values in chosen.items()}
    if "strategy" in own:
        return CHAINS not in own["strategy"]
    return bool(own.keys() & STEP_SETTINGS) and not own.keys() & CHAIN_SETTINGS


def default_space(search: SearchModule) -> dict[str, list[Any]]:
    """In an order in which each setting follows those that decide whether it matters."""
    own = search.settings.model_dump()
    defaults = {**_defaults(search), **(CASCADE if search.tuning.screen else {})}
    axes = {name: list(dict.fromkeys([own[name], *values])) for name, values in defaults.items()}
    if "max_expansions" in axes and not matters("max_expansions", own, False) and own["max_expansions"] is None:
        axes["max_expansions"].remove(None)  # It suits the student's strategy, and would let these run to the cap.
    return axes


def matters(name: str, settings: Mapping[str, Any], chosen_by_user: bool) -> bool:
    strategy = settings.get("strategy")
    if strategy in BUILT_IN and strategy not in STRATEGIES_OF.get(name, [strategy]):
        return False
    if strategy == CHAINS and name in ("branching", "beam_width"):
        return settings["forks"] and settings["samples"] > 1
    if chosen_by_user:
        return True
    if strategy == CHAINS and name in ("lead", "forks", "use_evaluator", "temperature"):
        return settings["samples"] > 1
    if name == "near_cut":
        return settings["band"] < 1 and strategy == "beam"
    if strategy:
        return {"max_expansions": strategy in ("dfs", "best_first"), "sure": settings["order"] == "value"}.get(
            name, True
        )
    rivals = settings.get("samples", 2) > 1
    return {"temperature": rivals, "keep": rivals, "threshold": settings.get("rounds", 1) > 0}.get(name, True)


def _defaults(search: SearchModule) -> Axes:
    if isinstance(search, TreeOfThoughts):
        return _tree(search)
    if isinstance(search, AdaptiveGraphOfThoughts):
        return {"threshold": [0.2, 0.35, 0.5, 0.7], "max_width": [2, 3], "max_layers": [1, 2, 3], "max_nesting": [0, 1]}
    if isinstance(search, SelfConsistency | BestOfN):
        return {"samples": [3, 5, 9], "temperature": TEMPERATURES}
    if isinstance(search, IterativeRefinement):
        return {"rounds": [1, 2, 4], "threshold": [0.5, 0.9]}
    if isinstance(search, GraphOfThoughts) and search.task_type:
        parts = {"parts": [2, 4]} if defines(search.task, "split") else {}
        work: Axes = {"samples": [1, 2, 3], "keep": [1, 2], "rounds": [0, 1, 2], "threshold": [0.5, 0.9]}
        return {**parts, **work, "temperature": TEMPERATURES}
    return {}


def _tree(tree: TreeOfThoughts) -> Axes:
    settings, by_value = tree.settings, tree.settings.evaluation == "value"
    axes: dict[str, Sequence[Any]] = {}
    # A share of votes only compares siblings, which is too little for the other strategies.
    # A generator of the user's that writes whole chains would be lost with a change of strategy.
    has_own_chains = settings.whole_chains and type(tree.generator) is not dspy.Predict
    if settings.strategy in BUILT_IN and by_value and not has_own_chains:
        axes["strategy"] = STEP_WISE
    if settings.whole_chains:
        axes |= {"samples": [1, 4, 8, 16], "lead": [2, 3], "forks": [False, True], "use_evaluator": []}
    if not lists_moves(tree.rules, settings):
        axes["branching"] = [2, 3, 5]
        axes |= {"temperature": TEMPERATURES} if settings.generation == "sample" else {}
    if not isinstance(tree.task, TreeTask):  # A task's rules say how deep its tree is.
        axes["max_depth"] = [max(2, settings.max_depth - 1), settings.max_depth + 2]
    if settings.strategy in BUILT_IN:
        axes |= {"beam_width": [1, 2, 3, 5], "order": ["value", "proposal"], "max_expansions": [4, 8, 16]}
        axes |= {"iterations": [4, 8, 16], "exploration": [0.2, 0.5, 1.0]}
        axes |= {"try_last": [False, True]} if defines(tree.rules, "solved") else {}
    if by_value:
        axes |= {"threshold": [None, 0.01, 0.05, 0.2], "sure": [None, 0.8]}
    if not by_value or settings.scoring in ("verdict", "rating"):
        axes["value_samples"] = [1, 3]
    return axes
