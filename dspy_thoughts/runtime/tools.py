"""Call the tools of one run: concurrently, each distinct call once, and with any failure as an observation."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import dspy
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.user_code import Blocking, call
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import Action
from dspy_thoughts.search.settings import TreeSettings
from dspy_thoughts.search.views.wording import value_text

ERROR = "Error:"
ERROR_CHARACTERS = 300
NOTED = "Noted. This will be done once the answer is final."


class DeferredTool(dspy.Tool):
    """What `deferred` returns."""


def deferred(tool: Callable[..., Any] | dspy.Tool) -> dspy.Tool:
    """Mark a tool that changes things, so that a search runs it only on the winning path, once that is chosen.

    Until then its observation says that the call is noted. A tuning never runs it.

    Example:
        agent = TreeOfThoughts("request -> reply", tools=[find_order, deferred(refund)])
    """
    [own] = as_tools([tool])
    return DeferredTool(own.func, own.name, own.desc, own.args, own.arg_types)


def as_tools(given: Iterable[Callable[..., Any] | dspy.Tool]) -> tuple[dspy.Tool, ...]:
    if not isinstance(given, Iterable) or not all(map(callable, given := list(given))):
        raise ValueError(f"tools takes a list of functions or dspy.Tools, not {given!r}.")
    tools = tuple(tool if isinstance(tool, dspy.Tool) else dspy.Tool(tool) for tool in given)
    names = [tool.name for tool in tools]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two tools are called {twice[0]}. Name them apart, with dspy.Tool(function, name=...).")
    return tools


class Toolbox:
    def __init__(self, tools: Sequence[dspy.Tool], settings: TreeSettings) -> None:
        self._tools, self._settings = {tool.name: tool for tool in tools}, settings
        self.parameters = {tool.name: list(tool.args) for tool in tools}
        self.description = "\n".join(map(_described, tools))
        self._permits = asyncio.Semaphore(settings.tool_concurrency)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._observations: dict[str, str] = {}

    def is_deferred(self, action: Action) -> bool:
        return isinstance(self._tools[action.tool], DeferredTool)

    async def observe(self, action: Action) -> str:
        if self.is_deferred(action):
            return NOTED
        key = str(self._with_defaults(action))
        async with self._locks[key]:
            if key not in self._observations:
                self._observations[key] = await self.run(action)
        return self._observations[key]

    async def run(self, action: Action) -> str:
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
        return text or "(nothing)"

    def _with_defaults(self, action: Action) -> Action:
        defaults = {name: own["default"] for name, own in self._tools[action.tool].args.items() if "default" in own}
        return Action(tool=action.tool, arguments=defaults | action.arguments)


class ToolCall:
    """A tool as `dspy.ReAct` can call it, with the limits and the observations that it has in a search."""

    def __init__(self, tool: dspy.Tool, settings: TreeSettings) -> None:
        self._tool, self._settings = tool, settings

    def __call__(self, **arguments: Any) -> str:
        tools, client = Toolbox([self._tool], self._settings), ModelClient.around()
        method = tools.observe if client and client.ledger.is_tuning else tools.run
        return Blocking(method)(Action(tool=self._tool.name, arguments=arguments))

    def as_tool(self) -> dspy.Tool:
        return dspy.Tool(self, self._tool.name, self._tool.desc or " ", self._tool.args, {})


def _is_async(function: Any) -> bool:
    return any(inspect.iscoroutinefunction(inspect.unwrap(own)) for own in (function, type(function).__call__))


def _described(tool: dspy.Tool) -> str:
    arguments = ", ".join(_described_argument(name, schema) for name, schema in tool.args.items())
    return f"{tool.name}({arguments})" + (f": {' '.join(tool.desc.split())}" if tool.desc else "")


def _described_argument(name: str, schema: dict[str, Any]) -> str:
    rest = {key: value for key, value in schema.items() if key not in ("default", "title")}
    kind = rest["type"] if rest.keys() == {"type"} else value_text(rest, 2000) if rest else "any"
    default = f", by default {schema['default']!r}" if "default" in schema else ""
    return f'{name}="..."' if kind == "string" and not default else f"{name}: {kind}{default}"
