"""Put an axis to Optuna: evenly spaced numbers as a range, whose order it can learn from, and all else as choices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna

UNSET = "{}.unset"
MIN_VALUES = 3


def suggest(trial: optuna.Trial, name: str, values: Sequence[Any]) -> Any:
    if not (numbers := _range_in(values)):
        return trial.suggest_categorical(name, values)
    if None in values and trial.suggest_categorical(UNSET.format(name), [False, True]):
        return None
    if all(type(number) is int for number in numbers):
        return trial.suggest_int(name, numbers[0], numbers[-1], step=numbers[1] - numbers[0])
    drawn = trial.suggest_float(name, numbers[0], numbers[-1], step=round(numbers[1] - numbers[0], 9))
    return min(numbers, key=lambda number: abs(number - drawn))


def as_params(point: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a point to the parameters for which `suggest` gives it."""
    return {**point, **{UNSET.format(name): value is None for name, value in point.items()}}


def _range_in(values: Sequence[Any]) -> list[Any]:
    numbers = [value for value in values if value is not None]
    if len(numbers) < MIN_VALUES or any(type(number) not in (int, float) for number in numbers):
        return []
    return sorted(numbers) if np.ptp(np.diff(sorted(numbers))) < 1e-9 else []
