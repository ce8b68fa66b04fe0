"""Pay for the calls that pass no `ModelClient`, such as GEPA's reflection and a metric's own call of a model."""

from functools import partial
from typing import Any

import dspy
from dspy.lm15 import Config, Message, Request, Response
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.failures import fault_of
from dspy_thoughts.lm.features import REASONING_MAX_TOKENS
from dspy_thoughts.lm.models import price_of, unpriced
from dspy_thoughts.lm.secrets import scrub
from dspy_thoughts.lm.thinking import OPTION
from dspy_thoughts.runtime.ledger import CapReached, Ledger
from dspy_thoughts.runtime.loop import event_loop, wait
from dspy_thoughts.runtime.requests import actual_spend, worst_spend
from dspy_thoughts.runtime.sending import is_counted
from dspy_thoughts.search.budget import Spend


class DirectCalls(BaseCallback):
    """It cannot tell a reply from DSPy's cache from a new one, and so charges for both. Nor can it cancel a call."""

    for_direct_calls = True

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._open: dict[str, tuple[dspy.BaseLM, Spend]] = {}

    def on_lm_start(self, call_id: str, instance: dspy.BaseLM, inputs: dict[str, Any]) -> None:
        if is_counted.get():
            return
        options, price = instance.kwargs | inputs.get("options", {}), price_of(instance)
        if price is None and self._ledger.caps_dollars:
            self._ledger.fail(unpriced(instance))
        request = inputs.get("prompt") or options.get("request")
        if not isinstance(request, Request):
            limit = options.get("max_tokens") or options.get("max_completion_tokens")
            config = Config(max_tokens=limit, extensions={OPTION: options.get(OPTION)})
            request = Request(instance.model, (Message.user(str(request)),), config=config)
        n, each = options.get("n") or 1, worst_spend(request, price, REASONING_MAX_TOKENS)
        worst = Spend(n, n * each.tokens, n * each.dollars)
        try:
            wait(partial(self._ledger.reserve, worst, sending=True))
        except Exception as failure:  # DSPy would swallow it. The stage raises it when it ends.
            raise CapReached from failure
        self._open[call_id] = instance, worst

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id not in self._open:
            return
        lm, worst = self._open.pop(call_id)
        if isinstance(exception, LMError):
            scrub(exception, lm)
            if not fault_of(exception):
                self._ledger.fail(exception)
        # A call with a plain prompt returns only text, and leaves its response in the history.
        reply = next((entry["response"] for entry in reversed(lm.history) if entry["outputs"] is outputs), outputs)
        spend = actual_spend(reply, price_of(lm), worst) if isinstance(reply, Response) else worst
        event_loop().call_soon_threadsafe(self._settle, lm, worst, Spend(calls=1) if exception else spend)

    def _settle(self, lm: dspy.BaseLM, worst: Spend, spend: Spend) -> None:
        self._ledger.record(spend, "other", lm.model, sent=True, priced=True)
        self._ledger.release(worst, sending=True)
