"""Lay several plain records over each other, as a tree of slots in each of which one value is chosen.

The records are numbered, and a record's number is its column. One that abstains has no entry.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from dspy_thoughts.records.align import Group, align
from dspy_thoughts.records.fields import FieldPath, filled
from dspy_thoughts.records.values import is_empty, normalize

MISSING: Any = frozenset()
"""The empty value of a key or an item that a record does not have. No plain record holds a set."""

# The ends of the keys of two slots that a list has: whether an item belongs, and whether one is lacking in all records.
HAS_ITEM, LACKS_ITEM = "[?]", "[+]"

Said = dict[int, Any]
"""Each column's value."""


class Located(NamedTuple):
    """A field of an assembled record."""

    path: FieldPath
    value: Any
    said: Said
    slots: list[int]
    """The field is right if the choices in all of these are."""


class Slot(NamedTuple):
    number: int
    key: str
    output: str
    said: Said
    item: int | None
    """The slot that decides whether the list item around this one is kept."""
    end: int | None
    """For a slot that decides on an item, its list's LACKS_ITEM slot."""

    def assemble(self, chosen: Sequence[Any], order: int | None = None) -> Any:
        return chosen[self.number]

    def locate(self, chosen: Sequence[Any], order: int | None, path: FieldPath) -> Iterator[Located]:
        yield Located(path, chosen[self.number], self.said, [self.number])


class Branch(NamedTuple):
    said: Said
    children: dict[Any, "Node"]
    blanks: list[Any]
    """What takes its place when nothing in it is filled, such as None, if anything does."""

    def assemble(self, chosen: Sequence[Any], order: int | None = None) -> Any:
        """Return the plain value, with the lists in the order of one column if that is given."""
        values = {name: child.assemble(chosen, order) for name, child in self.children.items()}
        if self.blanks and not filled(values):
            return self.blanks[0]
        return {name: value for name, value in values.items() if value is not MISSING}

    def locate(self, chosen: Sequence[Any], order: int | None, path: FieldPath) -> Iterator[Located]:
        found = [own for name, child in self.children.items() for own in child.locate(chosen, order, path.child(name))]
        if self.blanks and not isinstance(value := self.assemble(chosen, order), dict):
            found = [Located(path, value, self.said, [slot for own in found for slot in own.slots])]
        yield from found


class Entry(NamedTuple):
    indices: Group
    slot: int
    node: "Node"


class Items(NamedTuple):
    said: Said
    entries: list[Entry]
    end: int
    blanks: list[Any]

    def assemble(self, chosen: Sequence[Any], order: int | None = None) -> Any:
        values = [entry.node.assemble(chosen, order) for entry in self._kept(chosen, order)]
        return self.blanks[0] if self.blanks and not values else [None if own is MISSING else own for own in values]

    def locate(self, chosen: Sequence[Any], order: int | None, path: FieldPath) -> Iterator[Located]:
        """The list is a field too, which is right if it lacks no item."""
        dropped = [entry.slot for entry in self.entries if not chosen[entry.slot]]
        yield Located(path, self.assemble(chosen, order), self.said, [self.end, *dropped])
        for index, entry in enumerate(self._kept(chosen, order)):
            for own in entry.node.locate(chosen, order, path.item(index)):
                yield own._replace(slots=[entry.slot, *own.slots])

    def _kept(self, chosen: Sequence[Any], order: int | None) -> list[Entry]:
        kept = [entry for entry in self.entries if chosen[entry.slot]]
        return kept if order is None else sorted(kept, key=lambda entry: entry.indices.get(order, len(kept)))


Node = Slot | Branch | Items


