"""Turn a command's arguments into a program, its models and its metric, before anything is spent."""

import json
import runpy
import sys
from collections.abc import Iterable
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import dspy
from pydantic import ValidationError

from dspy_thoughts.cli.output import errors
from dspy_thoughts.data.folders import Files, home_of
from dspy_thoughts.data.hub import name_and_config
from dspy_thoughts.eval.metrics import Metric, exact_match
from dspy_thoughts.lm.local import PREFIX
from dspy_thoughts.lm.models import DEFAULT_MODEL, make_lm, set_price
from dspy_thoughts.loading import REGISTRY, load
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.methods import METHODS
from dspy_thoughts.modules.targets import as_module
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.settings import first_fault
from dspy_thoughts.search.strategies import register_strategy
from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.tasks import TASKS, Code, Sql


def program_for(
    target: str,
    method: str | None,
    sets: list[str] | None,
    own_task: str | None = None,
    api_base: str | None = None,
    module: str | None = None,
    tools: list[str] | None = None,
    run_code: bool = False,
    models: str | None = None,
) -> SearchModule:
    settings = settings_from(sets)  # First, since it may register the strategy that a saved program names.
    kind = _named(method, METHODS, "method") if method else None
    if kind and not (isinstance(kind, type) and issubclass(kind, SearchModule)):
        raise ValueError(f"{method} is not a subclass of a search, such as GraphOfThoughts.")
    searched = module_named(module) if module else None
    found = [_named(name, {}, "tool") for name in tools or []]
    given: Values = {"tools": [tool for one in found for tool in (one if isinstance(one, list | tuple) else [one])]}
    names = [name.strip() for name in models.split(",")] if models else []
    given["models"] = list(map({name: side_model(name, api_base) for name in names}.get, names))
    given = {name: items for name, items in given.items() if items}
    if target.endswith(".json") or target.startswith(REGISTRY):
        if method in METHODS:
            raise ValueError("A saved program has its method already. Leave out --method.")
        task = _task(own_task or "code", run_code) if own_task or run_code else None
        return load(target, task=task, into=kind, module=searched, api_base=api_base, **given).replace(**settings)
    task = _task(target, run_code)
    # A task whose settings name a strategy is for the tree.
    for_graph = (
        issubclass(task if isinstance(task, type) else type(task), GraphTask) and "strategy" not in task.settings
    )
    kind = kind or METHODS["graph" if settings.get("split") or (for_graph and not (tools or module)) else "tree"]
    if tools and not issubclass(kind, METHODS["tree"]):
        raise ValueError("--tools goes with the tree. For another method, give a ReAct agent as --module.")
    caps = {name: settings.pop(name) for name in Budget.model_fields if name in settings}
    given |= settings
    program = kind(task, **given) if searched is None else kind(searched, signature=task, **given)
    return program.replace(**caps)


def settings_from(sets: list[str] | None) -> Values:
    settings = {name: _value(text) for name, text in _pairs(sets, "--set takes NAME=VALUE").items()}
    if ".py:" in str(settings.get("strategy")):
        strategy = register_strategy(_named(settings["strategy"], {}, "strategy"))
        settings["strategy"] = getattr(strategy, "name", strategy.__name__)
    return settings


def columns_from(columns: list[str] | None) -> dict[str, str]:
    return _pairs(columns, "--column takes FIELD=COLUMN")


def folders_from(files: list[str] | None, data: str) -> Files:
    named = (item.partition("=") for item in files or [])
    return {name.strip(): None if folder.lower() == "none" else folder or home_of(data) for name, _, folder in named}


def is_run(target: str) -> bool:
    """Return whether a target can only be the name or the id of an MLflow run."""
    is_program = target.endswith(".json") or target.startswith((REGISTRY, "sql:"))
    return not (is_program or target in TASKS or "->" in target or ".py:" in target)


def budget_from(caps: list[str] | None) -> Budget:
    try:
        return Budget(**{name: _value(text) for name, text in _pairs(caps, "--budget takes NAME=VALUE").items()})
    except ValidationError as error:
        raise ValueError(f"Bad budget {first_fault(error)} The caps are dollars, tokens, calls and seconds.") from None


def space_from(items: list[str] | None, api_base: str | None) -> dict[str, list[Any]]:
    space = {}
    for name, text in _pairs(items, "--space takes NAME=VALUE,VALUE").items():
        words = [word.strip() for word in text.split(",")]
        space[name] = [side_model(word, api_base) if name.endswith(".lm") else _value(word) for word in words]
    return space


def teleprompters_from(items: list[str] | None) -> dict[str, list[Any]]:
    """Return the teleprompters by role. One given for a role wins over one given for all."""
    from dspy_thoughts.optimize.teleprompter_choices import by_role

    chains = {role: text.split("+") for role, _, text in (item.rpartition("=") for item in items or [])}
    return by_role(chains.pop("", None)) | chains


