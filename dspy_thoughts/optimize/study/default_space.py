"""The values that a study tries unless told otherwise."""

from collections.abc import Mapping, Sequence
from typing import Any

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.roles.keywords import tuning_axes
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

# The places in a turn of models. All but the first may be empty.
MODEL_SLOTS = ("models.1", "models.2", "models.3")


def model_order(names: Sequence[str]) -> dict[str, list[str | None]]:
    """Return the changes that have a search sample from these models."""
    return {slot: [name] for slot, name in zip(MODEL_SLOTS, [*names, None, None], strict=False)}


def own_values(search: SearchModule) -> Values:
    """Return the settings of a search and of its roles."""
    return search.settings.model_dump() | search.role_settings()


def default_space(search: SearchModule) -> dict[str, list[Any]]:
    """Return the default space, in an order in which each setting follows those that decide whether it matters."""
    own, axes, space = own_values(search), {}, dict(search.tuning_space())
    for name, role in search.own_roles().items():
        space |= tuning_axes(name, role)
    for name, values in space.items():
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
