"""How many requests it takes to give a thought `branching` children."""

from math import ceil

from dspy_thoughts.search.settings import TreeSettings
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.tasks import TreeTask

# A longer list repeats itself, so more children come from further samples.
MAX_ALTERNATIVES = 8


def steps_per_ask(settings: TreeSettings) -> int:
    """Return how many steps one request asks for."""
    if settings.generation == "sample":
        return 1
    needed = ceil(settings.branching / settings.max_asks)
    return max(needed, min(settings.branching, MAX_ALTERNATIVES))


def first_asks(settings: TreeSettings) -> int:
    """Return how many requests an expansion begins with."""
    return settings.branching if settings.generation == "sample" else 1


def max_asks(settings: TreeSettings, task: TreeTask) -> int:
    """Return the most requests that an expansion makes.

    A free-form step is never illegal, and one that is sampled twice is one that the model is sure of.
    """
    if settings.generation == "sample" and isinstance(task, StepByStep):
        return settings.branching
    return max(first_asks(settings), settings.max_asks)


def further_asks(settings: TreeSettings, task: TreeTask, asked: int, found: int) -> int:
    """Return how many more requests to make at once, after `asked` gave `found` distinct legal steps."""
    wanted = ceil((settings.branching - found) / steps_per_ask(settings))
    return max(0, min(wanted, max_asks(settings, task) - asked))
