"""The built-in tasks, each written as a user would write it."""

from dspy_thoughts.search.tasks import Task
from dspy_thoughts.tasks.code import Code
from dspy_thoughts.tasks.crosswords import Crosswords
from dspy_thoughts.tasks.game24 import Game24, Game24WithFractions
from dspy_thoughts.tasks.intersection import Intersection
from dspy_thoughts.tasks.keywords import Keywords
from dspy_thoughts.tasks.math import Math
from dspy_thoughts.tasks.merge import Merge
from dspy_thoughts.tasks.shop import SqlShop
from dspy_thoughts.tasks.sorting import Sorting
from dspy_thoughts.tasks.sql import Sql
from dspy_thoughts.tasks.writing import Writing

TASKS: dict[str, type[Task]] = {
    "game24": Game24,
    "game24-fractions": Game24WithFractions,
    "crosswords": Crosswords,
    "writing": Writing,
    "math": Math,
    "sorting": Sorting,
    "intersection": Intersection,
    "keywords": Keywords,
    "merge": Merge,
    "sql": SqlShop,
    "code": Code,
}

__all__ = [
    "Code",
    "Crosswords",
    "Game24",
    "Game24WithFractions",
    "Intersection",
    "Keywords",
    "Math",
    "Merge",
    "Sorting",
    "Sql",
    "SqlShop",
    "Writing",
]
