"""A made-up directory of people, firms and towns, with tools to read it and questions of two or three hops."""

from itertools import product
from random import Random

_rng = Random(0)
_words = [
    "".join(parts).capitalize() for parts in product(["bar", "kel", "mor", "tav", "zin"], "aeiou", ["n", "sk", "th"])
]
_rng.shuffle(_words)
PEOPLE = [f"{_rng.choice(['Ada', 'Ben', 'Eva', 'Tom'])} {word}" for word in _words[:30]]
FIRMS, TOWNS, RIVERS = [f"{word} Ltd" for word in _words[30:45]], _words[45:57], _words[57:69]
RECORDS = {
    **{name: {"employer": _rng.choice(FIRMS), "birthplace": _rng.choice(TOWNS)} for name in PEOPLE},
    **{name: {"founder": _rng.choice(PEOPLE), "head office": _rng.choice(TOWNS)} for name in FIRMS},
    **{name: {"mayor": _rng.choice(PEOPLE), "river": river} for name, river in zip(TOWNS, RIVERS, strict=True)},
}
QUESTIONS = {
    "Who founded the employer of {}?": ["employer", "founder"],
    "Which river runs through the birthplace of {}?": ["birthplace", "river"],
    "Who is the mayor of the town where the employer of {} has its head office?": ["employer", "head office", "mayor"],
    "Where was the founder of the employer of {} born?": ["employer", "founder", "birthplace"],
}


def employer_of(person: str) -> str:
    return _fact(person, "employer", "person")


def birthplace_of(person: str) -> str:
    return _fact(person, "birthplace", "person")


def founder_of(firm: str) -> str:
    return _fact(firm, "founder", "firm")


def head_office_of(firm: str) -> str:
    return _fact(firm, "head office", "firm")


def mayor_of(town: str) -> str:
    return _fact(town, "mayor", "town")


def river_through(town: str) -> str:
    return _fact(town, "river", "town")


TOOLS = [employer_of, birthplace_of, founder_of, head_office_of, mayor_of, river_through]


def _fact(name, relation, kind):
    if relation not in RECORDS.get(name, {}):
        raise LookupError(f"No {kind} is called {name}.")
    return RECORDS[name][relation]


def problems(count):
    rows = []
    for person, (question, hops) in product(PEOPLE, QUESTIONS.items()):
        answer = person
        for hop in hops:
            answer = RECORDS[answer][hop]
        rows.append({"question": question.format(person), "answer": answer})
    Random(1).shuffle(rows)
    return rows[:count]
