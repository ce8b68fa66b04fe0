"""The one door to the model: budget, concurrency, sample identity and counting, for every call of a run.

The door stands in DSPy's adapter setting while it is open. So it sees each request, whichever module makes it and
whichever model that is pinned to, and a search that starts inside another finds its parent there.
"""

import asyncio
import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import dspy
from dspy.lm15 import Request, Response, TokenLogprob
from dspy.utils import exceptions as errors
from dspy.utils.usage_tracker import track_usage

from dspy_thoughts.lm.models import price_of, unpriced
from dspy_thoughts.lm.several import several
from dspy_thoughts.modules.bundles import Bundle, bundled
from dspy_thoughts.modules.crew import Baton, Crew, Turn
from dspy_thoughts.modules.flights import one_at_a_time
from dspy_thoughts.modules.requests import actual_spend, choose_adapter, request_key, request_options, worst_spend
from dspy_thoughts.search.budget import Budget, Cap, Ledger, OutOfBudget, Spend
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

NOT_SENT = "not_sent"
REFUSED = "refused"
# A DSPy setting that holds the meter too, so that a search finds its parent under an adapter of the user's.
METER = "thoughts_meter"

cancellation: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("cancellation", default=None)
passing = contextvars.ContextVar("passing", default=False)
"""Whether the model call in hand has come through a door."""


class Cancelled(Exception):
    """The caller has gone, so nothing more is sent."""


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

    @property
    def key(self) -> str:
        return repr((self.role, self.inputs, self.sample))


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
    def __init__(
        self,
        settings: Settings,
        budget: Budget = Budget(),
        lm: dspy.BaseLM | None = None,
        *,
        payer: Payer | None = None,
        stand_in: Callable[..., dspy.Prediction] | None = None,
    ) -> None:
        """`stand_in` takes the place of each search directly within. It gets the search, its inputs and its run."""
        around = dspy.settings.adapter
        self._outer: _Meter | None = dspy.settings.get(METER)
        parent = self._outer.door if self._outer else None
        self.settings = settings
        self.lm = lm or dspy.settings.lm
        self.adapter: Any = around.door.adapter if isinstance(around, _Meter) else around
        self.ledger: Ledger = Ledger(budget, parent.ledger if parent else None)
        self.cap: Cap | None = None
        self.bad_replies: Counter[str] = Counter()
        self._chain: list[Door] = [self, *(parent._chain if parent else [])]
        self.stand_in, self.baton = stand_in, Baton()
        self._early: dict[str, Reply] = {}
        # A predictor's calls all come through here, and any callback makes each of them slower.
        self._callbacks = [found for found in dspy.settings.callbacks if not getattr(found, "for_strays", False)]
        self._payer = payer
        self._paying: Door | None = self if payer else parent and parent._paying
        self._permits = threading.Semaphore(settings.concurrency)
        self._failure: BaseException | None = None
        self._cancelled = cancellation.get()

    @property
    def has_failed(self) -> bool:
        return any(door._failure for door in self._chain)

    def fail(self, error: BaseException) -> None:
        """End this run, and all around it, even if the code that gets the error should swallow it."""
        for door in self._chain:
            door._failure = door._failure or error

    @staticmethod
    def around() -> "Door | None":
        return meter.door if (meter := dspy.settings.get(METER)) else None

    @contextmanager
    def open(self) -> Iterator["Door"]:
        """Route every DSPy call in the block through this door, and raise a model failure that was swallowed there."""
        if self._outer:
            self._outer.pass_turn()
        try:
            meter = _Meter(self, Ask("other", dspy.Module, {}))
            with dspy.context(adapter=meter, lm=self.lm, **{METER: meter}):
                yield self
        except BaseException as error:
            failure, self._failure = self._failure, self._failure or Cancelled()
            # Code in the block may have answered the model's failure with an error of its own.
            if isinstance(failure, errors.LMError | ValueError) and isinstance(error, Exception | CapReached):
                raise failure from failure.__cause__
            raise
        self.raise_failure()

    def ask(self, asks: Sequence[Ask], ahead: Callable[[int, Reply], Sequence[Ask]] | None = None) -> list[Reply]:
        """Make the calls concurrently. They meet the budget in order, so a cap cuts the same at any concurrency.

        `ahead` hears of each reply as it comes, with its position, and returns calls that are sure to be asked next.
        Those are made at once, and their replies kept until then.
        """
        replies = [self._early.pop(ask.key, None) if self._early else None for ask in asks]

        def answer(position: int, meter: _Meter) -> None:
            replies[position] = reply = self._answer(meter)
            if ahead:
                crew.add([partial(answer_early, ask) for ask in ahead(position, reply)])

        def answer_early(ask: Ask) -> None:
            self._early[ask.key] = self._answer(_Meter(self, ask))

        # A tuning gives every sample a request of its own, which any later trial can reuse.
        jobs, turn, bundles = [], None, {} if self._paying else bundled(asks, self.lm)
        for position, ask in enumerate(asks):
            if not replies[position]:
                jobs.append(partial(answer, position, meter := _Meter(self, ask, after=turn)))
                turn, meter.bundle = meter.turn, bundles.get(position)
        crew = Crew(jobs, self.settings.concurrency)
        with self.baton.put_down():
            try:
                in_time = crew.run(self.ledger.seconds_left())
            finally:
                self.raise_failure()
        if not in_time:
            self.cap = "max_seconds"
        found = [reply or Reply(fault=NOT_SENT) for reply in replies]
        self.bad_replies.update(
            reply.fault for reply in found if reply.fault and reply.fault not in (NOT_SENT, REFUSED)
        )
        return found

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
            plain = {"callbacks": self._callbacks} if type(meter.ask.module) is dspy.Predict else {}
            with dspy.context(adapter=meter, lm=self.lm, trace=reply.trace, **{METER: meter}, **plain):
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
            if meter.bundle and not meter.bundle[1]:
                meter.bundle[0].ready.end()
        return reply

    def _send(self, meter: "_Meter", lm: dspy.BaseLM, request: Request, options: Values, samples: int = 1) -> Response:
        price = price_of(lm)
        payer = self._paying._payer if self._paying else None
        if price is None and (self.ledger.caps_dollars or (payer and payer.caps_dollars)):
            raise unpriced(lm)
        worst = worst_spend(request, price, samples=samples)
        if samples > 1:
            lm, options = several(lm, samples), {"rollout_id": f"{samples} from {options.get('rollout_id')}"}
        self._reserve(meter, worst)
        key = request_key(lm, request, options) if payer or lm.cache else None
        spend, cached, response = Spend(), True, None
        try:
            with ExitStack() as held:
                if key:
                    held.enter_context(one_at_a_time(key))
                if not (response := payer and key and payer.replies.get(key)):
                    for door in self._chain:
                        held.enter_context(door._permits)
                    self.raise_failure()
                    if self.ledger.seconds_left() == 0:
                        self.cap = "max_seconds"
                        raise OutOfBudget(self.cap)
                    if payer:
                        payer.admit(worst)
                        held.callback(lambda: payer.settle(worst, Spend() if cached else spend))
                    spend, cached = Spend(calls=1), False
                    usage = held.enter_context(track_usage())
                    held.callback(passing.reset, passing.set(True))
                    response = lm(request, **options)
                    # DSPy reports no usage for a cache hit, though the response keeps its counts.
                    cached = not usage.usage_data and response.usage.input_tokens is not None
                    if payer and key:
                        payer.replies[key] = response
                spend = actual_spend(response, price, worst)
            return response
        except CapReached as refusal:
            for door in self._chain[: self._chain.index(self._paying or self) + 1]:
                door._failure = door._failure or refusal
            raise
        except errors.LMError as error:
            if not (meter.may_refuse(error, samples > 1) or isinstance(error, errors.ContextWindowExceededError)):
                self.fail(error)
            raise
        finally:
            reused = 0 if cached or not response else response.usage.cache_read_tokens or 0
            self.ledger.settle(
                worst, spend, role=meter.ask.role, cached=cached, priced=price is not None, reused=reused
            )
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
            meter.turn.end()


