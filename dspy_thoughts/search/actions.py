"""Steps that call tools. A thought is an action, and its state holds the observation."""

import ast
import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from dspy_thoughts.parsing.python import parse_python
from dspy_thoughts.search.record import Action
from dspy_thoughts.search.steps import ANSWER, StepByStep, Steps, stated_answer
from dspy_thoughts.search.tasks import IllegalThought

OBSERVATION = "Observation:"
THOUGHT, ACTION = (re.compile(rf"\b{label}\**:") for label in ("Thought", "Action"))
# Only this many closing brackets are tried as the end of a call, so that parsing takes linear time.
MAX_BRACKETS = 50
NAMED = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|\b([A-Za-z_]\w*+):""")
JSON_WORDS = {"true": True, "false": False, "null": None}


class Tools(Protocol):
    description: str

    @property
    def parameters(self) -> Mapping[str, Sequence[str]]:
        """By tool, the names of its arguments in order."""

    async def observe(self, action: Action) -> str:
        """Return the tool's result, or its error, as short text."""

    def deferred(self, actions: Sequence[Action]) -> list[Action]:
        """Return the calls that are deferred until the search ends."""


@dataclass(frozen=True)
class Trajectory(Steps):
    """The state of a search with tools. Each step is a thought, followed by its observation if it called a tool."""

    actions: tuple[Action, ...] = ()
    observation: str | None = None
    """The last step's observation. It is None at the start, and once the answer is stated."""

    def then(self, step: str) -> "Trajectory":
        return Trajectory((*self.steps, step), self.actions)


class ToolSteps(StepByStep):
    stop = f"\n{OBSERVATION}"

    def __init__(self, tools: Tools) -> None:
        self.tools = tools
        self._call_start = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, tools.parameters))})\(")

    @property
    def thought(self) -> str:  # type: ignore[override]
        return (
            "two lines. 'Thought:' and a sentence on what has to be found out now, and then 'Action:' and one call, "
            f'as in capital_of(country="Peru"). Work from the inside out. The tools are:\n{self.tools.description}'
        )

    def instruction(self, state: Trajectory) -> str:  # type: ignore[override]
        """Mention 'Answer:' only after the first step, or a small model skips straight to its last call."""
        if not state.steps:
            return "Write the first thought and action."
        return (
            "In your thought, say what the last observation shows, and whether that is what the problem asks for. "
            "If it is, write 'Answer:' and the bare answer in the place of an action."
        )

    def start(self, **inputs: Any) -> Trajectory:
        return Trajectory()

    async def step(self, state: Trajectory, thought: str) -> Trajectory:  # type: ignore[override]
        thought, action = self._read(thought)
        if not action:
            return state.then(thought)
        if action in state.actions:
            raise IllegalThought(f"{action} has been called, and would give the same again")
        observation = await self.tools.observe(action)
        return Trajectory((*state.steps, observed(thought, observation)), (*state.actions, action), observation)

    def trimmed(self, thought: str) -> str:
        """Cut the reply after its first call, since a model may go on to invent the observation and further steps."""
        with suppress(IllegalThought):
            return self._read(thought)[0]
        return thought

    def done(self, state: Trajectory) -> bool:  # type: ignore[override]
        return bool(state.steps) and state.observation is None

    def key(self, state: Trajectory) -> Hashable:  # type: ignore[override]
        return tuple(map(str, state.actions)), stated_answer(state.steps[-1]) if self.done(state) else None

    def observation(self, state: Trajectory) -> str | None:  # type: ignore[override]
        return state.observation

    def action(self, state: Trajectory) -> Action | None:  # type: ignore[override]
        return None if state.observation is None else state.actions[-1]

    def _deferred(self, state: Trajectory) -> Sequence[Action]:  # type: ignore[override]
        return self.tools.deferred(state.actions)

    def _read(self, thought: str) -> tuple[str, Action | None]:
        """Return the thought up to the end of its first call, and that call, or None if an answer comes first."""
        label, answer = ACTION.search(thought), ANSWER.search(thought)
        # Skip calls that are only mentioned in the reasoning.
        thought_end = answer.start() if answer and THOUGHT.search(thought) else 0
        after = label.end() if label else thought_end
        start = self._call_start.search(thought, after)
        if answer and not (start and (start.start() < answer.start() or start.start() == answer.start(1))):
            return thought, None
        if not start:
            raise IllegalThought(f"it neither calls one of {', '.join(self.tools.parameters)}, nor states the answer")
        ends = [start.end() + found.end() for found in re.finditer(r"\)", thought[start.end() :])]
        for end in ends[:MAX_BRACKETS]:
            with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                return thought[:end], self._action(start[1], thought[start.end() : end])
        if ends and len(names := self.tools.parameters[start[1]]) == 1:  # Small models leave the quotes off.
            text = re.sub(rf"^{re.escape(names[0])}\s*[:=]", "", thought[start.end() : ends[0] - 1]).strip()
            if text not in ("", names[0]) and not re.search(r"""[("']""", text):
                return thought[: ends[0]], Action(tool=start[1], arguments={names[0]: text})
        raise IllegalThought(f"the arguments of {start[1]} are not plain values, with text in quotes")

    def _action(self, tool: str, arguments: str) -> Action:
        # Models also write `name: value`.
        arguments = NAMED.sub(lambda found: f"{found[1]}=" if found[1] else found[0], arguments)
        match parse_python(f"tool({arguments}", mode="eval").body:
            case ast.Call(func=ast.Name(), args=bare, keywords=named) if len(bare) <= len(self.tools.parameters[tool]):
                nodes = dict(zip(self.tools.parameters[tool], bare, strict=False)) | {k.arg: k.value for k in named}
                return Action(tool=tool, arguments={str(name): _literal(node) for name, node in nodes.items()})
        raise ValueError(arguments)


def observed(thought: str, observation: str | None) -> str:
    """Return a step as roles see it. An observation's further lines are indented, so that none can pass for a step."""
    return thought if observation is None else f"{thought}\n{OBSERVATION} " + observation.replace("\n", "\n  ")


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(JSON_WORDS[node.id]) if node.id in JSON_WORDS else node


def _literal(node: ast.expr) -> Any:
    return ast.literal_eval(_JsonWords().visit(node))
