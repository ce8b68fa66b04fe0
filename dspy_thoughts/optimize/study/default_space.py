"""The values that a study tries unless told otherwise, and which settings matter beside which others."""

from collections.abc import Mapping, Sequence
from typing import Any

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.tunable import Axes
from dspy_thoughts.search.settings import (
    AB_MCTS,
    BUILT_IN,
    CHAIN_SETTINGS,
    CHAINS,
    PATHS,
    STEP_SETTINGS,
    STEP_WISE,
    WHOLE_ANSWERS,
)

STRATEGIES_OF = {
    **dict.fromkeys(STEP_SETTINGS, STEP_WISE),
    **{name: [CHAINS] for name in CHAIN_SETTINGS},
    "samples": WHOLE_ANSWERS,
    "branching": [CHAINS, *STEP_WISE],
    "beam_width": [CHAINS, "beam", "widening"],
    "order": ["dfs"],
    "try_last": ["dfs"],
    "sure": ["dfs", "widening"],
    "iterations": ["mcts", PATHS],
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
# After the student's own settings: one chain, a longer vote, forks, weighted votes, and another strategy.
FIRST_FOR_CHAINS: list[Axes] = [
    {"samples": [1]},
    {"samples": [16], "lead": [3]},
    {"forks": [True], "branching": [2], "beam_width": [2]},
    {"use_evaluator": [True]},
    {"strategy": ["beam", AB_MCTS], "branching": [2]},
]
# The places in a turn of models. All but the first may be empty.
MODEL_SLOTS = ("models.1", "models.2", "models.3")


def first_changes(search: SearchModule, axes: Axes) -> list[Axes]:
    """The values to try before the sampler takes over: for each trial, the first of each list that the space has."""
    fewer_demos = {name: values[1:] for name, values in axes.items() if name.endswith(".demos")}
    if search.settings.whole_chains:
        return [*FIRST_FOR_CHAINS, fewer_demos]
    if search.labelling == "chunks":
        return [{"keep": [1], "use_merge": [False]}, {"keep": [2]}, fewer_demos, {"chunk_size": axes["chunk_size"][1:]}]
    if search.labelling != "steps":
        return [CHEAPEST, fewer_demos]
    # A small model's usual failure is a good step that it never proposes.
    widest = {"branching": sorted(axes.get("branching", []), reverse=True)}
    return [CHEAPEST, widest, widest | fewer_demos]


def turn_of(names: Sequence[str]) -> dict[str, list[str | None]]:
    """The changes that have a search sample from these models."""
    return {slot: [name] for slot, name in zip(MODEL_SLOTS, [*names, None, None], strict=False)}


def needs_new_replies(name: str, search: SearchModule) -> bool:
    """Whether a trial with a new value of it can use few of the replies that are paid for."""
    reshapes = search.settings.whole_chains and name in ("strategy", "forks", "branching", "max_depth")
    return reshapes or name in ("temperature", "chunk_size") or name.endswith((".prompt", ".demos"))


def asks_for_steps(chosen: Axes) -> bool:
    """Whether a user's space is one for the step-wise strategies alone."""
    own = {name.rpartition(".")[2]: values for name, values in chosen.items()}
    if "strategy" in own:
        return not set(WHOLE_ANSWERS) & set(own["strategy"])
    return bool(own.keys() & STEP_SETTINGS) and not own.keys() & CHAIN_SETTINGS


def default_space(search: SearchModule) -> dict[str, list[Any]]:
    """In an order in which each setting follows those that decide whether it matters."""
    own = search.settings.model_dump()
    defaults = {**search.tuning_space(), **(CASCADE if search.tuning.screen else {})}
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
    if name in MODEL_SLOTS[1:]:
        place = MODEL_SLOTS.index(name)
        return settings["samples"] > place and settings.get(MODEL_SLOTS[place - 1]) is not None
    if chosen_by_user:
        return True
    if strategy == CHAINS and name in ("lead", "forks", "use_evaluator", "rounds", "temperature"):
        return settings["samples"] > 1
    if strategy == CHAINS and name == "band":
        return settings["use_evaluator"]
    if name == "near_cut":
        return settings["band"] < 1 and strategy == "beam"
    if strategy:
        return {"max_expansions": strategy in ("dfs", "best_first"), "sure": settings["order"] == "value"}.get(
            name, True
        )
    if settings.get("split"):
        return name != "parts" or settings["keep"] > 1
    rivals = settings.get("samples", 2) > 1
    return {"temperature": rivals, "keep": rivals, "lead": rivals, "threshold": settings.get("rounds", 1) > 0}.get(
        name, True
    )
