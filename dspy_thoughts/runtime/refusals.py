"""Remember the prompts that a provider has refused in one run, so that they are not sent again."""

import time

from dspy.lm15 import Request
from dspy.utils.exceptions import LMError

from dspy_thoughts.runtime.asks import content_key


class Refusals:
    """A filter may block one sample and pass another, so a prompt counts as refused only if it was never answered."""

    def __init__(self) -> None:
        self._refused: dict[bytes, tuple[float, LMError]] = {}
        self._answered: set[bytes] = set()

    def note_refusal(self, request: Request, error: LMError) -> None:
        self._refused.setdefault(_key(request), (time.monotonic(), error))

    def note_answer(self, request: Request) -> None:
        self._answered.add(_key(request))

    def raise_earlier(self, request: Request, asked_at: float) -> None:
        """Raise a refusal from before this call was asked for. Calls made together are all sent, in any order."""
        if not self._refused or (key := _key(request)) in self._answered:
            return
        refused_at, error = self._refused.get(key, (asked_at, None))
        if error and refused_at < asked_at:
            raise error.with_traceback(None)


def _key(request: Request) -> bytes:
    return content_key([request.model, request.system, request.messages])
