"""Changes to one call's prompt that leave the role's signature, and so its saved state, as it is."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from typing import Any

from dspy_thoughts.runtime.asks import Call, Intercept, with_input
from dspy_thoughts.search.tasks import Values


def with_inputs(values: Mapping[str, str], description: str) -> list[Intercept]:
    """Return an intercept for each further input that is not empty."""
    return [with_input(name, description, value) for name, value in values.items() if value]


def with_instruction(text: str) -> Intercept:
    return lambda call, signature, demos, inputs: call(_instructed(signature, text), demos, inputs)


def without_fields(names: Collection[str], keeps_demo: Callable[[Any], bool] = bool) -> Intercept:
    def intercept(call: Call, signature: Any, demos: list[Any], inputs: Values) -> list[Values]:
        shown = {name: value for name, value in inputs.items() if name not in names}
        return call(_without(signature, *names), list(filter(keeps_demo, demos)), shown)

    return intercept


def chained(*intercepts: Intercept) -> Intercept | None:
    def intercept(call: Call, signature: Any, demos: list[Any], inputs: Values) -> list[Values]:
        for own in reversed(intercepts):
            call = partial(own, call)
        return call(signature, demos, inputs)

    return intercept if intercepts else None


@lru_cache(maxsize=256)
def _without(signature: Any, *names: str) -> Any:
    for name in names:
        signature = signature.delete(name)
    return signature


@lru_cache(maxsize=256)
def _instructed(signature: Any, text: str) -> Any:
    return signature.with_instructions(f"{signature.instructions}\n{text}")
