"""Send the requests of one role call, with budgeting, caching, rate limiting and retries."""

import asyncio
import contextvars
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import ContextWindowExceededError, LMError, LMRateLimitError

from dspy_thoughts.lm import truncation
from dspy_thoughts.lm.call import LMCall
from dspy_thoughts.lm.context_window import prompt_bytes
from dspy_thoughts.lm.dspy_internals import Responses
from dspy_thoughts.lm.failures import corrected, fault_of, is_transient, is_unsupported, may_be_billed, refusal_in
from dspy_thoughts.lm.features import ROOM_TO_REASON, has_default_limit
from dspy_thoughts.lm.models import is_self_hosted, price_of, unpriced
from dspy_thoughts.lm.providers import Provider, provider_of
from dspy_thoughts.lm.retries import Attempts
from dspy_thoughts.lm.secrets import scrub
from dspy_thoughts.lm.thinking import thinking_tokens
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.runtime.costs import actual_spend, worst_spend
from dspy_thoughts.runtime.ledger import NO_USAGE, CapReached, Ledger, Usage
from dspy_thoughts.runtime.loop import in_thread
from dspy_thoughts.runtime.multi_sample import MultiSample
from dspy_thoughts.search.budget import OutOfBudget, Spend
from dspy_thoughts.search.tasks import Values

# The user is warned of a wait of more than this many seconds.
LONG_WAIT = 10
# The default room to reason is lowered until a run's caps could hold this many calls that use all of it.
MIN_CALLS = 3

is_counted = contextvars.ContextVar("is_counted", default=False)
"""Whether the current model call has already passed through a `Sender`."""


class _CircuitOpen(Exception):
    """Another request is trying the server, so this one gives up its permit and waits."""


