"""Divide and compare lists, as the tasks of the Graph of Thoughts paper do."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import TypeVar

Item = TypeVar("Item")


def share_out(items: list[Item], parts: int) -> list[list[Item]]:
    """Split into at most `parts` consecutive slices of nearly equal length."""
    parts = max(1, min(parts, len(items)))
    return [items[start:end] for start, end in pairwise(len(items) * part // parts for part in range(parts + 1))]


def errors(wanted: Sequence[Hashable], got: Sequence[Hashable]) -> int:
    """Count the missing and surplus items, with repeats."""
    return (Counter(wanted) - Counter(got)).total() + (Counter(got) - Counter(wanted)).total()


def overlap(wanted: Sequence[Hashable], got: Sequence[Hashable]) -> float:
    """Return the F1 score of the items, repeats counted."""
    return 1 - errors(wanted, got) / (len(wanted) + len(got)) if wanted or got else 1.0
