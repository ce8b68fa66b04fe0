"""Whether more samples of a value could change what a search keeps."""

from collections.abc import Sequence
from typing import NamedTuple

Bounds = tuple[float, float]


class Choice(NamedTuple):
    """The best `keep` that reach the threshold go on, from among the thoughts in hand and those scored already."""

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
