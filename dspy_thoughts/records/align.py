"""Find which items of several lists stand for the same thing."""

from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

from rapidfuzz import fuzz

from dspy_thoughts.records.fields import filled
from dspy_thoughts.records.values import normalize

Group = dict[int, int]
"""One item: its index in each list that has it, by the list's number."""
Item = frozenset[tuple[str, str]]
"""An item's filled fields, as keys and normalized values."""

MIN_ITEM_SIMILARITY = 0.4
MIN_TEXT_SIMILARITY = 70
# An item is compared with this many on each side among those that share a token with it, which keeps the time linear.
NEIGHBOURS = 4
# A typo spares the start or the end of a text.
TOKEN_LENGTH = 4


def align(lists: Mapping[int, list[Any]]) -> list[Group]:
    """Group the items, adding one list at a time. A repeated item gets a group each time."""
    groups: list[Group] = []
    items = {number: [_item(value) for value in values] for number, values in lists.items()}
    equally_long = len({len(own) for own in items.values()}) == 1
    for number, own in items.items():
        known = [list(dict.fromkeys(items[other][index] for other, index in group.items())) for group in groups]
        matches = _match(own, known)
        if len(own) == len(groups) and not any(isinstance(value, dict | list) for value in lists[number]):
            if _are_labels(own, known):
                matches = {index: index for index in range(len(own))}
            elif equally_long:
                # Two readings of one value may have nothing in common but their place.
                matches |= {index: index for index in set(range(len(own))) - {*matches, *matches.values()}}
        # A new item goes after the item before it in its own list.
        added, previous = defaultdict(list), -1
        for index in range(len(own)):
            if index in matches:
                previous = matches[index]
                groups[previous][number] = index
            else:
                added[previous].append({number: index})
        groups = added[-1] + [group for place, old in enumerate(groups) for group in (old, *added[place])]
    return groups


def _item(value: Any) -> Item:
    return frozenset((path.key, normalize(own)) for path, own in filled(value))


def _are_labels(items: list[Item], known: list[list[Item]]) -> bool:
    """Return whether values repeat and mostly agree in place, as labels do that only their position tells apart."""
    in_place = sum(item in versions for item, versions in zip(items, known, strict=True))
    return len(set(items)) < len(items) <= 2 * in_place


def _match(items: list[Item], known: list[list[Item]]) -> dict[int, int]:
    """Return the group of each item that has one: equal items first, and then the most similar."""
    matches: dict[int, int] = {}
    free = set(range(len(known)))
    places: dict[Item, deque[int]] = defaultdict(deque)
    for place, versions in enumerate(known):
        for version in versions:
            places[version].append(place)
    for index, item in enumerate(items):
        while index not in matches and places[item]:
            if (place := places[item].popleft()) in free:
                matches[index] = place
                free.remove(place)
    left = [index for index in range(len(items)) if index not in matches]
    for index, place in _similar_pairs(items, left, {place: known[place] for place in sorted(free)}):
        if index not in matches and place in free:
            matches[index] = place
            free.remove(place)
    return matches


def _similar_pairs(items: list[Item], left: list[int], free: dict[int, list[Item]]) -> list[tuple[int, int]]:
    """Return the pairs of an item and a group that may match, the best first."""
    places = defaultdict(list)
    for place, versions in free.items():
        for token in {token for version in versions for token in _tokens(version)}:
            places[token].append(place)
    counts = Counter(field for item in items for field in item)
    pairs = []
    for index in left:
        nearby = set()
        for token in _tokens(items[index]):
            middle = bisect(places[token], index)
            nearby.update(places[token][max(middle - NEIGHBOURS, 0) : middle + NEIGHBOURS])
        for place in nearby:
            score = max(_similarity(items[index], version, counts) for version in free[place])
            if score >= MIN_ITEM_SIMILARITY:
                pairs.append((-score, abs(index - place), index, place))
    return [(index, place) for *_, index, place in sorted(pairs)]


def _tokens(item: Item) -> Iterator[tuple[str, str]]:
    yield "", ""
    for key, text in item:
        yield from ((key, text), (key, text[:TOKEN_LENGTH]), (key, text[-TOKEN_LENGTH:]))


def _similarity(item: Item, other: Item, counts: Counter[tuple[str, str]]) -> float:
    """Return the share of an item that the other has too. A value that many items have counts for little."""
    theirs = defaultdict(list)
    for key, text in other:
        theirs[key].append(text)
    shared = total = 0.0
    for key, text in sorted(item):
        best = max((fuzz.ratio(text, own, score_cutoff=MIN_TEXT_SIMILARITY) for own in theirs[key]), default=0)
        shared += (best / 100) ** 2 / counts[key, text]
        total += 1 / counts[key, text]
    return shared / total if total else 0.0
