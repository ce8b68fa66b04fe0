"""Detect an evaluator whose replies can never be read as verdicts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import dspy

from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.asks import NOT_SENT, Reply

SETTING = "thoughts_verdicts"
# Fewer unreadable replies than this may be bad luck.
MIN_REPLIES = 4


@dataclass
class Verdicts:
    """The evaluators' replies within a `watch_verdicts` block."""

    any_readable: bool = False
    unreadable: list[str] = field(default_factory=list)

    @property
    def failure(self) -> str | None:
        """A clause that quotes one reply, if none could be read."""
        if self.any_readable or len(self.unreadable) < MIN_REPLIES:
            return None
        example = scrubbed(self.unreadable[0])[:200]
        return f"none of its first {len(self.unreadable)} verdicts could be read (one reply was {example!r})"


@contextmanager
def watch_verdicts() -> Iterator[Verdicts]:
    verdicts = Verdicts()
    with dspy.context(**{SETTING: verdicts}):
        yield verdicts


def record_verdict(reply: Reply, is_readable: bool) -> None:
    verdicts = dspy.settings.get(SETTING)
    if verdicts is None or reply.fault in (NOT_SENT, "too_long"):
        return
    if is_readable:
        verdicts.any_readable = True
    else:
        verdicts.unreadable.append(reply.text)
