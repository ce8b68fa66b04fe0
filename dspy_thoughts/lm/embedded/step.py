"""Run a transformers model on one packed row of tokens, with the engine's cache and attention in place of its own."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from transformers.masking_utils import causal_mask_function

from dspy_thoughts.lm.embedded.attention import Layout, Slots

NAME = "thoughts_packed"
# The probed layer, as a fraction of the depth. Later layers say more about the next token than about the text.
PROBE_DEPTH = 0.7
OWN_MASK = "its attention has a mask or bias of its own, such as ALiBi"


class SlotCache:
    """Keys and values by slot, with one store for each time that a forward pass calls attention."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._stores: list[list[torch.Tensor]] = []
        self.hidden: torch.Tensor | None = None
        """Each slot's hidden state at `PROBE_DEPTH`."""

    @property
    def bytes_per_token(self) -> int:
        hidden = 0 if self.hidden is None else self.hidden[0].nbytes
        return hidden + sum(store[0].nbytes for stores in self._stores for store in stores)

    def write_hidden(self, slots: torch.Tensor, states: torch.Tensor) -> None:
        if self.hidden is None:
            self.hidden = states.new_empty(self._capacity, states.shape[-1])
        self.hidden[slots] = states

    def write(self, layer: int, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> list[torch.Tensor]:
        """Store new keys and values, by row and then head, and return all that the layer has."""
        if layer == len(self._stores):
            self._stores.append([new.new_empty(self._capacity, *new.shape[1:]) for new in (keys, values)])
        for store, new in zip(self._stores[layer], (keys, values), strict=True):
            store[slots] = new
        return self._stores[layer]


class Step:
    """One forward pass.

    Args:
        sequences: For each sequence, in prefix order, and for each of its rows, the slots of the row's ancestors
            and then its own. So a row's position is one less than their number.
    """

    def __init__(self, model: Any, cache: SlotCache, sequences: list[list[Slots]]) -> None:
        self._model, self._cache, self._sequences = model, cache, sequences
        self._device = model.device
        rows = [slots for own in sequences for slots in own]
        self._positions = torch.tensor([len(slots) - 1 for slots in rows])
        self._slots = self._tensor([slots[-1] for slots in rows])
        self._layer = 0

    @torch.inference_mode()
    def run(self, tokens: list[int], wanted: list[int]) -> torch.Tensor:
        """Compute a token for each row, and return the logits of the rows in `wanted`."""
        input_ids = self._tensor([tokens])
        previous = _current.set(self)
        try:
            output = self._model(
                input_ids=input_ids,
                position_ids=self._positions[None].to(self._device),
                # With no mask, transformers would take a jump in the positions for the start of another text.
                attention_mask=torch.ones_like(input_ids),
                use_cache=False,
                logits_to_keep=self._tensor(wanted),
            )
        finally:
            _current.reset(previous)
        return output.logits[0].float().cpu()

    def layout(self, mask_function: Callable[..., torch.Tensor]) -> Layout:
        """Lay out attention over those ancestors that one of the model's masks allows, such as a sliding window."""
        sequences = self._sequences
        if mask_function is not causal_mask_function:
            positions = torch.arange(int(self._positions.max()) + 1)
            queries, keys = torch.meshgrid(self._positions, positions, indexing="ij")
            allowed = iter(mask_function(0, 0, queries, keys).numpy())
            sequences = [[slots[next(allowed)[: len(slots)]] for slots in own] for own in sequences]
        return Layout(sequences, self._device, in_parts=self._device.type == "cpu")

    def store(self, keys: torch.Tensor, values: torch.Tensor) -> list[torch.Tensor]:
        """Cache the next layer's keys and values, and return its whole store."""
        stores = self._cache.write(self._layer, self._slots, keys, values)
        self._layer += 1
        return stores

    def store_hidden(self, states: torch.Tensor) -> None:
        self._cache.write_hidden(self._slots, states.flatten(0, -2)[: len(self._slots)])

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._device)


@dataclass
class Mask:
    """Stands in for an attention mask, which is the one argument that every model hands down to its attention."""

    step: Step
    function: Callable[..., torch.Tensor]

    @cached_property
    def layout(self) -> Layout:
        # On first use, since some models make masks that no layer takes.
        return self.step.layout(self.function)

    @property
    def dtype(self) -> torch.dtype:
        # Only a model that goes on to change its mask asks for this.
        raise NotImplementedError(OWN_MASK)


_current: ContextVar[Step] = ContextVar("step")


def keep_hidden_states(model: Any) -> None:
    """Have each step cache the output of the layer at `PROBE_DEPTH`."""

    def keep(_layer: Any, _inputs: Any, output: Any) -> None:
        if step := _current.get(None):
            step.store_hidden(output[0] if isinstance(output, tuple) else output)

    count = model.config.get_text_config().num_hidden_layers
    stacks = [
        own for own in model.get_decoder().modules() if isinstance(own, torch.nn.ModuleList) and len(own) == count
    ]
    if stacks:
        stacks[0][max(0, round(PROBE_DEPTH * count) - 1)].register_forward_hook(keep)


def _mask(mask_function: Callable[..., torch.Tensor], **_: Any) -> Mask:
    return Mask(_current.get(), mask_function)


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    scaling: float | None = None,
    softcap: float | None = None,
    position_ids: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if not isinstance(attention_mask, Mask):
        raise NotImplementedError(OWN_MASK)
    for name, option in options.items():
        # Such an input may matter only in a long text, where no check on loading would see it.
        if isinstance(option, torch.Tensor):
            what = "sinks" if name in ("s_aux", "sinks") else f"`{name}`"
            raise NotImplementedError(f"its attention takes {what}, which the engine's does not")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    keys, values = attention_mask.step.store(key, value)
    return attention_mask.layout.attend(query, keys, values, scaling or query.shape[-1] ** -0.5, softcap)[None], None


transformers.AttentionInterface.register(NAME, _attention)
transformers.AttentionMaskInterface.register(NAME, _mask)