class _Meter:
    """Acts as the adapter for one ask, and hands the real adapter a model that leads to the door."""

    def __init__(self, door: Door, ask: Ask, after: Turn | None = None) -> None:
        self.door, self.ask, self.reply = door, ask, Reply()
        self.turn = Turn()
        self.bundle: tuple[Bundle, int] | None = None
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
        self.turn.end()

    def add(self, spend: Spend) -> None:
        with self._lock:
            self.reply.spend = self.reply.spend.plus(spend)
        if self.door._outer:
            self.door._outer.add(spend)

    def may_refuse(self, error: Exception, tentative: bool = False) -> bool:
        refusal = isinstance(error, errors.LMInvalidRequestError | errors.LMUnsupportedFeatureError)
        return (tentative or self.ask.tentative) and refusal and not isinstance(error, errors.LMUnsupportedModelError)


class _MeteredLM:
    def __init__(self, meter: _Meter, lm: dspy.BaseLM) -> None:
        self._meter, self._lm = meter, lm

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def __call__(self, request: Request, **options: Any) -> Response:
        meter, response = self._meter, None
        send = partial(meter.door._send, meter, self._lm, request, options)
        if meter.bundle:
            bundle, place = meter.bundle
            if not place:
                bundle.fetch(self._lm, send)
            meter.pass_turn()
            response = bundle.take(place, meter.door.ledger.seconds_left())
        response = response or send()
        self._meter.reply.logprobs = response.logprobs or ()
        self._meter.reply.fault = "cut_off" if response.finish_reason == "length" else None
        return response
