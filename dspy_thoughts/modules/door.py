"""The one door to the model: budget, concurrency, sample identity and counting, for every call of a run.

The door stands in DSPy's adapter setting while it is open. So it sees each request, whichever module makes it and
whichever model that is pinned to, and a search that starts inside another finds its parent there.
"""

import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import dspy
from dspy.utils import exceptions as errors

from dspy_thoughts.lm.failures import fault_of, is_unsupported
from dspy_thoughts.lm.reading import allows_none
from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.modules.asks import NOT_SENT, UNSUPPORTED, Ask, Reply
from dspy_thoughts.modules.bundles import bundled
from dspy_thoughts.modules.crew import Baton, Crew
from dspy_thoughts.modules.meter import Meter
from dspy_thoughts.modules.sending import CapReached, Payer
from dspy_thoughts.search.budget import Budget, Cap, Ledger, OutOfBudget, Spend
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.derive import Signature

# A DSPy setting that holds the meter too, so that a search finds its parent under an adapter of the user's.
METER = "thoughts_meter"

cancellation: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("cancellation", default=None)
_counting = threading.Lock()


class Cancelled(Exception):
    """The caller has gone, so nothing more is sent."""


class Door:
    def __init__(
        self,
        settings: Settings,
        budget: Budget = Budget(),
        lm: dspy.BaseLM | None = None,
        *,
        payer: Payer | None = None,
        stand_in: Callable[..., dspy.Prediction] | None = None,
        judging: bool = False,
    ) -> None:
        """`stand_in` takes the place of each search directly within. It gets the search, its inputs and its run.

        With `judging`, every call is asked as an evaluator's is.
        """
        around = dspy.settings.adapter
        self.outer: Meter | None = dspy.settings.get(METER)
        parent = self.outer.door if self.outer else None
        self.settings, self.judging = settings, judging
        self.lm = lm or dspy.settings.lm
        self.adapter: Any = around.door.adapter if isinstance(around, Meter) else around
        self.ledger: Ledger = Ledger(budget, parent.ledger if parent else None)
        self.cap: Cap | None = None
        self.bad_replies: Counter[str] = Counter()
        self._chain: list[Door] = [self, *(parent._chain if parent else [])]
        self.before_asking: Callable[[], None] | None = None
        self.stand_in, self.baton = stand_in, Baton()
        self._early: dict[str, Reply] = {}
        # A predictor's calls all come through here, and any callback makes each of them slower.
        self._callbacks = [found for found in dspy.settings.callbacks if not getattr(found, "for_strays", False)]
        self.payer: Payer | None = payer or (parent and parent.payer)
        self._paying: Door | None = self if payer else parent and parent._paying
        self._bad_example: tuple[str, Reply] | None = None
        self._permits = threading.Semaphore(settings.concurrency)
        self._failure: BaseException | None = None
        self._cancelled = cancellation.get()

    @property
    def has_failed(self) -> bool:
        return any(door._failure for door in self._chain)

    def fail(self, error: BaseException, up_to_payer: bool = False) -> None:
        """End this run, and all around it, even if the code that gets the error should swallow it."""
        for door in self._chain[: self._chain.index(self._paying or self) + 1 if up_to_payer else None]:
            door._failure = door._failure or error

    @staticmethod
    def around() -> "Door | None":
        return meter.door if (meter := dspy.settings.get(METER)) else None

    @staticmethod
    def sent_so_far() -> Spend:
        """Through the outermost door that is open."""
        return door._chain[-1].ledger.sent if (door := Door.around()) else Spend()

    @contextmanager
    def open(self) -> Iterator["Door"]:
        """Route every DSPy call in the block through this door, and raise a model failure that was swallowed there."""
        if self.outer:
            self.outer.pass_turn()
        try:
            meter = Meter(self, Ask("other", dspy.Module, {}))
            with dspy.context(adapter=meter, lm=self.lm, **{METER: meter}):
                yield self
        except BaseException as error:
            failure, self._failure = self._failure, self._failure or Cancelled()
            # Code in the block may have answered the model's failure with an error of its own.
            if isinstance(failure, errors.LMError | ValueError) and isinstance(error, Exception | CapReached):
                raise failure from failure.__cause__
            raise
        self.raise_failure()
        if not self.outer:
            self._tell_if_mostly_bad()

    def ask(self, asks: Sequence[Ask], ahead: Callable[[int, Reply], Sequence[Ask]] | None = None) -> list[Reply]:
        """Make the calls concurrently. They meet the budget in order, so a cap cuts the same at any concurrency.

        `ahead` hears of each reply as it comes, with its position, and returns calls that are sure to be asked next.
        Those are made at once, and their replies kept until then.
        """
        if self.before_asking:
            self.before_asking()
        replies = [self._early.pop(ask.key, None) if self._early else None for ask in asks]

        def answer(position: int, meter: Meter) -> None:
            replies[position] = reply = self._answer(meter)
            if ahead:
                crew.add([partial(answer_early, ask) for ask in ahead(position, reply)])

        def answer_early(ask: Ask) -> None:
            self._early[ask.key] = self._answer(Meter(self, ask))

        # A tuning gives every sample a request of its own, which any later trial can reuse.
        jobs, turn, bundles = [], None, {} if self._paying else bundled(asks, self.lm)
        for position, ask in enumerate(asks):
            if not replies[position]:
                jobs.append(partial(answer, position, meter := Meter(self, ask, after=turn)))
                turn, meter.bundle = meter.turn, bundles.get(position)
        crew = Crew(jobs, self.settings.concurrency)
        with self.baton.put_down():
            try:
                in_time = crew.run(self.ledger.seconds_left())
            except Exception:
                self.raise_failure()
                raise
            self.raise_failure()
        if not in_time:
            self.run_out_of_time()
        found = [reply or Reply(fault=NOT_SENT) for reply in replies]
        for reply in found:
            if reply.fault and reply.fault not in (NOT_SENT, UNSUPPORTED):
                self.count_bad(reply.fault, reply)
        return found

    def ask_last(self, ask: Ask) -> Reply:
        """Make the answering call, in the room that was kept for it. The whole run hangs on it, so it has two tries."""
        self.ledger.keep_room = False
        cap, self.cap = self.cap, None
        [reply] = self.ask([ask])
        if reply.fault in ("empty", "cut_off", "unparseable", "refused"):
            [again] = self.ask([replace(ask, sample=ask.sample + 1)])
            if again.fault != NOT_SENT:
                reply = replace(again, spend=again.spend.plus(reply.spend))
        self.cap = cap or self.cap
        return reply

    def count_bad(self, kind: str, reply: Reply) -> None:
        with _counting:
            for door in self._chain:
                door.bad_replies[kind] += 1
                door._bad_example = door._bad_example or (kind, reply)

    def reject_empty(self, reply: Reply, outputs: Values) -> None:
        """Count the reply as a bad one if it has none of the outputs that were wanted of it."""
        if not reply.fault and all(value is None or not str(value).strip() for value in outputs.values()):
            self.count_bad("empty", reply)
            reply.fault = "empty"

    def answer_in(self, reply: Reply, signature: Signature) -> Values:
        """The signature's outputs, or none from a bad reply. A None that its field allows is an answer."""
        fields = signature.output_fields
        outputs = {name: reply.outputs.get(name) for name in fields}
        if not any(allows_none(fields[name].annotation) and reply.outputs.get(name, "") is None for name in fields):
            self.reject_empty(reply, outputs)
        return {} if reply.fault else outputs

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

    def reserve(self, worst: Spend) -> None:
        try:
            self.check_budget()
            self.ledger.reserve(worst)
        except OutOfBudget as refusal:
            for door in self._chain[: refusal.levels_up + 1]:
                door.cap = refusal.cap
            raise

    def take_permits(self, held: ExitStack) -> None:
        for door in self._chain:
            held.enter_context(door._permits)

    def run_out_of_time(self) -> Cap:
        self.cap = "max_seconds"
        return self.cap

    def _answer(self, meter: Meter) -> Reply:
        reply = meter.reply
        try:
            plain = {"callbacks": self._callbacks} if type(meter.ask.module) is dspy.Predict else {}
            with dspy.context(adapter=meter, lm=self.lm, trace=reply.trace, **{METER: meter}, **plain):
                reply.outputs = dict(meter.ask.module(**meter.ask.inputs).items())
        except OutOfBudget:
            reply.fault = NOT_SENT
        except errors.AdapterParseError as error:
            reply.fault = reply.fault or ("unparseable" if error.lm_response.strip() else "empty")
        except Exception as error:
            reply.fault = UNSUPPORTED if meter.ask.tentative and is_unsupported(error) else fault_of(error)
            if not reply.fault:
                self._failure = self._failure or error
                raise
            reply.text = str(error)
        finally:
            meter.pass_turn()
            if meter.bundle and not meter.bundle[1]:
                meter.bundle[0].ready.end()
        return reply

    def _tell_if_mostly_bad(self) -> None:
        bad, calls = self.bad_replies.total(), self.ledger.counted.calls
        if 2 * bad > calls and self._bad_example and (provider := self._bad_example[1].provider):
            kind, text = self._bad_example[0], scrubbed(self._bad_example[1].text)[:200]
            provider.say_once("bad", f"gave {min(bad, calls)} bad replies in {calls}. One was {kind}: {text!r}")
