"""What the engines, and the code that saves a search, need of it. None of them knows its class."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import dspy

from dspy_thoughts.modules.tuning import Tuning
from dspy_thoughts.roles.aggregators import Aggregator
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.search.settings import GraphSettings
from dspy_thoughts.search.tasks import GraphTask, Task, Values
from dspy_thoughts.signatures.derive import Signature


class SearchContext(Protocol):
    task: Task
    signature: Signature
    tuning: Tuning[Any]
    tools: Sequence[dspy.Tool]
    searches_a_module: bool
    generator: dspy.Module

    @property
    def settings(self) -> Any: ...

    @property
    def models(self) -> Sequence[dspy.BaseLM]: ...

    @property
    def merger(self) -> Aggregator: ...

    def roles(self) -> dict[str, Signature]: ...

    def role(self, name: str) -> Any: ...

    def predictor(self, name: str) -> dspy.Module: ...

    def is_custom(self, name: str) -> bool: ...

    def worst_case_calls(self, **inputs: Any) -> int | None: ...


class AnswerContext(SearchContext, Protocol):
    @property
    def rules(self) -> GraphTask: ...

    @property
    def run_settings(self) -> GraphSettings: ...


class TreeContext(SearchContext, Protocol):
    answerer: dspy.Module
    reflector: dspy.Module

    def is_one_call(self, name: str) -> bool: ...

    def step_config(self, lm: dspy.BaseLM | None = None) -> Values: ...

    def is_cut(self, state: Any) -> bool: ...

    def answer_ask(self, answerer: dspy.Module, inputs: Values, state: Any) -> Ask: ...

    def as_outputs(self, answer: Any) -> Values: ...


class AdaptiveContext(SearchContext, Protocol):
    planner: dspy.Module
    answerer: dspy.Module


class Saveable(SearchContext, Protocol):
    def named_predictors(self) -> list[tuple[str, dspy.Predict]]: ...

    def deepcopy(self) -> Self: ...

    def dump_state(self) -> dict[str, Any]: ...
