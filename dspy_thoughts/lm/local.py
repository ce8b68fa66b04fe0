"""`local_lm`: a transformers model in this process, as an ordinary `dspy.LM`."""

import asyncio
import hashlib
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import dspy
from dspy.lm15 import Request, Response

if TYPE_CHECKING:
    from dspy_thoughts.lm.embedded.chat import ChatModel

PREFIX = "local/"


@dataclass(frozen=True)
class _Weights:
    """Names the weights and holds none, so a module that pins a local model copies and saves cheaply."""

    name: str
    cache_tokens: int | None
    supported_params: ClassVar = frozenset(
        {"temperature", "max_tokens", "top_p", "top_k", "stop", "seed", "logprobs", "top_logprobs", "choices"}
    )

    def load(self) -> "ChatModel":
        if not (find_spec("torch") and find_spec("transformers")):
            raise ImportError('Local models need the [local] extra: run pip install ".[local]" in a clone.')
        from dspy_thoughts.lm.embedded.chat import chat_model

        try:
            return chat_model(self.name, self.cache_tokens)
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot load the local model {self.name!r}: {str(error).splitlines()[0]}") from error

    def dump_state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def load_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


class LocalEngine(_Weights):
    def complete(self, request: Request) -> Response:
        return self.load().complete(request)


class AsyncLocalEngine(_Weights):
    async def complete(self, request: Request) -> Response:
        return await asyncio.to_thread(lambda: self.load().complete(request))


def local_lm(model: str | Path, *, max_tokens: int = 256, cache_tokens: int | None = None, **kwargs: Any) -> dspy.LM:
    """Load a chat model from the Hugging Face hub or a folder, and return it as a `dspy.LM`.

    Concurrent requests are batched, a prefix that they share is computed once, and log-probabilities are returned on
    request. Replies are greedy unless a `temperature` is given.

    Args:
        model: A hub id, or a folder with safetensors weights.
        max_tokens: The longest reply.
        cache_tokens: How many tokens of keys and values are kept. This bounds memory, and also the context. By
            default, as many as fit 1.5 GB, and at least 8,192.
        **kwargs: Passed to `dspy.LM`.

    Example:
        dspy.configure(lm=local_lm("HuggingFaceTB/SmolLM2-360M-Instruct"))
    """
    name, version = str(model), ""
    if (folder := Path(model)).is_dir():
        # DSPy's cache knows a model by name alone, and a folder's contents can change under its name.
        files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
        name, version = str(folder.resolve()), "#" + hashlib.sha256(repr(files).encode()).hexdigest()[:8]
    engine = LocalEngine(name, cache_tokens)
    engine.load()
    return dspy.LM(
        PREFIX + name + version,
        engine=engine,
        async_engine=AsyncLocalEngine(name, cache_tokens),
        max_tokens=max_tokens,
        **kwargs,
    )


def is_local(lm: dspy.BaseLM) -> bool:
    return isinstance(lm.engine, LocalEngine)
