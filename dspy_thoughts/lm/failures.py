"""Tell the errors that pass from those that cost one thought, and from those that end a run."""

import re

from dspy.lm15 import RefusalPart, Response
from dspy.utils import exceptions as errors

from dspy_thoughts.lm.quirks import kind_of

# A key that cannot be written into a header, in the words of DSPy's client and of httpx.
BAD_HEADER = re.compile(r"forbidden byte in HTTP header|Illegal header value|'(latin-1|ascii)' codec can't encode")
CLASSES = {
    "rate_limit": errors.LMRateLimitError,
    "too_long": errors.ContextWindowExceededError,
    "unsupported": errors.LMInvalidRequestError,
    "unparseable": errors.LMInvalidRequestError,
}


def corrected(error: errors.LMError) -> errors.LMError:
    """Return the error as the class that its status calls for. DSPy's clients go by its wording first."""
    right = CLASSES.get(_kind(error) or "")
    if right is None or isinstance(error, right | errors.LMBillingError):
        return error
    facts = ("model", "provider", "provider_code", "status", "request_id", "retry_after")
    return right(message=error.message, **{name: getattr(error, name) for name in facts})


def is_transient(error: errors.LMError) -> bool:
    """Return whether the same request may succeed later."""
    return errors.is_retryable_lm_error(error) and not BAD_HEADER.search(error.message)


def fault_of(error: Exception) -> str | None:
    """Return the kind of bad reply that an error amounts to, if it concerns this prompt alone."""
    if isinstance(error, ValueError) and str(error).startswith("ReAct failed to produce final outputs"):
        return "unparseable"
    if not isinstance(error, errors.LMProviderError) or isinstance(error, errors.LMUnsupportedModelError):
        return None
    if (kind := _kind(error)) is None and isinstance(error, errors.ContextWindowExceededError):
        return "too_long"
    return kind if kind in ("too_long", "refused", "unparseable") and not errors.is_retryable_lm_error(error) else None


def is_unsupported(error: Exception) -> bool:
    """Return whether the provider may just not take one of the request's options."""
    refusal = isinstance(error, errors.LMInvalidRequestError | errors.LMUnsupportedFeatureError)
    return refusal and not isinstance(error, errors.LMUnsupportedModelError) and not fault_of(error)


def may_be_billed(error: Exception) -> bool:
    """A provider does not charge for an error that it reports, but may have finished a request whose reply was lost."""
    return isinstance(error, errors.LMTransportError | errors.LMTimeoutError)


def finish_of(response: Response) -> str:
    """Return the finish reason. OpenAI gives a refusal as a part of its own."""
    refused = any(isinstance(part, RefusalPart) for part in response.message.parts)
    return "content_filter" if refused else response.finish_reason


def refusal_in(response: Response) -> errors.LMError | None:
    """Return a reply's refusal as an error with the provider's reason, or None if it is no refusal."""
    if finish_of(response) != "content_filter":
        return None
    details = (response.provider_data or {}).get("stop_details") or {}  # Anthropic's
    reasons = [details.get("category"), details.get("explanation")]
    reasons += [part.text for part in response.message.parts_of(RefusalPart)]
    reason = ": ".join(filter(None, reasons)) or "its content filter blocked the reply"
    return errors.LMInvalidRequestError(reason, provider_code="content_filter")


def _kind(error: errors.LMError) -> str | None:
    return kind_of(error.status, error.provider_code, error.message)
