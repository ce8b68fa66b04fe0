"""`ModelClient`: the one way to the model, for every call of a run.

While it is open, a `ClientAdapter` stands in DSPy's adapter setting. So it sees each request, whichever module makes
it and whichever model that is pinned to, and a search that starts inside another finds its parent there.
"""

import asyncio
import math
import threading
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import AdapterParseError, LMError

from dspy_thoughts.lm.continuing import start_of, whole_reply
from dspy_thoughts.lm.dspy_internals import as_outputs, direct_requests, response_text
from dspy_thoughts.lm.failures import fault_of, finish_of, is_unsupported
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.lm.reasoning import with_native_reasoning, with_reasoning_as_text
from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.lm.tags import reply_without_markers, without_tags
from dspy_thoughts.lm.thinking import with_thinking_apart
from dspy_thoughts.parsing.blocks import without_fences
from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.fields import allows_none
from dspy_thoughts.parsing.options import opening_choice
from dspy_thoughts.parsing.restatement import Unread
from dspy_thoughts.runtime.asks import INTERCEPT, NOT_SENT, UNSUPPORTED, Ask, Reply
from dspy_thoughts.runtime.binding import CALL, Binding
from dspy_thoughts.runtime.deferral import PENDING, pending_calls
from dspy_thoughts.runtime.hooks import install_hooks
from dspy_thoughts.runtime.ledger import CapReached, Ledger, limits_of
from dspy_thoughts.runtime.loop import Job, from_any_loop, on_users_loop, run_all, run_sync, wait
from dspy_thoughts.runtime.multi_sample import multi_samples
from dspy_thoughts.runtime.requests import choose_adapter, is_built_in, request_options, with_strict_parsing
from dspy_thoughts.runtime.restater import RESTATER, restated_in, restater_ask
from dspy_thoughts.runtime.sending import Sender
from dspy_thoughts.runtime.status import post_status, status_only
from dspy_thoughts.search.budget import Budget, OutOfBudget, Spend
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

Prefetch = Callable[[int, Reply], Awaitable[Sequence[Ask]]]

LOGPROBS = {"logprobs": True, "top_logprobs": 5}
FAULTS = {"length": "cut_off", "content_filter": "refused"}

_counting = threading.Lock()


class ClientClosed(Exception):
    """The work that a thread belongs to has ended, so nothing more is sent for it."""


