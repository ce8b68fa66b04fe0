"""How providers differ, as far as that is known before asking them: in their requests, and in their errors."""

import re
from typing import Any, Literal, NamedTuple

from dspy.lm15 import ProviderError, ServerError
from pydantic import BaseModel, Field, ValidationError

from dspy_thoughts.lm.catalog import route_of


class Quirks(NamedTuple):
    least_max_tokens: int = 1
    applies_template: bool = False
    """Whether a request may pass options to the model's chat template."""
    marks_prefixes: bool = False
    """Whether a prompt is cached only up to a mark in it."""
    budgets_thinking: bool = False
    """Whether thinking has a budget that the reply's limit must exceed, and rules out a temperature."""


# By provider. DSPy's list of models has none of this.
QUIRKS = {
    "openai": Quirks(least_max_tokens=16),
    "azure": Quirks(least_max_tokens=16),
    "anthropic": Quirks(marks_prefixes=True, budgets_thinking=True),
    "vllm": Quirks(applies_template=True),
}

Kind = Literal["rate_limit", "too_long", "refused", "unparseable", "unsupported"]


class ErrorRule(NamedTuple):
    """An error is of this kind if it has one of the statuses, and its code and its message match."""

    kind: Kind
    statuses: tuple[int | None, ...]
    code: str = ""
    message: str = ""


# None is an error within a reply whose status was 200, or an engine's own.
BAD_REQUEST = (None, 400, 422)
# DSPy knows an overflow by some providers' codes and words. The others' messages name no parameter for the reply's
# size, and give a count of tokens in the thousands, or say that the prompt is too long.
OVERLONG_PROMPT = (
    r"(?s)^(?!.*\b(?:max|budget)_\w*tokens|.*\bmaxOutputTokens)(?:"
    r"(?=.*\btokens?\b).*(?<![\w.-])\d{1,3},?\d{3}"
    r"|.*\b(?:prompt|input|request|messages?|model)\b.{0,30}(?:too (?:long|large)|length|token (?:limit|count)))"
)
# A request that is larger than a whole minute's allowance, as OpenAI and Groq count it.
RATE_LIMIT_COUNTS = re.compile(r"tokens.*limit:? (\d+).*requested:? (\d+)", re.IGNORECASE)
# The first that fits counts. So wording is read last, and only among errors of one status.
ERROR_RULES = [
    ErrorRule("too_long", (413,)),
    ErrorRule("too_long", (429,), message="^request too large"),
    # Anthropic and Gemini word a limit on tokens a minute as they do an overlong prompt.
    ErrorRule("rate_limit", (429,)),
    # OpenAI and Azure
    ErrorRule("refused", BAD_REQUEST, code="content_filter|content_policy|invalid_prompt"),
    ErrorRule("unsupported", (403,), message="logprobs"),
    # Anthropic, and OpenRouter passing on its words
    ErrorRule("refused", BAD_REQUEST, message="blocked by content filtering"),
    # Gemini
    ErrorRule("refused", BAD_REQUEST, code="promptFeedback|SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE"),
    # OpenRouter
    ErrorRule("refused", (403,), message="moderation|flagged"),
    ErrorRule("too_long", BAD_REQUEST, message="context[ _](length|size|window)|exceed_context"),
    ErrorRule("too_long", BAD_REQUEST, message=OVERLONG_PROMPT),
    # llama.cpp
    ErrorRule("unparseable", (500,), message="does not match the expected|failed to parse input at pos"),
    # Gateways that keep the provider's code only in their message
    ErrorRule("refused", BAD_REQUEST, message="content_filter|content_policy|invalid_prompt"),
]


class _Detail(BaseModel):
    retry_delay: str = Field("", alias="retryDelay")


class _Upstream(BaseModel):
    raw: Any = None


class _Error(BaseModel):
    message: str = ""
    code: Any = None
    details: list[_Detail] = []
    metadata: _Upstream | None = None
    """OpenRouter's holds the error of the provider behind it."""

    @property
    def whole_message(self) -> str:
        raw = self.metadata and self.metadata.raw
        return f"{self.message}: {raw}" if raw else self.message


class _Choice(BaseModel):
    finish_reason: str | None = None
    error: _Error | None = None


class _ErrorBody(BaseModel):
    message: str | None = None
    """SGLang's and older vLLM's stands at the top."""
    error: _Error | None = None
    """Gemini's says how long to wait."""
    choices: list[_Choice] = []


def quirks_of(model: str) -> Quirks:
    return QUIRKS.get(route_of(model)[0].removesuffix("-chat"), Quirks())


def kind_of(status: int | None, code: str | None, message: str) -> Kind | None:
    if tokens_over_rate_limit(message):
        return "too_long"
    for rule in ERROR_RULES:
        if status in rule.statuses and re.search(rule.code, code or "") and re.search(rule.message, message, re.I):
            return rule.kind
    return None


def tokens_over_rate_limit(message: str) -> int:
    """Return by how many tokens a request exceeds a whole rate limit, so that no wait can admit it."""
    counts = RATE_LIMIT_COUNTS.search(message)
    return max(0, int(counts[2]) - int(counts[1])) if counts else 0


def read_error_body(body: bytes) -> tuple[str | None, float | None]:
    """Return what DSPy's clients miss in an error: its message, and the seconds to wait."""
    try:
        found = _ErrorBody.model_validate_json(body)
    except ValidationError:
        return None, None
    if not found.error:
        return found.message, None
    delays = (re.fullmatch(r"(\d+(?:\.\d+)?)s", detail.retry_delay) for detail in found.error.details)
    message = found.error.whole_message if found.error.metadata else None
    return message, next((float(delay[1]) for delay in delays if delay), None)


def failure_in(body: bytes) -> ProviderError | None:
    """Return the failure that a reply with the status 200 tells of, which DSPy's client takes for a normal end."""
    if b'"error"' not in body and b'"abort"' not in body:
        return None
    try:
        choices = _ErrorBody.model_validate_json(body).choices
    except ValidationError:
        return None
    for choice in choices:
        if choice.finish_reason in ("error", "abort"):
            cause = choice.error.whole_message if choice.error else choice.finish_reason
            return ServerError(f"The reply was broken off: {cause}")
    return None
