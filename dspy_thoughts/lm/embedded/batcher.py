"""Continuous batching over one shared key-value cache.

Each step packs the uncomputed tokens of all live requests into a single row. Attention lets a token see its
own ancestors in the prefix tree and nothing else. So there is no padding, a request joins or leaves at any step, and
the cache never outgrows its slots: when they run out, the newest request is preempted, and loses no token.

A step also does speculative decoding by prompt lookup. A guessed token is kept only if it is the token that the
request would have drawn, so guessing changes no reply.
"""

import threading
from collections import deque
from concurrent.futures import Future
from itertools import groupby
from typing import Any

import numpy as np
import torch

from dspy_thoughts.lm.embedded.prefixes import Node, PrefixTree
from dspy_thoughts.lm.embedded.sequence import Sequence
from dspy_thoughts.lm.embedded.step import SlotCache, Step
from dspy_thoughts.lm.threads import limiter, worker

MAX_SEQUENCES = 64
STEP_TOKENS = 256
# A step with fewer rows is bound by memory bandwidth, so speculative tokens up to this many are almost free.
CHEAP_ROWS = 8
# Slots reserved for each reply to grow. Reserving its whole limit would leave most of the cache empty.
HEADROOM = 64


class Batcher:
    """Runs sequences from any number of threads on the worker."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.model = model
        self.capacity = capacity
        self.steps = 0
        self.tokens_computed = 0
        self._tree = PrefixTree(capacity)
        self._cache = SlotCache(capacity)
        self._waiting: deque[Sequence] = deque()
        self._live: list[Sequence] = []
        self._scheduling = threading.Lock()
        self._is_scheduled = False

    def submit(self, sequence: Sequence) -> Future[str]:
        """Queue the sequence, and return a future of its finish reason. Cancelling the future drops the sequence."""
        self._waiting.append(sequence)
        self._schedule()
        return sequence.finished

    def _schedule(self) -> None:
        with self._scheduling:
            if not self._is_scheduled and (self._waiting or self._live):
                self._is_scheduled = True
                worker.submit(self._run)

    def _run(self) -> None:
        """Take one step and queue the next, so that other models on the worker get their turns."""
        for sequence in [sequence for sequence in self._live if sequence.finished.cancelled()]:
            self._live.remove(sequence)
            self._tree.release(sequence.path)
        self._admit()
        try:
            if self._live:
                limiter.adjust()
                self._step()
        except Exception as error:
            for sequence in self._live:
                if sequence.finished.set_running_or_notify_cancel():
                    sequence.finished.set_exception(error)
            # Nodes of the failed step hold no keys, so nothing in the tree can be trusted.
            self._live, self._tree = [], PrefixTree(self.capacity)
        self._is_scheduled = False
        self._schedule()

    def _admit(self) -> None:
        """Admit waiting sequences while the cache has room, and preempt the newest live ones when it runs out."""

        def expected(sequence: Sequence) -> int:
            return min(sequence.limit, len(sequence.tokens) + HEADROOM)

        room = self._tree.available - sum(expected(sequence) - len(sequence.path) for sequence in self._live)
        while self._waiting and len(self._live) < MAX_SEQUENCES:
            if (sequence := self._waiting[0]).finished.cancelled():
                self._waiting.popleft()
                continue
            if (room := room - expected(sequence) + self._tree.held(sequence.tokens)) < 0:
                break
            self._live.append(self._waiting.popleft())
            self._skip_cached(sequence)
        while len(self._live) > 1 and self._tree.available < self._uncomputed():
            self._waiting.appendleft(newest := self._live.pop())
            self._tree.release(newest.path)
            newest.furthest = max(newest.furthest, len(newest.path))
            newest.path.clear()

    def _uncomputed(self) -> int:
        return sum(len(sequence.tokens) - len(sequence.path) for sequence in self._live)

    def _skip_cached(self, sequence: Sequence) -> None:
        # The last token is always computed, for its logits.
        while len(sequence.path) < len(sequence.tokens) - 1:
            parent = sequence.path[-1] if sequence.path else self._tree.root
            if (token := sequence.tokens[len(sequence.path)]) not in parent.children:
                return
            sequence.path.append(self._tree.acquire(parent, token))
            sequence.reused += len(sequence.path) > sequence.furthest

    def _step(self) -> None:
        rows: dict[Node, tuple[Sequence, int]] = {}
        wanted: dict[Sequence, list[Node]] = {}
        # In prefix order, so that those which share most are neighbours for attention.
        live = sorted(self._live, key=lambda sequence: sequence.tokens)
        spare = (CHEAP_ROWS - self._uncomputed()) // len(live)
        # Decoding comes first. Prefill takes the remaining rows, over as many steps as a long prompt needs.
        room, most = STEP_TOKENS - len(live), (min(STEP_TOKENS, self._tree.available) - self._uncomputed()) // len(live)
        for sequence in live:
            self._skip_cached(sequence)
            known, guesses = len(sequence.tokens), sequence.guess(spare, most)
            for position, token in enumerate([*sequence.tokens, *guesses][len(sequence.path) :], len(sequence.path)):
                if position < known - 1 and (room := room - 1) < 0:
                    break
                node = self._tree.acquire(sequence.path[-1] if sequence.path else self._tree.root, token)
                sequence.path.append(node)
                rows.setdefault(node, (sequence, position))
            if len(sequence.path) >= known:
                wanted[sequence] = sequence.path[known - 1 :]
        logits = self._forward(rows, list(dict.fromkeys(node for nodes in wanted.values() for node in nodes)))
        for sequence, nodes in wanted.items():
            self._advance(sequence, nodes, logits)

    def _advance(self, sequence: Sequence, nodes: list[Node], logits: dict[Node, torch.Tensor]) -> None:
        for node, guess in zip(nodes, [*nodes[1:], None], strict=True):
            if (reason := sequence.advance(logits[node])) or not guess or guess.token != sequence.tokens[-1]:
                break
        if reason:
            sequence.finish(self._cache.hidden)
        kept = 0 if reason else len(sequence.tokens) - 1
        self._tree.release(sequence.path[kept:])
        del sequence.path[kept:]
        if reason:
            self._live.remove(sequence)
            if sequence.finished.set_running_or_notify_cancel():
                sequence.finished.set_result(reason)

    def _forward(self, rows: dict[Node, tuple[Sequence, int]], wanted: list[Node]) -> dict[Node, torch.Tensor]:
        """Compute the nodes in `rows`, and return the logits after each of `wanted`."""
        by_sequence = []
        for sequence, own in groupby(rows.values(), key=lambda row: row[0]):
            slots = np.array([node.slot for node in sequence.path])
            by_sequence.append([slots[: position + 1] for _, position in own])
        row_of = {node: row for row, node in enumerate(rows)}
        self.steps += 1
        self.tokens_computed += len(rows)
        step = Step(self.model, self._cache, by_sequence)
        logits = step.run([node.token for node in rows], [row_of[node] for node in wanted] or [0])
        return dict(zip(wanted, logits, strict=False))
