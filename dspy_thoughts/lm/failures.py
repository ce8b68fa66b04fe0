"""Tell the errors that cost one thought from those that end a run."""

import re

from dspy.lm15 import RefusalPart, Response
from dspy.utils import exceptions as errors

# DSPy knows OpenAI's, Anthropic's and Gemini's wording. Those of vLLM, SGLang and llama.cpp come as plain 400s.
OVERFLOW = re.compile(r"context (length|size|window)|maximum model length|exceed_context", re.IGNORECASE)
FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt")
# A key that cannot be written into a header, in the words of DSPy's client and of httpx.
BAD_HEADER = re.compile(r"forbidden byte in HTTP header|Illegal header value|'(latin-1|ascii)' codec can't encode")


def is_transient(error: errors.LMError) -> bool:
    """Whether the same request may succeed later."""
    return errors.is_retryable_lm_error(error) and not BAD_HEADER.search(error.message)


def fault_of(error: Exception) -> str | None:
    """The kind of bad reply that an error amounts to, if it concerns this prompt alone."""
    if not isinstance(error, errors.LMInvalidRequestError) or isinstance(error, errors.LMUnsupportedModelError):
        return None
    if isinstance(error, errors.ContextWindowExceededError) or OVERFLOW.search(error.message):
        return "too_long"
    return "refused" if FILTERED.search(f"{error.provider_code} {error.message}") else None


def is_unsupported(error: Exception) -> bool:
    """Whether the provider may just not take one of the request's options."""
    refusal = isinstance(error, errors.LMInvalidRequestError | errors.LMUnsupportedFeatureError)
    return refusal and not isinstance(error, errors.LMUnsupportedModelError) and not fault_of(error)


def may_be_billed(error: Exception) -> bool:
    """A provider does not charge for an error that it reports, but may have finished a request whose reply was lost."""
    return isinstance(error, errors.LMTransportError | errors.LMTimeoutError)


def finish_of(response: Response) -> str:
    """OpenAI gives a refusal as a part of its own, where the others give a finish reason."""
    refused = any(isinstance(part, RefusalPart) for part in response.message.parts)
    return "content_filter" if refused else response.finish_reason
