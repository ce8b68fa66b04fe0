"""`local_lm`: a transformers model in this process, as an ordinary `dspy.LM`."""

import asyncio
import hashlib
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

import dspy
from dspy.lm15 import Request, Response

from dspy_thoughts.lm.lora import Lora
from dspy_thoughts.lm.lora_provider import LoraProvider
from dspy_thoughts.lm.thinking import DEFAULT_THINKING_TOKENS, OPTION

if TYPE_CHECKING:
    from dspy_thoughts.lm.embedded.chat import ChatModel

PREFIX = "local/"
MAX_TOKENS = 1024

Precision = Literal["float32", "bfloat16", "int8"]
PRECISIONS = get_args(Precision)


@dataclass(frozen=True)
class _Weights:
    """Names the pretrained weights and holds none, so a module that pins a local model copies and saves cheaply."""

    name: str
    cache_tokens: int | None
    precision: str = "float32"
    lora: Lora | None = None
    supported_params: ClassVar = frozenset(
        {"temperature", "max_tokens", "top_p", "top_k", "stop", "seed", "logprobs", "top_logprobs", "choices"}
    )

    def load(self) -> "ChatModel":
        _require_extra()
        from dspy_thoughts.lm.embedded.chat import chat_model

        try:
            return chat_model(self.name, self.cache_tokens, self.precision, self.lora)
        except Exception as error:  # An architecture that transformers cannot build may raise anything.
            cause = str(error).strip().partition("\n")[0]
            if not isinstance(error, OSError | ValueError):
                cause = f"{type(error).__name__}: {cause}"
            raise ValueError(f"Cannot load the local model {self.name!r}: {cause}") from error

    def dump_state(self) -> dict[str, Any]:
        state = {"name": self.name, "cache_tokens": self.cache_tokens, "precision": self.precision}
        return state | ({"lora": self.lora.model_dump(mode="json")} if self.lora else {})

    @classmethod
    def load_state(cls, state: dict[str, Any]) -> Self:
        lora: dict[str, Any] = {"lora": Lora(**state["lora"])} if "lora" in state else {}
        return cls(**state | lora)


class LocalEngine(_Weights):
    def complete(self, request: Request) -> Response:
        return self.load().complete(request)


class AsyncLocalEngine(_Weights):
    async def complete(self, request: Request) -> Response:
        chat = await asyncio.to_thread(self.load)
        return await chat.acomplete(request)


def local_lm(
    model: str | Path,
    *,
    precision: Precision | None = None,
    thinking: bool = False,
    max_tokens: int = MAX_TOKENS,
    cache_tokens: int | None = None,
    lora: Lora | None = None,
    **kwargs: Any,
) -> dspy.LM:
    """Load a chat model from the Hugging Face hub or a folder, and return it as a `dspy.LM`.

    Concurrent requests are batched, a prefix that they share is computed once, and log-probabilities are returned on
    request. Replies are greedy unless a `temperature` is given. A request that ends in a turn of the assistant's gets
    the rest of that turn.

    Args:
        model: A hub id, or a folder with safetensors weights.
        precision: Of the matrix products. By default the fastest that the machine has, which on an x86 CPU is `int8`.
        thinking: Whether a model that can think does so before it replies, for at most `thinking_tokens` (2,048).
        max_tokens: The longest reply, thinking apart.
        cache_tokens: How many tokens of keys and values are kept. This bounds memory, and also the context. By
            default, as many as fit 3 GB or half of the free memory, and at least 8,192.
        lora: The adapter of a fine-tuned model, which is its `engine.lora`.
        **kwargs: Passed to `dspy.LM`. Fine-tuning takes its options from `train_kwargs`.

    Example:
        dspy.configure(lm=local_lm("HuggingFaceTB/SmolLM3-3B"))
    """
    if precision not in (None, *PRECISIONS):
        raise ValueError(f"The precision is one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if OPTION in kwargs and not thinking:
        raise ValueError(f"{OPTION} limits thinking, which is off. Give thinking=True too.")
    _require_extra()
    from dspy_thoughts.lm.embedded.weights import fastest_precision

    name, version, chosen = str(model), "", precision or fastest_precision()
    if (folder := Path(model)).is_dir():
        # DSPy's cache knows a model by name alone, and a folder's contents can change under its name.
        files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
        name, version = str(folder.resolve()), "#" + hashlib.sha256(repr(files).encode()).hexdigest()[:8]
    engine = LocalEngine(name, cache_tokens, chosen, lora)
    engine.load()
    # float32 goes unnamed, as it does in the caches, programs and studies of the releases that had no other.
    options = "" if chosen == "float32" else f":{chosen}"
    if thinking:
        options += ":thinking"
    return dspy.LM(
        PREFIX + name + (lora.tag if lora else "") + version + options,
        engine=engine,
        async_engine=AsyncLocalEngine(name, cache_tokens, chosen, lora),
        provider=LoraProvider(name, lora),
        max_tokens=max_tokens,
        **{OPTION: DEFAULT_THINKING_TOKENS} | kwargs if thinking else kwargs,
    )


def local_lm_named(model: str, precision: Precision | None = None, lora: Lora | None = None) -> dspy.LM:
    """Load `local/NAME[:PRECISION][:thinking][:MAX_TOKENS]`. `precision` serves if the string names none."""
    name = model.removeprefix(PREFIX).replace(lora.tag if lora else "", "")
    options = dict[str, Any](precision=precision, lora=lora)
    while not Path(name).is_dir() and (found := re.fullmatch(r"(.+):(\w+)", name)):
        name, word = found.groups()
        if word in PRECISIONS:
            options["precision"] = word
        elif word == "thinking":
            options["thinking"] = True
        elif word.isdecimal() and int(word):
            options["max_tokens"] = int(word)
        else:
            raise ValueError(
                f"Unknown option {word!r} in {model}. Choose from {', '.join(PRECISIONS)}, thinking, or the number of "
                "tokens in the longest reply."
            )
    return local_lm(name.partition("#")[0], **options)


def without_precision(model: str) -> str:
    """Return a model's name as it would be in float32."""
    return re.sub(rf":({'|'.join(PRECISIONS)})(?=(:thinking)?$)", "", model) if model.startswith(PREFIX) else model


def is_local(lm: dspy.BaseLM) -> bool:
    return isinstance(lm.engine, LocalEngine)


def lora_of(lm: dspy.BaseLM) -> Lora | None:
    return lm.engine.lora if is_local(lm) else None


def _require_extra() -> None:
    if not all(map(find_spec, ("torch", "transformers", "psutil"))):
        raise ImportError('Local models need the [local] extra: run pip install ".[local]" in a clone.')
