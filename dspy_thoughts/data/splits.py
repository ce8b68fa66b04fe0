"""Split problems by a hash of their inputs, so that twins stay together and added rows move nothing."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import dspy
from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.data.hub import UNUSED, split_named

SHARES = {"train": 5, "val": 2, "test": 3}
MIN_PROBLEMS = 2


class Splits(NamedTuple):
    train: list[dspy.Example]
    val: list[dspy.Example]
    test: list[dspy.Example]

    def check_size(self) -> None:
        if min(map(len, self)) < MIN_PROBLEMS:
            sizes = ", ".join(f"{len(examples)} {name}" for name, examples in self._asdict().items())
            if len(self.test) > 10 * (len(self.train) + len(self.val) + 1):
                raise ValueError(f"Too few problems are free to tune on ({sizes}). Give a file that names no split.")
            raise ValueError(
                f"Too few distinct problems to tune ({sizes}). Each split needs {MIN_PROBLEMS}, which takes about "
                f"30 rows, or {MIN_PROBLEMS * len(self)} with a split column."
            )


def split(
    examples: Sequence[dspy.Example],
    val: Sequence[dspy.Example] | None = None,
    test: Sequence[dspy.Example] | None = None,
) -> Splits:
    """Fill each split that is neither given nor named in a `split` field with its share of the other examples.

    A problem is used once. If it is given twice, test wins over val, and val over train. Problems that differ
    only in letter case or spacing are all kept, in one split.
    """
    given: dict[str, list[dspy.Example]] = {"test": list(test or []), "val": list(val or []), "train": []}
    free: list[dspy.Example] = []
    for example in examples:
        if (name := split_named(example.get("split"))) != UNUSED:
            (given[name] if name else free).append(example)
    lots = [name for name, share in SHARES.items() if name == "train" or not given[name] for _ in range(share)]
    # In hash order, so that the first few of a split are a fair sample of it.
    for example in sorted(free, key=problem_id):
        given[lots[int(problem_id(example), 16) % len(lots)]].append(example)
    homes: dict[str, tuple[str, dspy.Example]] = {}
    kin: dict[str, str] = {}
    for name, members in given.items():
        for example in members:
            text = json.dumps(serialize_for_json(example.inputs().toDict()), ensure_ascii=False, sort_keys=True)
            normalized = " ".join(text.replace("\\n", " ").casefold().split())
            homes.setdefault(problem_id(example), (kin.setdefault(normalized, name), example))
    return Splits(*([example for home, example in homes.values() if home == name] for name in SHARES))
