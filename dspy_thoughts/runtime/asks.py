"""One call of a role, and what came of it."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import lru_cache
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
INTERCEPT = "thoughts_intercept"
FORWARDS = {"forward", "aforward"}

Call = Callable[[Any, list[Any], Values], list[Values]]
"""Takes a signature, demos and inputs, and returns the parsed completions."""
Intercept = Callable[[Call, Any, list[Any], Values], list[Values]]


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
    intercept: Intercept | None = None
    """Changes the prompt of each predictor that the module calls."""
    may_overflow: bool = False
    """Whether the caller will cut an input that is too long and ask again, so that a refusal is no bad reply."""
    is_partial: bool = False
    """Whether the reply is a partial record, whose other values count if one cannot be read."""

    @property
    def key(self) -> bytes:
        return content_key([self.role, self.inputs, self.sample])

    @property
    def role_module(self) -> Any:
        """The module, without any signature or demos that are bound to it."""
        return getattr(self.module, "func", self.module)

    @property
    def predictor(self) -> dspy.Predict | None:
        """The predictor, if the module is exactly one model call."""
        return sole_predictor(self.role_module)

    @property
    def is_async(self) -> bool:
        """Whether a user's module is awaited: it has no other way, or the search is and it has that way too."""
        if not self.may_block:
            return False
        own: Any = next((vars(base) for base in type(self.role_module).__mro__ if FORWARDS & vars(base).keys()), {})
        is_awaited = dspy.settings.get(CALLERS_LOOP) is not None
        return "aforward" in own and (is_awaited or "forward" not in own)

    @property
    def may_block(self) -> bool:
        """Whether it runs a user's code, which must then be kept off the event loop."""
        return not self.predictor and getattr(self.role_module, "runs_user_code", True)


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
    left_out: set[str] = field(default_factory=set)
    """The outputs of a partial record in which a value could not be read."""

    def charge(self, thought: Thought) -> None:
        thought.calls += self.spend.calls
        thought.tokens += self.spend.tokens
        if thought.status == "bad_reply":
            thought.reply = scrubbed(self.text).encode(errors="backslashreplace").decode() or None


def sole_predictor(module: Any) -> dspy.Predict | None:
    """Return the module's predictor if it is known to make one model call and to run no other code."""
    predictor = module.predict if type(module) is dspy.ChainOfThought else module
    return predictor if type(predictor) is dspy.Predict else None


def model_of(role: dspy.Module, default: dspy.BaseLM | None) -> dspy.BaseLM | None:
    """Return the model that serves a role, or None if the role is all code."""
    predictors = [own] if (own := sole_predictor(role)) else role.predictors()
    return next((predictor.lm or default for predictor in predictors), None)


def intercepted(intercept: Intercept | None) -> AbstractContextManager[Any]:
    """Apply an intercept to the calls in a block, in the place of the ask's own."""
    return dspy.context(**{INTERCEPT: intercept})


def with_input(name: str, description: str, value: str) -> Intercept:
    """Return an intercept that gives each predictor one more input."""

    def intercept(call: Call, signature: Any, demos: list[Any], inputs: Values) -> list[Values]:
        if name in signature.fields:
            return call(signature, demos, inputs)
        return call(_with_input_field(signature, name, description), demos, inputs | {name: value})

    return intercept


@lru_cache(maxsize=256)
def _with_input_field(signature: Any, name: str, description: str) -> Any:
    return signature.append(name, dspy.InputField(desc=description), str)


def content_key(value: Any) -> bytes:
    """Return a hash of all that a value puts in a prompt. A `repr` may leave some out, as an image's does."""
    return hashlib.blake2b(to_json(value, fallback=str, bytes_mode="base64"), digest_size=16).digest()
