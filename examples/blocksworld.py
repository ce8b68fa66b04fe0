"""Blocksworld, with no gold plans and no oracle. Try it: thoughts optimize examples/blocksworld.py:Blocksworld"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random

from dspy_thoughts import IllegalThought, TreeTask

BLOCKS = ("red", "blue", "green", "yellow", "white")
TABLE = "table"
Layout = tuple[str, ...]
"""What each of the blocks stands on."""


@dataclass(frozen=True)
class World:
    layout: Layout
    goal: Layout
    moves_left: int
    plan: tuple[str, ...] = ()

    def __str__(self) -> str:
        blocks = zip(BLOCKS, self.layout, self.goal, strict=True)
        return "".join(f"{block} on {now}, goal {goal}. " for block, now, goal in blocks) + f"{self.moves_left} moves."


class Blocksworld(TreeTask[World]):
    """Stack the blocks as the goal says, within the moves that are left. Only a block with nothing on it can move."""

    signature = "layout, goal, limit: int -> plan: list[str]"
    thought = "one move, such as red onto blue, or red onto table"
    self_contained = True
    settings = {"generation": "propose", "beam_width": 2, "max_depth": 8}

    def start(self, layout: str, goal: str, limit: int) -> World:
        return World(read_layout(layout), read_layout(goal), limit)

    def moves(self, state: World) -> Iterator[str]:
        return (f"{block} onto {place}" for block, place in legal_moves(state.layout))

    def step(self, state: World, thought: str) -> World:
        block, _, place = thought.strip(" .").lower().partition(" onto ")
        if (block, place) not in legal_moves(state.layout):
            raise IllegalThought("that block cannot go there")
        layout, plan = moved(state.layout, block, place), (*state.plan, f"{block} onto {place}")
        return replace(state, layout=layout, moves_left=state.moves_left - 1, plan=plan)

    def solved(self, state: World) -> bool:
        return state.layout == state.goal

    def done(self, state: World) -> bool:
        return self.solved(state) or state.moves_left == 0

    def key(self, state: World) -> Layout:
        return state.layout

    def answer(self, state: World) -> list[str] | None:
        return list(state.plan) if self.solved(state) else None

    def invent(self, rng: Random) -> dict[str, object]:
        """The limit is the shortest plan's length. A fifth of the goals, and so their states, are for testing."""
        goal, limit = (TABLE,) * len(BLOCKS), rng.randint(3, 5)
        for _ in range(20):
            goal = moved(goal, *rng.choice(legal_moves(goal)))
        seen, farthest = {goal}, {goal}
        for _ in range(limit):
            farthest = {moved(layout, *move) for layout in farthest for move in legal_moves(layout)} - seen
            seen |= farthest
        if not farthest:
            return self.invent(rng)
        split = "test" if Random(str(goal)).random() < 0.2 else None
        return {"layout": written(rng.choice(sorted(farthest))), "goal": written(goal), "limit": limit, "split": split}


def legal_moves(layout: Layout) -> list[tuple[str, str]]:
    clear = [block for block in BLOCKS if block not in layout]
    under = dict(zip(BLOCKS, layout, strict=True))
    return [(block, place) for block in clear for place in (*clear, TABLE) if place not in (block, under[block])]


def moved(layout: Layout, block: str, place: str) -> Layout:
    return tuple(place if own == block else under for own, under in zip(BLOCKS, layout, strict=True))


def written(layout: Layout) -> str:
    return ", ".join(f"{block} on {under}" for block, under in zip(BLOCKS, layout, strict=True))


def read_layout(text: str) -> Layout:
    """Read a text such as 'red on blue, green on red'. A block that it does not place is on the table."""
    under = dict(re.findall(r"(\w+) on (\w+)", text.lower()))
    if not under or not {*under, *under.values()} <= {*BLOCKS, TABLE}:
        raise ValueError(f"Write a layout as 'red on blue, blue on table'. The blocks are {', '.join(BLOCKS)}.")
    return tuple(under.get(block, TABLE) for block in BLOCKS)
