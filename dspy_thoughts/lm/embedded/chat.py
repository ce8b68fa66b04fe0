"""A chat model that answers DSPy requests."""

import threading
from functools import cache
from typing import Any

import transformers
from dspy.lm15 import ContextLengthError, Message, Request, Response, TextPart, UnsupportedFeatureError, Usage

from dspy_thoughts.lm.embedded.batcher import Batcher
from dspy_thoughts.lm.embedded.sequence import Sequence
from dspy_thoughts.lm.embedded.weights import load_model

CACHE_BYTES = 1_500_000_000
LEAST_CACHE_TOKENS = 8192

_loading = threading.Lock()


class ChatModel:
    def __init__(self, name: str, cache_tokens: int | None) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not self.tokenizer.chat_template:
            raise ValueError("it has no chat template; use an instruction-tuned model")
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).get_text_config()
        if other := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
            raise ValueError(f"it has {', '.join(sorted(other))} layers, and only attention layers can share a cache")
        cache_tokens = cache_tokens or max(LEAST_CACHE_TOKENS, CACHE_BYTES // _bytes_a_token(config))
        # Within its window, sliding attention is full attention, which is all that the batcher's mask expresses.
        window = getattr(config, "sliding_window", None) or cache_tokens
        self.context = min(config.max_position_embeddings, window, cache_tokens)
        model = load_model(name)
        ends = model.generation_config.eos_token_id
        self._ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.batcher = Batcher(model, cache_tokens)

    def complete(self, request: Request) -> Response:
        prompt = self.encode(request)
        room = self.context - len(prompt)
        if room < 1:
            raise ContextLengthError(f"The prompt has {len(prompt)} tokens and the context holds {self.context}.")
        max_tokens = min(request.config.max_tokens or room, room)
        sequence = Sequence(prompt, request.config, max_tokens, self.tokenizer, self._ends)
        reason = self.batcher.run(sequence)
        return Response(
            id=None,
            model=request.model,
            message=Message.assistant(sequence.text),
            finish_reason=reason,
            usage=Usage(
                input_tokens=len(prompt),
                output_tokens=len(sequence.tokens) - len(prompt),
                cache_read_tokens=sequence.reused,
            ),
            logprobs=tuple(sequence.logprobs) or None,
        )

    def encode(self, request: Request) -> list[int]:
        if request.tools or any(not isinstance(part, TextPart) for turn in request.messages for part in turn.parts):
            raise UnsupportedFeatureError("The embedded engine reads text only: no tools, images or audio.")
        turns = [{"role": turn.role, "content": "".join(part.text for part in turn.parts)} for turn in request.messages]
        if request.system:
            turns.insert(0, {"role": "system", "content": request.system})
        return self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)


def _bytes_a_token(config: Any) -> int:
    """Of keys and values, in float32."""
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return (
        8
        * config.num_hidden_layers
        * (getattr(config, "num_key_value_heads", None) or config.num_attention_heads)
        * width
    )


_load = cache(ChatModel)


def chat_model(name: str, cache_tokens: int | None) -> ChatModel:
    """The one copy of these weights in this process."""
    with _loading:
        return _load(name, cache_tokens)
