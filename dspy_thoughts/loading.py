"""A saved file becomes a working program. Nothing that the file names is imported or run."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.methods import METHODS
from dspy_thoughts.modules.saving.manifest import FORMAT, Manifest, class_name
from dspy_thoughts.search.tasks import Task
from dspy_thoughts.tasks import TASKS

REGISTRY = "models:/"


def load(
    path: str | Path,
    *,
    task: Any = None,
    into: SearchModule | type[SearchModule] | None = None,
    lm: dspy.BaseLM | None = None,
    api_base: str | None = None,
) -> Any:
    """Load a program that `save` wrote.

    Args:
        path: The JSON file, or a registered program: `models:/NAME@ALIAS` or `models:/NAME/VERSION`.
        task: Your own task, or your signature if it has types of your own. Built-in tasks need none.
        into: Your own subclass, or an instance with replaced roles. An instance is left unchanged.
        lm: The model for every role. Without it, a role that had its own gets that again, and the others use DSPy's
            configured model or, with none, the one that the program was tuned with.
        api_base: The address of the server that the program was tuned against, which is never saved.

    Example:
        tot = load("game24.json")
        print(tot(numbers="4 5 6 10").answer)
    """
    if str(path).startswith(REGISTRY):
        from dspy_thoughts.tracking.registry import download

        with tempfile.TemporaryDirectory() as folder:
            return load(download(str(path), folder), task=task, into=into, lm=lm, api_base=api_base)
    try:
        state = json.loads(Path(path).read_text("utf-8-sig"))
        version = state["metadata"]["dspy_thoughts"]["format"]
        if version <= FORMAT:
            saved = Manifest(**state["metadata"]["dspy_thoughts"])
            settings = dict(state["tuning"]["settings"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ValueError(f"{path} is damaged, or is not a program saved by dspy-thoughts.") from None
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, and this version reads up to {FORMAT}. Upgrade dspy-thoughts.")
    try:
        program = _blank(saved, settings, task, into)
        _check_fit(saved, Manifest.of(program))
        own_models = {name: role.lm for name, role in program.named_predictors()}
        # DSPy would connect to whatever model a role's own state names.
        program.load_state({name: _without_model(part) for name, part in state.items()})
        if (screen := program.tuning.screen) and screen.weights:
            program.tuning.screen = screen.model_copy(update={"weights": screen.weights.read_from(Path(path).parent)})
        elif screen and screen.model and api_base:
            program.tuning.screen = screen.on(screen.model.connect(api_base))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({type(error).__name__}: {error}).") from None
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from None
    program.lm = lm or program.lm
    if api_base and not lm and program.tuning.model and program.tuning.model.own_server:
        program.lm = program.tuning.model.connect(api_base)
    for name, role in program.named_predictors():
        model = saved.role_models.get(name)
        role.lm = None if lm else own_models[name] or (model and model.connect(api_base))
    return program


def _blank(saved: Manifest, settings: dict[str, Any], task: Any, into: Any) -> SearchModule:
    if isinstance(into, SearchModule):
        return into.replace(**settings)
    if not (module := into or _built_in(saved.module, METHODS.values())):
        raise ValueError(f"it was saved from the class {saved.module}. Pass that as into= or --method.")
    if task is None and saved.task and not (task := _built_in(saved.task, TASKS.values())):
        raise ValueError(f"it was made for the task {saved.task}. Pass that as task= or --task.")
    try:
        task = task or saved.signature.build()
    except ValueError as error:
        raise ValueError(f"{error}. Pass the signature as task= or --task.") from None
    return module(task, **settings)


def _built_in(name: str, classes: Iterable[type[SearchModule] | type[Task]]) -> Any:
    return next((cls for cls in classes if class_name(cls) == name), None)


def _check_fit(saved: Manifest, found: Manifest) -> None:
    if str(saved.signature) != str(found.signature):
        raise ValueError(f"it was made for the signature {saved.signature}, not {found.signature}.")
    if saved.roles != found.roles:
        raise ValueError(f"its roles are {saved.roles}, not {found.roles}. Pass their program as into= or --method.")


def _without_model(part: dict[str, Any]) -> dict[str, Any]:
    return part | {"lm": None} if "lm" in part else part
