"""Game of 24 with three numbers, for `make demo`. Try it: thoughts solve examples/make_24.py:Make24 2 3 4"""

from fractions import Fraction
from random import Random

from dspy_thoughts.tasks.game24 import Game24, solvable


class Make24(Game24):
    """Combine all the numbers with + - * / to make exactly 24, using each once."""

    settings = {**Game24.settings, "branching": 6, "beam_width": 1, "max_depth": 2, "max_tokens": 32}

    def invent(self, rng: Random) -> dict[str, str]:
        while True:
            numbers = sorted(rng.choices(range(1, 20), k=3))
            if solvable(tuple(map(Fraction, numbers))):
                return {"numbers": " ".join(map(str, numbers))}
