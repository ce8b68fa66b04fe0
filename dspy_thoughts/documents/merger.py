"""Merge the partial records of an input's chunks, field by field."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, NamedTuple

from dspy_thoughts.documents.annotations import (
    Outputs,
    child,
    fields_of,
    is_a,
    is_choice,
    item_type,
    members,
    typed_leaves,
)
from dspy_thoughts.documents.parts import Part
from dspy_thoughts.documents.rules import NUMBERS, RULES, Rule, Source, on_values
from dspy_thoughts.records.fields import ROOT, FieldPath, to_plain
from dspy_thoughts.records.values import normalize

Given = Sequence[tuple[Part, Any]]
"""The parts that have a value for one field, each with that value."""


class Rivals(NamedTuple):
    """Each chunk's value for a field that is merged by itself."""

    keys: tuple[Any, ...]
    """The way to it in a plain record."""
    path: FieldPath
    sources: list[Source]
    rule: Rule | None
    """None if code cannot settle it. Until it is decided, the best value stands in."""


@dataclass
class Merged:
    """A merged record in plain form. Its fields go by name, such as "lease.start" or "parties[1]"."""

    values: dict[str, Any] = field(default_factory=dict)
    rivals: dict[str, Rivals] = field(default_factory=dict)
    sources: dict[str, list[Source]] = field(default_factory=dict)
    """For each single value, the chunks that it came from."""
    unfound: set[str] = field(default_factory=set)
    """The values that should stand in the input, and do not."""

    @property
    def open(self) -> dict[str, Rivals]:
        return {name: own for name, own in self.rivals.items() if not own.rule}


class Merger:
    """Merges by each field's rule, or else by its type, and then drops nothing.

    `rules` maps a dotted path to a rule's name, or to a function of the chunks' plain values. A named rule for a dict
    applies to the values of each key. `unquoted` has the paths whose values need not stand in the input.
    """

    def __init__(
        self,
        outputs: Outputs,
        rules: Mapping[str, str | Callable[..., Any]] | None = None,
        unquoted: Set[str] = frozenset(),
    ) -> None:
        self.outputs, self.rules, self.unquoted = outputs, dict(rules or {}), unquoted
        for path, rule in self.rules.items():
            self._check(path, rule)

    def merge(self, parts: Sequence[Part], decided: Mapping[str, Any] | None = None) -> Merged:
        """Merge parts that are in the input's order. The values in `decided` take the place of their fields' merges."""
        merged, decided = Merged(), decided or {}

        def merge(kind: Any, keys: tuple[Any, ...], path: FieldPath, given: Given) -> Any:
            given = [(part, value) for part, value in given if value is not None]
            own_rule = self.rules.get(path.key)
            sources = [self._source(part, path, value) for part, value in given]
            if path.name in decided:
                rule: Rule | None = _decision(to_plain(decided[path.name]), sources)
            elif not given and NoneType in members(kind):
                return None
            elif _goes_by_key(kind, given, own_rule):
                children = {key: (*child(kind, path, key), own) for key, own in _by_key(kind, given).items()}
                return {key: merge(of, (*keys, key), at, own) for key, (of, at, own) in children.items()}
            elif not given:
                return _of_nothing(kind, _as_rule(own_rule))
            else:
                rule = _as_rule(own_rule) or _default_rule(kind, sources)
            merged.rivals[path.name] = Rivals(keys, path, sources, rule)
            rule = rule or RULES["any" if is_a(kind, bool) else "best"]
            value = rule.merge(sources)
            value = sorted(value, key=normalize) if is_a(kind, Set) and value else value
            self._trace(kind, path, value, given, rule, merged)
            return value

        merged.values = merge(self.outputs, (), ROOT, [(part, part.values) for part in parts])
        return merged

    def _trace(self, kind: Any, path: FieldPath, value: Any, given: Given, rule: Rule, merged: Merged) -> None:
        """Note which chunks gave each single value of a merged field."""
        givers = defaultdict(list)
        for part, own in given if rule is not RULES["mean"] else ():
            for _, leaf, item in typed_leaves(kind, own, path):
                givers[leaf.key, normalize(item)].append(self._source(part, leaf, item))
        leaves = list(typed_leaves(kind, value, path))
        repeats, seen = Counter((leaf.key, normalize(item)) for _, leaf, item in leaves), Counter[Any]()
        for leaf_kind, leaf, item in leaves:
            key, is_computed = (leaf.key, normalize(item)), rule.computes and leaf == path
            is_exempt = is_choice(leaf_kind) or leaf.key in self.unquoted or is_computed
            if len(givers[key]) == repeats[key]:  # A list that kept its repeats has one source for each.
                sources = [givers[key][seen[key]]]
            elif givers[key]:
                sources = givers[key]
            elif is_computed:
                sources = [self._source(part, path, own) for part, own in given if own]
            else:
                sources = _sources_of_new(item, given, may_be_quoted=leaf == path and not is_exempt)
            seen[key] += 1
            merged.sources[leaf.name] = sources
            if not (is_exempt or any(source.span for source in sources)):
                merged.unfound.add(leaf.name)

    def _source(self, part: Part, path: FieldPath, value: Any) -> Source:
        span = None if path.key in self.unquoted else part.spans.get(path.name)
        return Source(value, part.chunk, part.share, span, part.scores.get(path.name))

    def _check(self, path: str, rule: Any) -> None:
        kind: Any = self.outputs
        for name in path.split("."):
            fields = fields_of(kind if fields_of(kind) else value_type(kind))
            if name not in fields:
                hint = f"Choose from: {', '.join(fields)}." if fields else "Give the rule for the field that holds it."
                raise ValueError(f"merge names {path!r}, but {name!r} is no field that is merged by itself. {hint}")
            kind = fields[name].annotation
        if not callable(rule) and rule not in rules_for(kind):
            raise ValueError(
                f"{rule!r} cannot merge {path!r}. Give a function, or one of: {', '.join(rules_for(kind))}."
            )


