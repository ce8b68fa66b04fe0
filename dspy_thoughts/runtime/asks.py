"""One call of a role, and what came of it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.lm15 import Request, TokenLogprob
from pydantic_core import to_json

from dspy_thoughts.lm.providers import Provider
from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.loop import CALLERS_LOOP
from dspy_thoughts.search.budget import Spend
from dspy_thoughts.search.record import Action, Thought
from dspy_thoughts.search.tasks import Values

NOT_SENT = "not_sent"
UNSUPPORTED = "unsupported"
FORWARDS = {"forward", "aforward"}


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
    may_overflow: bool = False
    """Whether the caller will cut an input that is too long and ask again, so that a refusal is no bad reply."""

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
        """Whether a user's module is awaited: it has no other way, or the search is and it has that way too."""
        if self.is_plain or not self.may_block:
            return False
        own: Any = next((vars(base) for base in type(self.role_module).__mro__ if FORWARDS & vars(base).keys()), {})
        is_awaited = dspy.settings.get(CALLERS_LOOP) is not None
        return "aforward" in own and (is_awaited or "forward" not in own)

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
    reply_tokens: int = 0
    trace: list[Any] = field(default_factory=list)
    deferred: list[Action] = field(default_factory=list)
    """The calls of deferred tools that the role has made."""
    text: str = ""
    provider: Provider | None = None
    """What was said, and by whom."""
    request: Request | None = None
    """What was sent, if the client keeps that."""

    def charge(self, thought: Thought) -> None:
        thought.calls += self.spend.calls
        thought.tokens += self.spend.tokens
        if thought.status == "bad_reply":
            thought.reply = scrubbed(self.text).encode(errors="backslashreplace").decode() or None


def content_key(value: Any) -> bytes:
    """Return a hash of all that a value puts in a prompt. A `repr` may leave some out, as an image's does."""
    return hashlib.blake2b(to_json(value, fallback=str, bytes_mode="base64"), digest_size=16).digest()
