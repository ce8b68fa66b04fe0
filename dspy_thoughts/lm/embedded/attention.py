"""Attention for the batcher's packed row: each token sees its own ancestors in one shared key-value cache.

On a CPU it is computed in parts, which are then weighed by their share of the softmax (Juravsky et al., 2024,
Hydragen). Slots that many rows see, as a shared prefix's are, are copied out once and make a dense block. The rest,
which are mostly each reply's own, are read where they lie, by sparse products.
"""

import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

# Costs measured on a CPU, in units of one row attending to one slot of a block: of making a block, of copying a
# slot into it, and of a row reading a slot in place.
BLOCK_COST, COPY_COST, IN_PLACE_COST = 3000, 8, 5
# Not minus infinity, which would make NaN of a row that sees nothing in a block.
HIDDEN = -1e30

Slots = NDArray[np.int64]

# torch warns once that these are in beta. A filter would be lost where this is imported within `catch_warnings`.
with warnings.catch_warnings(action="ignore"):
    torch.zeros(1, 1).to_sparse_csr()


class Block(NamedTuple):
    """Consecutive rows, the slots that they attend to, and an additive mask if any slot is hidden from a row."""

    rows: slice
    slots: torch.Tensor
    mask: torch.Tensor | None

    @classmethod
    def of(cls, rows: slice, slots: Slots, seen: NDArray[np.bool_], device: torch.device) -> "Block":
        mask = None if seen.all() else torch.as_tensor(np.where(seen, 0, HIDDEN), dtype=torch.float32, device=device)
        return cls(rows, torch.as_tensor(slots, device=device), mask)

    def operands(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> tuple[Any, ...]:
        """Return query, key, value and mask. Query heads that share a key head are stacked, so keys are not copied."""
        own = query[self.rows].unflatten(1, (keys.shape[1], -1)).transpose(0, 1)
        key, value = (store.index_select(0, self.slots).transpose(0, 1)[None] for store in (keys, values))
        mask = None if self.mask is None else self.mask.repeat_interleave(own.shape[2], 0)
        return own.flatten(1, 2)[None], key, value, mask

    def attend(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, softcap: float | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows' attention within this block, and the logarithm of its softmax's denominator."""
        own, key, value, mask = self.operands(query, keys, values)
        # The fused kernel has no cap, and takes keys and values of one width.
        if softcap or key.shape != value.shape:
            scores = _capped(own.float() @ key.float().mT * scale, softcap)
            if mask is not None:
                scores += mask
            output, total = scores.softmax(-1).to(value.dtype) @ value, scores.logsumexp(-1)
        else:
            output, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                own, key, value, attn_mask=mask, scale=scale
            )
        return self.unstacked(output), self.unstacked(total)

    def unstacked(self, result: torch.Tensor) -> torch.Tensor:
        return result[0].unflatten(1, (self.rows.stop - self.rows.start, -1)).transpose(0, 1).flatten(1, 2)


class Sparse(NamedTuple):
    """What no block covers, as a matrix: a row for each head of each token, a column for each head of each slot."""

    pattern: torch.Tensor
    scores: torch.Tensor
    """Its rows padded to one length for the softmax, and a last column for each block's total."""
    places: torch.Tensor
    """Where its entries lie in `scores`."""

    @classmethod
    def of(cls, rows: list[Slots], blocks: int, heads: int, key_heads: int, capacity: int) -> "Sparse":
        key_head, lengths = np.arange(heads)[:, None] // (heads // key_heads), np.repeat([*map(len, rows)], heads)
        columns = torch.as_tensor(np.concatenate([(slots * key_heads + key_head).ravel() for slots in rows]))
        starts, size = torch.as_tensor(np.append(0, lengths.cumsum())), (len(lengths), capacity * key_heads)
        pattern = torch.sparse_csr_tensor(starts, columns, torch.zeros(len(columns)), size, check_invariants=False)
        width = lengths.max() + blocks
        places = torch.as_tensor(np.flatnonzero(np.arange(width) < lengths[:, None]))
        return cls(pattern, torch.full((len(rows), heads, width), -torch.inf), places)


class Layout:
    """The attention pattern of one step, computed once for all layers that have the same mask.

    Args:
        sequences: For each sequence, in prefix order, and for each of its rows, the slots that the row sees.
        in_parts: False makes one block of it all, which suits a GPU.
    """

    def __init__(self, sequences: Sequence[list[Slots]], device: torch.device, in_parts: bool) -> None:
        rows = [slots for own in sequences for slots in own]
        seen = np.zeros((len(rows), max(own.max() for own in rows) + 1), dtype=bool)
        for row, own in zip(seen, rows, strict=True):
            row[own] = True
        slots = np.flatnonzero(seen.any(0))
        seen, self._in_parts = seen[:, slots], in_parts
        if not in_parts:
            self._blocks = [Block.of(slice(0, len(rows)), slots, seen, device)]
            return
        # In prefix order the sequences that see a slot are neighbours. Slots with the same ones may make a block.
        counts = [len(own) for own in sequences]
        ends = np.repeat(np.cumsum(counts), counts)
        starts = ends - np.repeat(counts, counts)
        spans = starts[seen.argmax(0)] * (len(rows) + 1) + ends[::-1][seen[::-1].argmax(0)]
        self._blocks = []
        for span in np.unique(spans):
            members, columns = slice(*divmod(int(span), len(rows) + 1)), spans == span
            part = seen[members, columns]
            if BLOCK_COST + part.shape[1] * (len(part) + COPY_COST) < IN_PLACE_COST * part.sum():
                self._blocks.append(Block.of(members, slots[columns], part, device))
                seen[members, columns] = False
        self._sparse = cache(partial(Sparse.of, [slots[row] for row in seen], len(self._blocks)))

    def attend(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, softcap: float | None = None
    ) -> torch.Tensor:
        """Compute attention. Each tensor is by row or slot, then head. No score exceeds `softcap`, if there is one."""
        if not self._in_parts and softcap:
            return self._blocks[0].attend(query, keys, values, scale, softcap)[0]
        if not self._in_parts:
            own, key, value, mask = self._blocks[0].operands(query, keys, values)
            seen = None if mask is None else mask == 0
            whole = functional.scaled_dot_product_attention(own, key, value, seen, scale=scale)
            return self._blocks[0].unstacked(whole)
        (pattern, scores, places), parts = self._sparse(query.shape[1], keys.shape[1], len(keys)), []
        for n, block in enumerate(self._blocks, 1):
            part, scores[block.rows, :, -n] = block.attend(query, keys, values, scale, softcap)
            parts.append(part)
        products = torch.sparse.sampled_addmm(pattern, query.flatten(0, 1), keys.flatten(0, 1).T, beta=0, alpha=scale)
        scores.view(-1).index_copy_(0, places, _capped(products.values(), softcap))
        weights = scores.softmax(-1)
        output = functional.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 1),
            pattern.crow_indices()[:-1],
            mode="sum",
            per_sample_weights=weights.view(-1).index_select(0, places),
        ).unflatten(0, query.shape[:2])
        for n, (block, part) in enumerate(zip(self._blocks, parts, strict=True), 1):
            output[block.rows].addcmul_(part, weights[block.rows, :, -n, None])
        return output


def _capped(scores: torch.Tensor, softcap: float | None) -> torch.Tensor:
    return (scores / softcap).tanh_().mul_(softcap) if softcap else scores
