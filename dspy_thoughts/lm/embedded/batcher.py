"""Continuous batching over one shared key-value cache.

Each step packs the uncomputed tokens of all live requests into a single row. An attention mask lets a token see its
own ancestors in the prefix tree and nothing else. So there is no padding, a request joins or leaves at any step, and
the cache never outgrows its slots.

A small step also checks guesses at each request's next tokens. A guess is kept only if it is the very token that the
request would have drawn, so guessing changes no reply.
"""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np
import torch

from dspy_thoughts.lm.embedded.attention import SlotCache, Span, group
from dspy_thoughts.lm.embedded.prefixes import Node, PrefixTree
from dspy_thoughts.lm.embedded.sequence import Sequence

MAX_SEQUENCES = 48
STEP_TOKENS = 256
# A step of fewer rows than this waits on memory and not on arithmetic, so guessed tokens ride along almost free.
CHEAP_ROWS = 16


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
        wanted: dict[Sequence, list[Node]] = {}
        # In prefix order, so that those which share most are neighbours for attention.
        live = sorted(self._live, key=lambda sequence: sequence.tokens)
        spare = (CHEAP_ROWS - sum(len(sequence.tokens) - len(sequence.path) for sequence in live)) // len(live)
        # Replies that are under way come first. A long prompt then takes what is left, over as many steps as it needs.
        room = STEP_TOKENS - len(live)
        for sequence in live:
            self._skip_cached(sequence)
            known, guesses = len(sequence.tokens), sequence.guess(spare)
            for position, token in enumerate([*sequence.tokens, *guesses][len(sequence.path) :], len(sequence.path)):
                if position < known - 1 and (room := room - 1) < 0:
                    break
                node = self._tree.acquire(sequence.path[-1] if sequence.path else self._tree.root, token)
                sequence.path.append(node)
                rows.setdefault(node, (sequence, position))
            if len(sequence.path) >= known:
                wanted[sequence] = sequence.path[known - 1 :]
        logits = self._forward(rows, [node for nodes in wanted.values() for node in nodes])
        for (sequence, nodes), scores in zip(
            wanted.items(), logits.split([*map(len, wanted.values())]) if wanted else (), strict=True
        ):
            self._advance(sequence, nodes, scores)

    def _advance(self, sequence: Sequence, nodes: list[Node], logits: torch.Tensor) -> None:
        for scores, guess in zip(logits, [*nodes[1:], None], strict=True):
            if (reason := sequence.advance(scores)) or not guess or guess.token != sequence.tokens[-1]:
                break
        kept = 0 if reason else len(sequence.tokens) - 1
        self._tree.release(sequence.path[kept:])
        del sequence.path[kept:]
        if reason:
            self._live.remove(sequence)
            sequence.finished.set_result(reason)

    @torch.inference_mode()
    def _forward(self, rows: dict[Node, tuple[Sequence, int]], wanted: list[Node]) -> torch.Tensor:
        """Compute the nodes in `rows`, and return the logits after each of `wanted`."""
        spans = [
            Span([position for _, position in own], np.array([node.slot for node in sequence.path]))
            for sequence, own in groupby(rows.values(), key=lambda row: row[0])
        ]

        def tensor(values: Any) -> torch.Tensor:
            return torch.as_tensor(values, dtype=torch.long, device=self.model.device)

        row_of = {node: row for row, node in enumerate(rows)}
        self._cache.write = tensor([node.slot for node in rows])
        self.steps += 1
        self.tokens_computed += len(rows)
        output = self.model(
            input_ids=tensor([[node.token for node in rows]]),
            position_ids=tensor([[position for _, position in rows.values()]]),
            attention_mask=torch.empty(1, 1, 0, 0, device=self.model.device),  # Each group has its own.
            cache=self._cache,
            groups=group(spans, self.model.device),
            logits_to_keep=tensor([row_of[node] for node in wanted] or [0]),
        )
        return output.logits[0, : len(wanted)].float().cpu()
