"""Learn from gold records, with no model call: each field's rule, which fields are quoted, and each chunk's label."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from dspy_thoughts.documents.annotations import Outputs, child, fields_of, is_choice, item_type, typed_leaves
from dspy_thoughts.documents.cutter import Chunk
from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.merger import Merged, Merger, rules_for, value_type
from dspy_thoughts.documents.parts import Part
from dspy_thoughts.records.fields import ROOT, FieldPath
from dspy_thoughts.records.values import normalize

Gold = dict[str, Any]
"""A gold record in plain form, as `RecordType.read` gives it."""
# What an open field is taken to score, so that a rule replaces the model only if it is right more often than not.
OPEN_SCORE = 0.5
# A text from its first letter or digit to its last.
WORDS = re.compile(r"\w(?:.*\w)?", re.DOTALL)


def choose_rules(merger: Merger, examples: Sequence[tuple[Sequence[Part], Gold]]) -> dict[str, str]:
    """Return the rule that best reproduces the gold records, for each field without one where it beats the default."""
    chosen = {}
    for path, kind in _paths(merger.outputs, ROOT, merger.rules.keys(), ()):
        output = path.split(".")[0]
        outputs = {output: merger.outputs[output]}
        cases = [([_only(output, part) for part in parts], gold) for parts, gold in examples if output in gold]
        scores = {}
        for rule in ["", *rules_for(kind)]:
            trial = Merger(outputs, {path: rule} if rule else {}, merger.unquoted)
            scores[rule] = sum(_score(outputs, path, trial.merge(parts), gold) for parts, gold in cases)
        if best := max(scores, key=scores.__getitem__):
            chosen[path] = best
    return chosen


def judged_rules(merger: Merger, paths: Collection[str]) -> dict[str, str]:
    """Return the rules that leave these fields to the evaluator. It judges a list item by item, so all are offered."""
    kinds = dict(_paths(merger.outputs, ROOT, merger.rules.keys(), ()))
    return {path: "dedupe" if "dedupe" in rules_for(kinds[path]) else "best" for path in paths}


def unquoted_fields(outputs: Outputs, examples: Sequence[tuple[Document, Gold]]) -> set[str]:
    """Return the paths whose gold values do not stand in their documents, such as summaries and counts.

    A small count stands in any long text, so a value must also be found more often than in another document.
    """
    own, other = defaultdict(list), defaultdict(list)
    for n, (document, gold) in enumerate(examples):
        mine = {(path.key, repr(value)): value for _, path, value in typed_leaves(outputs, gold, ROOT)}
        for (key, _), value in mine.items():
            own[key].append(bool(document.find_all(value)))
        for _, path, value in typed_leaves(outputs, examples[n - 1][1], ROOT):
            if (path.key, repr(value)) not in mine:
                other[path.key].append(bool(document.find_all(value)))
    chance = {key: sum(found) / len(found) for key, found in other.items()}
    return {key for key, found in own.items() if sum(found) / len(found) <= (1 + chance.get(key, 0)) / 2}


def label_chunk(
    document: Document, chunk: Chunk, outputs: Outputs, gold: Gold, unquoted: Set[str] = frozenset()
) -> Gold:
    """Return the gold values that a chunk holds. A field of which the finder cannot tell is left out."""

    def evidence(kind: Any, path: FieldPath, value: Any) -> list[int]:
        """Return how often each value that should be quoted stands in the chunk."""
        quoted = [
            own for of, at, own in typed_leaves(kind, value, path) if not is_choice(of) and at.key not in unquoted
        ]
        return [sum(map(chunk.owns, document.find_all(own, chunk))) for own in quoted]

    def held(kind: Any, path: FieldPath, value: Any) -> Any:
        if isinstance(value, list):
            items, seen = [], Counter[str]()
            for item in value:
                seen[repr(item)] += 1
                counts = evidence(item_type(kind), path, item)
                if 2 * sum(count >= seen[repr(item)] for count in counts) > len(counts):
                    items.append(item)
            return items
        if isinstance(value, dict):
            children = {key: (*child(kind, path, key), own) for key, own in value.items()}
            known = {key: held(*own) for key, own in children.items() if can_tell(*own)}
            return known if fields_of(kind) else {key: own for key, own in known.items() if own not in (None, [], {})}
        return value if any(evidence(kind, path, value)) else None

    def can_tell(kind: Any, path: FieldPath, value: Any) -> bool:
        return bool(evidence(kind, path, value)) or not any(typed_leaves(kind, value, path))

    return held(outputs, ROOT, gold)


def as_written(document: Document, chunk: Chunk, value: Any) -> Any:
    """Return a label with each text in the chunk's own spelling, and a list's single values in the chunk's order."""
    if isinstance(value, dict):
        return {key: as_written(document, chunk, own) for key, own in value.items()}
    if isinstance(value, list):
        items = sorted(value, key=lambda item: document.find_all(item, chunk)[:1])
        return [as_written(document, chunk, item) for item in items]
    if not (isinstance(value, str) and (spans := document.find_all(value, chunk))):
        return value
    # A span ends with its last word, so the stop of "Inc." is not in it.
    words = WORDS.search(" ".join(document.quote(spans[0]).split()))
    return WORDS.sub(lambda _: words[0], value) if words else value


def _paths(kind: Any, path: FieldPath, ruled: Set[str], above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yield each field that is merged by itself and has no rule. A recursive record is entered once."""
    kind = value_type(kind)
    fields = fields_of(kind)
    if path.key in ruled or fields in above:
        return
    if not fields:
        yield path.key, kind
    for name, field in fields.items():
        yield from _paths(field.annotation, path.child(name), ruled, (*above, fields))


def _only(output: str, part: Part) -> Part:
    return replace(part, values={output: part.values.get(output)})


def _score(outputs: Outputs, key: str, merged: Merged, gold: Mapping[str, Any]) -> float:
    """Return one field's F1 score over its single values."""
    given, wanted = (_values(outputs, key, record) for record in (merged.values, gold))
    unsettled = merged.open
    settled = Counter(value for name, value in given.items() if name not in unsettled)
    right = (settled & Counter(wanted.values())).total() + OPEN_SCORE * (len(given) - settled.total())
    return min(1.0, 2 * right / (len(given) + len(wanted))) if given or wanted else 1.0


def _values(outputs: Outputs, key: str, record: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """A list's items may be in any order, and a gold mean may be rounded."""
    found = {}
    for _, path, value in typed_leaves(outputs, dict(record), ROOT):
        if f"{path.key}.".startswith(f"{key}."):
            place = path.key if path.is_in_list else path.name
            found[path.name] = place, f"{value:.2f}" if isinstance(value, float) else normalize(value)
    return found
