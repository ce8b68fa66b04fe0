"""Who agrees with which value, as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dspy_thoughts.records.layout import MISSING, Layout, Said
from dspy_thoughts.records.values import Same, agree, is_empty, similarity

# Texts that are less alike than this lend each other no support.
MIN_SIMILARITY = 0.6


class Table:
    """The slots of some problems, and the options in each slot: first the empty one, then each distinct value.

    Any subset of the columns can be merged from it, so agreement is computed once.
    """

    def __init__(self, layouts: Sequence[Layout], width: int, same: Same, blanks: Mapping[str, Any]) -> None:
        """`blanks` has the empty value of a key, for a slot in which no record is empty."""
        self.layouts = layouts
        self.slots = [slot for layout in layouts for slot in layout.slots]
        self.starts = np.cumsum([0, *(len(layout.slots) for layout in layouts)])

        # For each slot.
        self.problem = np.repeat(np.arange(len(layouts)), np.diff(self.starts))
        keys = {key: number for number, key in enumerate(dict.fromkeys(slot.key for slot in self.slots))}
        self.keys, self.key = list(keys), np.array([keys[slot.key] for slot in self.slots], int)
        self.item = self._links([slot.item for slot in self.slots])
        self.end = self._links([slot.end for slot in self.slots])

        # For each slot and column: its option or -1, and whether it has the key or the item at all.
        self.option = np.full((len(self.slots), width), -1)
        self.mentions = np.zeros((len(self.slots), width), bool)

        # For each option, and for each option and column.
        self.values: list[Any] = []
        equal, near, counts = [], [], []
        for number, slot in enumerate(self.slots):
            values, given = _options(slot.said, blanks.get(slot.key))
            self.option[number, list(given)] = [len(self.values) + own for own in given.values()]
            self.mentions[number, list(given)] = [value is not MISSING for value in slot.said.values()]
            columns = [given.get(column, -1) for column in range(width)]
            for value in values:
                agrees = [other is value or agree(value, other, same) for other in values] + [False]
                alike = [0 if own else similarity(value, other) for own, other in zip(agrees, values, strict=False)]
                equal.append([agrees[own] for own in columns])
                near.append([alike[own] if own >= 0 else 0 for own in columns])
            self.values += values
            counts.append(len(values))
        self.slot = np.repeat(np.arange(len(self.slots)), counts)
        self.empty = np.cumsum([0, *counts])[:-1]
        self.is_empty = np.isin(np.arange(len(self.values)), self.empty)
        self.gave = self.option[self.slot] == np.arange(len(self.values))[:, None]
        self.equal = np.reshape(equal, (-1, width)).astype(bool)
        self.near = np.clip((np.reshape(near, (-1, width)) - MIN_SIMILARITY) / (1 - MIN_SIMILARITY), 0, 1)

    def _links(self, slots: list[int | None]) -> np.ndarray:
        return np.array(
            [-1 if own is None else own + self.starts[row] for own, row in zip(slots, self.problem, strict=True)], int
        )

    def of_keys(self, keys: Any) -> np.ndarray:
        """Return whether each slot has one of these keys."""
        return np.array([key in keys for key in self.keys], bool)[self.key]

    def offered(self, columns: list[int], optional: np.ndarray) -> np.ndarray:
        """Return the options that these columns gave, with the empty ones of the optional slots that they mention."""
        is_offered = self.gave[:, columns].any(axis=1) | (self.is_empty & optional[self.slot])
        return np.flatnonzero(is_offered & self.mentions[self.slot][:, columns].any(axis=1))

    def shares(self, columns: list[int]) -> np.ndarray:
        """Return each option's share of the votes in its slot."""
        voters = (self.option[:, columns] >= 0).sum(axis=1)[self.slot]
        return self.equal[:, columns].sum(axis=1) / np.maximum(voters, 1)

    def best(self, options: np.ndarray, *merits: np.ndarray) -> np.ndarray:
        """Return each slot's best option, or -1 if it has none. Later merits break ties."""
        ranked = options[np.lexsort([*(-merit[options] for merit in reversed(merits)), self.slot[options]])]
        slots, first = np.unique(self.slot[ranked], return_index=True)
        chosen = np.full(len(self.slots), -1)
        chosen[slots] = ranked[first]
        return chosen

    def values_of(self, chosen: np.ndarray) -> list[Any]:
        return [self.values[option] if option >= 0 else MISSING for option in chosen.tolist()]

    def doubts(self, chosen: np.ndarray, confidence: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Return how many of each problem's choices are expected to be wrong, in the slots that count."""
        dropped, inside = (chosen < 0) | self.is_empty[chosen], self.item
        counted = counted & (chosen >= 0)
        while (inside >= 0).any():
            counted &= (inside < 0) | ~dropped[inside]
            inside = np.where(inside >= 0, self.item[inside], -1)
        return np.bincount(self.problem[counted], 1 - confidence[chosen[counted]], len(self.layouts))


def _options(said: Said, blank: Any) -> tuple[list[Any], dict[int, int]]:
    """Return a slot's values, and which one each column gave. Two spellings are two options, which agree."""
    empties = [value for value in said.values() if is_empty(value)]
    values = [max(empties, key=empties.count, default=blank)]
    given = {}
    for column, value in said.items():
        known = (n for n, other in enumerate(values) if type(other) is type(value) and other == value)
        given[column] = 0 if is_empty(value) else next(known, len(values))
        if given[column] == len(values):
            values.append(value)
    return values, given
