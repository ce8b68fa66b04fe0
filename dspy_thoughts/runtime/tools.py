"""Read-only and deferred tools, and running them concurrently, with each failure returned as an observation."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import dspy
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.dspy_internals import validate_arguments
from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.binding import bound_context
from dspy_thoughts.runtime.deferral import collecting, pending_calls
from dspy_thoughts.runtime.hooks import install_hooks
from dspy_thoughts.runtime.loop import on_users_loop, wait
from dspy_thoughts.runtime.user_code import Blocking, call
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import Action
from dspy_thoughts.search.settings import Settings, TreeSettings
from dspy_thoughts.search.views.wording import value_text

T = TypeVar("T", bound=dspy.Tool)

ERROR = "Error:"
ERROR_CHARACTERS = 300
NOTED = "Noted. This will be done once the answer is final."


class ReadOnlyTool(dspy.Tool):
    """What `read_only` returns."""

    def __call__(self, **arguments: Any) -> Any:
        with bound_context(self):
            if _is_async(self.func):  # DSPy would refuse it, and an agent would take that for the tool's result.
                return wait(partial(on_users_loop, self.acall(**arguments)))
            return super().__call__(**arguments)


class DeferredTool(dspy.Tool):
    """What `deferred` returns."""

    def __call__(self, **arguments: Any) -> Any:
        return NOTED if self._defer(arguments) else super().__call__(**arguments)

    async def acall(self, **arguments: Any) -> Any:
        return NOTED if self._defer(arguments) else await super().acall(**arguments)

    def _defer(self, arguments: dict[str, Any]) -> bool:
        with bound_context(self):
            pending = pending_calls()
        if pending is not None:
            validate_arguments(self, arguments)
            pending.append(_action(self, arguments))
        return pending is not None


def read_only(tool: Callable[..., Any] | dspy.Tool) -> dspy.Tool:
    """Mark a tool that changes nothing, so that a search may call it on any branch, and a tuning at any time.

    Example:
        agent = TreeOfThoughts("request -> reply", tools=[read_only(find_order)])
    """
    return _marked(tool, ReadOnlyTool)


def deferred(tool: Callable[..., Any] | dspy.Tool) -> dspy.Tool:
    """Mark a tool that changes things. It runs once, for the winning path, after the outermost search has chosen.

    Until then its result says that the call is noted. A tuning or an evaluation never runs it.

    Example:
        agent = TreeOfThoughts("request -> reply", tools=[read_only(find_order), deferred(refund)])
    """
    install_hooks()
    return _marked(tool, DeferredTool)


def _marked(tool: Callable[..., Any] | dspy.Tool, kind: type[T]) -> T:
    if not callable(tool):
        raise ValueError(f"A tool is a function or a dspy.Tool, not {tool!r}.")
    own = tool if isinstance(tool, dspy.Tool) else dspy.Tool(tool)
    return kind(own.func, own.name, own.desc, own.args, own.arg_types)


def as_tools(given: Iterable[Callable[..., Any] | dspy.Tool]) -> tuple[dspy.Tool, ...]:
    tools: Any = tuple(given) if isinstance(given, Iterable) else None
    if tools is None or not all(map(callable, tools)):
        raise ValueError(f"tools takes a list of functions or dspy.Tools, not {given!r}.")
    for tool in tools:
        _check_marked(tool)
    names = [tool.name for tool in tools]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two tools are called {twice[0]}. Name them apart, with dspy.Tool(function, name=...).")
    return tools


def check_tools_of(module: dspy.Module) -> None:
    """Refuse a module that holds a tool which is neither read-only nor deferred, as a `dspy.ReAct` may."""
    for name, tool in module.named_sub_modules(dspy.Tool):
        if not name.endswith(".tools[submit]"):  # With which DSPy's agents give their answer.
            _check_marked(tool)


def _check_marked(tool: Any) -> None:
    if not isinstance(tool, ReadOnlyTool | DeferredTool):
        name = getattr(tool, "name", None) or getattr(tool, "__name__", "tool")
        raise ValueError(
            f"A search calls tools on branches that it then drops, so say what {name} is: read_only({name}) if it "
            f"changes nothing, or deferred({name}) to run it once, for the winning path."
        )


class Attempt(NamedTuple):
    """The result of one tool call."""

    observation: str
    ended: bool = True
    """False if it timed out, in which case it may still take effect."""

    @property
    def failed(self) -> bool:
        return self.observation.startswith(ERROR)


def run_deferred(action: Action, settings: Settings) -> Attempt:
    toolbox = Toolbox([action.deferred_tool], settings if isinstance(settings, TreeSettings) else TreeSettings())
    try:
        with collecting(None):
            return Blocking(toolbox.attempt)(action)
    except OutOfBudget:
        return Attempt(f"{ERROR} the run's budget was spent", ended=False)


def failure_message(action: Action, attempt: Attempt, left: Sequence[Action]) -> str:
    not_run = f", so {', '.join(map(str, left))} did not run" if left else ""
    return f"{action} failed ({attempt.observation}){not_run}."


class Toolbox:
    def __init__(self, tools: Sequence[dspy.Tool], settings: TreeSettings) -> None:
        self._tools, self._settings = {tool.name: tool for tool in tools}, settings
        self.parameters = {tool.name: list(tool.args) for tool in tools}
        self.description = "\n".join(map(_described, tools))
        self._permits = asyncio.Semaphore(settings.tool_concurrency)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._observations: dict[str, str] = {}

    def deferred(self, actions: Sequence[Action]) -> list[Action]:
        """Return the calls that are of deferred tools."""
        calls = [(self._tools[action.tool], action.arguments) for action in actions]
        return [_action(tool, arguments) for tool, arguments in calls if isinstance(tool, DeferredTool)]

    async def observe(self, action: Action) -> str:
        """Return the tool's result. Successful results are cached for the run."""
        tool = self._tools[action.tool]
        if isinstance(tool, DeferredTool):
            return NOTED
        key = str(_action(tool, action.arguments))
        async with self._locks[key]:
            observation = self._observations.get(key) or await self.run(action)
            if not observation.startswith(ERROR):
                self._observations[key] = observation
        return observation

    async def run(self, action: Action) -> str:
        return (await self.attempt(action)).observation

    async def attempt(self, action: Action) -> Attempt:
        tool, settings = self._tools[action.tool], self._settings
        try:
            async with self._permits, asyncio.timeout(settings.tool_seconds) as timeout:
                # Unlike a plain call, `acall` takes an async tool.
                method = tool.acall if _is_async(tool.func) else tool
                text = value_text(await call(partial(method, **action.arguments)), settings.observation_characters)
        except (LMError, OutOfBudget):  # A tool that asks a model meets the run's failures and caps.
            raise
        except Exception as error:
            why = f"{type(error).__name__}: {scrubbed(str(error))}"
            why = f"no result came in {settings.tool_seconds:g} seconds" if timeout.expired() else why
            text = value_text(f"{ERROR} {why}", min(ERROR_CHARACTERS, settings.observation_characters))
        return Attempt(text or "(nothing)", ended=not timeout.expired())