class ModelClient:
    """Asks the roles of one run, within its settings and its budget.

    Args:
        budget: Its caps, or a ledger that has been made for it.
        stand_in: Takes the place of each search directly within. It gets the search, its inputs and its run.
        judging: Whether every call is asked as an evaluator's is.
    """

    def __init__(
        self,
        settings: Settings,
        budget: Budget | Ledger = Budget(),
        lm: dspy.BaseLM | None = None,
        *,
        stand_in: Callable[..., dspy.Prediction] | None = None,
        judging: bool = False,
    ) -> None:
        around, parent = dspy.settings.adapter, ModelClient.around()
        self.outer: ClientAdapter | None = dspy.settings.get(CALL)
        self.settings, self.lm, self.stand_in, self.judging = settings, lm or dspy.settings.lm, stand_in, judging
        self.adapter: Any = around.client.adapter if type(around) is ClientAdapter else around
        self.ledger: Ledger = (
            budget if isinstance(budget, Ledger) else Ledger(limits_of(budget), parent.ledger if parent else None)
        )
        self.permits: list[asyncio.Semaphore] = [asyncio.Semaphore(settings.concurrency)]
        self.permits += parent.permits if parent else []
        self.bad_replies: Counter[str] = Counter()
        self.before_asking: Callable[[], None] | None = None
        self.keeps_requests = self.wants_logprobs = False
        """Of the generator's calls, for an evaluator that reads them."""
        self._chain: list[ModelClient] = [self, *(parent._chain if parent else [])]
        self._prefetched: dict[bytes, Reply] = {}
        self._bad_example: tuple[str, Reply] | None = None

    @staticmethod
    def around() -> "ModelClient | None":
        return call.client if (call := dspy.settings.get(CALL)) else None

    @staticmethod
    def sent_so_far() -> Spend:
        """Return what has been sent through the outermost client that is open."""
        return client.ledger.chain[-1].sent if (client := ModelClient.around()) else Spend()

    @contextmanager
    def open(self) -> Iterator["ModelClient"]:
        """Route every DSPy call in the block through this client, and raise any failure that was swallowed there."""
        install_hooks()
        if self.outer and not self.outer.sender.turn.is_set():
            wait(self.outer.sender.pass_turn)
        (call := ClientAdapter(self, Ask("other", dspy.Module, {}))).sender.turn.set()
        try:
            with dspy.context(adapter=call, lm=self.lm, **{CALL: call}), status_only():
                yield self
        except BaseException as error:
            failure, self.ledger.failure = self.ledger.failure, self.ledger.failure or ClientClosed()
            # Code in the block may have answered the model's failure with an error of its own.
            if isinstance(failure, LMError | ValueError) and isinstance(error, Exception | CapReached):
                raise failure from failure.__cause__
            raise
        self.ledger.raise_failure()
        if not self.outer:
            self._tell_if_mostly_bad()

    def ask(self, asks: Sequence[Ask], prefetch: Prefetch | None = None) -> list[Reply]:
        """Make the calls concurrently. Those that a cap or the clock cuts off have the fault `NOT_SENT`.

        `prefetch` hears of each reply as it comes, with its position, and returns calls that are sure to be asked next.
        Those are made at once, and their replies kept until then.
        """
        if self.before_asking:
            self.before_asking()
        replies = [self._prefetched.pop(ask.key, None) if self._prefetched else None for ask in asks]
        if not all(replies):
            post_status(f"Asking the {asks[0].role}: {len(asks)} to send, {self.ledger.counted.calls} answered so far")
            wait(partial(self._fill_in, replies, asks, prefetch), self)
        self.ledger.raise_failure()
        found = [reply or Reply(fault=NOT_SENT) for reply in replies]
        self._count_faults(asks, found)
        return found

    def ask_ahead(self, ask: Ask) -> Reply:
        """Make a call now, and keep its reply for when it is asked."""
        replies: list[Reply | None] = [None]
        wait(partial(self._fill_in, replies, [ask], None), self)
        self.ledger.raise_failure()
        reply = self._prefetched[ask.key] = replies[0] or Reply(fault=NOT_SENT)
        return reply

    def ask_last(self, ask: Ask) -> Reply:
        """Make the answering call, in the room that was kept for it. The whole run hangs on it, so it has two tries."""
        cap, self.ledger.cap, self.ledger.keep_room = self.ledger.cap, None, False
        [reply] = self.ask([ask])
        if reply.fault in ("empty", "cut_off", "unparseable"):
            [again] = self.ask([replace(ask, sample=ask.sample + 1)])
            if again.fault != NOT_SENT:
                reply = replace(again, spend=again.spend.plus(reply.spend))
        self.ledger.cap = cap or self.ledger.cap
        return reply

    def restate(self, inputs: Values, answers: Sequence[Sequence[Unread]]) -> list[list[str | None]]:
        """Ask for the bare values of each answer to a problem, in one call an answer."""
        if self.lm is None:
            return [[None] * len(unread) for unread in answers]
        replies = self.ask([restater_ask(inputs, unread, self.lm) for unread in answers])
        return list(map(restated_in, replies, answers))

    def _count_faults(self, asks: Sequence[Ask], replies: Sequence[Reply]) -> None:
        for ask, reply in zip(asks, replies, strict=True):
            is_expected = reply.fault in (NOT_SENT, UNSUPPORTED) or (reply.fault == "too_long" and ask.may_overflow)
            if reply.fault and not is_expected:
                self.count_bad(reply.fault, reply)

    def count_bad(self, kind: str, reply: Reply) -> None:
        with _counting:
            for client in self._chain:
                client.bad_replies[kind] += 1
                client._bad_example = client._bad_example or (kind, reply)

    def reject_empty(self, reply: Reply, outputs: Values) -> None:
        """Count the reply as a bad one if it has none of the outputs that were wanted of it."""
        if not reply.fault and all(value is None or not str(value).strip() for value in outputs.values()):
            self.count_bad("empty", reply)
            reply.fault = "empty"

    def answer_in(self, reply: Reply, signature: type[dspy.Signature]) -> Values:
        """Return the signature's outputs, or none from a bad reply. A None that its field allows is an answer."""
        fields = signature.output_fields
        outputs = {name: reply.outputs.get(name) for name in fields}
        if not any(allows_none(fields[name].annotation) and reply.outputs.get(name, "") is None for name in fields):
            self.reject_empty(reply, outputs)
        return {} if reply.fault else outputs

    async def _fill_in(self, replies: list[Reply | None], asks: Sequence[Ask], prefetch: Prefetch | None) -> None:
        async def answer(position: int, call: ClientAdapter) -> None:
            replies[position] = reply = await self._answer(call)
            if prefetch:
                jobs.extend(partial(answer_early, ask) for ask in await prefetch(position, reply))

        async def answer_early(ask: Ask) -> None:
            self._prefetched[ask.key] = await self._answer(ClientAdapter(self, ask))

        # A tuning gives every sample a request of its own, which any later trial can reuse.
        jobs, turn, shared = deque[Job[None]](), None, {} if self.ledger.is_tuning else multi_samples(asks, self.lm)
        for position, ask in enumerate(asks):
            if not replies[position]:
                jobs.append(partial(answer, position, call := ClientAdapter(self, ask)))
                call.sender.after, call.sender.shared, turn = turn, shared.get(position), call.sender.turn
        with suppress(OutOfBudget):
            async with self.ledger.deadline():
                await run_all(jobs, self.settings.concurrency)

    async def _answer(self, call: "ClientAdapter") -> Reply:
        ask, reply = call.ask, call.reply
        own = {CALL: call, INTERCEPT: ask.intercept, PENDING: None if pending_calls() is None else reply.deferred}
        try:
            with dspy.context(adapter=call, lm=ask.lm or self.lm, trace=reply.trace, **own):
                pred = await call.run()
            if not hasattr(pred, "items"):
                raise ValueError(f"{type(ask.role_module).__name__} must return a dspy.Prediction, not {pred!r:.60}.")
            reply.outputs = dict(pred.items())
        except OutOfBudget:
            reply.fault = NOT_SENT
        except AdapterParseError as error:
            reply.fault = reply.fault or ("unparseable" if error.lm_response.strip() else "empty")
        except Exception as error:
            reply.fault = UNSUPPORTED if ask.tentative and is_unsupported(error) else fault_of(error)
            if not reply.fault:
                self.ledger.failure = self.ledger.failure or error
                raise
            reply.text = str(error)
        await call.sender.pass_turn()
        return reply

    def _tell_if_mostly_bad(self) -> None:
        bad, calls = self.bad_replies.total(), self.ledger.counted.calls - self.ledger.calls_by_role[RESTATER]
        if 2 * bad > calls and self._bad_example and (provider := self._bad_example[1].provider):
            kind, text = self._bad_example[0], scrubbed(self._bad_example[1].text)[:200]
            provider.say_once("bad", f"gave {min(bad, calls)} bad replies in {calls}. One was {kind}: {text!r}")


