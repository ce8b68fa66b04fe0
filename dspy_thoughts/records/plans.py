"""Find good plans for a price, to seed a study with."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dspy_thoughts.records.replay import Plan, Replay

MAX_SOURCES = 5
# The shares of the price that the first source may cost. The best source for the whole price leaves nothing for others.
FIRST_SHARES = (1, 1 / 4, 1 / 16)


def safe_cost(costs: np.ndarray) -> float:
    """Return the mean cost plus its standard error, since a plan tuned to a price exceeds it half of the time."""
    return float(costs.mean() + costs.std(ddof=1) / math.sqrt(len(costs)))


def within_price(replay: Replay, sources: Sequence[str], price: float) -> Plan | None:
    """Return the plan that stops as late as a mean cost of `price` allows, or None if the first source costs more."""
    sources = tuple(sources)
    doubts = np.concatenate([[0.0], *(replay.doubts(sources[:count]) for count in range(1, len(sources)))])
    limits = [0.0, *np.unique(np.floor(doubts[np.isfinite(doubts)] * 1000 + 1) / 1000).tolist()]
    place = bisect_left(limits, True, key=lambda limit: safe_cost(replay.costs(Plan(sources, limit))) <= price)
    return Plan(sources, limits[place]) if place < len(limits) else None


def seed_plans(replay: Replay, price: float = math.inf, max_sources: int = MAX_SOURCES) -> list[Plan]:
    """Return the plans that greedy forward selection passes through, the best first, if any source is cheap enough."""
    found: dict[Plan, float] = {}
    for share in FIRST_SHARES:
        sources: tuple[str, ...] = ()
        while len(sources) < max_sources:
            unused = Counter(replay.sources) - Counter(sources)
            plans = [within_price(replay, (*sources, own), price if sources else price * share) for own in unused]
            scores = {plan: replay.run(plan).score for plan in plans if plan}
            if not scores:
                break
            best = max(scores, key=scores.__getitem__)
            found[best], sources = scores[best], best.sources
    return sorted(found, key=lambda plan: (-found[plan], len(plan.sources)))
