"""The one door to the model: budget, concurrency, sample identity and counting, for every call of a run.

The door stands in DSPy's adapter setting while it is open. So it sees each request, whichever module makes it and
whichever model that is pinned to, and a search that starts inside another finds its parent there.
"""

import asyncio
import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import dspy
from dspy.lm15 import Request, Response, TokenLogprob
from dspy.utils import exceptions as errors
from dspy.utils.usage_tracker import track_usage

from dspy_thoughts.lm.models import price_of
from dspy_thoughts.modules.requests import actual_spend, choose_adapter, request_options, worst_spend
from dspy_thoughts.search.budget import Budget, Cap, Ledger, OutOfBudget, Spend
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

NOT_SENT = "not_sent"
REFUSED = "refused"

cancellation: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("cancellation", default=None)


class Cancelled(Exception):
    """The caller has gone, so nothing more is sent."""


@dataclass(frozen=True)
class Ask:
    """One call of a role."""

    role: str
    module: Callable[..., Any]
    inputs: Values
    sample: int = 0
    config: Values = field(default_factory=dict)
    tentative: bool = False
    """Whether the provider may refuse `config` without that ending the run."""


@dataclass
class Reply:
    outputs: Values = field(default_factory=dict)
    fault: str | None = None
    """The kind of bad reply, or `NOT_SENT` at the cap, or `REFUSED` for a tentative ask."""
    logprobs: Sequence[TokenLogprob] = ()
    spend: Spend = field(default_factory=Spend)
    trace: list[Any] = field(default_factory=list)

    def charge(self, thought: Thought) -> None:
        thought.calls += self.spend.calls
        thought.tokens += self.spend.tokens


class Door:
    def __init__(self, settings: Settings, budget: Budget, lm: dspy.BaseLM | None = None) -> None:
        around = dspy.settings.adapter
        self._outer: _Meter | None = around if isinstance(around, _Meter) else None
        parent = self._outer.door if self._outer else None
        self.settings = settings
        self.lm = lm or dspy.settings.lm
        self.adapter: Any = parent.adapter if parent else around
        self.ledger: Ledger = Ledger(budget, parent.ledger if parent else None)
        self.cap: Cap | None = None
        self.bad_replies: Counter[str] = Counter()
        self._chain: list[Door] = [self, *(parent._chain if parent else [])]
        self._permits = threading.Semaphore(settings.concurrency)
        self._failure: BaseException | None = None
        self._cancelled = cancellation.get()

    @contextmanager
    def open(self) -> Iterator["Door"]:
        """Route every DSPy call in the block through this door, and raise a model failure that was swallowed there."""
        if self._outer:
            self._outer.pass_turn()
        try:
            with dspy.context(adapter=_Meter(self, Ask("other", dspy.Module, {})), lm=self.lm):
                yield self
        except BaseException:
            self._failure = self._failure or Cancelled()
            raise
        self.raise_failure()

    def ask(self, asks: Sequence[Ask]) -> list[Reply]:
        """Make the calls concurrently. They meet the budget in order, so a cap cuts the same at any concurrency."""
        meters: list[_Meter] = []
        for ask in asks:
            meters.append(_Meter(self, ask, after=meters[-1].admitted if meters else None))
        if not meters:
            return []
        pool = ThreadPoolExecutor(min(len(meters), self.settings.concurrency), thread_name_prefix="thoughts")
        futures = [pool.submit(contextvars.copy_context().run, self._answer, meter) for meter in meters]
        pool.shutdown(wait=False)
        done, late = wait(futures, timeout=self.ledger.seconds_left(), return_when="FIRST_EXCEPTION")
        self.raise_failure()
        if late:
            self.cap = "max_seconds"
            for future in late:
                future.cancel()
        replies = [future.result() if future in done else Reply(fault=NOT_SENT) for future in futures]
        self.bad_replies.update(
            reply.fault for reply in replies if reply.fault and reply.fault not in (NOT_SENT, REFUSED)
        )
        return replies

    def ask_last(self, ask: Ask) -> Reply:
        """Make the answering call, in the room that was kept for it. The whole run hangs on it, so it has two tries."""
        self.ledger.keep_room = False
        cap, self.cap = self.cap, None
        [reply] = self.ask([ask])
        if reply.fault in ("empty", "cut_off", "unparseable"):
            [again] = self.ask([replace(ask, sample=ask.sample + 1)])
            if again.fault != NOT_SENT:
                reply = replace(again, spend=again.spend.plus(reply.spend))
        self.cap = cap or self.cap
        return reply

    def reject_empty(self, reply: Reply, outputs: Values) -> None:
        """Count the reply as a bad one if it has none of the outputs that were wanted of it."""
        if not reply.fault and all(value is None or not str(value).strip() for value in outputs.values()):
            self.bad_replies["empty"] += 1
            reply.fault = "empty"

    def check_budget(self) -> None:
        self.raise_failure()
        if self.ledger.seconds_left() == 0:
            self.cap = self.cap or "max_seconds"
        if self.cap:
            raise OutOfBudget(self.cap)

    def raise_failure(self) -> None:
        if failure := next((door._failure for door in reversed(self._chain) if door._failure), None):
            raise failure
        if self._cancelled and self._cancelled.is_set():
            raise Cancelled

    def _answer(self, meter: "_Meter") -> Reply:
        reply = meter.reply
        try:
            with dspy.context(adapter=meter, lm=self.lm, trace=reply.trace):
                reply.outputs = dict(meter.ask.module(**meter.ask.inputs).items())
        except OutOfBudget:
            reply.fault = NOT_SENT
        except errors.AdapterParseError as error:
            reply.fault = reply.fault or ("unparseable" if error.lm_response.strip() else "empty")
        except errors.ContextWindowExceededError:
            reply.fault = "too_long"
        except Exception as error:
            if not meter.may_refuse(error):
                self._failure = self._failure or error
                raise
            reply.fault = REFUSED
        finally:
            meter.pass_turn()
        return reply

    def _send(self, meter: "_Meter", lm: dspy.BaseLM, request: Request, options: Values) -> Response:
        price = price_of(lm)
        if price is None and self.ledger.caps_dollars:
            raise ValueError(f"{lm.model} has no known price, so a cap in dollars cannot hold. Cap tokens or calls.")
        worst = worst_spend(request, price)
        self._reserve(meter, worst)
        spend, cached = Spend(), False
        try:
            with ExitStack() as held:
                for door in self._chain:
                    held.enter_context(door._permits)
                self.raise_failure()
                if self.ledger.seconds_left() == 0:
                    self.cap = "max_seconds"
                    raise OutOfBudget(self.cap)
                spend = Spend(calls=1)
                usage = held.enter_context(track_usage())
                response = lm(request, **options)
            # DSPy reports no usage for a cache hit, though the response keeps its counts.
            cached = not usage.usage_data and response.usage.input_tokens is not None
            spend = actual_spend(response, price, worst)
            return response
        except errors.LMError as error:
            if not (meter.may_refuse(error) or isinstance(error, errors.ContextWindowExceededError)):
                for door in self._chain:
                    door._failure = door._failure or error
            raise
        finally:
            self.ledger.settle(worst, spend, role=meter.ask.role, cached=cached, priced=price is not None)
            meter.add(spend)

    def _reserve(self, meter: "_Meter", worst: Spend) -> None:
        meter.await_turn()
        try:
            self.check_budget()
            self.ledger.reserve(worst)
        except OutOfBudget as refusal:
            for door in self._chain[: refusal.levels_up + 1]:
                door.cap = refusal.cap
            raise
        finally:
            meter.admitted.set()


