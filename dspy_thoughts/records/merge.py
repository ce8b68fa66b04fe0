"""Merge candidates for a record, field by field."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from dspy_thoughts.records.fields import ROOT, Record, RecordType
from dspy_thoughts.records.layout import MISSING, Layout
from dspy_thoughts.records.table import Table
from dspy_thoughts.records.values import Same, normalize, same_value
from dspy_thoughts.records.weights import Weights, features

Check = Callable[[Record], bool]
"""Tells whether a typed record is acceptable."""


class Candidate(NamedTuple):
    source: str
    """The model's name. Several samples of one model share it."""
    record: Record | None
    """None if the source failed, which is no vote for empty fields."""
    cost: float = 0.0


class Vote(NamedTuple):
    source: str
    value: Any


class MergedField(NamedTuple):
    path: str
    key: str
    value: Any
    confidence: float
    """The chance that it is right or, with no weights, its share of the votes. A list is right if it lacks no item."""
    votes: tuple[Vote, ...]


class Merge(NamedTuple):
    record: Record
    plain: dict[str, Any]
    """The record's plain form, to which the paths refer."""
    fields: dict[str, MergedField]
    """By path."""
    doubt: float
    """How many fields are expected to be wrong."""
    best: int
    """The index of the best whole candidate."""
    rejection: str | None
    """Why the merged record was not acceptable, if so. The record and its fields are then the best candidate's."""


def merge(
    candidates: Sequence[Candidate],
    record_type: RecordType,
    weights: Weights | None = None,
    *,
    same: Same = same_value,
    check: Check | None = None,
) -> Merge:
    """Choose each field's value by the weights or, without them, by a vote.

    >>> triples = [(9, 2, 3), (1, 9, 3), (1, 2, 9)]
    >>> candidates = [Candidate("model", dict(zip("abc", triple))) for triple in triples]
    >>> merge(candidates, RecordType({"a": int, "b": int, "c": int})).record
    {'a': 1, 'b': 2, 'c': 3}
    """
    records = {column: own.record for column, own in enumerate(candidates) if own.record is not None}
    if not records:
        raise ValueError("There is nothing to merge: no source gave a record.")
    sources = {column: candidates[column].source for column in records}
    plain = {column: record_type.outputs(record) for column, record in records.items()}
    layout = Layout(plain, known=weights.prefixes[0].by_key if weights else ())
    table = Table([layout], len(candidates), same, weights.rules.optional if weights else {})
    chosen, confidence, merits = _weigh(table, sources, weights) if weights else _vote(table, list(records))

    ranked = sorted(records, key=lambda column: -merits[column])
    best = next((column for column in ranked if not check or check(records[column])), ranked[0])
    is_voted = table.of_keys(weights.rules.voted if weights else table.keys)
    chosen = _keep_unmatched(table, chosen, ranked, is_voted)
    try:
        record, rejection, order = build(layout, table.values_of(chosen), record_type, list(records), check), None, None
    except ValueError as error:
        record, rejection, order, chosen = records[best], str(error), best, table.option[:, best]

    values, fields = table.values_of(chosen), {}
    for path, value, said, slots in layout.root.locate(values, order, ROOT):
        votes = tuple(Vote(source, _shown(said.get(column))) for column, source in sources.items())
        chance = math.prod(confidence[chosen[slots]].tolist())
        fields[path.name] = MergedField(path.name, path.key, _shown(value), chance, votes)
    counted = ~table.of_keys(weights.rules.voted if weights else ())
    (doubt,) = table.doubts(chosen, confidence, counted).tolist()
    return Merge(record, layout.root.assemble(values, order), fields, doubt, best, rejection)


def _vote(table: Table, columns: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the choices, each option's confidence, and each column's merit. Ties go to the most central column."""
    support = (table.equal + table.near).sum(axis=1) - 1
    centrality = support @ table.gave
    rank = np.argsort(np.argsort(-centrality, kind="stable"))
    backer = np.where(table.equal, -rank, -len(rank)).max(axis=1)
    shares = table.shares(columns)
    offered = table.offered(columns, table.of_keys(()))
    return table.best(offered, shares, backer, table.gave.sum(axis=1)), shares, centrality


def _weigh(table: Table, sources: dict[int, str], weights: Weights) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the same as `_vote`. A column's merit is the number of its choices that are expected to be right."""
    columns, rules = list(sources), weights.rules
    count = weights.prefix_length(list(sources.values()))
    prefix = weights.prefixes[count - 1]
    log_odds = prefix.log_odds(table, features(table, np.arange(len(table.values)), sources, weights.sources[:count]))
    chosen = rules.choose(table, columns, table.offered(columns, table.of_keys(rules.optional)), log_odds)
    confidence = np.where(table.of_keys(rules.unscored)[table.slot], table.shares(columns), prefix.confidence(log_odds))
    return chosen, confidence, confidence @ table.gave


def _keep_unmatched(table: Table, chosen: np.ndarray, ranked: list[int], is_voted: np.ndarray) -> np.ndarray:
    """Take the best candidate's list or dict where the vote leaves less than half of the usual number of items.

    Items in free text seldom match, so each would be outvoted by the candidates that word it differently.
    """
    chosen, values = chosen.copy(), table.values_of(chosen)
    for node, slots in table.layouts[0].containers:
        sizes = {column: _size(value) for column, value in node.said.items()}
        usual = median_low(sizes.values())
        if is_voted[slots].all() and 2 * _size(node.assemble(values)) < usual:
            own = table.option[slots, next(column for column in ranked if sizes.get(column, 0) >= usual)]
            chosen[slots] = np.where(own >= 0, own, chosen[slots])
            values[slots.start : slots.stop] = table.values_of(chosen[slots])
    return chosen


def _size(value: Any) -> int:
    return len(value) if isinstance(value, dict | list) else 0


def build(
    layout: Layout, chosen: list[Any], record_type: RecordType, columns: list[int], check: Check | None
) -> Record:
    """Return the typed record with the chosen values, or raise ValueError if it is not acceptable."""
    plain = layout.root.assemble(chosen)
    _check_parallel_lists(plain, [layout.root.said[column] for column in columns])
    record = record_type.build(plain)
    if check and not check(record):
        raise ValueError("The merged record failed the check.")
    return record


def _check_parallel_lists(merged: Any, candidates: list[Any]) -> None:
    """Lists of values that are equally long in every candidate, as names and amounts are, must stay in step."""
    candidates = [own for own in candidates if isinstance(own, dict)]
    if not isinstance(merged, dict) or not candidates:
        return
    for name, value in merged.items():
        if isinstance(value, dict):
            _check_parallel_lists(value, [own.get(name) for own in candidates])
    lists = [name for name in merged if all(_is_list_of_values(own.get(name)) for own in (merged, *candidates))]
    for a, b in combinations(lists, 2):
        if all(len(own[a]) == len(own[b]) > 1 for own in candidates):
            given = {normalize(pair) for own in candidates for pair in zip(own[a], own[b], strict=True)}
            pairs = {normalize(pair) for pair in zip(merged[a], merged[b], strict=False)}
            if len(merged[a]) != len(merged[b]) or not pairs <= given:
                raise ValueError(f"Merging would put the lists {a} and {b} out of step.")


def _is_list_of_values(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict) for item in value)


def _shown(value: Any) -> Any:
    return None if value is MISSING else value