class ToolCall:
    """A tool as `dspy.ReAct` can call it, with the limits and the observations that it has in a search."""

    def __init__(self, tool: dspy.Tool, settings: TreeSettings) -> None:
        self._tool, self._settings = tool, settings

    def __call__(self, **arguments: Any) -> str:
        return Blocking(Toolbox([self._tool], self._settings).run)(Action(tool=self._tool.name, arguments=arguments))

    def as_tool(self) -> dspy.Tool:
        if isinstance(self._tool, DeferredTool):
            return self._tool
        return ReadOnlyTool(self, self._tool.name, self._tool.desc or " ", self._tool.args, {})


def _action(tool: dspy.Tool, arguments: dict[str, Any]) -> Action:
    """Return the call with its defaults filled in, so that equal calls read the same."""
    defaults = {name: schema["default"] for name, schema in tool.args.items() if "default" in schema}
    return Action(tool=tool.name, arguments=defaults | arguments, deferred_tool=tool)


def _is_async(function: Any) -> bool:
    return any(inspect.iscoroutinefunction(inspect.unwrap(own)) for own in (function, type(function).__call__))


def _described(tool: dspy.Tool) -> str:
    arguments = ", ".join(_described_argument(name, schema) for name, schema in tool.args.items())
    return f"{tool.name}({arguments})" + (f": {' '.join(tool.desc.split())}" if tool.desc else "")


def _described_argument(name: str, schema: dict[str, Any]) -> str:
    rest = {key: value for key, value in schema.items() if key not in ("default", "title")}
    in_full = value_text(rest, 2000) if rest else "any"
    kind = rest["type"] if rest.keys() == {"type"} else in_full
    default = f", by default {schema['default']!r}" if "default" in schema else ""
    return f'{name}="..."' if kind == "string" and not default else f"{name}: {kind}{default}"
