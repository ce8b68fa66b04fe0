"""An Optuna study of which sources to ask, in what order, and when to stop. No trial calls a model."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile, zip_longest

import optuna

from dspy_thoughts.records.plans import MAX_SOURCES, seed_plans, within_price
from dspy_thoughts.records.replay import Plan, Replay

# Greedy selection seeds the study at prices that rise by this factor.
SEED_FACTOR = 4
# One plan is kept for each of these prices in every power of ten, so that a round price has its own.
PRICE_STEPS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)
NO_SOURCE = ""


def best_plans(replay: Replay, trials: int, seed: int) -> list[Plan]:
    """Return the plans on the front of score and cost, cheapest first, with at most one for each price step."""
    sources = list(dict.fromkeys(replay.sources))
    costs = [replay.alone(source).cost for source in sources]
    lowest, highest = min(filter(None, costs), default=1.0), MAX_SOURCES * max(*costs, 1e-12) * 2
    tried: dict[tuple[str, ...], None] = {}

    def objective(trial: optuna.Trial) -> tuple[float, float]:
        chosen = [trial.suggest_categorical(f"models.{n}", sources + [NO_SOURCE] * bool(n)) for n in range(MAX_SOURCES)]
        order = tuple(takewhile(bool, chosen))
        price = trial.suggest_float("price", lowest, max(highest, lowest), log=True)
        if Counter(order) - Counter(replay.sources) or not (plan := within_price(replay, order, price)):
            raise optuna.TrialPruned
        tried[order] = None
        found = replay.run(plan)
        return found.score, found.cost

    study = optuna.create_study(directions=["maximize", "minimize"], sampler=optuna.samplers.TPESampler(seed=seed))
    price, seeds = max(highest, lowest), 0
    while price >= lowest:
        greedy = seed_plans(replay, price)
        tried |= dict.fromkeys(plan.sources for plan in greedy)
        for plan in greedy[:1]:
            slots = dict(zip_longest((f"models.{n}" for n in range(MAX_SOURCES)), plan.sources, fillvalue=NO_SOURCE))
            study.enqueue_trial(slots | {"price": price})
            seeds += 1
        price /= SEED_FACTOR
    study.optimize(objective, n_trials=seeds + trials)
    return _front(replay, list(tried), _price_steps(lowest, highest))


def _front(replay: Replay, orders: Sequence[tuple[str, ...]], prices: Sequence[float]) -> list[Plan]:
    """Return the best plan at each price where it beats all cheaper ones. Any order can stop sooner at no cost."""
    front: list[Plan] = []
    best = -math.inf
    for price in prices:
        plans = filter(None, (within_price(replay, order, price) for order in orders))
        scores = {plan: replay.run(plan).score for plan in plans}
        if scores and scores[plan := max(scores, key=lambda own: (scores[own], -len(own.sources)))] > best:
            front.append(plan)
            best = scores[plan]
    return front


def _price_steps(lowest: float, highest: float) -> list[float]:
    powers = range(math.floor(math.log10(lowest)), math.ceil(math.log10(max(highest, lowest))) + 1)
    return [step * 10.0**power for power in powers for step in PRICE_STEPS]
