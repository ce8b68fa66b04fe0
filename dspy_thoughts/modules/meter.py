"""Stands in DSPy's adapter setting for one ask, and hands the real adapter a model that leads to the door."""

import asyncio
import math
import threading
from typing import TYPE_CHECKING, Any

import dspy
from dspy.clients.call_result import response_text
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import AdapterParseError

from dspy_thoughts.lm.continuing import start_of, whole_reply
from dspy_thoughts.lm.failures import finish_of
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.lm.reading import parse_leniently
from dspy_thoughts.lm.tags import reply_without_markers, without_tags
from dspy_thoughts.lm.thinking import with_thinking_apart
from dspy_thoughts.modules.asks import Ask, Reply
from dspy_thoughts.modules.bundles import Bundle
from dspy_thoughts.modules.crew import Turn
from dspy_thoughts.modules.requests import choose_adapter, request_options
from dspy_thoughts.modules.sending import Sender
from dspy_thoughts.search.budget import Spend
from dspy_thoughts.search.tasks import Values

if TYPE_CHECKING:
    from dspy_thoughts.modules.door import Door

MARKUP_ADAPTERS = dspy.XMLAdapter, dspy.ChatAdapter, dspy.JSONAdapter
FAULTS = {"length": "cut_off", "content_filter": "refused"}


class Meter:
    def __init__(self, door: "Door", ask: Ask, after: Turn | None = None) -> None:
        self.door, self.ask, self.reply = door, ask, Reply()
        self.turn = Turn()
        self.bundle: tuple[Bundle, int] | None = None
        self._after = after
        self._lock = threading.Lock()
        # A search that serves as a role must not repeat itself from one outer sample to the next.
        outer = door.outer.rollout if door.outer else ()
        self.rollout: tuple[int, ...] = (*outer, ask.sample) if outer or ask.sample else ()
        self.judging: bool = ask.role == "evaluator" or door.judging or bool(door.outer and door.outer.judging)

    def __call__(self, lm: dspy.BaseLM, lm_kwargs: Values, signature: Any, demos: list[Any], inputs: Values) -> Any:
        options = request_options(lm, self.door.settings, self.rollout, self.judging) | self.ask.config | lm_kwargs
        adapter = choose_adapter(self.door.settings, self.door.adapter, lm)
        metered = _MeteredLM(self, lm, "think" in signature.output_fields)
        inputs, demos = without_tags(adapter, signature, inputs, demos)
        try:
            try:
                parsed = adapter(metered, lm_kwargs=options, signature=signature, demos=demos, inputs=inputs)
            except AdapterParseError:
                if metered.text is None or type(adapter) not in MARKUP_ADAPTERS:
                    raise
                parsed = [parse_leniently(adapter, signature, metered.text)]
            if any(type(value) is float and not math.isfinite(value) for value in parsed[0].values()):
                raise ValueError("It is not a finite number.")
        except (ValueError, RecursionError, OverflowError) as error:
            if metered.text is None:
                raise
            raise AdapterParseError(type(adapter).__name__, signature, metered.text, message=str(error)) from error
        return parsed

    def __getattr__(self, name: str) -> Any:
        # Code that looks at DSPy's adapter setting, as `DummyLM` does, finds the real one's attributes.
        return getattr(choose_adapter(self.door.settings, self.door.adapter, self.door.lm), name)

    async def acall(self, lm: dspy.BaseLM, lm_kwargs: Values, **call: Any) -> Any:
        return await asyncio.to_thread(self, lm, lm_kwargs, **call)

    def reserve(self, worst: Spend) -> None:
        """In the order of the asks, so that a cap cuts the same at any concurrency."""
        self._await_turn()
        try:
            self.door.reserve(worst)
        finally:
            self.turn.end()

    def pass_turn(self) -> None:
        self._await_turn()
        self.turn.end()

    def add(self, spend: Spend) -> None:
        with self._lock:
            self.reply.spend = self.reply.spend.plus(spend)
        if self.door.outer:
            self.door.outer.add(spend)

    def _await_turn(self) -> None:
        if self._after:
            self._after.wait(self.door.ledger.seconds_left())


class _MeteredLM:
    def __init__(self, meter: Meter, lm: dspy.BaseLM, has_think_field: bool) -> None:
        self._meter, self._lm, self._has_think_field = meter, lm, has_think_field
        self.text: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def __call__(self, request: Request, **options: Any) -> Response:
        meter, reply, response, self.text = self._meter, self._meter.reply, None, None
        send, reply.provider = Sender(meter, self._lm, request, options).send, provider_of(self._lm)
        if meter.bundle:
            bundle, place = meter.bundle
            if not place:
                bundle.fetch(self._lm, send)
            meter.pass_turn()
            response = bundle.take(place, meter.door.ledger.seconds_left())
        response = response or send()
        response = reply_without_markers(response if self._has_think_field else with_thinking_apart(response))
        if start := start_of(request):
            response = whole_reply(response, start, may_repeat=not is_local(self._lm))
        reply.logprobs, reply.fault = response.logprobs or (), FAULTS.get(finish_of(response))
        self.text = reply.text = response_text(response) or ""
        self.text.encode()  # Half of a surrogate pair would break each later prompt that quotes it.
        return response
