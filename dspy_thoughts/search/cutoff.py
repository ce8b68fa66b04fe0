"""Whether more samples of a value could change what a search keeps."""

from collections.abc import Sequence
from typing import NamedTuple

Bounds = tuple[float, float]


class Cutoff(NamedTuple):
    """Keeps the best `keep` thoughts that reach the threshold, counting those that are scored already."""

    keep: int
    scored: Sequence[float] = ()
    threshold: float = 0.0
    final: bool = False
    """Whether the order among those kept matters too, as it does among leaves."""

    def undecided(self, bounds: Sequence[Bounds]) -> list[bool]:
        """Return whether each thought is undecided, from the least and the most that its score can still come to."""
        every = [*bounds, *((score, score) for score in self.scored)]

        def is_open(low: float, high: float) -> bool:
            surely_out = high < self.threshold or sum(other > high for other, _ in every) >= self.keep
            surely_in = low >= self.threshold and sum(other >= low for _, other in every) <= (
                1 if self.final else self.keep
            )
            return not (surely_out or surely_in)

        return [is_open(*own) for own in bounds]
