"""Load a saved program. Nothing that the file names is imported or run."""

import json
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import dspy
from pydantic import ValidationError

from dspy_thoughts.lm.names import ModelName, for_each_model
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.methods import METHODS
from dspy_thoughts.modules.migrations import upgrade_model, upgrade_program, upgrade_settings
from dspy_thoughts.modules.react import LimitedReAct
from dspy_thoughts.modules.saving.manifest import FORMAT, Manifest, read_loras
from dspy_thoughts.modules.targets import as_task
from dspy_thoughts.roles.base import Role
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.search.settings import TreeSettings, first_fault
from dspy_thoughts.search.tasks import Task, class_name
from dspy_thoughts.signatures.derive import signature_of
from dspy_thoughts.tasks import TASKS

REGISTRY = "models:/"


def load(
    path: str | Path,
    *,
    task: Any = None,
    into: SearchModule | type[SearchModule] | None = None,
    module: dspy.Module | type[dspy.Module] | None = None,
    tools: Sequence[Callable[..., Any] | dspy.Tool] = (),
    lm: dspy.BaseLM | None = None,
    models: Sequence[dspy.BaseLM | str] = (),
    api_base: str | None = None,
) -> Any:
    """Load a program that `save` wrote.

    Args:
        path: The JSON file, or a registered program: `models:/NAME@ALIAS` or `models:/NAME/VERSION`.
        task: Your own task, or your signature if it has types of your own. Built-in tasks need none.
        into: Your own subclass, or an instance with replaced roles. An instance is left unchanged.
        module: Your own module, if the program searches one. It is left unchanged.
        tools: The tools that the program was made with.
        models: Replacement models, for a program that samples from several in turn.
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
            file = download(str(path), folder)
            return load(file, task=task, into=into, module=module, tools=tools, lm=lm, models=models, api_base=api_base)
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
        program = _build(saved, settings, task, into, module, tools)
        program.restore_roles(state["tuning"].get("roles", {}))  # They decide which predictors there are.
        _check_compatible(saved, Manifest.of(program))
        # The models are connected here, where the caller's own and the server's address are known.
        state = upgrade_program(state)
        read_loras(state, Path(path).parent)
        pinned = {name: ModelName(**upgrade_model(state[name]["lm"])) for name in saved.roles if state[name]["lm"]}
        in_turn = [ModelName(**name) for name in state["tuning"].pop("models", [])]
        program.load_state({name: _without_model(part) for name, part in state.items() if name != "metadata"})
        program.models = models or ([] if lm else for_each_model(in_turn, lambda name: name.connect(api_base)))
        for _, role in program.named_sub_modules(Role):
            role.load_files(Path(path).parent)
            if api_base:
                role.connect(lambda name: name.connect(api_base))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({type(error).__name__}: {error}).") from None
    except ValidationError as error:
        raise ValueError(f"{path} is damaged: {first_fault(error)}") from None
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from None
    program.lm = lm or program.lm
    if api_base and not (lm or program.models) and program.tuning.model and program.tuning.model.own_server:
        program.lm = program.tuning.model.connect(api_base)
    for name, role in program.named_predictors():
        model = pinned.get(name)
        role.lm = None if lm else role.lm or (model and model.connect(api_base))
    return program


def pick(run: str, *, tokens: float | None = None, dollars: float | None = None, **options: Any) -> Any:
    """Load a tuning's best program under a limit on mean cost per problem, from its MLflow run. No model is called.

    Args:
        run: The run's name or id.
        **options: As for `load`. For a pipeline, give one as `into`.

    Example:
        cheap = pick("tune-question-answer-gpt-6-luna-3f2a", tokens=1000)
    """
    from dspy_thoughts.optimize.warm_start import EarlierRun

    earlier = EarlierRun(run)
    with tempfile.TemporaryDirectory() as folder:
        best = earlier.best_within(tokens, dollars)
        earlier.save_program(best.name, file := Path(folder, "program.json"))
        if not earlier.is_pipeline:
            return load(file, **options)
        if not isinstance(options.get("into"), dspy.Module):
            raise ValueError(f"{earlier.name} tuned a pipeline. Construct one, and pass it as into=.")
        (pipeline := copy_of(options["into"])).load(file)
        return pipeline


def _build(saved: Manifest, settings: dict[str, Any], task: Any, into: Any, searched: Any, tools: Any) -> SearchModule:
    if isinstance(into, SearchModule):
        return into.replace(**upgrade_settings(settings, into.settings_type))
    if not (module := into or _built_in(saved.module, METHODS.values())):
        raise ValueError(f"it was saved from the class {saved.module}. Pass that as into= or --method.")
    settings = upgrade_settings(settings, module.settings_type)
    if task is None and saved.task and not (task := _built_in(saved.task, TASKS.values())):
        raise ValueError(f"it was made for the task {saved.task}. Pass that as task= or --task.")
    try:
        task = task or saved.signature.build()
    except ValueError as error:
        raise ValueError(f"{error}. Pass the signature as task= or --task.") from None
    if saved.react and searched is None:
        searched = LimitedReAct(signature_of(as_task(task)), tools, TreeSettings.of(saved.react))
    if bool(saved.searched) != (searched is not None):
        wanted = f"the module {saved.searched}. Pass that as" if saved.searched else "no module, so leave out"
        raise ValueError(f"it searches {wanted} module= or --module.")
    if searched is not None:
        return module(searched, signature=task, **settings)
    return module(task, **settings, **({"tools": tools} if tools and saved.tools else {}))


def _built_in(name: str, classes: Iterable[type[SearchModule] | type[Task]]) -> Any:
    return next((cls for cls in classes if class_name(cls) == name), None)


def _check_compatible(saved: Manifest, found: Manifest) -> None:
    if str(saved.signature) != str(found.signature):
        raise ValueError(f"it was made for the signature {saved.signature}, not {found.signature}.")
    if saved.tools != found.tools:
        wanted = ", ".join(f"{name}({', '.join(arguments)})" for name, arguments in saved.tools.items()) or "none"
        raise ValueError(f"its tools are {wanted}. Pass those as tools= or --tools.")
    if saved.roles != found.roles:
        how = "module as module= or --module" if saved.searched else "program as into= or --method"
        raise ValueError(f"its roles are {saved.roles}, not {found.roles}. Pass their {how}.")


def _without_model(part: dict[str, Any]) -> dict[str, Any]:
    return part | {"lm": None} if "lm" in part else part