class ClientAdapter:
    """Stands in DSPy's adapter setting for one ask, and hands the real adapter a model that leads to a `Sender`."""

    def __init__(self, client: ModelClient, ask: Ask) -> None:
        self.client, self.ask, self.reply, outer = client, ask, Reply(), client.outer
        self.sender: Sender = Sender(
            ask, client.ledger, client.permits, [self.reply, *(outer.sender.replies if outer else ())]
        )
        # A search that serves as a role must not repeat itself from one outer sample to the next.
        above = outer.rollout if outer else ()
        self.rollout: tuple[int, ...] = (*above, ask.sample) if above or ask.sample else ()
        self.judging: bool = ask.role in ("evaluator", RESTATER) or client.judging or bool(outer and outer.judging)
        self.may_block = client.settings.adapter == "auto" and not is_built_in(client.adapter)

    async def run(self) -> Any:
        """Call the role. A user's module runs as a copy of its own, and cannot swallow the end of the budget."""
        ask = self.ask
        if ask.predictor or not isinstance(ask.module, dspy.Module):
            return await run_sync(partial(ask.module, **ask.inputs), may_block=self.may_block or ask.may_block)
        binding = Binding()
        module = binding.bind(ask.module)
        try:
            with dspy.context(**binding.overrides):
                if ask.is_async:
                    return await on_users_loop(module.acall(**ask.inputs))
                return await run_sync(partial(module, **ask.inputs), may_block=self.may_block or ask.may_block)
        finally:
            self.reply.trace[:] = [(binding.original(role), *call) for role, *call in self.reply.trace]
            if self.sender.refusal:
                raise self.sender.refusal

    def call_directly(self, lm: dspy.BaseLM, prompt: Any, options: Values) -> Any:
        """Make a call that has come from a model itself, and not through DSPy's adapter setting."""
        is_role = self.ask.module is not dspy.Module
        sampling = partial(request_options, lm, self.client.settings, self.rollout, self.judging, None)
        requests = direct_requests(lm, prompt, options, sampling if is_role else dict)
        responses = [wait(partial(self.sender.send, lm, request, own)) for request, own in requests]
        return as_outputs(lm, responses, options) if isinstance(prompt, str) else responses[0]

    def __call__(self, lm: dspy.BaseLM, lm_kwargs: Values, signature: Any, demos: list[Any], inputs: Values) -> Any:
        call = partial(self._call, lm, lm_kwargs)
        intercept = dspy.settings.get(INTERCEPT)
        return intercept(call, signature, demos, inputs) if intercept else call(signature, demos, inputs)

    def _call(self, lm: dspy.BaseLM, lm_kwargs: Values, signature: Any, demos: list[Any], inputs: Values) -> Any:
        settings, routed = self.client.settings, _RoutedLM(self, lm, "think" in signature.output_fields)
        config = LOGPROBS if self.client.wants_logprobs and self.ask.role == "generator" else {}
        options = request_options(
            lm, settings, self.rollout, self.judging, signature, config | self.ask.config | lm_kwargs
        )
        adapter = choose_adapter(settings, self.client.adapter, lm, signature)
        left_out = self.reply.left_out if self.ask.is_partial and self.ask.predictor else None
        adapter = with_strict_parsing(adapter, Context(inputs, partial(self._restate, lm, inputs), left_out))
        inputs, demos = without_tags(adapter, signature, inputs, demos)
        sent = with_native_reasoning(signature, lm)
        try:
            parsed = adapter(routed, lm_kwargs=options, signature=sent, demos=demos, inputs=inputs)
            if any(type(value) is float and not math.isfinite(value) for value in parsed[0].values()):
                raise ValueError("It is not a finite number.")
        except (ValueError, RecursionError, OverflowError, MemoryError) as error:  # The last is Python's parser's.
            if routed.text is None:
                raise
            raise AdapterParseError(type(adapter).__name__, signature, routed.text, message=str(error)) from error
        return [without_fences(signature, with_reasoning_as_text(signature, outputs)) for outputs in parsed]

    def _restate(self, lm: dspy.BaseLM, inputs: Values, unread: Sequence[Unread]) -> list[str | None]:
        """Have the model restate what code cannot read in its reply. The call is charged to this ask."""
        if self.ask.role == "evaluator":  # It is asked too often for a second call, and its verdict may stay unread.
            return [opening_choice(value.text, value.choices) for value in unread]
        call = ClientAdapter(self.client, restater_ask(inputs, unread, lm))
        call.sender.replies = [call.reply, *self.sender.replies]
        reply = wait(partial(self.client._answer, call))
        self.sender.refusal = self.sender.refusal or call.sender.refusal
        return restated_in(reply, unread)

    async def acall(self, lm: dspy.BaseLM, lm_kwargs: Values, **call: Any) -> Any:
        return await from_any_loop(partial(run_sync, partial(self, lm, lm_kwargs, **call), may_block=self.may_block))

    # Code that looks at DSPy's adapter setting finds the real one's attributes, and `dspy.Refine` its class.
    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real())

    def _real(self) -> Any:
        return choose_adapter(self.client.settings, self.client.adapter, self.client.lm)


class _RoutedLM:
    def __init__(self, call: ClientAdapter, lm: dspy.BaseLM, has_think_field: bool) -> None:
        self._call, self._lm, self._has_think_field = call, lm, has_think_field
        self.text: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def __call__(self, request: Request, **options: Any) -> Response:
        reply, self.text = self._call.reply, None
        reply.provider = provider_of(self._lm)
        if self._call.client.keeps_requests and self._call.ask.role == "generator":
            reply.request = request
        response = wait(partial(self._call.sender.send, self._lm, request, options))
        response = reply_without_markers(response if self._has_think_field else with_thinking_apart(response))
        if start := start_of(request):
            response = whole_reply(response, start, may_repeat=not is_local(self._lm))
        reply.logprobs, reply.fault = response.logprobs or (), FAULTS.get(finish_of(response))
        self.text = reply.text = response_text(response) or ""
        self.text.encode()  # Half of a surrogate pair would break each later prompt that quotes it.
        return response
