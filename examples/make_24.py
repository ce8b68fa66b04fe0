"""Game of 24 with three numbers, for `make demo`. Try it: thoughts solve examples/make_24.py:Make24 2 3 4"""

from random import Random

from dspy_thoughts.tasks.game24 import Game24


class Make24(Game24):
    """Combine all the numbers with + - * / to make exactly 24, using each once."""

    settings = {**Game24.settings, "branching": 4, "beam_width": 1, "max_depth": 2, "max_tokens": 32}

    def invent(self, rng: Random) -> dict[str, str]:
        """Sums and products are enough for these puzzles, which a 135M model can learn to propose."""
        while True:
            a, b, c = rng.choices(range(1, 23), k=3)
            if 24 in (a + b + c, a * b + c, (a + b) * c, a * b * c):
                return {"numbers": " ".join(map(str, sorted([a, b, c])))}
