"""What has been found out about a model on a server, by asking: what providers declare is unreliable."""

import logging
from dataclasses import replace

import dspy
from dspy.lm15 import Request, Response, ThinkingPart
from dspy.utils.exceptions import LMInvalidRequestError

from dspy_thoughts.lm.continuing import with_start
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.models import server_of
from dspy_thoughts.lm.retries import Line
from dspy_thoughts.lm.templated import fields_in, fields_named, in_servers_terms, is_templated
from dspy_thoughts.lm.thinking import allowance, with_thinking_apart

logger = logging.getLogger(__name__)

REASONING_MAX_TOKENS = 16_000
# A limit of this size or more was chosen with reasoning in mind, and is kept.
ROOM_TO_REASON = 2048
# OpenAI's Responses API refuses a lower limit.
LEAST_MAX_TOKENS = 16


class Provider:
    def __init__(self, model: str) -> None:
        self.model, self.line = model, Line()
        self.gives_logprobs: bool | None = None
        self.gives_several: bool | None = None
        self._takes_temperature, self._reasons = True, False
        self._refused = frozenset[str]()
        self._said: dict[str, object] = {}

    def say_once(self, topic: str, message: str) -> None:
        if self._said.setdefault(topic, mine := object()) is mine:
            logger.warning("%s %s", self.model, message)

    def note_no_temperature(self) -> None:
        self._takes_temperature = False
        self.say_once("temperature", "takes no temperature, so its samples vary only as much as its own replies do.")

    def fit(self, lm: dspy.BaseLM, request: Request) -> Request:
        """The request as this provider takes it."""
        config = request.config
        if not self._takes_temperature and config.temperature is not None:
            config = replace(config, temperature=None)
        if self._reasons and _is_cramped(lm, request) and not allowance(request):
            config = replace(config, max_tokens=REASONING_MAX_TOKENS)
        elif (config.max_tokens or LEAST_MAX_TOKENS) < LEAST_MAX_TOKENS and self.model.startswith(
            ("openai/", "azure/")
        ):
            config = replace(config, max_tokens=LEAST_MAX_TOKENS)
        request = request if config is request.config else replace(request, config=config)
        return in_servers_terms(request, self._refused) if is_templated(lm) else with_start(request, is_local(lm))

    def learns_from_error(
        self, lm: dspy.BaseLM, asked: Request, request: Request, error: LMInvalidRequestError
    ) -> bool:
        """Whether `fit` now mends what was refused, when it had made `request` of `asked`."""
        if fields := fields_named(request, error.message):
            # A field that the user set on the model is still sent, and its refusal is for the user to see.
            self._refused |= fields
            self.say_once(f"{fields}", f"refuses {' and '.join(sorted(fields))}, so requests go without.")
            return fields.isdisjoint(fields_in(self.fit(lm, asked)))
        if refused := request.config.temperature is not None and "temperature" in error.message.lower():
            self.note_no_temperature()
        return refused

    def learns_from_reply(self, lm: dspy.BaseLM, asked: Request, request: Request, response: Response) -> bool:
        """Whether the model spent its limit on reasoning, for which `fit` now leaves room."""
        if response.finish_reason != "length" or not _is_cramped(lm, request) or allowance(asked):
            return False
        parts = with_thinking_apart(response).message.parts
        if reasons := bool(response.usage.reasoning_tokens) or any(isinstance(part, ThinkingPart) for part in parts):
            self._reasons = True
            self.say_once(
                "reasoning",
                f"reasons before it replies, so its replies may take {REASONING_MAX_TOKENS:,} tokens. "
                f"A max_tokens of {ROOM_TO_REASON:,} or more is kept.",
            )
        return reasons


_providers: dict[tuple[str, str | None], Provider] = {}


def provider_of(lm: dspy.BaseLM) -> Provider:
    """The same for the life of the process."""
    key = lm.model, server_of(lm)
    return _providers.get(key) or _providers.setdefault(key, Provider(lm.model))


def _is_cramped(lm: dspy.BaseLM, request: Request) -> bool:
    own_limit = lm.kwargs.get("max_tokens") or lm.kwargs.get("max_completion_tokens")
    return not own_limit and (request.config.max_tokens or ROOM_TO_REASON) < ROOM_TO_REASON
