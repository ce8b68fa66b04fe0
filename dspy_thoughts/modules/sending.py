"""One request's way out of a door: paid for, within the limit on concurrency, and sent again if the line fails."""

import contextvars
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Protocol

import dspy
from dspy.lm15 import Request, Response
from dspy.utils import exceptions as errors
from dspy.utils.usage_tracker import track_usage

from dspy_thoughts.lm.connection import for_one_attempt
from dspy_thoughts.lm.failures import fault_of, is_transient, is_unsupported, may_be_billed
from dspy_thoughts.lm.models import price_of, unpriced
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.lm.retries import Tries
from dspy_thoughts.lm.secrets import scrub
from dspy_thoughts.lm.several import several
from dspy_thoughts.lm.thinking import thinking_tokens
from dspy_thoughts.modules.flights import one_at_a_time
from dspy_thoughts.modules.requests import actual_spend, request_key, worst_spend
from dspy_thoughts.search.budget import OutOfBudget, Spend
from dspy_thoughts.search.tasks import Values

if TYPE_CHECKING:
    from dspy_thoughts.modules.meter import Meter

# Seconds between a waiting request's looks at whether its run has ended, and a wait that the user is told of.
GLANCE, LONG_WAIT = 0.02, 10

passing = contextvars.ContextVar("passing", default=False)
"""Whether the model call in hand has come through a door."""


class CapReached(BaseException):
    """A payer has refused a call. Unlike a search's own cap it ends the run, so no cut-short answer is scored.

    It is no `Exception`, which teleprompters and DSPy's callbacks would swallow.
    """


class Payer(Protocol):
    """Pays for the requests of many runs, and keeps their replies."""

    replies: dict[bytes, Response]
    caps_dollars: bool

    def admit(self, worst: Spend) -> None:
        """Set `worst` aside, or raise `CapReached`."""

    def settle(self, worst: Spend, sent: Spend) -> None: ...

    def check_time(self) -> None:
        """Raise `CapReached` if it is up."""


class _LineDown(Exception):
    """Another request is trying the line, so this one gives up its permit and waits."""


class Sender:
    def __init__(self, meter: "Meter", lm: dspy.BaseLM, request: Request, options: Values) -> None:
        self._meter, self._door, self._lm, self._request, self._options = meter, meter.door, lm, request, options
        self._provider, self._payer = provider_of(lm), meter.door.payer

    def send(self, samples: int = 1) -> Response:
        try:
            while True:
                request = self._provider.fit(self._lm, self._request)
                try:
                    response = self._with_retries(request, samples)
                except errors.LMInvalidRequestError as error:
                    if not self._provider.learns_from_error(self._lm, self._request, request, error):
                        raise
                else:
                    if not self._provider.learns_from_reply(self._lm, self._request, request, response):
                        return response
        except CapReached as refusal:
            self._door.fail(refusal, up_to_payer=True)
            raise
        except errors.LMError as error:
            if not (fault_of(error) or ((self._meter.ask.tentative or samples > 1) and is_unsupported(error))):
                self._door.fail(error)
            raise

    def _with_retries(self, request: Request, samples: int) -> Response:
        tries = Tries(self._provider.line, self._lm.num_retries)
        try:
            while True:
                try:
                    return self._attempt(request, samples, tries)
                except _LineDown:
                    while not tries.may_go():
                        self._wait(GLANCE)
                except errors.LMError as error:
                    if self._door.has_failed or not is_transient(error):
                        raise
                    self._pause(error, tries.pause_after(error))
        finally:
            tries.end()

    def _pause(self, error: errors.LMError, seconds: float | None) -> None:
        if seconds is None:
            raise error
        if (left := self._door.ledger.seconds_left()) is not None and seconds >= left:
            # A run that got no reply from a line that is down has no best so far, and must not be scored.
            if not isinstance(error, errors.LMRateLimitError) and not self._door.ledger.counted.calls:
                raise error
            raise OutOfBudget(self._door.run_out_of_time())
        if seconds > LONG_WAIT:
            self._provider.say_once("waiting", f"has asked for a wait of {seconds:.0f} s: {error.message[:200]!r}")
        self._wait(seconds)

    def _wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(GLANCE, left))
            self._check()
            if self._payer:
                self._payer.check_time()

    def _check(self) -> None:
        self._door.raise_failure()
        if self._door.ledger.seconds_left() == 0:
            raise OutOfBudget(self._door.run_out_of_time())

    def _attempt(self, request: Request, samples: int, tries: Tries) -> Response:
        meter, door, payer, lm, options = self._meter, self._door, self._payer, self._lm, self._options
        price = price_of(lm)
        if price is None and (door.ledger.caps_dollars or (payer and payer.caps_dollars)):
            raise unpriced(lm)
        worst = worst_spend(request, price, samples=samples)
        if samples > 1:
            lm, options = several(lm, samples), {"rollout_id": f"{samples} from {options.get('rollout_id')}"}
        meter.reserve(worst)
        spend, cached, in_vain, response = Spend(), True, False, None
        try:
            with ExitStack() as held:
                if key := request_key(lm, request, options) if payer or lm.cache else None:
                    held.enter_context(one_at_a_time(key))
                if not (response := payer and key and payer.replies.get(key)):
                    door.take_permits(held)
                    self._check()
                    if not tries.may_go():
                        raise _LineDown
                    if payer:
                        payer.admit(worst)
                        held.callback(lambda: payer.settle(worst, Spend() if cached else spend))
                    spend, cached = Spend(calls=1), False
                    usage = held.enter_context(track_usage())
                    held.callback(passing.reset, passing.set(True))
                    try:
                        response = for_one_attempt(lm, request)(request, **options)
                    except errors.LMError as error:
                        scrub(error, self._lm)
                        spend = worst if may_be_billed(error) else spend
                        if in_vain := is_transient(error):
                            tries.failed()
                        elif not (fault_of(error) or is_unsupported(error)):
                            door.fail(error)  # Before its permit can pass to another request.
                        raise
                    # DSPy reports no usage for a cache hit, though the response keeps its counts.
                    if not (cached := not usage.usage_data and response.usage.input_tokens is not None):
                        tries.answered()
                    if payer and key:
                        payer.replies[key] = response
                spend = actual_spend(response, price, worst)
            return response
        finally:
            if in_vain:
                door.ledger.write_off(worst, spend)
            else:
                reused = 0 if cached or not response else response.usage.cache_read_tokens or 0
                facts: Values = {"cached": cached, "priced": price is not None, "reused": reused}
                facts["thinking"] = thinking_tokens(response) if response else 0
                door.ledger.settle(worst, spend, role=meter.ask.role, model=lm.model, **facts)
                meter.add(spend)
