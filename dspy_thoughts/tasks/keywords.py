"""Keyword counting (Besta et al., 2024): every mention of a country in a passage."""

import re
from collections import Counter
from collections.abc import Mapping
from random import Random
from typing import Any, ClassVar

from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.tasks.lists import errors, overlap, share_out


class Keywords(GraphTask):
    """List every mention of a country in the text, in order, repeats included."""

    signature = "text -> countries: list[str]"
    settings: ClassVar[Mapping[str, Any]] = {"samples": 1, "keep": 1, "rounds": 0, "threshold": 0}

    def split(self, inputs: Values, parts: int) -> list[Values]:
        sentences = re.split(r"(?<=[.!?])\s+(?=[A-Z\"])", inputs["text"].strip())
        return [{"text": " ".join(group)} for group in share_out(sentences, parts)]

    def merge(self, inputs: Values, parts: list[Values]) -> Values:
        return {"countries": [name for part in parts for name in part["countries"]]}

    def check(self, inputs: Values, outputs: Values) -> str | None:
        """Check the answer against the text alone, with no list of countries."""
        listed = Counter[str](outputs["countries"])
        found = {name: len(_mentions([name], inputs["text"])) for name in listed}
        wrong = [f"The text has {name} {found[name]} times, not {n}." for name, n in listed.items() if found[name] != n]
        return " ".join(wrong) or None

    def oracle(self, inputs: Values, example: Any) -> Values:
        """Return the passage's gold names, wherever they occur in this part of it."""
        return {"countries": _mentions(example.countries, inputs["text"])}

    def metric(self, example: Any, pred: Any) -> float:
        return overlap(example.countries, pred.countries or [])

    def measures(self, example: Any, pred: Any) -> Mapping[str, float]:
        return {"errors": errors(example.countries, pred.countries or [])}

    def read(self, row: Values) -> Values:
        names = row["countries"]
        if isinstance(names, str):  # The public file quotes nothing: [Peru, Chile]
            names = [name for name in (item.strip(" \"'") for item in names.strip("[] ").split(",")) if name]
        return {"text": row["text"], "countries": names}

    def invent(self, rng: Random) -> Values:
        sentences, mentions = [], []
        for pattern in rng.sample(SENTENCES, 4):
            countries = rng.sample(COUNTRIES, 3)
            sentences.append(pattern.format(*countries, who=rng.choice(PEOPLE), goods=rng.choice(GOODS)))
            mentions += [countries[int(slot)] for slot in re.findall(r"{(\d)}", pattern)]
        return {"text": " ".join(sentences), "countries": mentions}


def _mentions(names: list[str], text: str) -> list[str]:
    pattern = "|".join(map(re.escape, sorted(set(names), key=len, reverse=True)))
    return re.findall(rf"(?<!\w)(?:{pattern})(?!\w)", text) if pattern else []


# Only `invent` reads what follows.
COUNTRIES = [
    *("Austria", "Bolivia", "Cambodia", "Chile", "Costa Rica", "Denmark", "Ecuador", "Estonia", "Ethiopia", "Ghana"),
    *("Hungary", "Iceland", "Indonesia", "Jamaica", "Japan", "Kenya", "Mongolia", "Morocco", "Nepal", "New Zealand"),
    *("Poland", "Portugal", "Senegal", "South Korea", "Sri Lanka", "Tunisia", "Uruguay", "Vietnam", "Wales", "Zambia"),
]
PEOPLE = ["A baker", "My aunt", "The captain", "Our teacher", "A young nurse", "The reporter", "An old friend"]
GOODS = ["coffee", "timber", "wool", "glass", "rice", "copper", "paper", "salt"]
SENTENCES = [
    "{who} moved from {0} to {1} last spring.",
    "{who} still misses the winters in {0}.",
    "Most of the {goods} sold in {0} comes from {1}.",
    "{0} buys {goods} from {1}, and {1} buys ships from {0}.",
    "The tour stops in {0}, {1} and {2}.",
    "{who} was born in {0} and has never left {0}.",
    "Talks between {0} and {1} ended without a deal on {goods}.",
    "{who} wrote a short book about {goods}.",
    "Prices rose faster in {0} than in {1}, though {0} had the better harvest.",
    "A letter from {0} arrived on Monday.",
    "{who} flew home by way of Paris and {0}.",
    "Nobody at the market had any {goods} left.",
    "{0} beat {1} in the final, a year after losing to {2}.",
    "{who} hopes to open a shop in {0} or {1}.",
    "Storms closed every port in {0} for a week.",
    "The museum in Rome borrowed two maps from {0}.",
]
