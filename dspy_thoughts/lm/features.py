"""Fit a request to what its model takes: as DSPy lists it, and as its server's replies have shown."""

import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Self

import dspy
from dspy.lm15 import Config, Request, Response, ThinkingPart
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.catalog import listed_facts, reasons_natively, takes_logprobs, takes_temperature
from dspy_thoughts.lm.context_window import prompt_bytes
from dspy_thoughts.lm.continuing import with_start
from dspy_thoughts.lm.dspy_internals import response_text, route_of, thinking_budget
from dspy_thoughts.lm.failures import fault_of, is_unsupported
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.quirks import tokens_over_rate_limit
from dspy_thoughts.lm.templated import fields_in, fields_named, in_servers_terms, is_templated
from dspy_thoughts.lm.thinking import allowance, with_thinking_apart

REASONING_MAX_TOKENS = 16_000
# A limit of this size or more was chosen with reasoning in mind, and is kept.
ROOM_TO_REASON = 2048
MIN_MAX_TOKENS = {"openai": 16, "azure": 16}
# How a reply opens in the XML, chat and JSON adapters' forms.
FIELD_START = re.compile(r"\s*[<\[{]")


@dataclass(frozen=True)
class Features:
    """What a server's replies and errors have shown about its model."""

    refused_temperatures: frozenset[float] = frozenset()
    refused_fields: frozenset[str] = frozenset()
    reasoning_limits: frozenset[tuple[int, int]] = frozenset()
    """Pairs of a prompt size, and the most tokens to allow a reasoning model for prompts of that size or more."""
    may_reason: bool = False
    """Whether the higher limit is on trial, to see if a truncated verdict was untagged thinking."""
    talks_on: bool = False
    """Whether that trial showed that the model is only verbose."""

    def __or__(self, other: Self) -> Self:
        return type(self)(*(own | theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))

    def reasoning_limit(self, request: Request) -> int | None:
        return min((limit for size, limit in self.reasoning_limits if prompt_bytes(request) >= size), default=None)

    def fit(self, lm: dspy.BaseLM, request: Request) -> Request:
        provider = route_of(lm.model)[0].removesuffix("-chat")
        config = _with_listed_parameters(lm, request.config)
        limit, budget = config.max_tokens, _own_budget(request)
        # Anthropic takes no temperature while thinking, and needs a limit above the thinking budget.
        thinks = budget or (provider == "anthropic" and config.reasoning and not config.reasoning.is_off)
        if thinks or config.temperature in self.refused_temperatures:
            config = replace(config, temperature=None)
        if limit and limit <= budget:
            limit += budget
        elif self.reasoning_limits and has_default_limit(lm, request):
            limit = self.reasoning_limit(request) or limit
        if (limit := limit and max(limit, MIN_MAX_TOKENS.get(provider, 1))) != config.max_tokens:
            config = replace(config, max_tokens=limit)
        request = request if config is request.config else replace(request, config=config)
        return in_servers_terms(request, self.refused_fields) if is_templated(lm) else with_start(request, is_local(lm))

    def after_error(self, lm: dspy.BaseLM, asked: Request, sent: Request, error: LMError) -> Self | None:
        """Return the features to try next, or None if no change to the request would avoid the error."""
        limit, temperature = self.reasoning_limit(asked), sent.config.temperature
        if (excess := tokens_over_rate_limit(error.message)) and has_default_limit(lm, asked):
            # The room for the reply counts against the rate limit, so less of it may get the request through.
            room = ((sent.config.max_tokens or 0) - excess) // 2
            lower = self.reasoning_limits | {(prompt_bytes(asked) // 2, room)}
            return replace(self, reasoning_limits=lower) if room >= ROOM_TO_REASON // 2 else None
        if limit and limit == sent.config.max_tokens and (fault_of(error) == "too_long" or "max_" in error.message):
            is_lower = limit // 2 > (asked.config.max_tokens or 0) and limit >= ROOM_TO_REASON // 2
            # The context has no room for it beside this prompt. Beside a far shorter one it may have.
            lower = self.reasoning_limits | {(prompt_bytes(asked) // 2, limit // 2)}
            return replace(self, reasoning_limits=lower) if is_lower else None
        if not is_unsupported(error):
            return None
        if fields := fields_named(sent, error.message):
            # A field that the user set on the model is still sent, and its refusal is for the user to see.
            other = replace(self, refused_fields=self.refused_fields | fields)
            return other if fields.isdisjoint(fields_in(other.fit(lm, asked))) else None
        if temperature is not None and "temperature" in error.message.lower():
            return replace(self, refused_temperatures=self.refused_temperatures | {temperature})
        return None

    def after_reply(self, lm: dspy.BaseLM, asked: Request, responses: Sequence[Response], judging: bool) -> Self | None:
        """Return the features to try next, if the reply may have been cut off while reasoning."""
        if self.reasoning_limits or not _is_cramped(lm, asked):
            return None
        with_room = replace(self, reasoning_limits=frozenset({(0, REASONING_MAX_TOKENS)}))
        cut = [response for response in responses if response.finish_reason == "length"]
        if any(map(_has_reasoning, cut)):
            return with_room
        is_unknown = judging and isinstance(lm.engine, str) and not self.talks_on
        if is_unknown and any(not FIELD_START.match(response_text(response) or "") for response in cut):
            return replace(with_room, may_reason=True)
        return None

    def confirmed_by(self, responses: Sequence[Response]) -> Self:
        """End the trial of a higher limit: keep it only if the responses show reasoning."""
        if not self.may_reason:
            return self
        if any(map(_has_reasoning, responses)):
            return replace(self, may_reason=False)
        return replace(self, may_reason=False, talks_on=True, reasoning_limits=frozenset())


def has_default_limit(lm: dspy.BaseLM, request: Request) -> bool:
    """Return whether the reply's limit may be changed to make room for reasoning, or to fit a cap."""
    return request.config.max_tokens == REASONING_MAX_TOKENS or _is_cramped(lm, request)


def _with_listed_parameters(lm: dspy.BaseLM, config: Config) -> Config:
    """Leave out or replace the parameters that the model is known to refuse."""
    effort = config.reasoning and config.reasoning.effort
    if config.temperature is not None and not takes_temperature(lm):
        config = replace(config, temperature=None)
    if config.logprobs is not None and not takes_logprobs(lm, effort):
        config = replace(config, logprobs=None)
    if effort == "low" and listed_facts(lm.model).get("supports_low_reasoning_effort") is False:
        config = replace(config, reasoning=replace(config.reasoning, effort="medium"))
    return config


def _own_budget(request: Request) -> int:
    """Return the budget in Anthropic's `thinking` option, which DSPy passes on as it is."""
    thinking = (request.config.extensions or {}).get("thinking")
    return thinking.get("budget_tokens", 0) if isinstance(thinking, dict) else 0


def _has_reasoning(response: Response) -> bool:
    parts = with_thinking_apart(response).message.parts
    return bool(response.usage.reasoning_tokens) or any(isinstance(part, ThinkingPart) for part in parts)


def _is_cramped(lm: dspy.BaseLM, request: Request) -> bool:
    """Return whether the limit is too low for reasoning, on a model that DSPy does not list as reasoning."""
    if reasons_natively(lm):
        return False
    own_limit = lm.kwargs.get("max_tokens") or lm.kwargs.get("max_completion_tokens")
    has_budget = allowance(request) or _own_budget(request) or thinking_budget(request)
    return not (own_limit or has_budget) and (request.config.max_tokens or ROOM_TO_REASON) < ROOM_TO_REASON
