"""Keep keys and passwords out of messages. Servers and libraries quote them back in their errors."""

import os
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, unquote, urlsplit

import dspy
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.models import server_of

MASK = "***"
# Anything shorter is a placeholder, and masking it would garble ordinary words.
SHORTEST = 6
SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)($|_)")
URL = re.compile(r"(?<=://)(?:[^\s/]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")


def scrubbed(text: str, lm: dspy.BaseLM | None = None) -> str:
    """Without any URL's user, password and query, any secret of the environment, or any of the model's."""
    secrets = [value for name, value in os.environ.items() if SECRET_NAME.search(name.upper())]
    for secret in sorted({*secrets, *(_secrets_of(lm) if lm else ())}, key=len, reverse=True):
        text = text.replace(secret, MASK) if len(secret) >= SHORTEST else text
    return URL.sub(r"\1", text)


def scrub(error: LMError, lm: dspy.BaseLM) -> None:
    """In place, and without its causes, which hold the same words."""
    error.message, error.args = scrubbed(error.message, lm), (scrubbed(str(error), lm),)
    error.__cause__ = error.__context__ = None


def _secrets_of(lm: dspy.BaseLM) -> Iterator[str]:
    yield str(lm.kwargs.get("api_key") or "")
    for name in ("headers", "extra_headers", "extra_query"):
        yield from (word for value in (lm.kwargs.get(name) or {}).values() for word in str(value).split()[-1:])
    address = urlsplit(server_of(lm) or "")
    yield from (unquote(address.password or address.username or ""), *(value for _, value in parse_qsl(address.query)))
