"""How far a whole input supports one chunk's value, as features for a linear evaluator."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from dspy_thoughts.documents.parts import Part
from dspy_thoughts.records.fields import FieldPath, filled
from dspy_thoughts.records.values import normalize


class Support(NamedTuple):
    field: str
    features: tuple[float, ...]


class Mentions:
    """The values that the chunks gave, which are in the input's order. `size` is the input's length."""

    def __init__(self, parts: Iterable[Part], size: int) -> None:
        self._size = size
        self._votes, self._field_votes = Counter[tuple[str, str]](), Counter[str]()
        self._first_start: dict[tuple[str, str], int] = {}
        found: dict[str, set[str]] = defaultdict(set)
        for part in parts:
            values = [(path, normalize(value)) for path, value in filled(part.values)]
            for key in {(path.key, text) for path, text in values}:
                self._votes[key] += 1
                self._field_votes[key[0]] += 1
                self._first_start.setdefault(key, part.chunk.start)
            for path, text in values:
                if path.name in part.spans:
                    found[path.key].add(text)
        self._found = {field: "\n".join(texts) for field, texts in found.items()}

    def votes(self, path: FieldPath, value: Any) -> int:
        """Return the number of chunks that gave this value for this field."""
        return self._votes[path.key, normalize(value)]

    def support(self, part: Part, path: FieldPath, value: Any) -> Support:
        """The order of the features is part of a saved program."""
        text, is_found = normalize(value), path.name in part.spans
        votes = self._votes[path.key, text]
        is_fragment = self._found.get(path.key, "").count(text) > is_found  # As "Acme" is of "Acme Corp."
        features = (
            float(is_found),
            float(is_fragment),
            math.log(votes),
            votes / self._field_votes[path.key],
            math.sqrt(part.chunk.start / self._size),
            math.sqrt(self._first_start[path.key, text] / self._size),
        )
        return Support(path.key, features)
