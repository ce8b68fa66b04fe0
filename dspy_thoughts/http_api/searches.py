"""Run searches with a concurrency limit and a bounded queue. A search is cancelled if its client disconnects."""

import asyncio
import logging
import uuid

import dspy
from dspy.utils.exceptions import LMError
from fastapi import Request

from dspy_thoughts.http_api.conversation import Problem, check_inputs, with_instructions
from dspy_thoughts.http_api.errors import ApiError, as_bad_request
from dspy_thoughts.lm import cache
from dspy_thoughts.lm.failures import is_transient
from dspy_thoughts.lm.models import price_of, unpriced
from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.field_split import InputTooLong
from dspy_thoughts.modules.pipelines import models_in
from dspy_thoughts.runtime.requests import reply_limit
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Values

logger = logging.getLogger(__name__)

CLIENT_CLOSED_REQUEST = 499


class SearchQueue:
    def __init__(self, program: SearchModule, at_once: int, waiting: int) -> None:
        self._program, self._semaphore, self._capacity = program, asyncio.Semaphore(at_once), at_once + waiting
        self._cache_scope = uuid.uuid4().hex
        self._admitted: set[asyncio.Task[dspy.Prediction]] = set()

    def start(
        self, request: Request, problem: Problem, caps: Budget, max_tokens: int | None = None
    ) -> asyncio.Task[dspy.Prediction]:
        """Start a search, or reject it immediately. The task raises an `ApiError` if the search fails."""
        with as_bad_request():
            check_inputs(self._program, problem.inputs)
            program = self._with_budget(caps)
            if problem.instructions:
                program = with_instructions(program, problem.instructions)
            models = [lm for lm in models_in(self._program).values() if lm]
            if caps.dollars is not None and (lm := next((lm for lm in models if price_of(lm) is None), None)):
                raise unpriced(lm)
        if len(self._admitted) >= self._capacity:
            raise ApiError(429, f"{self._capacity} searches are running or waiting. Try again shortly.")
        task = asyncio.create_task(self._run(request, program, problem.inputs | self._options(max_tokens)))
        self._admitted.add(task)
        task.add_done_callback(self._admitted.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # A stream may never read it.
        return task

    def _with_budget(self, caps: Budget) -> SearchModule:
        """Return the program with the request's budget applied. A request can only lower a limit."""
        own = dict(self._program.budget)
        lower = {name: cap for name, cap in caps if cap is not None and (own[name] is None or cap < own[name])}
        return self._program.replace(**lower) if lower else self._program

    def _options(self, max_tokens: int | None) -> Values:
        """Pass a lower `max_tokens` as call config, since changing the setting would invalidate the calibration."""
        longest = reply_limit(self._program.default_lm(), self._program.settings)
        return {"config": {"max_tokens": max_tokens}} if max_tokens and max_tokens < longest else {}

    async def _run(self, request: Request, program: SearchModule, inputs: Values) -> dspy.Prediction:
        async def search() -> dspy.Prediction:
            async with self._semaphore:
                with dspy.context(trace=None, disable_history=True), cache.scope(self._cache_scope):
                    return await program.acall(**inputs)

        searching, disconnect = asyncio.create_task(search()), asyncio.create_task(_wait_for_disconnect(request))
        try:
            await asyncio.wait([searching, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            searching.cancel()
            disconnect.cancel()
            await asyncio.wait([searching, disconnect])
        if searching.cancelled():
            raise ApiError(CLIENT_CLOSED_REQUEST, "The client has left.")
        if isinstance(error := searching.exception(), LMError):
            raise ApiError(502, f"The model failed: {scrubbed(str(error))}", retryable=is_transient(error))
        if isinstance(error, InputTooLong):
            raise ApiError(400, "The input does not fit the model's context.", "context_length_exceeded")
        if error:
            logger.error("A search failed: %s: %s", type(error).__name__, scrubbed(str(error)))
            raise ApiError(500, f"The search failed with {type(error).__name__}. The server's log has the cause.")
        return searching.result()


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
