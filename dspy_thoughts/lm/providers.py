"""Process-wide state for each model on each server: its features, rate limit, health and context window."""

import logging
import os
from contextlib import suppress

import dspy
from dspy.lm15 import LM15Error
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.catalog import takes_logprobs
from dspy_thoughts.lm.context_window import ContextWindow
from dspy_thoughts.lm.dspy_internals import uses_chat_completions
from dspy_thoughts.lm.features import REASONING_MAX_TOKENS, ROOM_TO_REASON, Features
from dspy_thoughts.lm.models import server_of
from dspy_thoughts.lm.rate_limit import RateLimiter
from dspy_thoughts.lm.retries import CircuitBreaker

logger = logging.getLogger(__name__)


class Provider:
    def __init__(self, lm: dspy.BaseLM) -> None:
        self.model, self.features = lm.model, Features()
        self.breaker, self.rate = CircuitBreaker(), RateLimiter()
        self.window = ContextWindow()
        self.gives_logprobs: bool | None = None if takes_logprobs(lm, lm.kwargs.get("reasoning_effort")) else False
        self._takes_n: bool | None = None
        self._said: dict[str, object] = {}

    def say_once(self, topic: str, message: str) -> None:
        if self._said.setdefault(topic, mine := object()) is mine:
            logger.warning("%s %s", self.model, message)

    def takes_n(self, lm: dspy.BaseLM) -> bool:
        """Return whether one request may ask for several samples."""
        if self._takes_n is None:
            with suppress(LMError, LM15Error):  # A missing key is for the real request to report.
                self._takes_n = uses_chat_completions(lm)
        return bool(self._takes_n) and isinstance(lm.engine, str)

    def note_one_sample(self) -> None:
        self._takes_n = False
        self.say_once("n", "gives one sample a request, so each sample gets a request of its own.")

    def learn(self, before: Features, after: Features) -> None:
        """Merge in the features that made a request succeed, and warn once about each."""
        if after is before:
            return
        self.features |= after
        if after.refused_temperatures:
            self.say_once("temperature", "takes no temperature that it was given, so its samples may vary less.")
        if fields := " and ".join(sorted(after.refused_fields - before.refused_fields)):
            self.say_once(fields, f"refuses {fields}, so requests go without.")
        if (0, REASONING_MAX_TOKENS) in after.reasoning_limits:
            self.say_once(
                "reasoning",
                f"reasons before it replies, so its replies may take up to {REASONING_MAX_TOKENS:,} tokens. "
                f"A max_tokens of {ROOM_TO_REASON:,} or more is kept.",
            )


_providers: dict[tuple[str, str | None], Provider] = {}


def provider_of(lm: dspy.BaseLM) -> Provider:
    """Return the model's provider, which is the same for the life of the process."""
    key = lm.model, server_of(lm)
    return _providers.get(key) or _providers.setdefault(key, Provider(lm))


# A forked child has an event loop of its own, and none of its parent's requests in flight.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_providers.clear)
