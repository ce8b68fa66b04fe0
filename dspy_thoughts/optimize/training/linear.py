"""Fit a probe, or a model of signals, to rank right above wrong within a problem."""

from collections.abc import Sequence
from itertools import product
from random import Random
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from dspy_thoughts.data.states import LabelledState, group_by
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.by_rollouts.chains import ANSWERS
from dspy_thoughts.optimize.labels.collect import PATIENCE, PROBLEMS_AT_ONCE, overruled
from dspy_thoughts.optimize.labels.sampling import hold_out
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.optimize.prompts.compiler import RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.scoring.cascade import CheapEvaluator
from dspy_thoughts.scoring.evidence import Features
from dspy_thoughts.scoring.linear import LinearEvaluator, Method
from dspy_thoughts.scoring.values import model_of

# A probe has thousands of features for a few hundred problems, so it needs a strong penalty.
INVERSE_PENALTY = {"probe": 3e-4, "signals": 1.0}
MAX_PAIRS_A_GROUP = 32
MIN_GROUPS = 4
VALIDATION_SHARE = 0.3


class Fitted(NamedTuple):
    cheap_evaluator: CheapEvaluator | None
    train: list[LabelledState]
    val: list[LabelledState]


def can_probe(search: SearchModule) -> bool:
    lm = model_of(search.generator, search.default_lm())
    return bool(lm and is_local(lm)) and len({own.model for own in search.models}) < 2


def train_linear(method: Method, problems: int, target: SearchPath, compiler: RoleCompiler) -> Fitted:
    search = target.search
    blank = LinearEvaluator(method=method, logprobs=method == "signals" and _gives_logprobs(search))
    features: dict[int, Features] = {}
    val = _observe(blank, target, compiler, "val", problems, features)
    train = _observe(blank, target, compiler, "train", problems, features)
    if len({state.wins for state in val}) < 2:
        train, val = hold_out(train, val)
    if not (linear := fit(blank, train, [features[id(state)] for state in train], compiler.recipe.seed)):
        return Fitted(None, train, val)
    linear = linear.model_copy(update={"fitted_on": linear.fingerprint(search, search.default_lm())})
    valued = [(state, linear.value_of(features[id(state)])) for state in val]
    return Fitted(CheapEvaluator(linear=linear, calibration=calibrate(valued, linear.checksum[:16])), train, val)


def fit(
    blank: LinearEvaluator, states: Sequence[LabelledState], features: Sequence[Features], seed: int
) -> LinearEvaluator | None:
    """Fit a logistic regression on winner-minus-loser differences, in which a problem's difficulty cancels."""
    places, rng = {id(state): n for n, state in enumerate(states)}, Random(seed)
    contests = []
    for group in group_by(states, lambda state: state.group).values():
        winners, losers = ([places[id(state)] for state in group if state.wins == side] for side in (True, False))
        if pairs := list(product(winners, losers)):
            contests.append(rng.sample(pairs, min(len(pairs), MAX_PAIRS_A_GROUP)))
    if len(contests) < MIN_GROUPS:
        return None
    scaler = StandardScaler()
    rows = scaler.fit_transform(np.array(features, float))
    gaps = np.array([rows[winner] - rows[loser] for pairs in contests for winner, loser in pairs])
    model = LogisticRegression(C=INVERSE_PENALTY[blank.method], fit_intercept=False, max_iter=1000)
    model.fit(np.concatenate([gaps, -gaps]), np.repeat([1, 0], len(gaps)))
    weights = tuple(float(f"{weight:.5g}") for weight in model.coef_[0] / scaler.scale_)
    return LinearEvaluator(
        method=blank.method, logprobs=blank.logprobs, weights=weights, bias=-float(np.dot(weights, scaler.mean_))
    )


def _observe(
    blank: LinearEvaluator,
    target: SearchPath,
    compiler: RoleCompiler,
    split: str,
    problems: int,
    features: dict[int, Features],
) -> list[LabelledState]:
    """Label a split's states and add their features, by `id`. A few problems go at a time, while they are cached."""
    search, labeller, budget = target.search, compiler.labeller, compiler.budget
    watched = search.replace(band=0, near_cut=0)
    watched.tuning.cheap_evaluator = CheapEvaluator(linear=blank)
    examples, given = getattr(compiler.data, split)[:problems], compiler.given_for(target, "evaluator")[split]
    stage = f"Labelling {'validation' if split == 'val' else split} states for the {blank.method}"
    step = 2 if budget.is_capped else PROBLEMS_AT_ONCE
    found: list[LabelledState] = []
    with budget.share(stage, VALIDATION_SHARE if split == "val" else 1):
        for start in range(0, len(examples), step):
            labeller.scorer.progress(stage, start, len(examples))
            labels = labeller.label(target.holding(watched), "evaluator", examples[start : start + step])
            states = [state for state in overruled(labels.states, given) if _is_usable(state, search)]
            with client_for(search).open() as client:
                seen = blank.observe(client, search, [own.inputs for own in states], [own.thought for own in states])
            features.update({id(state): own.features for state, own in zip(states, seen, strict=True)})
            found += states
            if not found and start + step >= PATIENCE:
                break
    return found


def _is_usable(state: LabelledState, search: SearchModule) -> bool:
    """Whole chains are weighed by their answers, so their steps would only add cost."""
    is_weighed = search.labelling != "chains" or state.group.endswith(f"/{ANSWERS}")
    return bool(state.thought and state.thought.evidence and is_weighed)


def _gives_logprobs(search: SearchModule) -> bool:
    """Return whether the generator's servers are known to give log-probabilities."""
    models = search.models or [model_of(search.generator, search.default_lm())]
    is_stated = search.settings.scoring == "logprob" and not search.evaluator.get_lm()
    return all(lm and (is_local(lm) or is_stated or provider_of(lm).gives_logprobs) for lm in models)
