"""Build a model from its string, and look up its server and price."""

import math
import os
import re
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import dspy

from dspy_thoughts.lm.catalog import listed_facts
from dspy_thoughts.lm.dspy_internals import rate, select_backend
from dspy_thoughts.lm.local import PREFIX, is_local, local_lm_named

DEFAULT_MODEL = PREFIX + "HuggingFaceTB/SmolLM2-360M-Instruct"
SELF_HOSTED = ("hosted_vllm/", "ollama/", "ollama_chat/", "lm_studio/")


class Price(NamedTuple):
    """Dollars a token. A list price is the lowest tier's, and serves only for estimates."""

    prompt: float
    reply: float


_prices: dict[str, Price] = {}


def set_price(model: str, *, prompt: float, reply: float) -> None:
    """Set a model's price, in dollars a million tokens, where it has no list price or you pay another.

    Example:
        set_price("hosted_vllm/my-model", prompt=0.10, reply=0.40)
    """
    if not (0 <= prompt < math.inf and 0 <= reply < math.inf):
        raise ValueError(f"A price is a number of dollars, 0 or more, not {prompt} and {reply}.")
    _prices[model] = Price(prompt / 1e6, reply / 1e6)


def given_price(model: str) -> tuple[float, float] | None:
    """Return what `set_price` was given for the model."""
    price = _prices.get(model)
    return None if price is None else (round(price.prompt * 1e6, 9), round(price.reply * 1e6, 9))


def unpriced(lm: dspy.BaseLM) -> ValueError:
    return ValueError(
        f"{lm.model} has no known price, so a cap in dollars cannot hold. "
        "Give its price with set_price() or --price, or cap tokens or calls."
    )


def make_lm(model: str, api_base: str | None = None) -> dspy.LM:
    """Return the LM for a DSPy model string, or for `local/<hub id or folder>` with its options."""
    if not model.startswith(PREFIX):
        # DSPy reads every provider's key from the environment but this one's, which it takes to need none.
        key = os.environ.get("HOSTED_VLLM_API_KEY") if model.startswith("hosted_vllm/") else None
        lm = dspy.LM(model, **{name: value for name, value in {"api_base": api_base, "api_key": key}.items() if value})
        if not select_backend(lm).native and not find_spec("litellm"):
            raise ValueError(
                f"DSPy knows no provider for the model {model!r}. Write provider/name, or {PREFIX}<hub id or folder>. "
                "Some providers need litellm installed."
            )
        return lm
    if api_base:
        raise ValueError(f"{model} runs in this process and takes no API base. For a server, use hosted_vllm/<name>.")
    return local_lm_named(model)


def server_of(lm: dspy.BaseLM) -> str | None:
    """Return the model's custom API base, from its options or the environment, or None for the default."""
    if (address := lm.kwargs.get("api_base") or lm.kwargs.get("base_url")) or not isinstance(lm.engine, str):
        return address
    prefix = re.split("[/:]", lm.model)[0].upper() if re.search("[/:]", lm.model) else "OPENAI"
    return os.environ.get(f"{prefix}_API_BASE") or os.environ.get(f"{prefix}_BASE_URL")


def is_private(lm: dspy.BaseLM) -> bool:
    """Return whether the model has a custom server or engine, so that its name is not enough to rebuild it."""
    return bool(server_of(lm)) if isinstance(lm.engine, str) else not is_local(lm)


def is_self_hosted(lm: dspy.BaseLM) -> bool:
    """Return whether the model is on the user's own server, where its weights may change under the same name."""
    has_own_server = server_of(lm) or lm.model.startswith(SELF_HOSTED)
    return isinstance(lm.engine, str) and bool(has_own_server) and not any(list_price(lm.model) or ())


def price_of(lm: dspy.BaseLM) -> Price | None:
    """Return the price that was set, else the list price, else None. The embedded engine is free."""
    if lm.model in _prices:
        return _prices[lm.model]
    if is_local(lm):
        return Price(0.0, 0.0)
    return list_price(lm.model) if isinstance(lm.engine, str) else None


@cache
def list_price(model: str) -> Price | None:
    info = listed_facts(model)
    prompt, reply = rate(info, "input_cost_per_token"), rate(info, "output_cost_per_token")
    return None if prompt is None or reply is None else Price(prompt, reply)
