"""The values that a study tries unless told otherwise."""

from collections.abc import Mapping, Sequence
from typing import Any

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.search.settings import Axes, Settings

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
# After the student's own settings: one chain, a longer vote, weighted votes, and another strategy.
FIRST_FOR_CHAINS: list[Axes] = [
    {"samples": [1]},
    {"samples": [16], "lead": [3]},
    {"use_evaluator": [True]},
    {"strategy": ["beam", "ab_mcts"], "branching": [2]},
]
# The places in a turn of models. All but the first may be empty.
MODEL_SLOTS = ("models.1", "models.2", "models.3")


def first_changes(search: SearchModule, axes: Axes) -> list[Axes]:
    """Return the values to try before the sampler takes over. A trial takes the first that the space has."""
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


def model_order(names: Sequence[str]) -> dict[str, list[str | None]]:
    """Return the changes that have a search sample from these models."""
    return {slot: [name] for slot, name in zip(MODEL_SLOTS, [*names, None, None], strict=False)}


def needs_new_replies(name: str, search: SearchModule) -> bool:
    """Return whether a trial with a new value of it can use few of the replies that are paid for."""
    reshapes = search.settings.whole_chains and name in ("strategy", "forks", "branching", "max_depth")
    return reshapes or name in ("temperature", "chunk_size") or name.endswith((".prompt", ".demos"))


def default_space(search: SearchModule) -> dict[str, list[Any]]:
    """Return the default space, in an order in which each setting follows those that decide whether it matters."""
    own, axes = search.settings.model_dump(), {}
    for name, values in {**search.tuning_space(), **(CASCADE if search.tuning.cheap_evaluator else {})}.items():
        # No limit on expansions suits a beam, and would let other strategies run to the cap.
        is_offered = name in own and (name != "max_expansions" or search.settings.is_used(name, own))
        axes[name] = list(dict.fromkeys([own[name], *values] if is_offered else values))
    return axes


def matters(name: str, kind: type[Settings], values: Mapping[str, Any], is_fixed: bool) -> bool:
    """Return whether an axis belongs in a point that has these values so far. `is_fixed` if the user has chosen it."""
    if name in MODEL_SLOTS[1:]:
        place = MODEL_SLOTS.index(name)
        return values.get("samples", 1) > place and values.get(MODEL_SLOTS[place - 1]) is not None
    if "." in name:
        return True
    kind = kind.class_for(values)
    defaults = {own: field.default for own, field in kind.model_fields.items()}
    return name in defaults and (is_fixed or kind.is_used(name, defaults | dict(values)))
