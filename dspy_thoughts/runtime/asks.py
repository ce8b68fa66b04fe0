"""One call of a role, and what came of it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.lm15 import TokenLogprob
from pydantic_core import to_json

from dspy_thoughts.lm.providers import Provider
from dspy_thoughts.search.budget import Spend
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values

NOT_SENT = "not_sent"
UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Ask:
    role: str
    module: Callable[..., Any]
    inputs: Values
    sample: int = 0
    config: Values = field(default_factory=dict)
    tentative: bool = False
    """Whether the provider may refuse `config` without that ending the run."""
    lm: dspy.BaseLM | None = None
    """In the place of the run's model."""
    feedback: str = ""
    """A further input for each predictor that the module calls."""

    @property
    def key(self) -> bytes:
        return content_key([self.role, self.inputs, self.sample])

    @property
    def role_module(self) -> Any:
        """The module, without any signature or demos that are bound to it."""
        return getattr(self.module, "func", self.module)

    @property
    def is_plain(self) -> bool:
        return type(self.role_module) is dspy.Predict

    @property
    def is_async(self) -> bool:
        kind = type(self.role_module)
        return hasattr(kind, "aforward") and not hasattr(kind, "forward")

    @property
    def may_block(self) -> bool:
        """Whether it runs a user's code, which must then be kept off the event loop."""
        return not self.is_plain and getattr(self.role_module, "runs_user_code", True)


@dataclass
class Reply:
    outputs: Values = field(default_factory=dict)
    fault: str | None = None
    """The kind of bad reply, or `NOT_SENT` at the cap, or `UNSUPPORTED` for a tentative ask."""
    logprobs: Sequence[TokenLogprob] = ()
    spend: Spend = field(default_factory=Spend)
    trace: list[Any] = field(default_factory=list)
    text: str = ""
    provider: Provider | None = None
    """What was said, and by whom."""

    def charge(self, thought: Thought) -> None:
        thought.calls += self.spend.calls
        thought.tokens += self.spend.tokens


def content_key(value: Any) -> bytes:
    """A hash of all that a value puts in a prompt. A `repr` may leave some out, as an image's does."""
    return hashlib.blake2b(to_json(value, fallback=str, bytes_mode="base64"), digest_size=16).digest()