@dataclass
class Sender:
    ask: Ask
    ledger: Ledger
    permits: Sequence[asyncio.Semaphore]
    replies: Sequence[Reply]
    """The replies to charge: this ask's, and that of each outer ask that it is nested in."""
    after: asyncio.Event | None = None
    """The previous ask's `turn`. Asks reserve budget in order, so a cap stops the same ones at any concurrency."""
    shared: tuple[MultiSample, int] | None = None
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: OutOfBudget | None = None
    """The cap that stopped one of the ask's requests, if any."""
    asked_at: float = field(default_factory=time.monotonic)

    async def send(self, lm: dspy.BaseLM, request: Request, options: Values) -> Response:
        try:
            async with self.ledger.deadline():
                if self.after:
                    await self.after.wait()
                return await self._send_unless_refused(lm, request, options)
        except OutOfBudget as refusal:
            self.refusal = refusal
            raise

    async def pass_turn(self) -> None:
        if self.after:
            await self.after.wait()
        self.turn.set()
        if self.shared and not self.shared[1]:
            self.shared[0].ready.set()

    async def _send_unless_refused(self, lm: dspy.BaseLM, request: Request, options: Values) -> Response:
        refusals = self.ledger.refusals
        refusals.raise_earlier(request, self.asked_at)
        try:
            responses = await self._share(lm, request, options, *self.shared) if self.shared else ()
            response, *_ = responses or await self._adapt(lm, request, options, 1)
            # Code outside a role, such as a teleprompter's, expects the reply as DSPy gives it.
            if self.ask.module is not dspy.Module and (refusal := refusal_in(response)):
                raise refusal
        except LMError as error:
            if fault_of(error) in ("refused", "too_long"):
                refusals.note_refusal(request, error)
            raise
        refusals.note_answer(request)
        return response

    async def _share(
        self, lm: dspy.BaseLM, request: Request, options: Values, shared: MultiSample, place: int
    ) -> Responses:
        if not place:
            shared.responses = await self._adapt(lm, request, options, shared.size)
            shared.ready.set()
        elif not shared.ready.is_set():
            self.turn.set()
            await shared.ready.wait()
        return shared.responses[place:]

    async def _adapt(self, lm: dspy.BaseLM, asked: Request, options: Values, samples: int) -> Responses:
        """Send the request, adapting it to the provider's errors. An adaptation is kept only once it has worked."""
        provider = provider_of(lm)
        known = features = provider.features
        while True:
            request = self._within_caps(lm, asked, features.fit(lm, asked))
            try:
                responses = await self._retry(LMCall(lm, request, options, samples))
                await self._check_prompt_was_read(lm, request, options, responses)
            except LMError as error:
                if other := features.after_error(lm, asked, request, error):
                    features = other
                    continue
                if samples > 1 and is_unsupported(error):
                    provider.note_one_sample()
                    return ()
                if not (fault_of(error) or (self.ask.tentative and is_unsupported(error))):
                    self.ledger.fail(error)
                raise
            if 0 < len(responses) < samples:
                provider.note_one_sample()
            if not (other := features.after_reply(lm, asked, responses, self.ask.role == "evaluator")):
                provider.learn(known, features.confirmed_by(responses))
                return responses
            features = other

    def _within_caps(self, lm: dspy.BaseLM, asked: Request, request: Request) -> Request:
        """Halve the default room to reason while it alone would keep the run from making its calls."""
        while (limit := request.config.max_tokens or 0) >= ROOM_TO_REASON and has_default_limit(lm, asked):
            if self.ledger.could_hold(worst_spend(lm, request), MIN_CALLS):
                break
            request = replace(request, config=replace(request.config, max_tokens=limit // 2))
        return request

    async def _check_prompt_was_read(
        self, lm: dspy.BaseLM, request: Request, options: Values, responses: Sequence[Response]
    ) -> None:
        """Raise an overflow if a server of the user's own has cut the prompt without saying so."""
        tokens = responses[0].usage.input_tokens if responses else None
        if not (tokens and is_self_hosted(lm) and truncation.may_be_cut(prompt_bytes(request), tokens)):
            return
        probe, *_ = await self._retry(LMCall(lm, truncation.padded(request), options))
        if truncation.was_cut(tokens, probe.usage.input_tokens or 0):
            message = f"The server cut the prompt without an error: its context holds {tokens} tokens of it."
            raise ContextWindowExceededError(model=lm.model, message=message)

    async def _retry(self, call: LMCall) -> Responses:
        provider = provider_of(call.lm)
        with Attempts(provider.breaker, call.lm.num_retries) as attempts, provider.rate.busy():
            while True:
                try:
                    return await self._pay_for(call, attempts)
                except _CircuitOpen:
                    await attempts.wait_to_go()
                except LMError as error:
                    if self.ledger.failure or not is_transient(error) or (pause := attempts.pause_after(error)) is None:
                        raise
                    if pause >= self.ledger.seconds_left():
                        raise self._out_of_time(error, provider) from None
                    if pause > LONG_WAIT:
                        provider.say_once("waiting", f"has asked for a wait of {pause:.0f} s: {error.message[:200]!r}")
                    await asyncio.sleep(pause)

    def _out_of_time(self, error: LMError, provider: Provider) -> BaseException:
        """Return what to raise at the deadline: the server's error if it never replied, so the run is not scored."""
        is_up = isinstance(error, LMRateLimitError) or provider.breaker.last_answer > self.ledger.started
        expiry = self.ledger.expire()
        return expiry if is_up or self.ledger.counted.calls or isinstance(expiry, CapReached) else error

    async def _pay_for(self, call: LMCall, attempts: Attempts) -> Responses:
        """Reserve, send and record a call. Returns nothing if the cap has no room for several samples at once."""
        if self.ledger.caps_dollars and price_of(call.lm) is None:
            raise unpriced(call.lm)
        worst = worst_spend(call.lm, call.request, call.samples)
        if not await self.ledger.reserve(worst, optional=call.samples > 1):
            return ()
        self.turn.set()
        counted = is_counted.set(True)
        try:
            responses, sent = await self.ledger.replies.fetch(call, partial(self._attempt, call, worst, attempts))
            told, thinking = responses[0].usage, round(fmean(map(thinking_tokens, responses)))
            read, written = (told.cache_read_tokens, told.cache_write_tokens) if sent else (0, 0)
            usage = Usage(read or 0, told.output_tokens or 0, thinking, written or 0)
            self._record(call, actual_spend(call.lm, call.request, responses[0], worst), sent, usage)
            return responses
        finally:
            is_counted.reset(counted)
            self.ledger.release(worst)

    async def _attempt(self, call: LMCall, worst: Spend, attempts: Attempts) -> Responses:
        ledger, rate = self.ledger, provider_of(call.lm).rate
        async with AsyncExitStack() as held:
            for permit in self.permits:
                await held.enter_async_context(permit)
            await rate.wait_to_send()
            await ledger.reserve(worst, sending=True)
            held.callback(ledger.release, worst, sending=True)
            ledger.raise_failure()
            if not attempts.may_go():
                raise _CircuitOpen
            number = rate.sent()
            try:
                responses = await call.send(in_thread)
            except asyncio.CancelledError:
                self._record(call, Spend(calls=1), sent=True)
                ledger.write_off(worst._replace(calls=0), retries=0)  # It may be billed all the same.
                raise
            except LMError as raised:
                scrub(error := corrected(raised), call.lm)
                if is_transient(error):
                    if refused := isinstance(error, LMRateLimitError):
                        rate.refused(number)
                    if not (refused and rate.is_coping):
                        attempts.failed()
                    ledger.write_off(worst if may_be_billed(error) else Spend(calls=int(not refused)), retries=1)
                else:
                    self._record(call, Spend(calls=1), sent=True)
                    if not (fault_of(error) or is_unsupported(error)):
                        ledger.fail(error)  # Before its permit can pass to another request.
                raise error from None
            attempts.answered()
            rate.admitted()
            return responses

    def _record(self, call: LMCall, spend: Spend, sent: bool, usage: Usage = NO_USAGE) -> None:
        priced = price_of(call.lm) is not None
        self.ledger.record(spend, self.ask.role, call.lm.model, sent=sent, priced=priced, usage=usage)
        for reply in self.replies:
            reply.spend = reply.spend.plus(spend)
            reply.reply_tokens += usage.reply
