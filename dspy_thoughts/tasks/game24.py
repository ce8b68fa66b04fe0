"""Game of 24 (Yao et al., 2023), in exact fractions."""

import ast
import operator
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from itertools import combinations
from random import Random
from typing import Any, ClassVar

import dspy
from pydantic import BaseModel, ConfigDict

from dspy_thoughts.parsing.python import parse_python
from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
SPELLINGS = str.maketrans({"\N{MULTIPLICATION SIGN}": "*", "x": "*", "÷": "/", "\N{MINUS SIGN}": "-"})
NUMBER = r"-?\d{1,12}(?:\.\d{1,20}|/[1-9]\d{0,11})?"
STEP = re.compile(rf"\(?({NUMBER})\)?\s*([-+*/])\s*\(?({NUMBER})\)?\s*(?:=|\(|$)")


class Numbers(BaseModel):
    """The numbers left, in order, and the expression that made each."""

    model_config = ConfigDict(frozen=True)

    left: tuple[Fraction, ...]
    made: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join(map(str, self.left))


class Puzzle(dspy.Signature):
    numbers: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="an expression that equals 24")


class Game24(TreeTask[Numbers]):
    """Game of 24: combine all the numbers with + - * / to make exactly 24, using each once."""

    signature = Puzzle
    thought = "one operation on two of the numbers, such as 3 * 5"
    self_contained = True
    settings: ClassVar[Mapping[str, Any]] = {
        "generation": "propose",
        "branching": 8,
        "beam_width": 5,
        "max_depth": 5,
        "use_moves": False,
        "eager": True,  # A solution comes only at the last level, where nothing is valued.
    }

    def start(self, numbers: str) -> Numbers:
        words = numbers.replace(",", " ").split()
        if not 2 <= len(words) <= 6 or not all(word.isdecimal() and len(word) <= 6 for word in words):
            raise ValueError(f"A puzzle is two to six whole numbers, such as '4 5 6 10', not {numbers[:40]!r}.")
        left = sorted(map(Fraction, words))
        return Numbers(left=tuple(left), made=tuple(map(str, left)))

    def step(self, state: Numbers, thought: str) -> Numbers:
        """Apply one operation. Code computes the result, since writing it would nearly double the model's tokens."""
        if not (found := STEP.match(thought.strip().translate(SPELLINGS))):
            raise IllegalThought("not one operation on two numbers")
        rest = list(zip(state.left, state.made, strict=True))
        (a, first), symbol, (b, second) = _take(rest, found[1]), found[2], _take(rest, found[3])
        if symbol == "/" and b == 0:
            raise IllegalThought("division by zero")
        left, made = zip(*sorted([*rest, (OPERATIONS[symbol](a, b), f"({first} {symbol} {second})")]), strict=True)
        return Numbers(left=left, made=made)

    def done(self, state: Numbers) -> bool:
        return len(state.left) == 1

    def one_step_left(self, state: Numbers) -> bool:
        return len(state.left) == 2

    def solved(self, state: Numbers) -> bool:
        return state.left == (24,)

    def answer(self, state: Numbers) -> str | None:
        return state.made[0][1:-1] if self.solved(state) else None

    def key(self, state: Numbers) -> tuple[Fraction, ...]:
        return state.left

    def question(self, state: Numbers) -> str:
        # The larger of two comes first, as it would in a subtraction or a division.
        *others, last = map(str, state.left[::-1] if len(state.left) == 2 else state.left)
        return f"Can you get 24 by adding, subtracting, multiplying or dividing {', '.join(others)} and {last}?"

    def moves(self, state: Numbers) -> Iterator[str]:
        """Return the moves with a whole, non-negative result."""
        return (move for move, result, _ in _moves(state.left) if result.denominator == 1)

    def oracle(self, state: Numbers, example: Any) -> bool:
        return solvable(state.left)

    def metric(self, example: Any, pred: Any) -> float:
        expression = str(pred.answer).translate(SPELLINGS).partition("=")[0].strip(" .`$")
        used: list[int] = []
        try:
            value = _evaluate(parse_python(expression, mode="eval").body, used) if len(expression) < 200 else None
        except (SyntaxError, ValueError, ZeroDivisionError):
            return 0.0
        return float(value == 24 and tuple(sorted(used)) == self.start(example.numbers).left)

    def read(self, row: Values) -> Values:
        # The paper tests on these ranks.
        tested = str(row.get("rank")).strip().removesuffix(".0") in map(str, range(901, 1001))
        return {"numbers": row["puzzles"], **({"split": "test"} if tested else {})}

    def invent(self, rng: Random) -> Values:
        while not solvable(numbers := tuple(sorted(Fraction(rng.randint(1, 13)) for _ in range(4)))):
            pass
        return {"numbers": " ".join(map(str, numbers))}


class Game24WithFractions(Game24):
    def moves(self, state: Numbers) -> Iterator[str]:
        """List every move with a non-negative result. A few puzzles, such as 3 3 8 8, need a fraction on the way."""
        return (move for move, _, _ in _moves(state.left))


@lru_cache(maxsize=100_000)
def solvable(left: tuple[Fraction, ...]) -> bool:
    if len(left) == 1:
        return left == (24,)
    return any(solvable(tuple(sorted((*rest, result)))) for _, result, rest in _moves(left, negative=True))


def _moves(left: tuple[Fraction, ...], negative: bool = False) -> Iterator[tuple[str, Fraction, list[Fraction]]]:
    for i, j in combinations(range(len(left)), 2):
        a, b, rest = left[i], left[j], [number for k, number in enumerate(left) if k not in (i, j)]
        for x, symbol, y in ((a, "+", b), (b, "-", a), (a, "*", b), (b, "/", a), (a, "/", b), (a, "-", b)):
            if (symbol != "/" or y) and ((result := OPERATIONS[symbol](x, y)) >= 0 or negative):
                yield f"{x} {symbol} {y}", result, rest


def _take(numbers: list[tuple[Fraction, str]], text: str) -> tuple[Fraction, str]:
    """Remove the number that `text` names. A decimal may be a rounded fraction."""
    nearest = min(numbers, key=lambda number: abs(number[0] - Fraction(text)))
    if abs(nearest[0] - Fraction(text)) > (Fraction(1, 100) if "." in text else 0):
        raise IllegalThought(f"{text} is not among the numbers left")
    numbers.remove(nearest)
    return nearest


def _evaluate(node: ast.expr, used: list[int]) -> Fraction:
    match node:
        case ast.Constant(value=int(number)) if not isinstance(number, bool):
            used.append(number)
            return Fraction(number)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in SYMBOLS:
            return OPERATIONS[SYMBOLS[type(op)]](_evaluate(left, used), _evaluate(right, used))
    raise ValueError("only + - * / on whole numbers")
