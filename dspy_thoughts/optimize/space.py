"""The settings that a study tries, and the values of each."""

from collections.abc import Mapping, Sequence
from typing import Any

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.baselines import SelfConsistency
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.modules.tuning import STRUCTURAL
from dspy_thoughts.search.tasks import defines

Space = Mapping[str, Sequence[Any]]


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
    space: dict[str, Sequence[Any]] = {}
    if isinstance(program, TreeOfThoughts):
        if not (program.settings.use_moves and defines(program.rules, "moves")):
            space["branching"] = [2, 3, 5]
        if program.settings.strategy == "beam":
            space["beam_width"] = [1, 2, 3, 5]
        if program.settings.evaluation == "value":
            space["threshold"] = [None, 0.01, 0.05, 0.2]
    elif isinstance(program, GraphOfThoughts) and program.task_type:
        space = {"samples": [1, 2, 3], "keep": [1, 2], "rounds": [0, 1, 2]}
        if defines(program.task, "split"):
            space["parts"] = [2, 4]
    elif isinstance(program, SelfConsistency):
        space["samples"] = [3, 5, 9]
    return space
