"""How providers differ, as far as that is known before asking them: in their requests, and in their errors."""

import re
from dataclasses import replace
from typing import Literal, NamedTuple

from dspy.lm15 import CacheConfig, Request
from pydantic import BaseModel, Field, ValidationError


class Quirks(NamedTuple):
    least_max_tokens: int = 1
    applies_template: bool = False
    """Whether a request may pass options to the model's chat template."""
    marks_prefixes: bool = False
    """Whether a prompt is cached only up to a mark in it."""
    budgets_thinking: bool = False
    """Whether thinking has a budget that the reply's limit must exceed, and rules out a temperature."""


# By the model string's prefix.
QUIRKS = {
    "openai": Quirks(least_max_tokens=16),
    "azure": Quirks(least_max_tokens=16),
    "anthropic": Quirks(marks_prefixes=True, budgets_thinking=True),
    "hosted_vllm": Quirks(applies_template=True),
}

Kind = Literal["rate_limit", "too_long", "refused", "unsupported"]


class ErrorRule(NamedTuple):
    """An error is of this kind if it has one of the statuses, and its code and its message match."""

    kind: Kind
    statuses: tuple[int | None, ...]
    code: str = ""
    message: str = ""


# None is an error within a reply whose status was 200, or an engine's own.
BAD_REQUEST = (None, 400, 413, 422)
# The first that fits counts. So wording is read last, and only among errors of one status.
ERROR_RULES = [
    # Anthropic and Gemini word a limit on tokens a minute as they do an overlong prompt.
    ErrorRule("rate_limit", (429,)),
    # OpenAI and Azure
    ErrorRule("refused", BAD_REQUEST, code="content_filter|content_policy|invalid_prompt"),
    ErrorRule("unsupported", (403,), message="logprobs"),
    # Gemini
    ErrorRule("refused", BAD_REQUEST, code="promptFeedback|SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE"),
    # OpenRouter
    ErrorRule("refused", (403,), message="moderation|flagged"),
    # vLLM, SGLang and llama.cpp
    ErrorRule("too_long", BAD_REQUEST, message="context (length|size|window)|maximum model length|exceed_context"),
    ErrorRule("too_long", BAD_REQUEST, message="exceeds the maximum allowed (input )?length"),
    # Gateways that keep the provider's code only in their message
    ErrorRule("refused", BAD_REQUEST, message="content_filter|content_policy|invalid_prompt"),
]


class _Detail(BaseModel):
    retry_delay: str = Field("", alias="retryDelay")


class _Error(BaseModel):
    details: list[_Detail] = []


class _ErrorBody(BaseModel):
    message: str | None = None
    """SGLang's and older vLLM's stands at the top."""
    error: _Error | None = None
    """Gemini's says how long to wait."""


def quirks_of(model: str) -> Quirks:
    return QUIRKS.get(re.split("[/:]", model)[0], Quirks())


def kind_of(status: int | None, code: str | None, message: str) -> Kind | None:
    for rule in ERROR_RULES:
        if status in rule.statuses and re.search(rule.code, code or "") and re.search(rule.message, message, re.I):
            return rule.kind
    return None


def read_error_body(body: bytes) -> tuple[str | None, float | None]:
    """What DSPy's clients miss in an error: its message, and the seconds to wait."""
    try:
        found = _ErrorBody.model_validate_json(body)
    except ValidationError:
        return None, None
    if not found.error:
        return found.message, None
    delays = (re.fullmatch(r"(\d+(?:\.\d+)?)s", detail.retry_delay) for detail in found.error.details)
    return None, next((float(delay[1]) for delay in delays if delay), None)


def with_prefix_marked(request: Request) -> Request:
    """The request with a mark after all that a role's calls share: its instructions and its demos."""
    if request.config.cache or not quirks_of(request.model).marks_prefixes:
        return request
    demos = len(request.messages) - 1
    mark = CacheConfig(prefix_until_index=demos - 1) if demos else CacheConfig(prefix="stable")
    return replace(request, config=replace(request.config, cache=mark))
