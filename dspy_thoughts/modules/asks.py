"""One call of a role, and what came of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dspy.lm15 import TokenLogprob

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

    @property
    def key(self) -> str:
        return repr((self.role, self.inputs, self.sample))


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
