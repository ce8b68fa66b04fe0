"""Status messages for `dspy.streamify`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio.from_thread
import dspy
from dspy.streaming import StatusMessage


class StatusStream:
    """Passes status messages from any thread to the caller's stream. Tokens are dropped: most belong to losers."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._loop = stream, _callers_loop()

    def post(self, message: object) -> None:
        if isinstance(message, StatusMessage) and self._loop and not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._stream.send(message), self._loop)

    async def send(self, message: object) -> None:
        self.post(message)


@contextmanager
def status_only() -> Iterator[None]:
    """Put a `StatusStream` in the place of DSPy's stream, if there is one. Enter it on the caller's side."""
    if (stream := dspy.settings.send_stream) is None or isinstance(stream, StatusStream):
        yield
    else:
        with dspy.context(send_stream=StatusStream(stream), stream_listeners=[]):
            yield


def post_status(text: str) -> None:
    if isinstance(stream := dspy.settings.send_stream, StatusStream):
        stream.post(StatusMessage(text))


def _callers_loop() -> asyncio.AbstractEventLoop | None:
    """Return the loop that runs in this thread, or that this thread works for."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        try:
            return anyio.from_thread.run_sync(asyncio.get_running_loop)
        except RuntimeError:
            return None
