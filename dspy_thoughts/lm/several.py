"""Several samples in one chat-completions request, so that their prompt is paid for once.

DSPy's `n` makes a request for each, and its engines refuse to pass `n` on. So this borrows the model's own connection,
which is not public in DSPy; `tests/modules/test_savings.py` fails if that moves.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import dspy
from dspy.clients.call_result import response_text
from dspy.lm15 import LM15Error, Message, Request, Response
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.connection import engine_of
from dspy_thoughts.lm.failures import finish_of
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.lm.thinking import thinking_tokens, with_thinking_apart


def gives_several(lm: dspy.BaseLM) -> bool:
    if not isinstance(lm.engine, str):
        return False
    if (provider := provider_of(lm)).gives_several is None:
        with suppress(LMError, LM15Error):  # A missing key is for the real request to report.
            provider.gives_several = _connection(lm, Request(lm.model, (Message.user("."),))) is not None
    return bool(provider.gives_several)


def note_one_only(lm: dspy.BaseLM) -> None:
    """One that refuses `n`, or sends fewer than it is asked for, is not asked again."""
    provider_of(lm).gives_several = False
    provider_of(lm).say_once("n", "gives one sample a request, so each sample gets a request of its own.")


def several(lm: dspy.BaseLM, count: int) -> dspy.LM:
    """A model whose one reply holds `count` of `lm`'s, so that DSPy caches them together."""
    return dspy.LM(lm.model, engine=_Several(lm, count), cache=lm.cache, num_retries=0)


def unpack(response: Response) -> list[Response]:
    choices = json.loads(response.text or "[]")
    return [replace(response, message=Message.assistant(text), finish_reason=reason) for text, reason in choices]


@dataclass(frozen=True)
class _Several:
    lm: dspy.BaseLM
    count: int

    def complete(self, request: Request) -> Response:
        provider, routed = _connection(self.lm, request)
        wire, _ = provider._build(routed, stream=False)
        reply = provider._send(replace(wire, body=json.dumps(json.loads(wire.body) | {"n": self.count}).encode()))
        if reply.status >= 400:
            raise provider._http_error(reply)
        body = reply.json()
        choices = [provider.response_from_openai_chat(body, choice=n) for n in range(len(body.get("choices") or [0]))]
        packed = json.dumps([[response_text(choice) or "", finish_of(choice)] for choice in choices])
        parts = [part for choice in choices for part in with_thinking_apart(choice).message.parts]
        whole = replace(choices[0], message=Message.assistant(parts))
        usage = replace(whole.usage, reasoning_tokens=thinking_tokens(whole))
        return replace(whole, message=Message.assistant(packed), finish_reason="stop", usage=usage)


def _connection(lm: dspy.BaseLM, request: Request) -> Any:
    """The provider and the request as it takes it, or None if it does not speak chat completions."""
    engine = engine_of(lm, request)
    found = engine._target(request) if hasattr(engine, "_target") else None
    return found if found and hasattr(found[0], "response_from_openai_chat") else None
