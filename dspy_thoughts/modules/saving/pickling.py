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
    rebuilt = [name for name, signature in search.roles().items() if _is_plain(getattr(search, name), signature)]
    code = {name: value for name, value in vars(bare).items() if name not in (*NOT_CODE, *rebuilt)}
    return {"format": FORMAT, "state": state, "code": code, "has_own_model": search.lm is not None}


def unpickle(search: Any, pickled: dict[str, Any]) -> None:
    if "format" not in pickled:
        dspy.Module.__setstate__(search, upgrade_pickle(pickled, search.settings_type))
        return
    if pickled["format"] > FORMAT:
        raise ValueError(f"The pickled search has format {pickled['format']}. Upgrade dspy-thoughts.")
    state = pickled["state"]
    settings = search.settings_type.of(upgrade_settings(state["tuning"]["settings"], search.settings_type))
    tuning: Tuning[Any] = Tuning(settings, Budget(), search.change_settings)
    dspy.Module.__setstate__(search, {"tuning": tuning, "report": None, "_signatures": {}, **pickled["code"]})
    for name, signature in search.roles().items():
        role = vars(search).pop(name, None)
        vars(search)[name] = role or dspy.Predict(signature)
    search.load_state(state)
    if pickled["has_own_model"] and tuning.model and not tuning.model.own_server:
        search.lm = tuning.model.connect()


def _is_plain(role: Any, signature: Any) -> bool:
    def types(own: Any) -> dict[str, Any]:
        return {name: field.annotation for name, field in own.fields.items()}

    return type(role) is dspy.Predict and types(role.signature) == types(signature)


def _remove_secrets(module: dspy.Module) -> None:
    attributes = vars(module)
    attributes.update({name: _by_name(value) for name, value in attributes.items() if name != "history"})
    if isinstance(module, dspy.Predict):
        module.config = SamplingOptions.among(module.config)
        for name in GUARDED:
            attributes.pop(name, None)


def _by_name(value: Any) -> Any:
    """Replace each model by its name."""
    if isinstance(value, dspy.BaseLM):
        return UnconnectedLM(ModelName.of(value))
    if type(value) in (list, tuple):
        return type(value)(map(_by_name, value))
    if type(value) is dict:
        return {key: _by_name(item) for key, item in value.items()}
    return value
