"""Write made-up word problems of two steps, which a 360M model gets right about half the time, as a CSV file.

python benchmarks/word_problems.py 40 > mine.csv
"""

import csv
import sys
from random import Random

import typer

NAMES = ["Mia", "Omar", "Lena", "Raj", "Tom", "Ana"]
THINGS = ["pens", "coins", "books", "apples", "shells"]


def invent(rng):
    who, what, a, b, c = rng.choice(NAMES), rng.choice(THINGS), rng.randint(3, 9), rng.randint(2, 9), rng.randint(2, 12)
    how_many = f"How many {what} does {who} have?"
    return rng.choice(
        [
            (f"{who} has {a} boxes of {b} {what} and buys {c} more {what}. {how_many}", a * b + c),
            (f"{who} has {a + c + 10} {what}, loses {c} and finds {b}. {how_many}", a + b + 10),
            (f"{a} friends share {a * b} {what} equally. {who}, one of them, then finds {c} more. {how_many}", b + c),
            (f"{who} has {c} {what}. Sam has {a} times as many. How many do they have together?", c + a * c),
        ]
    )


def problems(count, seed=0):
    rng, found = Random(seed), {}
    while len(found) < count:
        found.update([invent(rng)])
    return [{"question": question, "answer": answer} for question, answer in found.items()]


def main(count: int, seed: int = 0):
    writer = csv.DictWriter(sys.stdout, ["question", "answer"])
    writer.writeheader()
    writer.writerows(problems(count, seed))


if __name__ == "__main__":
    typer.run(main)
