"""Find and replace the searches in a program, which is a lone search or any DSPy module that holds some."""

from collections.abc import Mapping

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.runtime.asks import model_of
from dspy_thoughts.runtime.copying import Program, copy_of
from dspy_thoughts.search.tasks import Task


def searches_in(program: dspy.Module) -> dict[str, SearchModule]:
    """Return the searches by attribute path, which is empty for a lone one. Frozen and nested ones are left out."""
    if isinstance(program, SearchModule):
        return {"": program}
    open_to_tuning = {id(parameter) for parameter in program.parameters()}
    found: dict[str, SearchModule] = {}
    for name, search in program.named_sub_modules(SearchModule):
        path = name.removeprefix("self.")
        if id(search.tuning) in open_to_tuning and not path.startswith(tuple(f"{outer}." for outer in found)):
            found[path] = search
    return found


def with_searches(program: Program, searches: Mapping[str, SearchModule]) -> Program:
    """Return a copy of the program with the searches at these paths replaced."""
    own = searches_in(program)
    return copy_of(program, {id(own[path]): search for path, search in searches.items()})


def without_models(program: Program) -> Program:
    """Return a copy with no models set, since DSPy would save a model's headers and address."""
    bare = copy_of(program)
    for _, part in bare.named_sub_modules():
        part.lm = None
    return bare


def title_of(program: dspy.Module) -> str:
    if not isinstance(program, SearchModule):
        return type(program).__name__
    if program.searches_a_module:
        return type(program.generator).__name__
    return program.signature.signature if type(program.task) is Task else type(program.task).__name__


def models_in(program: dspy.Module) -> dict[str, dspy.BaseLM | None]:
    """Return the model that serves each predictor, by the predictor's path."""
    found = {name: predictor.lm or dspy.settings.lm for name, predictor in program.named_predictors()}
    for path, search in program.named_sub_modules(SearchModule):
        for name, predictor in search.named_predictors():
            found[f"{path}.{name}".removeprefix("self.")] = model_of(predictor, search.default_lm())
        found |= {f"{path}.models.{n}".removeprefix("self."): lm for n, lm in enumerate(search.models, 1)}
    return found


def within(path: str, name: str) -> str:
    """Return the name of a search's role or setting, as seen from the whole program."""
    return f"{path}.{name}" if path else name
