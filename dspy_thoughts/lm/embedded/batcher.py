"""Continuous batching over one shared key-value cache.

Each step packs the uncomputed tokens of all live requests into a single row. An attention mask lets a token see its
own ancestors in the prefix tree and nothing else. So there is no padding, a request joins or leaves at any step, and
the cache never outgrows its slots.
"""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from transformers import Cache

from dspy_thoughts.lm.embedded.prefixes import Node, PrefixTree
from dspy_thoughts.lm.embedded.sequence import Sequence

MAX_SEQUENCES = 48
STEP_TOKENS = 256


class SlotCache(Cache):
    """Stores a step's keys and values at the slots `write`, and shows attention those at `read`."""

    write: torch.Tensor
    read: torch.Tensor

    def __init__(self, capacity: int) -> None:
        super().__init__(layers=[])
        self._capacity = capacity
        self._stores: dict[int, list[torch.Tensor]] = {}

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        if layer_idx not in self._stores:
            self._stores[layer_idx] = [new.new_empty(self._capacity, *new[0, :, 0].shape) for new in (keys, values)]
        seen = []
        for store, new in zip(self._stores[layer_idx], (keys, values), strict=True):
            store[self.write] = new[0].transpose(0, 1)
            seen.append(store.index_select(0, self.read).transpose(0, 1)[None])
        return tuple(seen)


class Batcher:
    """Runs sequences from any number of threads on one worker."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.model = model
        self.capacity = capacity
        self.steps = 0
        self.tokens_computed = 0
        self._tree = PrefixTree(capacity)
        self._cache = SlotCache(capacity)
        self._waiting: deque[Sequence] = deque()
        self._live: list[Sequence] = []
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="thoughts-engine")

    def run(self, sequence: Sequence) -> str:
        """Complete the sequence, and return its finish reason."""
        self._waiting.append(sequence)
        self._worker.submit(self._drain)
        return sequence.finished.result()

    def _drain(self) -> None:
        while self._waiting or self._live:
            self._admit()
            try:
                self._step()
            except Exception as error:
                for sequence in self._live:
                    sequence.finished.set_exception(error)
                # Nodes of the failed step hold no keys, so nothing in the tree can be trusted.
                self._live, self._tree = [], PrefixTree(self.capacity)

    def _admit(self) -> None:
        """Let in waiting sequences while all that are live could still reach their full length."""
        room = self._tree.available - sum(sequence.limit - len(sequence.path) for sequence in self._live)
        while self._waiting and len(self._live) < MAX_SEQUENCES:
            sequence = self._waiting[0]
            room -= sequence.limit - self._tree.held(sequence.tokens)
            if room < 0:
                return
            self._live.append(self._waiting.popleft())
            self._skip_cached(sequence)

    def _skip_cached(self, sequence: Sequence) -> None:
        # The last token is always computed, for its logits.
        while len(sequence.path) < len(sequence.tokens) - 1:
            parent = sequence.path[-1] if sequence.path else self._tree.root
            if (token := sequence.tokens[len(sequence.path)]) not in parent.children:
                return
            sequence.path.append(self._tree.acquire(parent, token))
            sequence.reused += 1

    def _step(self) -> None:
        rows: dict[Node, tuple[Sequence, int]] = {}
        for sequence in self._live:
            self._skip_cached(sequence)
            while len(rows) < STEP_TOKENS and (position := len(sequence.path)) < len(sequence.tokens):
                parent = sequence.path[-1] if sequence.path else self._tree.root
                node = self._tree.acquire(parent, sequence.tokens[position])
                sequence.path.append(node)
                rows.setdefault(node, (sequence, position))
        ready = [sequence for sequence in self._live if len(sequence.path) == len(sequence.tokens)]
        logits = self._forward(rows, [sequence.path[-1] for sequence in ready])
        for sequence, scores in zip(ready, logits, strict=True):
            if reason := sequence.advance(scores):
                self._live.remove(sequence)
                self._tree.release(sequence.path)
                sequence.finished.set_result(reason)

    @torch.inference_mode()
    def _forward(self, rows: dict[Node, tuple[Sequence, int]], wanted: list[Node]) -> torch.Tensor:
        """Compute the nodes in `rows`, and return the logits after each of `wanted`."""
        slots = {sequence: np.array([node.slot for node in sequence.path]) for sequence in dict(rows.values())}
        read = np.unique(np.concatenate(list(slots.values())))
        columns = {sequence: np.searchsorted(read, own) for sequence, own in slots.items()}
        mask = np.zeros((len(rows), len(read)), dtype=bool)
        for row, (sequence, position) in enumerate(rows.values()):
            mask[row, columns[sequence][: position + 1]] = True

        def tensor(values: Any) -> torch.Tensor:
            return torch.as_tensor(values, dtype=torch.long, device=self.model.device)

        row_of = {node: row for row, node in enumerate(rows)}
        self._cache.write, self._cache.read = tensor([node.slot for node in rows]), tensor(read)
        self.steps += 1
        self.tokens_computed += len(rows)
        output = self.model(
            input_ids=tensor([[node.token for node in rows]]),
            position_ids=tensor([[position for _, position in rows.values()]]),
            attention_mask=torch.as_tensor(mask, device=self.model.device)[None, None],
            cache=self._cache,
            logits_to_keep=tensor([row_of[node] for node in wanted] or [0]),
        )
        return output.logits[0, : len(wanted)].float().cpu()
