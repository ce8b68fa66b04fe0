"""The built-in tasks, each written as a user would write it."""

from dspy_thoughts.search.tasks import Task
from dspy_thoughts.tasks.game24 import Game24, Game24WithFractions
from dspy_thoughts.tasks.keywords import Keywords
from dspy_thoughts.tasks.sorting import Sorting

TASKS: dict[str, type[Task]] = {
    "game24": Game24,
    "game24-fractions": Game24WithFractions,
    "keywords": Keywords,
    "sorting": Sorting,
}

__all__ = ["Game24", "Game24WithFractions", "Keywords", "Sorting"]
