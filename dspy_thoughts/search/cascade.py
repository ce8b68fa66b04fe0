"""Which of a cheap evaluator's values are worth a strong evaluator's call."""

from collections.abc import Sequence

from dspy_thoughts.search.choice import Choice
from dspy_thoughts.search.settings import Settings


def unsure(values: Sequence[float | None], settings: Settings, choice: Choice | None) -> list[int]:
    """The positions of those within the band around one half, those next to the beam's cut, and those with none."""
    found = {n for n, value in enumerate(values) if value is None or abs(value - 0.5) < settings.band / 2}
    if choice and len(every := [*values, *choice.scored]) > choice.keep:
        ranked = sorted(range(len(every)), key=lambda n: -(every[n] or 0))
        found.update(ranked[max(0, choice.keep - settings.near_cut) : choice.keep + settings.near_cut])
    return sorted(n for n in found if n < len(values))
