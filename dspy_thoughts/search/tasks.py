"""What code knows about a problem. Subclass `TreeTask` or `GraphTask`; the class docstring is the instruction."""

import inspect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from random import Random
from typing import Any, ClassVar, Generic, TypeVar

State = TypeVar("State")
Values = dict[str, Any]


class IllegalThought(Exception):
    """Raised by `TreeTask.step` to reject a thought. The message says why."""


class Task:
    """A signature with its data and metric. Subclass it directly where code knows no rules of the search."""

    signature: Any
    """A DSPy signature, as a string or a class."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """Defaults for the module's settings."""
    headline: ClassVar[str | None] = None
    """Which of the `measures` is the metric, for a task that works them out together."""
    judge_calls: ClassVar[int] = 0
    """How many calls to a judge model it takes to measure one answer."""
    _may_block: ClassVar[bool] = False
    """Marks a built-in task that waits for something, and so gets a thread, as a user's does."""

    def metric(self, example: Any, pred: Any) -> float:
        """Score a final answer from 0 to 1. Used in tuning and evaluation, never in a search."""
        if self.headline is None:
            raise NotImplementedError
        return self.measures(example, pred)[self.headline]

    def measures(self, example: Any, pred: Any) -> Mapping[str, float]:
        """Return further figures to report beside the metric, such as a count of errors."""
        return {}

    def answer_key(self, inputs: Values, outputs: Values) -> Hashable | None:
        """Return a key that equal answers share, in a vote and to the default metric. None abstains."""
        raise NotImplementedError

    def read(self, row: Values) -> Values:
        """Return an example's fields from one row of a data file. A `split` field puts it in train, val or test."""
        return row

    def invent(self, rng: Random) -> Values:
        """Return the fields of one new example, for use without a data file."""
        raise NotImplementedError


class TreeTask(Task, ABC, Generic[State]):
    """A problem solved step by step. States are immutable, and roles see `str(state)`."""

    thought: ClassVar[str] = "one short step toward the solution"
    """What one step looks like, for the generator."""
    self_contained: ClassVar[bool] = False
    """Whether a state says it all, so that roles need not see the problem or the parent state."""

    @abstractmethod
    def start(self, *args: Any, **inputs: Any) -> State:
        """Return the first state, from the signature's inputs by name. Raise `ValueError` for bad ones."""

    @abstractmethod
    def step(self, state: State, thought: str) -> State:
        """Return the state after `thought`, or raise `IllegalThought`. If it is async, steps run concurrently."""

    @abstractmethod
    def done(self, state: State) -> bool:
        """Return whether the state is a leaf."""

    def answer(self, state: State) -> Any:
        """Return the outputs as a dict, or the value of a lone output. Without this, the answerer writes them."""
        raise NotImplementedError

    def solved(self, state: State) -> bool:
        """Return whether the state is a solution, which ends the search. With this, any other leaf is a dead end."""
        return False

    def one_step_left(self, state: State) -> bool:
        """Return whether every next step makes a leaf, so that with `solved` a proof may be one call away."""
        return False

    def key(self, state: State) -> Hashable:
        """Return a key that equal states share, so that they are merged."""
        return state

    def instruction(self, state: State) -> str:
        """Return the kind of step wanted next, where that changes along the way."""
        raise NotImplementedError

    def confidence(self, thought: str) -> float:
        """Return how sure the generator says it is. Surer thoughts are tried first; equals keep their order."""
        return 0.0

    def question(self, state: State) -> str:
        """Return how a self-contained state is put to the evaluator."""
        return str(state)

    def observation(self, state: State) -> str | None:
        """Return what the world answered to the last step, which the evaluator and the views show beside that step."""
        return None

    def action(self, state: State) -> Any:
        """Return the call of a tool that the last step made."""
        return None

    def _deferred(self, state: State) -> Sequence[Any]:
        """Return the calls of deferred tools on the way to the state."""
        return ()

    def moves(self, state: State) -> Iterable[str]:
        """List every step worth trying, in the generator's place."""
        raise NotImplementedError

    def score(self, state: State) -> float | None:
        """Return a value from 0 to 1 in the evaluator's place, or None to leave this state to the evaluator."""
        return None

    def oracle(self, state: State, example: Any) -> float:
        """Return whether the state can still win. Used for labels, never in a search."""
        raise NotImplementedError


class GraphTask(Task):
    """A problem solved in parts, or by rival answers. `inputs` and `outputs` are dicts of the signature's fields."""

    def split(self, inputs: Values, parts: int) -> list[Values]:
        """Split into about `parts` smaller inputs of the same signature. A single one means a leaf."""
        return [inputs]

    def merge(self, inputs: Values, parts: list[Values]) -> Values:
        """Merge the outputs of two or more answered parts into those for `inputs`, in the aggregator's place."""
        raise NotImplementedError

    def score(self, inputs: Values, outputs: Values) -> float | None:
        """Return a value from 0 to 1 in the evaluator's place, or None to defer. A 1 proves the answer right."""
        return None

    def check(self, inputs: Values, outputs: Values) -> str | None:
        """Return a complaint about the answer, such as a failed test. The refiner gets it."""
        return None

    def observation(self, inputs: Values, outputs: Values) -> str | None:
        """Return what the answer leads to, such as a query's rows. The evaluator and the views show it beside it."""
        return None

    def dropped(self, parts: list[Values], outputs: Values) -> list[Any]:
        """Return what the parts held and their merge lacks: by default, items of list and set outputs.

        Override it where a merge rightly drops things, as a top ten does.
        """
        lost: list[Any] = []
        for name, merged in outputs.items():
            if isinstance(merged, list | set):
                held = [str(item) for part in parts for item in part[name] or ()]
                wanted = Counter(held if isinstance(merged, list) else sorted(set(held)))
                lost += (wanted - Counter(map(str, merged))).elements()
        return lost

    def oracle(self, inputs: Values, example: Any) -> Values:
        """Return the right outputs for these inputs, which may be a part. Used for labels, never in a search."""
        raise NotImplementedError


def defines(task: Task, method: str) -> bool:
    """Return whether the task has its own version of an optional method."""
    defaults = [vars(base).get(method) for base in (Task, TreeTask, GraphTask)]
    found = inspect.getattr_static(task, method, None)
    return found is not None and found not in defaults


def description(task: Task) -> str | None:
    """Return the docstring of the nearest class that the user wrote."""
    own = [cls for cls in type(task).__mro__ if issubclass(cls, Task) and cls not in (Task, TreeTask, GraphTask)]
    return next((inspect.cleandoc(cls.__doc__) for cls in own if cls.__doc__), None)


def checked_score(task: Task, score: float | None) -> float | None:
    if score is not None and not 0 <= score <= 1:
        raise ValueError(f"{type(task).__name__}.score returned {score}; a score lies from 0 to 1.")
    return score


def call_each(method: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Call a task's method on each set of arguments: all at once where it is async, and else in turn."""
    return method.each(calls) if hasattr(method, "each") else [method(*arguments) for arguments in calls]


def may_block(task: Task) -> bool:
    return task._may_block or not is_built_in(task)


def is_built_in(instance: object) -> bool:
    """Return whether its class is this package's own."""
    return type(instance).__module__.startswith("dspy_thoughts.")


def class_name(cls: type) -> str:
    """Return the name to save. This package's own classes get a prefix, to tell them from a user's namesakes."""
    return f"dspy_thoughts.{cls.__name__}" if cls.__module__.startswith("dspy_thoughts.") else cls.__name__
