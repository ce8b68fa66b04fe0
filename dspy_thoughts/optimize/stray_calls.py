"""Pay for the model calls that pass no door: GEPA's reflection sets its own adapter, and a metric may call a model."""

from typing import Any

import dspy
from dspy.lm15 import Config, Message, Request, Response
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import LMError

from dspy_thoughts.lm.failures import fault_of
from dspy_thoughts.lm.models import price_of, unpriced
from dspy_thoughts.lm.providers import REASONING_MAX_TOKENS
from dspy_thoughts.lm.secrets import scrub
from dspy_thoughts.lm.thinking import OPTION
from dspy_thoughts.modules.door import Door
from dspy_thoughts.modules.requests import actual_spend, worst_spend
from dspy_thoughts.modules.sending import CapReached, Payer, passing
from dspy_thoughts.search.budget import Spend


class StrayCalls(BaseCallback):
    """It cannot tell a reply from DSPy's cache from a new one, and so charges for both."""

    for_strays = True

    def __init__(self, payer: Payer, door: Door) -> None:
        self._payer, self._door = payer, door
        self._open: dict[str, tuple[dspy.BaseLM, Spend]] = {}

    def on_lm_start(self, call_id: str, instance: dspy.BaseLM, inputs: dict[str, Any]) -> None:
        if passing.get():
            return
        options, price = instance.kwargs | inputs.get("options", {}), price_of(instance)
        if price is None and self._payer.caps_dollars:
            self._door.fail(unpriced(instance))
        if self._door.has_failed:
            raise CapReached  # The door raises the real cause when it closes.
        request = inputs.get("prompt") or options.get("request")
        if not isinstance(request, Request):
            limit = options.get("max_tokens") or options.get("max_completion_tokens")
            config = Config(max_tokens=limit, extensions={OPTION: options.get(OPTION)})
            request = Request(instance.model, (Message.user(str(request)),), config=config)
        n, each = options.get("n") or 1, worst_spend(request, price, REASONING_MAX_TOKENS)
        worst = Spend(n, n * each.tokens, n * each.dollars)
        self._payer.admit(worst)
        self._open[call_id] = instance, worst

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id not in self._open:
            return
        lm, worst = self._open.pop(call_id)
        if isinstance(exception, LMError):
            scrub(exception, lm)
            if not fault_of(exception):
                self._door.fail(exception)
        # A call with a plain prompt returns only text, and leaves its response in the history.
        reply = next((entry["response"] for entry in reversed(lm.history) if entry["outputs"] is outputs), outputs)
        spend = actual_spend(reply, price_of(lm), worst) if isinstance(reply, Response) else worst
        self._payer.settle(worst, spent := Spend(calls=1) if exception else spend)
        self._door.ledger.settle(Spend(), spent, role="other", model=lm.model)