def connect(
    program: SearchModule,
    model: str | None,
    role_models: list[str] | None,
    api_base: str | None,
    prices: list[str] | None,
) -> None:
    """Give the program its models. This may load weights, so it comes after every other check."""
    own = _pairs(role_models, "--role-model takes ROLE=MODEL")
    roles = list(program.roles())
    if unknown := sorted(own.keys() - set(roles)):
        raise ValueError(f"There is no role {unknown[0]!r}. Choose from: {', '.join(roles)}.")
    if program.models:
        if model:
            raise ValueError("This program samples from several models. Name them with --models, and not --model.")
    elif model:
        program.set_lm(None)
        program.lm = make_lm(model, api_base)
    elif program.tuning.model:
        program.lm = program.tuning.model.connect(api_base)
    elif api_base:
        raise ValueError("--api-base needs --model, such as hosted_vllm/<name>.")
    elif own.keys() != set(roles):
        errors.print(f"No --model, so using {DEFAULT_MODEL}: free and local, but slow, and too small to reason well.")
        program.lm = make_lm(DEFAULT_MODEL)
    for role, name in own.items():
        getattr(program, role).set_lm(side_model(name, api_base))
    set_prices(prices, None if program.models else program.lm)


def set_prices(prices: list[str] | None, lm: dspy.BaseLM | None) -> None:
    for text in prices or []:
        name, _, rates = text.rpartition("=")
        try:
            prompt, reply = map(float, rates.split(","))
        except ValueError:
            raise ValueError(f"--price takes dollars a million tokens, as in 0.15,0.6, not {text!r}.") from None
        if not (name := name or (lm.model if lm else "")):
            raise ValueError("--price needs a model's name here, as in MODEL=0.15,0.6.")
        set_price(name, prompt=prompt, reply=reply)


def side_model(name: str, api_base: str | None) -> dspy.LM:
    """Return a role's or a judge's model, which may be local though the main one is on a server."""
    return make_lm(name, None if name.startswith(PREFIX) else api_base)


def teacher_for(target: str, own_task: str | None, api_base: str | None) -> SearchModule:
    return load(target, task=_task(own_task, False) if own_task else None, api_base=api_base)


def with_room_to_judge(program: SearchModule, sets: list[str] | None) -> SearchModule:
    """Return the program, held to what the judge leaves of a cap on calls that the command gives."""
    calls, judging = program.budget.calls, program.task.judge_calls
    if calls is None or "calls" not in settings_from(sets):
        return program
    return program.replace(calls=max(0, calls - judging))


def files_in(*arguments: str | None, data: Iterable[str | None] = ()) -> list[str]:
    """Return the paths of the data, and of those arguments that are a saved program or `file.py:name`."""
    named = [argument.rpartition(":")[0] if ".py:" in argument else argument for argument in filter(None, arguments)]
    sources = [name_and_config(source)[0] for source in filter(None, data)]
    return sources + [name for name in named if name.endswith((".py", ".json"))]


def metric_named(name: str | None) -> Metric | None:
    return _named(name, {"exact_match": exact_match}, "metric") if name else None


def module_named(name: str) -> dspy.Module:
    if (module := as_module(_named(name, {}, "module"))) is None:
        raise ValueError(f"{name} is not a dspy.Module.")
    return module


def _task(name: str, run_code: bool) -> Any:
    if name.startswith("sql:"):
        return Sql(name.removeprefix("sql:"))
    if "->" not in name:
        task = _named(name, TASKS, "task")
        return task(run_code=True) if run_code and isinstance(task, type) and issubclass(task, Code) else task
    try:
        return dspy.Signature(name, custom_types={"date": date})
    except (SyntaxError, ValueError, TypeError) as error:
        raise ValueError(f"{name!r} is not a signature ({error}).") from None


def _named(name: str, built_in: dict[str, Any], kind: str) -> Any:
    if name in built_in:
        return built_in[name]
    file, _, member = name.rpartition(":")
    if not file.endswith(".py"):
        others = f", or one of: {', '.join(built_in)}" if built_in else ""
        raise ValueError(f"Unknown {kind} {name!r}. Give file.py:name{others}.")
    if member not in (found := _run_file(file)):
        raise ValueError(f"{file} defines no {member}.")
    return found[member]


@cache
def _run_file(file: str) -> Values:
    sys.path.insert(0, str(Path(file).resolve().parent))  # As `python file.py` does.
    return runpy.run_path(file, run_name=Path(file).stem)


def _pairs(items: list[str] | None, usage: str) -> dict[str, str]:
    if wrong := [item for item in items or [] if "=" not in item]:
        raise ValueError(f"{usage}, not {wrong[0]!r}.")
    return {name.strip(): text.strip() for name, _, text in (item.partition("=") for item in items or [])}


def _value(text: str) -> Any:
    try:
        return json.loads({"none": "null"}.get(text.lower(), text.lower()))
    except ValueError:
        return text