class _Meter:
    """Acts as the adapter for one ask, and hands the real adapter a model that leads to the door."""

    def __init__(self, door: Door, ask: Ask, after: threading.Event | None = None) -> None:
        self.door, self.ask, self.reply = door, ask, Reply()
        self.admitted = threading.Event()
        self._after = after
        self._lock = threading.Lock()
        # A search that serves as a role must not repeat itself from one outer sample to the next.
        outer = door._outer.rollout if door._outer else ()
        self.rollout: tuple[int, ...] = (*outer, ask.sample) if outer or ask.sample else ()

    def __call__(self, lm: dspy.BaseLM, lm_kwargs: Values, **call: Any) -> Any:
        options = request_options(lm, self.door.settings, self.rollout) | self.ask.config | lm_kwargs
        adapter = choose_adapter(self.door.settings, self.door.adapter, lm)
        return adapter(_MeteredLM(self, lm), lm_kwargs=options, **call)

    def __getattr__(self, name: str) -> Any:
        # Code that looks at DSPy's adapter setting, as `DummyLM` does, finds the real one's attributes.
        return getattr(choose_adapter(self.door.settings, self.door.adapter, self.door.lm), name)

    async def acall(self, lm: dspy.BaseLM, lm_kwargs: Values, **call: Any) -> Any:
        return await asyncio.to_thread(self, lm, lm_kwargs, **call)

    def await_turn(self) -> None:
        if self._after:
            self._after.wait(self.door.ledger.seconds_left())

    def pass_turn(self) -> None:
        self.await_turn()
        self.admitted.set()

    def add(self, spend: Spend) -> None:
        with self._lock:
            self.reply.spend = self.reply.spend.plus(spend)
        if self.door._outer:
            self.door._outer.add(spend)

    def may_refuse(self, error: Exception) -> bool:
        refusal = isinstance(error, errors.LMInvalidRequestError | errors.LMUnsupportedFeatureError)
        return self.ask.tentative and refusal and not isinstance(error, errors.LMUnsupportedModelError)


class _MeteredLM:
    def __init__(self, meter: _Meter, lm: dspy.BaseLM) -> None:
        self._meter, self._lm = meter, lm

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def __call__(self, request: Request, **options: Any) -> Response:
        response = self._meter.door._send(self._meter, self._lm, request, options)
        self._meter.reply.logprobs = response.logprobs or ()
        self._meter.reply.fault = "cut_off" if response.finish_reason == "length" else None
        return response