class Layout:
    """The slots of one problem. A gold record must be the last, and has no say in the order of a list.

    Where every record has None for a model or a list, the `known` keys inside it still get slots. Otherwise they
    would have slots only when the gold record fills them, and None would never seem wrong.
    """

    def __init__(
        self, records: Mapping[int, dict[str, Any]], gold: int | None = None, known: Collection[str] = ()
    ) -> None:
        self.slots: list[Slot] = []
        self.containers: list[tuple[Branch | Items, range]] = []
        """Each dict, model and list with its slots, inner ones first."""
        self._gold, self._known = gold, known
        outputs = {name: self._node(said, name, name, None) for name, said in _by_name(records).items()}
        self.root = Branch(dict(records), outputs, [])

    def _node(self, said: Said, key: str, output: str, item: int | None) -> Node:
        first = len(self.slots)
        node = self._lay_out(said, key, output, item)
        if not isinstance(node, Slot):
            self.containers.append((node, range(first, len(self.slots))))
        return node

    def _lay_out(self, said: Said, key: str, output: str, item: int | None) -> Node:
        shapes = {type(value) for value in said.values() if isinstance(value, dict | list) or not is_empty(value)}
        if shapes == {dict} and not all(map(is_empty, said.values())):
            by_name = _by_name(_with_one_spelling(said))
            children = {name: self._node(own, f"{key}.{name}", output, item) for name, own in by_name.items()}
            return Branch(said, children, _blanks(said))
        if not shapes and (inner := [own for own in self._known if _is_inside(own, key)]):
            return Branch(said, {own: self._slot(said, own, output, item) for own in inner}, _blanks(said))
        if shapes != {list}:
            return self._slot(said, key, output, item)
        nothing_more = {column: MISSING if value is MISSING else None for column, value in said.items()}
        end = self._slot(nothing_more, key + LACKS_ITEM, output, item).number
        entries = []
        for group in self._in_usual_order(
            align({column: value for column, value in said.items() if value and isinstance(value, list)})
        ):
            has_item = {column: column in group or MISSING for column in said}
            slot = self._slot(has_item, key + HAS_ITEM, output, item, end).number
            values = {column: said[column][index] for column, index in group.items()}
            entries.append(Entry(group, slot, self._node(values, f"{key}[]", output, slot)))
        return Items(said, entries, end, _blanks(said))

    def _slot(self, said: Said, key: str, output: str, item: int | None, end: int | None = None) -> Slot:
        self.slots.append(Slot(len(self.slots), key, output, said, item, end))
        return self.slots[-1]

    def _in_usual_order(self, groups: list[Group]) -> list[Group]:
        """Let each list put its own items in order, in the places that they have, and sort by the median place."""
        places: list[list[int]] = [[] for _ in groups]
        for column in {column for group in groups for column in group} - {self._gold}:
            own = {place: group[column] for place, group in enumerate(groups) if column in group}
            for place, moved in zip(own, sorted(own, key=own.__getitem__), strict=True):
                places[moved].append(place)
        return [groups[place] for place in sorted(range(len(groups)), key=lambda own: median(places[own] or [own]))]


def _is_inside(key: str, outer: str) -> bool:
    """Return whether a key's slot is there whenever the outer one is filled, as the slots of items are not."""
    return key.startswith((f"{outer}.", outer + LACKS_ITEM)) and "[" not in key.removesuffix(LACKS_ITEM)[len(outer) :]


def _by_name(said: Mapping[int, Any]) -> dict[Any, Said]:
    """Return what the columns say of each key. One that has None for the dict has None for every key."""
    names = dict.fromkeys(name for value in said.values() if isinstance(value, dict) for name in value)
    return {
        name: {column: value.get(name, MISSING) if isinstance(value, dict) else value for column, value in said.items()}
        for name in names
    }


def _with_one_spelling(said: Said) -> Said:
    """Give keys that differ in case or spacing their most common spelling, unless one dict tells such keys apart."""
    dicts = {column: value for column, value in said.items() if isinstance(value, dict)}
    counts = Counter(name for value in dicts.values() for name in value)
    folded = {name: normalize(name) for name in counts}
    usual = {folded[name]: name for name, _ in reversed(counts.most_common())}
    if len(usual) == len(counts) or any(len({folded[name] for name in own}) < len(own) for own in dicts.values()):
        return said
    return said | {column: {usual[folded[name]]: own[name] for name in own} for column, own in dicts.items()}


def _blanks(said: Said) -> list[Any]:
    unfilled = [value for value in said.values() if not filled(value)]
    others = Counter(value for value in unfilled if not isinstance(value, dict | list))
    return [others.most_common(1)[0][0]] if 2 * others.total() > len(unfilled) else []
