"""A program's identity: digests of all that affects its answers. Batches and the review threshold are keyed on it."""

from typing import Any, NamedTuple

import dspy
from dspy.predict.parameter import Parameter

from dspy_thoughts.lm.dspy_internals import COMPILED_FLAG
from dspy_thoughts.lm.models import server_of
from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.modules.frozen import Frozen
from dspy_thoughts.modules.migrations import is_old_digest, matches_old_digest
from dspy_thoughts.modules.saving.module import SavedAsJson
from dspy_thoughts.modules.saving.roles import GUARDED, prompt_of
from dspy_thoughts.modules.saving.source import Describer, describe_model, digest
from dspy_thoughts.modules.tuning import Tuning
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import is_built_in


class Identity(NamedTuple):
    """Digests that are stable across processes and across saving and loading. They reveal no key or address."""

    state: str
    code: str
    models: str
    servers: str

    def __str__(self) -> str:
        return "-".join(self)


PART_NAMES = ("prompts or settings", "types or code", "models or their options", "server")
# The keys of a search's saved state that are hashed separately or do not affect answers.
NOT_STATE = {"model", "models", "test", "origin"}
# A module's attributes that hold its saved state, its model, or DSPy's bookkeeping.
NOT_CODE = {
    "demos",
    "tuning",
    "lm",
    "report",
    "history",
    "callbacks",
    "stage",
    "traces",
    "train",
    COMPILED_FLAG,
    *GUARDED,
}


def identity_of(program: SavedAsJson) -> Identity:
    models = _models(program)
    return Identity(
        state=digest(_state(program)),
        code=digest(_code(program)),
        models=digest({name: _model(lm) for name, lm in models.items()}),
        servers=digest({name: server_of(lm) if isinstance(lm, dspy.BaseLM) else None for name, lm in models.items()}),
    )


def changes_since_test(program: SavedAsJson) -> list[str]:
    """Return the names of the parts of a tuned program that changed after it was tested."""
    return changes_since(program, program.tuning.test.program if program.tuning.test else "")


def changes_since(program: SavedAsJson, identity: str) -> list[str]:
    if is_old_digest(identity):
        return [] if matches_old_digest(program, identity) else ["prompts, settings or models"]
    parts = zip(PART_NAMES, identity.split("-"), identity_of(program), strict=False)
    changes = [name for name, before, now in parts if before != now]
    is_connected = not any(isinstance(lm, ModelName) for lm in _models(program).values())
    return [name for name in changes if is_connected or name != "server"]


def _state(program: SavedAsJson) -> dict[str, Any]:
    """Return the saved state without its models. Default settings are left out, so that a release may add one."""
    state: dict[str, Any] = {}
    for name, parameter in program.named_sub_modules(Parameter):
        if isinstance(parameter, Tuning):
            own = {key: part for key, part in parameter.dump_state().items() if part and key not in NOT_STATE}
            settings = parameter.settings.model_dump(exclude_defaults=True, exclude={"concurrency"})
            state[name] = own | {"settings": settings}
        elif isinstance(parameter, dspy.Predict):
            state[name] = [prompt_of(parameter), parameter.config]
        elif not isinstance(parameter, Frozen):  # The search that it wraps has its own entry.
            state[name] = parameter.dump_state()
    return state


def _code(program: SavedAsJson) -> list[Any]:
    modules = dict(sorted(program.named_sub_modules(), key=lambda pair: pair[0]))
    searches = [module for module in modules.values() if isinstance(module, SavedAsJson)]
    tools = [tool for _, tool in program.named_sub_modules(dspy.Tool)]
    classes = [type(part) for search in searches for part in (search.task, search.settings)]
    describer = Describer([*map(type, modules.values()), *classes, *(tool.func for tool in tools)])
    code = [describer.describe([classes, tools])]
    for search in searches:
        code.append([describer.describe(search.signature), describer.attributes(search.task, ["signature"])])
    for name, module in modules.items():
        if is_built_in(module):  # Its only code of the user's is in the functions that it was given.
            attributes = {path: describer.describe(own) for path, own in vars(module).get("functions", {}).items()}
        else:
            attributes = describer.attributes(module, NOT_CODE)
        code.append([name, describer.describe(type(module)), attributes])
    if any(search.settings.adapter == "auto" for search in searches):
        code.append(describer.describe(type(ModelClient(Settings()).adapter)))
    return code


def _models(program: SavedAsJson) -> dict[str, dspy.BaseLM | ModelName | None]:
    """Return the model behind each predictor. A saved model is returned by name, to avoid loading it."""
    found: dict[str, dspy.BaseLM | ModelName | None] = {}
    for path, search in program.named_sub_modules(SavedAsJson):  # The outermost comes first.
        found |= {f"{path}.models.{number}": lm for number, lm in enumerate(search.models)}
        own = search.lm or next(iter(search.models), None)
        for name, predictor in search.named_sub_modules(dspy.Predict):
            name = path + name.removeprefix("self")
            found[name] = predictor.lm or own or found.get(name) or dspy.settings.lm or search.tuning.model
    return found


def _model(lm: dspy.BaseLM | ModelName | None) -> Any:
    return [lm.model, lm.model_type, lm.options] if isinstance(lm, ModelName) else lm and describe_model(lm)
