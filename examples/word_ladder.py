"""A new tree task. Try it: thoughts solve examples/word_ladder.py:WordLadder cold warm"""

from dspy_thoughts import IllegalThought, TreeTask

WORDS = {"cold", "cord", "card", "ward", "warm", "word", "worm", "bold", "bolt", "boat", "coat", "cart", "wart", "gold"}


class WordLadder(TreeTask[str]):
    """Turn the first word into the goal, one letter at a time. Every rung is an English word."""

    signature = "first, goal -> ladder: list[str]"
    thought = "the next word"
    settings = {"generation": "propose", "branching": 4, "max_depth": 6}

    def start(self, first: str, goal: str) -> str:
        return f"{first} ... {goal}".lower()  # A state reads "cold cord ... warm".

    def step(self, state: str, thought: str) -> str:
        last, word = self.answer(state)[-1], thought.strip(" .").lower()
        if word not in WORDS or len(word) != len(last) or sum(a != b for a, b in zip(word, last, strict=True)) != 1:
            raise IllegalThought(f"{word} is not a known word one letter away from {last}")
        return state.replace("...", f"{word} ...")

    def solved(self, state: str) -> bool:
        return self.answer(state)[-1] == state.split()[-1]

    done = solved

    def key(self, state: str) -> str:
        return self.answer(state)[-1]

    def answer(self, state: str) -> list[str]:
        return state.split()[:-2]
