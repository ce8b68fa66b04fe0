"""Learn the weights from recorded candidates, and score plans on them without asking a model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dspy_thoughts.records import logistic
from dspy_thoughts.records.f1 import field_f1
from dspy_thoughts.records.fields import Record, RecordType
from dspy_thoughts.records.labels import Labels, Problem
from dspy_thoughts.records.merge import build
from dspy_thoughts.records.values import Same, same_value
from dspy_thoughts.records.weights import Prefix, Weights, features

FOLDS = 5


class Plan(NamedTuple):
    sources: tuple[str, ...]
    """In the order of asking. A name is repeated for each of its samples."""
    max_doubt: float = 0.0
    """The next source is asked unless `Merge.doubt` is below this, so 0 asks them all."""


class Replayed(NamedTuple):
    """A plan's result on each problem, by weights that were fitted on other problems."""

    scores: np.ndarray
    costs: np.ndarray
    asked: np.ndarray
    """How many sources."""

    @property
    def score(self) -> float:
        return float(self.scores.mean())

    @property
    def cost(self) -> float:
        return float(self.costs.mean())


class _Fitted(NamedTuple):
    """The weights for some sources, and each problem's score and doubt."""

    prefixes: list[Prefix]
    """Those fitted without each fold, and then on all the problems."""
    scores: np.ndarray
    """Out of fold."""
    doubts: np.ndarray
    """By the weights fitted on all the problems, so that a plan stops where the tuned program will.

    Each fold's weights give alike problems another doubt, and a limit between those would buy half of what is all or
    nothing.
    """


