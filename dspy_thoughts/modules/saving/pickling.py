"""A search pickles as its JSON state, beside the code that JSON cannot hold: its task, tools and a user's modules."""

import json
from typing import Any

import dspy
from pydantic_core import to_json

from dspy_thoughts.lm.names import ModelName, SamplingOptions, UnconnectedLM
from dspy_thoughts.modules.migrations import upgrade_pickle, upgrade_settings
from dspy_thoughts.modules.saving.manifest import FORMAT
from dspy_thoughts.modules.saving.roles import GUARDED
from dspy_thoughts.modules.tuning import Tuning
from dspy_thoughts.search.budget import Budget

NOT_CODE = ("tuning", "report", "_signatures", "history", "callbacks")


def pickled_state(search: Any) -> dict[str, Any]:
    state = json.loads(to_json(search.dump_state()))
    bare = search.deepcopy()
    for _, part in list(bare.named_sub_modules()):
        _remove_secrets(part)
    rebuilt = [name for name in search.roles() if _can_rebuild(search, name)]
    code = {name: value for name, value in vars(bare).items() if name not in (*NOT_CODE, *rebuilt)}
    return {"format": FORMAT, "state": state, "code": code, "has_own_model": search.lm is not None}


def unpickle(search: Any, pickled: dict[str, Any]) -> None:
    if "format" not in pickled:
        upgrade_pickle(search, pickled)
        return
    if pickled["format"] > FORMAT:
        raise ValueError(f"The pickled search has format {pickled['format']}. Upgrade dspy-thoughts.")
    state = pickled["state"]
    settings = search.settings_type.of(upgrade_settings(state["tuning"]["settings"], search.settings_type))
    tuning: Tuning[Any] = Tuning(settings, Budget(), search)
    dspy.Module.__setstate__(search, {"tuning": tuning, "report": None, "_signatures": {}, **pickled["code"]})
    search.rebuild_roles()
    search.load_state(state)
    if pickled["has_own_model"] and tuning.model and not tuning.model.own_server:
        search.lm = tuning.model.connect()


def _can_rebuild(search: Any, name: str) -> bool:
    """Return whether the JSON state is enough to rebuild the role."""
    if search.is_custom(name):
        return False
    default = search.roles()[name].fields
    fields = [pair for predictor in search.role(name).predictors() for pair in predictor.signature.fields.items()]
    return all(own in default and field.annotation == default[own].annotation for own, field in fields)


def _remove_secrets(module: dspy.Module) -> None:
    attributes = vars(module)
    attributes.update({name: _models_to_names(value) for name, value in attributes.items() if name != "history"})
    if isinstance(module, dspy.Predict):
        module.config = SamplingOptions.among(module.config)
        for name in GUARDED:
            attributes.pop(name, None)


def _models_to_names(value: Any) -> Any:
    """Replace each model by its name."""
    if isinstance(value, dspy.BaseLM):
        return UnconnectedLM(ModelName.of(value))
    if type(value) in (list, tuple):
        return type(value)(map(_models_to_names, value))
    if type(value) is dict:
        return {key: _models_to_names(item) for key, item in value.items()}
    return value
