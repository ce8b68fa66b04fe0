"""Run the searches of many requests: a few at once, a few more waiting, and none for a client that has left."""

import asyncio
import logging
import uuid

import dspy
from dspy.utils.exceptions import LMError
from fastapi import Request

from dspy_thoughts.http_api.conversation import Problem, check_inputs, with_instructions
from dspy_thoughts.http_api.errors import Refusal, as_bad_request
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

CLIENT_LEFT = 499


class Searches:
    def __init__(self, program: SearchModule, at_once: int, waiting: int) -> None:
        self._program, self._permits, self._most = program, asyncio.Semaphore(at_once), at_once + waiting
        self._cache_scope = uuid.uuid4().hex
        self._admitted: set[asyncio.Task[dspy.Prediction]] = set()

    def start(
        self, request: Request, problem: Problem, caps: Budget, max_tokens: int | None = None
    ) -> asyncio.Task[dspy.Prediction]:
        """Start a search, or refuse it at once. The task raises a `Refusal` if the search fails."""
        with as_bad_request():
            check_inputs(self._program, problem.inputs)
            program = self._within(caps)
            if problem.instructions:
                program = with_instructions(program, problem.instructions)
            models = [lm for lm in models_in(self._program).values() if lm]
            if caps.dollars is not None and (lm := next((lm for lm in models if price_of(lm) is None), None)):
                raise unpriced(lm)
        if len(self._admitted) >= self._most:
            raise Refusal(429, f"{self._most} searches are running or waiting. Try again shortly.")
        task = asyncio.create_task(self._run(request, program, problem.inputs | self._options(max_tokens)))
        self._admitted.add(task)
        task.add_done_callback(self._admitted.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # A stream may never look.
        return task

    def _within(self, caps: Budget) -> SearchModule:
        """Return the program, with those of the request's caps that are lower than its own."""
        own = dict(self._program.budget)
        lower = {name: cap for name, cap in caps if cap is not None and (own[name] is None or cap < own[name])}
        return self._program.replace(**lower) if lower else self._program

    def _options(self, max_tokens: int | None) -> Values:
        """A lower `max_tokens` is an option of the call. As a setting, it would void the calibration."""
        longest = reply_limit(self._program.default_lm(), self._program.settings)
        return {"config": {"max_tokens": max_tokens}} if max_tokens and max_tokens < longest else {}

    async def _run(self, request: Request, program: SearchModule, inputs: Values) -> dspy.Prediction:
        async def search() -> dspy.Prediction:
            async with self._permits:
                with dspy.context(trace=None, disable_history=True), cache.scope(self._cache_scope):
                    return await program.acall(**inputs)

        searching, leaving = asyncio.create_task(search()), asyncio.create_task(_until_gone(request))
        try:
            await asyncio.wait([searching, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            searching.cancel()
            leaving.cancel()
            await asyncio.wait([searching, leaving])
        if searching.cancelled():
            raise Refusal(CLIENT_LEFT, "The client has left.")
        if isinstance(error := searching.exception(), LMError):
            raise Refusal(502, f"The model failed: {scrubbed(str(error))}", may_pass=is_transient(error))
        if isinstance(error, InputTooLong):
            raise Refusal(400, "The input does not fit the model's context.", "context_length_exceeded")
        if error:
            logger.error("A search failed: %s: %s", type(error).__name__, scrubbed(str(error)))
            raise Refusal(500, f"The search failed with {type(error).__name__}. The server's log has the cause.")
        return searching.result()


async def _until_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