class Replay:
    """Labelled problems with every source's candidates. Fits and metric calls are cached across plans."""

    def __init__(self, problems: Sequence[Problem], record_type: RecordType, same: Same = same_value) -> None:
        if len(problems) < FOLDS:
            raise ValueError(f"Learning to merge takes at least {FOLDS} labelled problems, not {len(problems)}.")
        self._problems, self._type, self._same = problems, record_type, same
        samples = [
            dict(zip(_numbered(own.source for own in p.candidates), p.candidates, strict=True)) for p in problems
        ]
        self._columns = {sample: n for n, sample in enumerate(dict.fromkeys(own for row in samples for own in row))}
        self._costs = np.array([[row[own].cost if own in row else 0.0 for own in self._columns] for row in samples])
        self._records: list[dict[int, Record]] = [
            {self._columns[sample]: own.record for sample, own in row.items() if own.record is not None}
            for row in samples
        ]
        self._labels = Labels(problems, self._records, record_type, same, len(self._columns))
        self._golds = [record_type.read(problem.gold) for problem in problems]
        self.folds = np.random.default_rng(0).permutation(len(problems)) % FOLDS
        self._fits: dict[tuple[str, ...], _Fitted] = {}
        self._scores: dict[tuple[int, bytes | int], float | None] = {}

    @property
    def sources(self) -> tuple[str, ...]:
        """Every source, once for each of its samples."""
        return tuple(source for source, _ in self._columns)

    def weights(self, sources: Sequence[str], without_fold: int = FOLDS) -> Weights:
        """Return the weights for these sources in this order, fitted on all the problems unless a fold is named."""
        prefixes = tuple(fitted.prefixes[without_fold] for fitted in self._fit_prefixes(sources))
        return Weights(sources=tuple(sources), prefixes=prefixes, rules=self._labels.rules)

    def run(self, plan: Plan) -> Replayed:
        costs, asked = self._spend(plan)
        scores = np.array([fitted.scores for fitted in self._fit_prefixes(plan.sources)])
        return Replayed(scores[asked - 1, np.arange(len(asked))], costs, asked)

    def alone(self, source: str) -> Replayed:
        """Return the result of one source's own records, with nothing learnt."""
        (column,) = self._columns_of([source])
        scores = [self._score_whole(row, column) for row in range(len(self._problems))]
        return Replayed(np.array(scores), self._costs[:, column], np.ones(len(scores), int))

    def costs(self, plan: Plan) -> np.ndarray:
        """Return what a plan spends on each problem, which takes no fit for its last source."""
        return self._spend(plan)[0]

    def doubts(self, sources: Sequence[str]) -> np.ndarray:
        """Return each problem's doubt once these sources have answered, which is infinite if they all failed."""
        return self._fit(sources).doubts

    def _spend(self, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
        goes_on = [self.doubts(plan.sources[:count]) >= plan.max_doubt for count in range(1, len(plan.sources))]
        is_asked = np.cumprod([np.ones(len(self._problems), bool), *goes_on], axis=0).T
        return (self._costs[:, self._columns_of(plan.sources)] * is_asked).sum(axis=1), is_asked.sum(axis=1)

    def _columns_of(self, sources: Sequence[str]) -> list[int]:
        if not sources or Counter(sources) - Counter(self.sources):
            raise ValueError(f"A plan takes one or more of the recorded sources {self.sources}, not {tuple(sources)}.")
        return [self._columns[sample] for sample in _numbered(sources)]

    def _fit_prefixes(self, sources: Sequence[str]) -> list[_Fitted]:
        return [self._fit(sources[:count]) for count in range(1, len(sources) + 1)]

    def _fit(self, sources: Sequence[str]) -> _Fitted:
        """The order of the sources does not matter to a fit."""
        if (key := tuple(sorted(sources))) not in self._fits:
            self._fits[key] = self._cross_validate(key)
        return self._fits[key]

    def _cross_validate(self, sources: tuple[str, ...]) -> _Fitted:
        table, rules, keys = self._labels.table, self._labels.rules, self._labels.keys
        columns = self._columns_of(sources)
        offered = table.offered(columns, table.of_keys(rules.optional))
        rows = features(table, offered, dict(zip(columns, sources, strict=True)), sources)
        is_scored = ~table.of_keys(rules.unscored)
        right = np.where(is_scored[table.slot], self._labels.right(columns), np.nan)

        slots, labels = table.slot[offered], right[offered]
        numbers = {key: number for number, key in enumerate(keys)}
        groups = np.array([numbers.get(key, len(keys)) for key in table.keys], int)[table.key[slots]]
        folds = self.folds[table.problem[slots]]
        # The extra fold holds nothing out.
        trains = folds != np.arange(FOLDS + 1)[:, None]
        members = [(groups == group) & ~np.isnan(labels) for group in range(len(keys) + 1)]
        weights = logistic.fit([(rows[own], labels[own], trains[:, own]) for own in members])

        log_odds = np.zeros(len(table.values))
        log_odds[offered] = (rows * weights[groups, folds]).sum(axis=1)
        chosen = rules.choose(table, columns, offered, log_odds)
        judged = chosen[(chosen >= 0) & ~np.isnan(right[chosen])]
        slope, intercept = logistic.calibrate(log_odds[judged], right[judged])
        prefixes = [
            Prefix(shared=shared, by_key=dict(zip(keys, own, strict=True)), slope=slope, intercept=intercept)
            for *own, shared in weights.swapaxes(0, 1).round(4).tolist()
        ]
        confidence = prefixes[-1].confidence(log_odds)
        answered = [[column for column in columns if column in records] for records in self._records]
        scores = [self._score(row, own, chosen, confidence) for row, own in enumerate(answered)]

        log_odds[offered] = (rows * weights[groups, FOLDS]).sum(axis=1)
        chosen = rules.choose(table, columns, offered, log_odds)
        doubts = table.doubts(chosen, prefixes[-1].confidence(log_odds), ~table.of_keys(rules.voted))
        return _Fitted(prefixes, np.array(scores), np.where([bool(own) for own in answered], doubts, np.inf))

    def _score(self, row: int, columns: list[int], chosen: np.ndarray, confidence: np.ndarray) -> float:
        """Score the merged record or, as `merge` does where that is rejected, the best whole one."""
        if not columns:
            return 0.0
        table = self._labels.table
        slots = slice(*table.starts[row : row + 2])
        if (key := (row, chosen[slots].tobytes())) not in self._scores:
            try:
                record = build(table.layouts[row], table.values_of(chosen[slots]), self._type, columns, None)
            except ValueError:
                record = None
            self._scores[key] = None if record is None else self._metric(row, record)
        if (score := self._scores[key]) is not None:
            return score
        given = table.option[slots, columns]
        return self._score_whole(row, columns[np.where(given >= 0, confidence[given], 0).sum(axis=0).argmax()])

    def _score_whole(self, row: int, column: int) -> float:
        if (row, column) not in self._scores and column in self._records[row]:
            self._scores[row, column] = self._metric(row, self._records[row][column])
        return self._scores.get((row, column)) or 0.0

    def _metric(self, row: int, record: Record) -> float:
        metric = self._problems[row].metric
        return float(metric(record)) if metric else field_f1(self._golds[row], record, self._same)


def _numbered(sources: Iterable[str]) -> list[tuple[str, int]]:
    names = list(sources)
    return [(name, names[:place].count(name)) for place, name in enumerate(names)]
