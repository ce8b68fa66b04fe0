"""Model strings, and what a model charges."""

from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import dspy
from dspy.clients.backend_selection import select_backend
from dspy.clients.model_metadata import model_info, rate

from dspy_thoughts.lm.local import PREFIX, is_local, local_lm

DEFAULT_MODEL = PREFIX + "HuggingFaceTB/SmolLM2-360M-Instruct"


class Price(NamedTuple):
    """Dollars a token."""

    prompt: float
    reply: float


def make_lm(model: str, api_base: str | None = None) -> dspy.LM:
    """The LM for a DSPy model string, or for `local/<hub id or folder>`."""
    if not model.startswith(PREFIX):
        lm = dspy.LM(model, **({"api_base": api_base} if api_base else {}))
        if not select_backend(lm).native and not find_spec("litellm"):
            raise ValueError(
                f"DSPy knows no provider for the model {model!r}. Write provider/name, or {PREFIX}<hub id or folder>. "
                "Some providers need litellm installed."
            )
        return lm
    if api_base:
        raise ValueError(f"{model} runs in this process and takes no API base. For a server, use hosted_vllm/<name>.")
    return local_lm(model.removeprefix(PREFIX).partition("#")[0])


def server_of(lm: dspy.BaseLM) -> str | None:
    return lm.kwargs.get("api_base") or lm.kwargs.get("base_url")


def price_of(lm: dspy.BaseLM) -> Price | None:
    """The list price, or None where it is not known. The embedded engine is free."""
    if is_local(lm):
        return Price(0.0, 0.0)
    return _list_price(lm.model) if isinstance(lm.engine, str) and not server_of(lm) else None


@cache
def _list_price(model: str) -> Price | None:
    provider, _, name = model.partition("/") if "/" in model else ("openai", "", model)
    info = model_info(provider, name)
    prompt, reply = rate(info, "input_cost_per_token"), rate(info, "output_cost_per_token")
    return None if prompt is None or reply is None else Price(prompt, reply)
