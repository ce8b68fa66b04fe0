"""The learnt merge's weights: a logistic model of whether a value is right, given who agrees with it."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import expit

from dspy_thoughts.records.table import Table

# How many features an option has by itself, and for each source.
OWN_FEATURES, SOURCE_FEATURES = 3, 4


def features(table: Table, options: np.ndarray, columns: dict[int, str], sources: Sequence[str]) -> np.ndarray:
    """Return a row for each option. A source that abstains adds nothing, and the samples of one add up.

    Each source's features come once more as a sum over all sources, which is all that an unknown source has.
    """
    asked, slots = np.array(list(columns)), table.slot[options]
    said = table.option[np.ix_(slots, asked)]
    is_empty = table.is_empty[options, None]
    votes = np.where(said >= 0, 2.0 * table.equal[np.ix_(options, asked)] - 1, 0)
    near = table.near[np.ix_(options, asked)]
    left_empty = (said == table.empty[slots, None]) & ~is_empty
    membership = np.array(
        [[True, *(own == source for source in sorted(set(sources)))] for own in columns.values()], float
    )
    respelled = ((votes > 0) & (said != options[:, None])).sum(axis=1, keepdims=True)
    by_source = [own @ membership for own in (votes * ~is_empty, votes * is_empty, near, left_empty)]
    return np.hstack([np.ones_like(is_empty), is_empty, respelled, *by_source])


class Prefix(BaseModel):
    """The weights for the first few sources."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    shared: tuple[float, ...]
    """For a field with no weights of its own."""
    by_key: dict[str, tuple[float, ...]]
    slope: float = 1.0
    intercept: float = 0.0
    """With the slope, it calibrates the log-odds. Both are fitted out of fold."""

    def log_odds(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Return each option's log-odds before calibration, given its features."""
        by_key = np.reshape([self.by_key.get(key, self.shared) for key in table.keys], (-1, len(self.shared)))
        return (rows * by_key[table.key[table.slot]]).sum(axis=1)

    def confidence(self, log_odds: np.ndarray) -> np.ndarray:
        return expit(self.slope * log_odds + self.intercept)


class FieldRules(BaseModel):
    """What the gold records and the metric show about the fields, whoever answers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    optional: dict[str, Literal[""] | None] = {}
    """The keys that may be left empty though every source fills them, and how."""
    unscored: tuple[str, ...] = ()
    """The keys that have no gold value, or that the metric ignores. A vote decides them, and they add no doubt."""
    unmatched: tuple[str, ...] = ()
    """The keys in which sources almost never give the gold value, as in free text. A vote decides them too."""
    empty_credit: float = Field(default=0.0, ge=0, le=0.5)
    """How much less an empty field loses than a wrong one: half under F1, and nothing under accuracy."""

    @property
    def voted(self) -> tuple[str, ...]:
        return self.unscored + self.unmatched

    def choose(self, table: Table, columns: list[int], offered: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Return the option that is expected to score best in each slot."""
        chance = expit(log_odds)
        merit = np.where(table.is_empty, chance + self.empty_credit * (1 - 2 * chance), chance)
        return table.best(offered, np.where(table.of_keys(self.voted)[table.slot], table.shares(columns), merit))


class Weights(BaseModel):
    """Whom to trust for which field, after each source of an ordered list has been asked."""

    model_config = ConfigDict(frozen=True)

    sources: tuple[str, ...] = Field(min_length=1)
    """A name is repeated for each of its samples."""
    prefixes: tuple[Prefix, ...] = Field(repr=False)
    rules: FieldRules = Field(repr=False)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if len(self.prefixes) != len(self.sources):
            raise ValueError(f"There are {len(self.sources)} sources, but weights for {len(self.prefixes)}.")
        for count, prefix in enumerate(self.prefixes, 1):
            size = OWN_FEATURES + SOURCE_FEATURES * (1 + len(set(self.sources[:count])))
            if any(len(own) != size for own in (prefix.shared, *prefix.by_key.values())):
                raise ValueError(f"Each field needs {size} weights for the first {count} sources.")
        return self

    def prefix_length(self, answered: Sequence[str]) -> int:
        """Return the length of the shortest prefix that has as many sources as answered, and all the known ones."""
        known = [self.sources.index(source) + 1 for source in answered if source in self.sources]
        return min(max([len(answered), *known]), len(self.sources))
