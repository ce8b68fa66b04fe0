"""Attention for the batcher's packed row: each token sees its own ancestors in one shared key-value cache.

On a CPU it is computed in parts, which are then weighed by their share of the softmax (Juravsky et al., 2024,
Hydragen). Slots that many rows see, as a shared prefix's are, are copied out once and make a dense block. The rest,
which are mostly each reply's own, are read where they lie, by sparse products.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn import functional
from transformers import Cache

NAME = "thoughts_packed"
# In units of one row attending to one slot of a block, as measured on a CPU: to make a block, to copy a slot out for
# it, and for a row to read a slot in place.
BLOCK_COST, COPY_COST, IN_PLACE_COST = 3000, 8, 5
# Not minus infinity, which would make NaN of a row that sees nothing in a block.
HIDDEN = -1e30

Slots = NDArray[np.int64]

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module=__name__)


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


class Block(NamedTuple):
    rows: slice
    slots: torch.Tensor
    mask: torch.Tensor | None

    def operands(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> list[torch.Tensor]:
        """Query heads that share a key head are stacked as rows, so that no key is copied for each of them."""
        own = query[self.rows].unflatten(1, (keys.shape[1], -1)).transpose(0, 1).flatten(1, 2)
        return [own[None], *(store.index_select(0, self.slots).transpose(0, 1)[None] for store in (keys, values))]

    def unstacked(self, result: torch.Tensor) -> torch.Tensor:
        return result[0].unflatten(1, (self.rows.stop - self.rows.start, -1)).transpose(0, 1).flatten(1, 2)


class Layout:
    """Who attends to what in one step, worked out once for all layers.

    Args:
        sequences: For each sequence, in prefix order, and for each of its rows, the slots that the row sees.
        in_parts: False makes one block of it all, which suits a GPU.
    """

    def __init__(
        self, sequences: Sequence[list[Slots]], heads: int, key_heads: int, device: torch.device, in_parts: bool
    ) -> None:
        rows = [slots for own in sequences for slots in own]
        slots = np.unique(np.concatenate([own[-1] for own in sequences]))
        seen = np.zeros((len(rows), slots[-1] + 1), dtype=bool)
        for row, own in zip(seen, rows, strict=True):
            row[own] = True
        seen, self._device, self._sharing = seen[:, slots], device, heads // key_heads
        self._in_parts = in_parts
        if not in_parts:
            self._blocks = [self._block(0, len(rows), slots, seen)]
            return
        # In prefix order the sequences that see a slot are neighbours. Slots with the same ones may make a block.
        counts = [len(own) for own in sequences]
        ends = np.repeat(np.cumsum(counts), counts)
        starts = ends - np.repeat(counts, counts)
        spans = starts[seen.argmax(0)] * (len(rows) + 1) + ends[::-1][seen[::-1].argmax(0)]
        self._blocks = []
        for span in np.unique(spans):
            (start, end), columns = divmod(int(span), len(rows) + 1), spans == span
            part = seen[start:end, columns]
            if BLOCK_COST + part.shape[1] * (end - start + COPY_COST) < IN_PLACE_COST * part.sum():
                self._blocks.append(self._block(start, end, slots[columns], part))
                seen[start:end, columns] = False
        # The rest is a sparse matrix, with a row for each head of each token, and a column for each head of each slot.
        key_head, lengths = np.arange(heads)[:, None] // self._sharing, np.repeat(seen.sum(1), heads)
        self._columns = torch.as_tensor(np.concatenate([(slots[row] * key_heads + key_head).ravel() for row in seen]))
        self._starts = torch.as_tensor(np.append(0, lengths.cumsum()))
        self._zeros = torch.zeros(len(self._columns))
        # Its scores are padded to one length for the softmax, where each block has a last column for its total.
        width = lengths.max() + len(self._blocks)
        self._scores = torch.full((len(rows), heads, width), -torch.inf)
        self._places = torch.as_tensor(np.flatnonzero(np.arange(width) < lengths[:, None]))

    def attend(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        """Each tensor is by row or slot, then head."""
        if not self._in_parts:
            [block] = self._blocks
            operands = block.operands(query, keys, values)
            mask = None if block.mask is None else block.mask == 0
            return block.unstacked(functional.scaled_dot_product_attention(*operands, mask, scale=scale))
        parts = []
        for n, block in enumerate(self._blocks, 1):
            part, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                *block.operands(query, keys, values), attn_mask=block.mask, scale=scale
            )
            parts.append(block.unstacked(part))
            self._scores[block.rows, :, -n] = block.unstacked(total)
        queries, keys, values = (tensor.flatten(0, 1) for tensor in (query, keys, values))
        size = len(queries), len(keys)
        pattern = torch.sparse_csr_tensor(self._starts, self._columns, self._zeros, size, check_invariants=False)
        scores = torch.sparse.sampled_addmm(pattern, queries, keys.T, beta=0, alpha=scale).values()
        self._scores.view(-1).index_copy_(0, self._places, scores)
        weights = self._scores.softmax(-1)
        own = weights.view(-1).index_select(0, self._places)
        output = functional.embedding_bag(self._columns, values, self._starts[:-1], mode="sum", per_sample_weights=own)
        output = output.unflatten(0, query.shape[:2])
        for n, (block, part) in enumerate(zip(self._blocks, parts, strict=True), 1):
            output[block.rows].addcmul_(part, weights[block.rows, :, -n, None])
        return output

    def _block(self, start: int, end: int, slots: Slots, seen: NDArray[np.bool_]) -> Block:
        mask = None
        if not seen.all():
            added = np.where(seen, np.float32(0), np.float32(HIDDEN)).repeat(self._sharing, 0)
            mask = torch.as_tensor(added, device=self._device)
        return Block(slice(start, end), torch.as_tensor(slots, device=self._device), mask)


def heads_of(config: Any) -> tuple[int, int]:
    """How many query heads a layer has, and how many key heads."""
    config = config.get_text_config()
    return config.num_attention_heads, getattr(config, "num_key_value_heads", None) or config.num_attention_heads


def packed_attention(
    module: Any,
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    _: Any,
    layout: Layout,
    scaling: float | None = None,
    **__: Any,
) -> tuple[torch.Tensor, None]:
    return layout.attend(query[0].transpose(0, 1), keys, values, scaling or query.shape[-1] ** -0.5)[None], None


transformers.AttentionInterface.register(NAME, packed_attention)
