"""DSPy's ReAct as a baseline, with the tools and the limits of a tree."""

from collections.abc import Callable, Sequence
from typing import Any

import dspy

from dspy_thoughts.runtime.tools import ToolCall, as_tools
from dspy_thoughts.search.settings import TreeSettings

LIMITS = {"max_depth", "tool_seconds", "observation_characters"}


class LimitedReAct(dspy.ReAct):
    def __init__(self, signature: Any, tools: Sequence[Callable[..., Any] | dspy.Tool], settings: TreeSettings) -> None:
        given = as_tools(tools)
        super().__init__(
            signature, [ToolCall(tool, settings).as_tool() for tool in given], max_iters=settings.max_depth
        )
        self.given_tools, self.limits = given, settings.model_dump(include=LIMITS)
