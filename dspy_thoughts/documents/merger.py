"""Merge the partial records of an input's chunks, field by field."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict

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
from dspy_thoughts.documents.document import Part
from dspy_thoughts.documents.rules import NUMBERS, RULES, Rule, Source, on_values
from dspy_thoughts.records.fields import ROOT, FieldPath, to_plain
from dspy_thoughts.records.values import normalize

Given = Sequence[tuple[Part, Any]]
"""The parts that have a value for one field, each with that value."""


@dataclass
class Merged:
    """A merged record in plain form. Its fields go by name, such as "lease.start" or "parties[1]"."""

    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, list[Source]] = field(default_factory=dict)
    """For each single value, the chunks that gave it."""
    open: dict[str, list[Source]] = field(default_factory=dict)
    """The fields that code cannot settle, with each chunk's value. Until they are decided, the best stands in."""
    unfound: list[str] = field(default_factory=list)
    """The values that should stand in the input, and do not."""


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
        """Merge parts that are in the input's order. `decided` has the model's answers for open fields."""
        merged = Merged()
        merged.values = self._merge(self.outputs, ROOT, [(part, part.values) for part in parts], decided or {}, merged)
        return merged

    def validate(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs in the user's types. Raises pydantic's ValidationError, which names each bad field."""
        record = with_config(arbitrary_types_allowed=True)(TypedDict("Outputs", dict(self.outputs)))  # type: ignore[operator]
        return TypeAdapter(record).validate_python(values, strict=False, by_name=True, by_alias=False)

    def _merge(self, kind: Any, path: FieldPath, given: Given, decided: Mapping[str, Any], merged: Merged) -> Any:
        given = [(part, value) for part, value in given if value is not None]
        own_rule = self.rules.get(path.key)
        if not given and NoneType in members(kind):
            return None
        if _goes_by_key(kind, given, own_rule):
            return {
                key: self._merge(*child(kind, path, key), own, decided, merged)
                for key, own in _by_key(kind, given).items()
            }
        if not given:
            return _of_nothing(kind, _as_rule(own_rule))
        sources = [_source(part, path, value) for part, value in given]
        rule = _as_rule(own_rule) or _default_rule(kind, sources) or _decision(path, sources, decided, merged)
        value = rule.merge(sources)
        if rule is RULES["mean"]:
            merged.sources[path.name] = sources
        else:
            self._trace(kind, path, value, given, rule, merged)
        return value

    def _trace(self, kind: Any, path: FieldPath, value: Any, given: Given, rule: Rule, merged: Merged) -> None:
        """Note which chunks gave each single value of a merged field."""
        givers = defaultdict(list)
        for part, own in given:
            for _, leaf, item in typed_leaves(kind, own, path):
                givers[leaf.key, normalize(item)].append(_source(part, leaf, item))
        addends = [_source(part, path, own) for part, own in given if own and rule.computes]
        leaves = list(typed_leaves(kind, value, path))
        repeats, seen = Counter((leaf.key, normalize(item)) for _, leaf, item in leaves), Counter[Any]()
        for leaf_kind, leaf, item in leaves:
            key = leaf.key, normalize(item)
            # A list that kept its repeats has one source for each.
            is_paired = len(givers[key]) == repeats[key]
            sources = merged.sources[leaf.name] = [givers[key][seen[key]]] if is_paired else givers[key] or addends
            seen[key] += 1
            is_exempt = is_choice(leaf_kind) or leaf.key in self.unquoted or (rule.computes and leaf == path)
            if not (is_exempt or any(source.span for source in sources)):
                merged.unfound.append(leaf.name)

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
    if all(isinstance(value, bool) for value in values):
        return RULES["any"]
    # Chunks that each say 3 may mean 3 or the sum, so agreement settles only a choice, or words that are quoted.
    first = values[0]
    is_number = isinstance(first, NUMBERS) or normalize(first).replace(".", "").isdigit()
    is_quoted = not is_number and all(source.span for source in sources)
    is_agreed = len(set(map(normalize, values))) == 1 and (is_choice(kind) or is_quoted)
    return RULES["first"] if len(values) == 1 or is_agreed else None


def _decision(path: FieldPath, sources: list[Source], decided: Mapping[str, Any], merged: Merged) -> Rule:
    if path.name not in decided:
        merged.open[path.name] = sources
        return RULES["best"]
    value = to_plain(decided[path.name])
    return Rule(lambda _: value, computes=isinstance(value, NUMBERS) and all(own.value != value for own in sources))


def _source(part: Part, path: FieldPath, value: Any) -> Source:
    return Source(value, part.chunk, part.share, part.spans.get(path.name), part.scores.get(path.name))
