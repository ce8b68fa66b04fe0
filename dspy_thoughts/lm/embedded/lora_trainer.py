"""Train a LoRA adapter with PEFT, on the tokens that the embedded engine would be given."""

import hashlib
import math
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import peft
import safetensors.torch
import torch
import transformers
from dspy.lm15 import Message, Request
from peft.helpers import disable_input_dtype_casting

from dspy_thoughts.lm.embedded.linear import has_bfloat16
from dspy_thoughts.lm.embedded.template import ChatTemplate
from dspy_thoughts.lm.embedded.weights import adaptable_layers, base_checksum, device_for, pretrained
from dspy_thoughts.lm.lora import Lora, LoraOptions

WARMUP_SHARE = 0.05
MAX_GRADIENT_NORM = 1.0
# On a CPU, plain attention is faster than the fused kernel for a short example. Its memory grows with the square.
EAGER_TOKENS = 600

Chat = Sequence[dict[str, Any]]
"""OpenAI's messages, the last of which is the reply to learn."""


class Example(NamedTuple):
    prompt: list[int]
    reply: list[int]


class LoraTrainer:
    """AdamW with a linear schedule, and the loss on the reply alone. There is no dropout, so a resumed run is exact."""

    def __init__(self, base: str, start: Lora | None, options: LoraOptions) -> None:
        self._options, self._device = options, device_for("bfloat16")
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(base, trust_remote_code=False)
        self._template = ChatTemplate(self._tokenizer)
        self._model = model = pretrained(base)
        self._attention = model.config._attn_implementation
        self._base_checksum = base_checksum(model)
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or math.inf
        self._in_bfloat16 = self._device.type != "cpu" or has_bfloat16()
        for weight in model.parameters():
            weight.data = weight.data.to(torch.bfloat16 if self._in_bfloat16 else torch.float32)
        earlier = safetensors.torch.load(start.content) if start else {}
        rank = next((len(weight) for name, weight in earlier.items() if ".lora_A." in name), options.rank)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(options.seed)
            config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(adaptable_layers(model)))
            peft.inject_adapter_in_model(config, model)
        self._trained = [weight for weight in model.to(self._device).parameters() if weight.requires_grad]
        for weight in self._trained:
            weight.data = weight.data.float()
        if earlier:
            peft.set_peft_model_state_dict(model, earlier)
        self._optimizer = torch.optim.AdamW(self._trained, weight_decay=0)
        self.losses: list[float] = []

    def batches(self, chats: Sequence[Chat]) -> list[list[Example]]:
        """Return the batches of all passes. An example that the model's context cannot hold is left out."""
        examples = [own for own in map(self._encode, chats) if len(own.prompt) + len(own.reply) <= self._context]
        if not examples:
            raise ValueError(f"None of the {len(chats)} examples fits the model's context.")
        rng, size = Random(self._options.seed), self._options.batch_size
        order = [own for _ in range(self._options.passes(len(examples))) for own in rng.sample(examples, len(examples))]
        return [order[start : start + size] for start in range(0, len(order), size)]

    def step(self, batch: Sequence[Example], steps: int) -> None:
        """Examples pass one at a time, so that none is padded and memory does not grow with the batch."""
        done = len(self.losses)
        share = min((done + 1) / math.ceil(WARMUP_SHARE * steps), 1 - done / steps)
        self._optimizer.param_groups[0]["lr"] = self._options.learning_rate * share
        self._optimizer.zero_grad()
        tokens = sum(len(example.reply) for example in batch)
        loss = sum(self._backward(example, 1 / tokens) for example in batch)
        if not math.isfinite(loss):
            raise ValueError(f"The loss is not finite at step {done + 1}. Lower the learning_rate in train_kwargs.")
        torch.nn.utils.clip_grad_norm_(self._trained, MAX_GRADIENT_NORM)
        self._optimizer.step()
        self.losses.append(loss)

    def time_step(self, tokens: int, reply_tokens: int) -> float:
        """Return the seconds that an example of this size takes. The first pass only warms up."""
        example = Example([0] * max(1, int(min(tokens, self._context)) - reply_tokens), [0] * reply_tokens)
        self._backward(example, 1)
        start = time.perf_counter()
        self._backward(example, 1)
        return time.perf_counter() - start

    def save(self, path: Path) -> None:
        state = {"weights": self._weights(), "optimizer": self._optimizer.state_dict(), "losses": self.losses}
        torch.save(state, draft := path.with_name(f".{uuid.uuid4().hex}.draft"))
        draft.replace(path)

    def resume(self, path: Path) -> None:
        if path.is_file():
            state = torch.load(path, map_location=self._device, weights_only=True)
            peft.set_peft_model_state_dict(self._model, state["weights"])
            self._optimizer.load_state_dict(state["optimizer"])
            self.losses = state["losses"]

    def lora(self) -> Lora:
        content = safetensors.torch.save({name: own.to("cpu", torch.bfloat16) for name, own in self._weights().items()})
        checksum = hashlib.sha256(content).hexdigest()
        return Lora(base_checksum=self._base_checksum, checksum=checksum, safetensors=content)

    def _weights(self) -> dict[str, torch.Tensor]:
        return peft.get_peft_model_state_dict(self._model, save_embedding_layers=False)

    def _backward(self, example: Example, weight: float) -> float:
        tokens = torch.tensor([example.prompt + example.reply], device=self._device)
        length = len(example.reply)
        is_short = self._device.type == "cpu" and tokens.numel() <= EAGER_TOKENS
        self._model.set_attn_implementation("eager" if is_short else self._attention)
        # With a count in the place of these, the last layer gets a view, and torch then copies all its weights.
        places = torch.arange(len(example.prompt) - 1, tokens.numel() - 1, device=self._device)
        precision = torch.autocast(self._device.type, torch.bfloat16, enabled=self._in_bfloat16)
        with precision, disable_input_dtype_casting(self._model):
            logits = self._model(tokens[:, :-1], logits_to_keep=places, use_cache=False).logits[0, -length:]
        loss = weight * torch.nn.functional.cross_entropy(logits.float(), tokens[0, -length:], reduction="sum")
        loss.backward()
        return loss.item()

    def _encode(self, chat: Chat) -> Example:
        if not all(isinstance(turn["content"], str) for turn in chat):
            raise ValueError("A local model is fine-tuned on text only: no tools, images or audio.")
        system = "\n\n".join(turn["content"] for turn in chat if turn["role"] == "system") or None
        turns = [getattr(Message, turn["role"])(turn["content"]) for turn in chat if turn["role"] != "system"]
        prompt, whole = (self._template.render(Request("local", own, system)).tokens for own in (turns[:-1], turns))
        end = self._tokenizer.eos_token_id if self._template.end_of_turn is None else self._template.end_of_turn
        return Example(prompt, [*whole[len(prompt) :], end])
