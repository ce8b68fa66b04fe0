"""Test a model's features with a few short requests, sent through the same client as a search's."""

import json
import urllib.request
from collections.abc import Iterator
from typing import Any

import dspy
from pydantic import BaseModel
from rich.console import RenderableType
from rich.text import Text

from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm import continuing
from dspy_thoughts.lm.catalog import listed_facts, reasons_natively, takes_temperature
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.models import price_of, server_of
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.lm.templated import CONTINUING, is_templated
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.runtime.client import LOGPROBS, ModelClient
from dspy_thoughts.search.settings import Settings

SHORT = Settings(max_tokens=32, adapter="compact")
SAMPLES = 4


class Finding(BaseModel):
    works: bool | None
    """None if unknown."""
    means: str


class ModelCheck(BaseModel):
    model: str
    findings: dict[str, Finding]
    calls: int
    tokens: int

    def __rich_console__(self, *_: Any) -> Iterator[RenderableType]:
        words = {True: "yes", False: "no", None: "unknown"}
        rows = [[name, words[found.works], found.means] for name, found in self.findings.items()]
        yield table(self.model, ["feature", "found", "so"], rows)
        yield Text(f"That took {self.calls} requests and {self.tokens:,} tokens.")


def check_model(lm: dspy.BaseLM) -> ModelCheck:
    """Check a model. A bad key, an unknown model or a dead server raises its error."""
    settings = Settings(adapter="compact") if reasons_natively(lm) else SHORT
    with ModelClient(settings, lm=lm.copy(cache=False)).open() as client:
        _ask(client, "Say hello.")
        findings = {
            "key": Finding(works=True, means="It needs none." if is_local(lm) else "The model answers."),
            "log-probabilities": _logprobs(client),
            **_sampling(client),
            "thinking": _thinking(client),
            "continuing a reply": _continuing(client),
            "context": _context(lm),
            "price": _price(lm),
        }
    sent = client.ledger.sent
    return ModelCheck(model=lm.model, findings=findings, calls=sent.calls, tokens=sent.tokens)


def _ask(client: ModelClient, question: str, **config: Any) -> Reply:
    ask = Ask("other", dspy.Predict("question -> reply"), {"question": question}, config=config, tentative=bool(config))
    return client.ask([ask])[0]


def _either(works: bool, yes: str, no: str) -> Finding:
    return Finding(works=works, means=yes if works else no)


def _logprobs(client: ModelClient) -> Finding:
    return _either(
        bool(_ask(client, "Is 7 a prime? Reply Yes or No.", **LOGPROBS).logprobs),
        "A value is the probability of Yes, from one call.",
        "Values come from sure/likely/impossible verdicts.",
    )


def _sampling(client: ModelClient) -> dict[str, Finding]:
    role, inputs = dspy.Predict("question -> reply"), {"question": "Make up a name for a dragon."}
    replies = client.ask([Ask("other", role, inputs, sample) for sample in range(1, SAMPLES + 1)])
    provider, varies = provider_of(client.lm), len({reply.text for reply in replies}) > 1
    if provider.features.refused_temperatures or not takes_temperature(client.lm):
        own = "They differed all the same." if varies else "They were all alike, so a vote may add nothing."
        temperature = Finding(works=False, means=f"Samples go without one. {own}")
    else:
        temperature = _either(
            varies, "Samples differ.", f"{SAMPLES} samples were all alike, so a vote may add nothing."
        )
    if is_local(client.lm):
        several = Finding(works=True, means="Samples run in one batch, and their prompt is computed once.")
    else:
        several = _either(
            provider.takes_n(client.lm), "Samples share a request.", "Each sample gets a request of its own."
        )
    return {"n": several, "temperature": temperature}


def _thinking(client: ModelClient) -> Finding:
    if not (is_local(client.lm) or is_templated(client.lm)):
        if reasons_natively(client.lm):
            return Finding(works=True, means="It reasons natively, in place of written working. See reasoning_effort.")
        if client.ledger.thinking_tokens:
            return Finding(works=True, means="It reasons unasked, so replies get more room. See reasoning_effort.")
        return Finding(works=None, means="It did not unasked. A hosted model takes reasoning_effort, not `thinking`.")
    with ModelClient(SHORT.model_copy(update={"thinking": True, "thinking_tokens": 32})).open() as thinking:
        _ask(thinking, "What is 17 times 23?")
    return _either(
        thinking.ledger.thinking_tokens > 0, "`thinking` turns it on and off.", "`thinking=True` changed nothing."
    )


def _continuing(client: ModelClient) -> Finding:
    shown = "A fork's start is shown in the prompt."
    if not (is_local(client.lm) or is_templated(client.lm)):
        return Finding(works=False, means=shown)
    reply = _ask(client, "Count from 1 to 9.", **{continuing.OPTION: (start := "1, 2, 3, 4,")})
    if not provider_of(client.lm).features.refused_fields.isdisjoint(CONTINUING):
        return Finding(works=False, means=shown)
    if reply.text.removeprefix(start).lstrip().startswith("5"):
        return Finding(works=True, means="A fork goes on from its prefix.")
    return Finding(works=None, means="The option was taken, but the reply did not go on as expected.")


def _context(lm: dspy.BaseLM) -> Finding:
    if is_local(lm):
        size = lm.engine.load().context
    else:
        size = _served_context(lm) if server_of(lm) else listed_facts(lm.model).get("max_input_tokens")
    ends = "A branch that outgrows it ends, and the search goes on."
    return Finding(works=True if size else None, means=f"{size:,} tokens. {ends}" if size else ends)


def _served_context(lm: dspy.BaseLM) -> int | None:
    """Read the context length from the server's list of models, as vLLM, SGLang and llama.cpp give it."""
    headers = {"Authorization": f"Bearer {key}"} if (key := lm.kwargs.get("api_key")) else {}
    try:
        request = urllib.request.Request(f"{(server_of(lm) or '').rstrip('/')}/models")
        request.unredirected_hdrs |= headers  # The key must not follow a redirect.
        with urllib.request.urlopen(request, timeout=10) as reply:
            models = json.load(reply)["data"]
        own = next((model for model in models if lm.model.endswith(f"/{model['id']}")), models[0])
        return int(own.get("max_model_len") or own["meta"]["n_ctx"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _price(lm: dspy.BaseLM) -> Finding:
    if (price := price_of(lm)) is None:
        return Finding(works=None, means="A cap in dollars is refused until --price gives one.")
    dollars = f"${price.prompt * 1e6:g} a million tokens of prompt, and ${price.reply * 1e6:g} of reply."
    return Finding(works=True, means=dollars if any(price) else "It is free.")
