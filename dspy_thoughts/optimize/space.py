"""The settings that a study tries, and the values of each."""

from collections.abc import Mapping, Sequence
from typing import Any

from dspy_thoughts.modules.adaptive_graph import AdaptiveGraphOfThoughts
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.baselines import BestOfN, IterativeRefinement, SelfConsistency
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.modules.tuning import STRUCTURAL
from dspy_thoughts.search.tasks import defines
from dspy_thoughts.search.tree import lists_moves

Space = Mapping[str, Sequence[Any]]

BY_STRATEGY: dict[str, Space] = {
    "beam": {"beam_width": [1, 2, 3, 5]},
    "dfs": {"order": ["value", "proposal"], "max_expansions": [8, 16, 32]},
    "best_first": {"max_expansions": [8, 16, 32]},
    "mcts": {"iterations": [8, 16, 32], "exploration": [0.2, 0.5, 1.0]},
}


def search_space(program: SearchModule, chosen: Space) -> dict[str, list[Any]]:
    """The default values around the program's own, with `chosen` in their place where given."""
    for name, values in chosen.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise ValueError(f"space[{name!r}] must be a list of the values to try.")
        for value in values:
            changed = program.replace(**{name: value})
            if name in STRUCTURAL and changed.settings != program.settings:
                raise ValueError(f"{name} changes a role's fields, so one study cannot vary it. Tune once for each.")
    own = program.settings.model_dump()
    defaults = {name: list(dict.fromkeys([own[name], *values])) for name, values in _defaults(program).items()}
    return defaults | {name: list(values) for name, values in chosen.items()}


def _defaults(program: SearchModule) -> Space:
    """Only settings that can make a difference to this program."""
    if isinstance(program, TreeOfThoughts):
        return _tree_defaults(program)
    if isinstance(program, AdaptiveGraphOfThoughts):
        return {"threshold": [0.2, 0.35, 0.5, 0.7], "max_width": [2, 3], "max_layers": [1, 2, 3], "max_nesting": [0, 1]}
    if isinstance(program, SelfConsistency | BestOfN):
        return {"samples": [3, 5, 9]}
    if isinstance(program, IterativeRefinement):
        return {"rounds": [1, 2, 4], "threshold": [0.5, 0.9]}
    if isinstance(program, GraphOfThoughts) and program.task_type:
        parts = {"parts": [2, 4]} if defines(program.task, "split") else {}
        return {"samples": [1, 2, 3], "keep": [1, 2], "rounds": [0, 1, 2], **parts}
    return {}


def _tree_defaults(program: TreeOfThoughts) -> Space:
    settings = program.settings
    space = {} if lists_moves(program.rules, settings) else {"branching": [2, 3, 5]}
    by_value = {"threshold": [None, 0.01, 0.05, 0.2], **({"sure": [None, 0.8]} if settings.strategy == "dfs" else {})}
    return {**space, **BY_STRATEGY.get(settings.strategy, {}), **(by_value if settings.evaluation == "value" else {})}
