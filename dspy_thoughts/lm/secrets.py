"""Keep keys and passwords out of messages. Servers and libraries quote them back in their errors."""

import json
import os
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import dspy
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.failures import BAD_HEADER
from dspy_thoughts.lm.models import server_of

MASK = "***"
# Anything shorter is a placeholder, and masking it would garble ordinary words.
MIN_SECRET_LENGTH = 6
SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)($|_)")
URL = re.compile(r"(?<=://)(?:[^\s/]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")
UNSENDABLE = re.compile(r"[^\t -~]")
CHARACTERS = {"\r": "a carriage return, as a file saved on Windows leaves", "\n": "a line break"}


def scrubbed(text: str, lm: dspy.BaseLM | None = None) -> str:
    """Remove any URL's user, password and query, any secret of the environment, and any of the model's."""
    spellings = {
        spelling for _, secret in _secrets(lm) for spelling in _spellings(secret) if len(spelling) >= MIN_SECRET_LENGTH
    }
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, MASK)
    return URL.sub(r"\1", text)


def scrub(error: LMError, lm: dspy.BaseLM) -> None:
    """Remove secrets from an error in place, and drop its causes, which hold the same words."""
    if (found := BAD_HEADER.search(error.message)) and (causes := list(_unsendable(lm))):
        error.message = f"A key cannot be sent ({found[0]}): {'; '.join(causes)}. Take that out."
        error.args = (f"[{lm.model}] {error.message}",)
    error.message, error.args = scrubbed(error.message, lm), (scrubbed(str(error), lm),)
    error.__cause__ = error.__context__ = None


def _spellings(secret: str) -> set[str]:
    """List a secret as it is, and as Python, JSON and URLs quote it."""
    raw = secret.encode(errors="backslashreplace")
    return {secret, secret.strip(), repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1], quote(raw, safe="")}


def _unsendable(lm: dspy.BaseLM) -> Iterator[str]:
    sources: dict[str, str] = {}
    for source, secret in _secrets(lm):
        if (found := UNSENDABLE.search(secret)) and sources.setdefault(secret, source) == source:
            yield f"{source} holds {CHARACTERS.get(found[0], f'the character U+{ord(found[0]):04X}')}"


def _secrets(lm: dspy.BaseLM | None) -> Iterator[tuple[str, str]]:
    """Return the secrets, each with the name of where it was given."""
    yield from ((name, value) for name, value in os.environ.items() if SECRET_NAME.search(name.upper()))
    if lm is None:
        return
    yield "api_key", str(lm.kwargs.get("api_key") or "")
    for name in ("headers", "extra_headers", "extra_query"):
        yield from ((name, str(value).rstrip(" ").rpartition(" ")[2]) for value in (lm.kwargs.get(name) or {}).values())
    address = urlsplit(server_of(lm) or "")
    yield "api_base", unquote(address.password or address.username or "")
    yield from (("api_base", value) for _, value in parse_qsl(address.query))
