"""Classify and read the providers' errors that DSPy does not recognise."""

import re
from typing import Any, Literal, NamedTuple

from dspy.lm15 import ProviderError, ServerError
from pydantic import BaseModel, Field, ValidationError

Kind = Literal["rate_limit", "too_long", "refused", "unparseable", "unsupported"]


class ErrorRule(NamedTuple):
    """An error has this kind if it has one of the statuses, and its code and its message match."""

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
# The first matching rule wins, so rules on statuses and codes come before rules on wording.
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
    """OpenRouter puts the upstream provider's error here."""

    @property
    def whole_message(self) -> str:
        raw = self.metadata and self.metadata.raw
        return f"{self.message}: {raw}" if raw else self.message


class _Choice(BaseModel):
    finish_reason: str | None = None
    error: _Error | None = None


class _ErrorBody(BaseModel):
    message: str | None = None
    """SGLang and older vLLM put the message at the top level."""
    error: _Error | None = None
    choices: list[_Choice] = []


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
    """Return an error's message and retry delay in seconds, where DSPy's clients miss them."""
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
    """Return the error in a reply with status 200, if it has one. DSPy's client treats it as a normal end."""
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
