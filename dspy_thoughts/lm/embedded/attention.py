"""Attention for the batcher's packed row: each token sees its own ancestors in one shared key-value cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers import Cache
from transformers.integrations.sdpa_attention import sdpa_attention_forward

NAME = "thoughts_packed"
# In units of one row attending to one slot, as measured on a CPU: to make a call, and to fetch a slot for it.
CALL_COST, FETCH_COST = 4000, 12


class SlotCache(Cache):
    """Stores a step's keys and values at the slots `write`, and hands attention the whole store."""

    write: torch.Tensor

    def __init__(self, capacity: int) -> None:
        super().__init__(layers=[])
        self._capacity = capacity
        self._stores: dict[int, list[torch.Tensor]] = {}

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        if layer_idx not in self._stores:
            self._stores[layer_idx] = [new.new_empty(self._capacity, *new[0, :, 0].shape) for new in (keys, values)]
        for store, new in zip(self._stores[layer_idx], (keys, values), strict=True):
            store[self.write] = new[0].transpose(0, 1)
        return tuple(self._stores[layer_idx])


class Span(NamedTuple):
    """One sequence's rows of a step, by their positions, and the slots of its whole path."""

    positions: list[int]
    slots: NDArray[np.int64]


class Group(NamedTuple):
    rows: int
    slots: torch.Tensor
    mask: torch.Tensor


def group(spans: Sequence[Span], device: torch.device) -> list[Group]:
    """Neighbouring spans attend together where that is cheaper than apart, as it is when they share a prefix."""

    def cost(rows: int, slots: NDArray[np.int64]) -> float:
        return CALL_COST + len(slots) * (rows + FETCH_COST)

    runs: list[tuple[list[Span], int, NDArray[np.int64]]] = []
    for span in spans:
        rows = len(span.positions)
        if runs:
            members, held, slots = runs[-1]
            both = np.union1d(slots, span.slots)
            if device.type != "cpu" or cost(held + rows, both) < cost(held, slots) + cost(rows, span.slots):
                runs[-1] = [*members, span], held + rows, both
                continue
        runs.append(([span], rows, np.sort(span.slots)))
    return [_masked(*run, device) for run in runs]


def _masked(spans: list[Span], rows: int, slots: NDArray[np.int64], device: torch.device) -> Group:
    mask, row = np.zeros((rows, len(slots)), dtype=bool), 0
    for span in spans:
        columns = np.searchsorted(slots, span.slots)
        for position in span.positions:
            mask[row, columns[: position + 1]] = True
            row += 1
    return Group(rows, torch.as_tensor(slots, device=device), torch.as_tensor(mask, device=device)[None, None])


def packed_attention(
    module: Any,
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    _: Any,
    groups: list[Group],
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Stacks the query heads that share a key head. Given a mask, transformers would copy the keys for each of them."""
    heads, sharing, outputs = query.shape[1], query.shape[1] // keys.shape[1], []
    for (rows, slots, mask), own in zip(groups, query.split([group.rows for group in groups], 2), strict=True):
        key, value = (store.index_select(0, slots).transpose(0, 1)[None] for store in (keys, values))
        stacked = own.reshape(1, key.shape[1], sharing * rows, -1)
        output, _ = sdpa_attention_forward(None, stacked, key, value, mask.repeat(1, 1, sharing, 1), **options)
        outputs.append(output.transpose(1, 2).reshape(1, heads, rows, -1))
    return torch.cat(outputs, 2).transpose(1, 2), None


transformers.AttentionInterface.register(NAME, packed_attention)