def rules_for(annotation: Any) -> list[str]:
    """Return the names of the rules that apply to a type."""
    kinds = [kind for kind in members(value_type(annotation)) if kind is not NoneType]
    return [name for name, rule in RULES.items() if rule.types is object or all(is_a(own, rule.types) for own in kinds)]


def value_type(annotation: Any) -> Any:
    """Return the type that a named rule merges, which for a dict is that of its values."""
    return value_type(item_type(annotation)) if is_a(annotation, Mapping) and not fields_of(annotation) else annotation


def _goes_by_key(kind: Any, given: Given, rule: Any) -> bool:
    """A rule takes a record whole, but only a function takes a dict whole."""
    if fields_of(kind):
        return not rule
    is_dict = all(isinstance(value, dict) for _, value in given) if given else is_a(kind, Mapping)
    return is_dict and not (given and callable(rule))


def _of_nothing(kind: Any, rule: Rule | None) -> Any:
    if is_a(kind, list):
        return []
    if rule and rule.of_nothing is not None:
        return rule.of_nothing
    return False if is_a(kind, bool) else None


def _by_key(kind: Any, given: Given) -> dict[Any, list[tuple[Part, Any]]]:
    """A field that no chunk gave is left out if it has a default."""
    fields = fields_of(kind)
    found: dict[Any, list[tuple[Part, Any]]] = {name: [] for name, own in fields.items() if own.is_required()}
    for part, record in given:
        for key, value in record.items():
            if value is not None or not fields:
                found.setdefault(key, []).append((part, value))
    return found


def _as_rule(rule: str | Callable[..., Any] | None) -> Rule | None:
    if callable(rule):
        return Rule(on_values(lambda values: to_plain(rule(values))), computes=True)
    return RULES[rule] if rule else None


def _default_rule(kind: Any, sources: Sequence[Source]) -> Rule | None:
    values = [source.value for source in sources]
    is_fixed_tuple = is_a(kind, tuple) and not is_a(kind, list)
    if all(isinstance(value, list) for value in values) and not is_fixed_tuple:
        return RULES["unique" if is_a(kind, Set) else "concatenate"]
    # Chunks that each say 3 may mean 3 or the sum, so agreement settles only a choice, or words that are quoted.
    first = values[0]
    is_number = isinstance(first, NUMBERS) or normalize(first).replace(".", "").isdigit()
    is_quoted = not is_number and all(source.span for source in sources)
    is_agreed = len(set(map(normalize, values))) == 1 and (is_choice(kind) or is_quoted)
    return RULES["first"] if len(values) == 1 or is_agreed else None


def _decision(value: Any, sources: Sequence[Source]) -> Rule:
    return Rule(lambda _: value, computes=isinstance(value, NUMBERS) and all(own.value != value for own in sources))


def _sources_of_new(value: Any, given: Given, may_be_quoted: bool) -> list[Source]:
    """Return the chunks that hold a value which none of them gave or, with none, all that it was made from."""
    found = [(part, part.find(value)) for part, _ in given if may_be_quoted]
    holders = [Source(value, part.chunk, part.share, spans[0]) for part, spans in found if spans]
    return holders or [Source(own, part.chunk, part.share) for part, own in given]
