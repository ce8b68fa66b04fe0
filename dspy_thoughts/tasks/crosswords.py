"""Mini crosswords (Yao et al., 2023): five words across and five down."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import dspy
from pydantic import BaseModel, ConfigDict, TypeAdapter

from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values

SIZE = 5
BLANK = "_"
ACROSS = {f"h{n + 1}": range(n * SIZE, (n + 1) * SIZE) for n in range(SIZE)}
SLOTS = ACROSS | {f"v{n + 1}": range(n, SIZE**2, SIZE) for n in range(SIZE)}
ENTRY = re.compile(r"\W*([hv][1-5])\W+([a-z]+)\W*(?:\(.*|certain|high|medium|low)?$", re.IGNORECASE | re.ASCII)
CONFIDENCE = {"certain": 1.0, "high": 0.5, "medium": 0.2, "low": 0.1}


class Board(BaseModel):
    model_config = ConfigDict(frozen=True)

    clues: tuple[str, ...]
    letters: str = BLANK * SIZE**2

    def word(self, slot: str) -> str:
        return "".join(self.letters[cell] for cell in SLOTS[slot])

    def __str__(self) -> str:
        return "\n".join(f"{slot}. {clue}: {self.word(slot)}" for slot, clue in zip(SLOTS, self.clues, strict=True))


class Puzzle(dspy.Signature):
    clues: list[str] = dspy.InputField(desc="five across, then five down")
    rows: list[str] = dspy.OutputField(desc="the five words across")


class Crosswords(TreeTask[Board]):
    """Solve a 5 by 5 crossword. Every clue has a word of five letters: h1 to h5 run across, and v1 to v5 down."""

    signature = Puzzle
    thought = "a slot with blanks, its word, and how sure you are (certain, high, medium, low), as in: h2. OCEAN (high)"
    self_contained = True
    headline = "letters"
    settings: ClassVar[Mapping[str, Any]] = {
        "strategy": "dfs",
        "order": "proposal",
        "generation": "propose",
        "max_asks": 1,
        "max_depth": len(SLOTS),
        "max_expansions": 100,
        "threshold": 0.2,
    }

    def start(self, clues: list[str]) -> Board:
        if len(clues) != len(SLOTS):
            raise ValueError(f"A crossword has ten clues, five across and then five down, not {len(clues)}.")
        return Board(clues=tuple(clues))

    def step(self, state: Board, thought: str) -> Board:
        if not (found := ENTRY.match(thought)) or len(found[2]) != SIZE:
            raise IllegalThought("not a slot and a word of five letters")
        slot, word, letters = found[1].lower(), found[2].upper(), list(state.letters)
        if BLANK not in state.word(slot):
            raise IllegalThought(f"{slot} is filled already")
        for cell, letter in zip(SLOTS[slot], word, strict=True):
            if letters[cell] not in (BLANK, letter):
                raise IllegalThought(f"{word} does not fit {state.word(slot)}")
            letters[cell] = letter
        return Board(clues=state.clues, letters="".join(letters))

    def confidence(self, thought: str) -> float:
        return CONFIDENCE.get("".join(re.findall(r"[a-z]+", thought.lower())[-1:]), 0.0)

    def done(self, state: Board) -> bool:
        return BLANK not in state.letters

    def answer(self, state: Board) -> list[str]:
        return [state.word(slot) for slot in ACROSS]

    def question(self, state: Board) -> str:
        return f"{state}\nCan every clue still get a word that fits its letters?"

    def oracle(self, state: Board, example: Any) -> bool:
        return all(letter in (BLANK, right) for letter, right in zip(state.letters, _grid(example.rows), strict=True))

    def measures(self, example: Any, pred: Any) -> Mapping[str, float]:
        right = [got == wanted for got, wanted in zip(_grid(pred.rows or []), _grid(example.rows), strict=True)]
        words = [all(right[cell] for cell in cells) for cells in SLOTS.values()]
        return {"letters": sum(right) / len(right), "words": sum(words) / len(words), "games": float(all(right))}

    def read(self, row: Values) -> Values:
        clues, letters = TypeAdapter(tuple[list[str], list[str]]).validate_python(row["item"])
        if len(letters) != SIZE**2:
            raise ValueError(f"a solution has {SIZE**2} letters, not {len(letters)}.")
        rows = ["".join(letters[cells.start : cells.stop]) for cells in ACROSS.values()]
        # The paper tests on these.
        return {"clues": clues, "rows": rows, **({"split": "test"} if row["index"] in range(0, 100, 5) else {})}


def _grid(rows: list[str]) -> str:
    """Return the 25 letters, with blanks where the rows fall short."""
    return "".join(row.upper().replace(" ", "").ljust(SIZE, BLANK)[:SIZE] for row in rows[:SIZE]).ljust(SIZE**2, BLANK)
