"""A chat model that answers DSPy requests."""

import asyncio
import threading
from functools import cache
from typing import Any

import numpy as np
import transformers
from dspy.lm15 import ContextLengthError, Message, Request, Response, TextPart, ThinkingPart, Usage

from dspy_thoughts.lm.embedded.batcher import Batcher
from dspy_thoughts.lm.embedded.check import SLOTS, use_engine
from dspy_thoughts.lm.embedded.sequence import HiddenStateRequest, Sequence
from dspy_thoughts.lm.embedded.step import SlotCache, keep_hidden_states
from dspy_thoughts.lm.embedded.template import ChatTemplate
from dspy_thoughts.lm.embedded.weights import device_for, dtype_for, free_bytes, load_model, weights_size
from dspy_thoughts.lm.lora import Lora
from dspy_thoughts.lm.threads import worker

CACHE_BYTES = 3_000_000_000
MIN_CACHE_TOKENS = 8192
# For a step's activations and logits.
WORKING_BYTES = 500_000_000

_loading = threading.Lock()


class ChatModel:
    def __init__(self, name: str, cache_tokens: int | None, precision: str, lora: Lora | None = None) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, trust_remote_code=False, clean_up_tokenization_spaces=False
        )
        self.template = ChatTemplate(self.tokenizer)
        self._encoding = threading.Lock()  # A tokenizer keeps the options of one call as its own state.
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).get_text_config()
        if other := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
            raise ValueError(f"it has {', '.join(sorted(other))} layers, and only attention layers can share a cache")
        weights, free = weights_size(config, precision) + WORKING_BYTES, free_bytes(device_for(precision))
        # Check an estimate first, so that a model that is too large is refused before its weights are downloaded.
        _cache_that_fits(precision, weights, free, _estimate_token_bytes(config, precision), cache_tokens)
        model, probe = worker.submit(load_model, name, precision, lora).result(), SlotCache(SLOTS)
        keep_hidden_states(model)
        worker.submit(use_engine, model, probe, dtype_for(precision)).result()
        capacity = _cache_that_fits(precision, weights, free, probe.bytes_per_token, cache_tokens)
        self.context = min([capacity, *_position_limits(config)])
        ends = model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        ends = [self.tokenizer.eos_token_id, self.template.end_of_turn, *ends]
        self._ends = {token for token in ends if token is not None}
        self.batcher = Batcher(model, capacity)

    def complete(self, request: Request) -> Response:
        sequence = self._start(request)
        return _response(request, sequence, self.batcher.submit(sequence).result())

    async def acomplete(self, request: Request) -> Response:
        """Cancelling it takes the request out of the batch."""
        sequence = self._start(request)
        return _response(request, sequence, await asyncio.wrap_future(self.batcher.submit(sequence)))

    def hidden_states(self, replies: list[tuple[Request, str, int]]) -> list[Any]:
        """Return a probe's features for each request, its reply, and the place in that where a candidate starts."""
        with self._encoding:
            readings = [
                HiddenStateRequest(self.template.render(request), request, self.context, self.tokenizer, text, start)
                for request, text, start in replies
            ]
        for finished in [self.batcher.submit(reading) for reading in readings]:
            finished.result()
        return [np.array(reading.features, np.float32) for reading in readings]

    def _start(self, request: Request) -> Sequence:
        with self._encoding:
            prompt = self.template.render(request)
            sequence = Sequence(prompt, request, self.context, self.tokenizer, self._ends)
        if (length := len(prompt.tokens)) >= self.context:
            raise ContextLengthError(f"The prompt has {length} tokens and the context holds {self.context}.")
        return sequence


def _response(request: Request, sequence: Sequence, reason: str) -> Response:
    length = sequence.prompt_length
    thought = [ThinkingPart(sequence.thinking)] if sequence.thinking else []
    return Response(
        id=None,
        model=request.model,
        message=Message.assistant((*thought, TextPart(sequence.text))),
        finish_reason=reason,
        usage=Usage(
            input_tokens=length,
            output_tokens=len(sequence.tokens) - length,
            reasoning_tokens=sequence.reply_start - length,
            cache_read_tokens=sequence.reused,
        ),
        logprobs=tuple(sequence.logprobs) or None,
    )


def _position_limits(config: Any) -> list[int]:
    """List the lengths that a text may not exceed."""
    rope = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [own for own in rope.values() if isinstance(own, dict)]
    limits = [getattr(config, "max_position_embeddings", None)]
    for own in by_layer_type or [rope]:
        # Past this length LongRoPE gives all of a text's tokens other frequencies, so no cached key would hold.
        if own.get("rope_type") == "longrope":
            limits.append(own["original_max_position_embeddings"])
    # Past this one Llama 4 scales a query by its index in the row, which in a packed row is not its position.
    if getattr(config, "attn_temperature_tuning", False):
        limits.append(config.floor_scale)
    return [limit for limit in limits if limit]


def _estimate_token_bytes(config: Any, precision: str) -> int:
    """Estimate the size of one token's keys and values."""
    numbers = 0
    for layer in config.per_layer_config:
        width = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
        heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
        numbers += 2 * heads * width
    return numbers * dtype_for(precision).itemsize


def _cache_that_fits(precision: str, weights: int, free: int, each: int, asked: int | None) -> int:
    """Return the cache's size in tokens, of `each` bytes. Refuses a model that leaves no room for one."""
    least = asked or MIN_CACHE_TOKENS
    if (needed := weights + least * each) > free:
        raise ValueError(
            f"in {precision} it needs {needed / 1e9:.1f} GB, of which {least * each / 1e9:.1f} are for its cache, and "
            f"{free / 1e9:.1f} GB are free. Choose a smaller model, a lower precision or fewer cache_tokens"
        )
    return asked or max(least, min(CACHE_BYTES, (free - weights) // 2) // each)


_load = cache(ChatModel)


def chat_model(name: str, cache_tokens: int | None, precision: str, lora: Lora | None = None) -> ChatModel:
    """Return the one copy of these weights in this process."""
    with _loading:
        return _load(name, cache_tokens, precision, lora)
