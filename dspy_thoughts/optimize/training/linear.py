"""Fit a probe, or a model of signals, to tell right candidates from wrong ones."""

from collections.abc import Sequence
from itertools import product
from random import Random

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
from dspy_thoughts.optimize.labels.sampling import has_both_labels, hold_out
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.optimize.prompts.compiler import RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training.trainer import EvaluatorTrainer, distinct, with_cheap_evaluator
from dspy_thoughts.optimize.training_report import Trained
from dspy_thoughts.roles.evaluators.base import ScoringContext
from dspy_thoughts.roles.evaluators.probe import ProbeEvaluator
from dspy_thoughts.runtime.asks import model_of
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import Calibration
from dspy_thoughts.scoring.evidence import Features

# A probe has thousands of features for a few hundred problems, so it needs a strong penalty.
INVERSE_PENALTY = {"probe": 3e-4, "signals": 1.0}
VALUE_INVERSE_PENALTY = {"probe": 3e-3, "signals": 0.1}
# The few features of a value's support are scaled up by this, so that the penalty on the many does not drown them.
SUPPORT_EMPHASIS = {"probe": 5.0, "signals": 1.0}
MAX_PAIRS_A_GROUP = 32
MIN_GROUPS = 4
VALIDATION_SHARE = 0.3


def can_probe(search: SearchModule) -> bool:
    lm = model_of(search.generator, search.default_lm())
    return bool(lm and is_local(lm)) and len({own.model for own in search.models}) < 2


def train_probe(trainer: EvaluatorTrainer, target: SearchPath, compiler: RoleCompiler) -> Trained:
    search = target.search
    probe = ProbeEvaluator(method=trainer.method, logprobs=trainer.method == "signals" and _gives_logprobs(search))
    features: dict[int, Features] = {}
    val = _observe(probe, target, compiler, "val", trainer.problems, features)
    train = _observe(probe, target, compiler, "train", trainer.problems, features)
    if not has_both_labels(val):
        train, val = hold_out(train, val)
    if not fit(probe, train, [features[id(state)] for state in train], compiler.recipe.seed):
        return Trained(None, distinct(train), val)
    probe.fitted_on = probe.source_fingerprint(_context(client_for(search), search))
    if probe.paths:  # A fit to single labels gives probabilities already, from more states than the validation has.
        probe.calibration = Calibration(fingerprint=probe.fingerprint(), overall=(1, 0))
    else:
        valued = [(state, probe.value_of(features[id(state)], state.thought.evidence)) for state in val]
        probe.calibration = calibrate(valued, probe.fingerprint())
    return Trained(probe, distinct(train), val)


def fit(probe: ProbeEvaluator, states: Sequence[LabelledState], observed: Sequence[Features], seed: int) -> bool:
    """Fit the probe's weights, and return whether there were enough groups of rivals."""
    if len(contests := _contests(states, Random(seed))) < MIN_GROUPS:
        return False
    evidence = [state.thought.evidence for state in states]
    probe.configure(paths=tuple(sorted({own.support.field for own in evidence if own.support})))
    scaler = StandardScaler()
    rows = scaler.fit_transform(np.array(list(map(probe.with_support, observed, evidence)), float))
    if probe.paths:
        scaled, bias = _fit_labels(rows, states, len(observed[0]), probe.method)
    else:
        scaled, bias = _fit_pairs(rows, contests, probe.method), 0.0
    weights = tuple(float(f"{weight:.5g}") for weight in scaled / scaler.scale_)
    probe.configure(weights=weights, bias=float(bias - np.dot(weights, scaler.mean_)))
    return True


def _fit_labels(
    rows: np.ndarray, states: Sequence[LabelledState], support_start: int, method: str
) -> tuple[np.ndarray, float]:
    """A field may have no right value at all, so each is learnt by itself, and not against its rivals."""
    emphasis = np.ones(rows.shape[1])
    emphasis[support_start:] = SUPPORT_EMPHASIS[method]
    model = LogisticRegression(C=VALUE_INVERSE_PENALTY[method], max_iter=1000)
    model.fit(rows * emphasis, [state.wins for state in states])
    return model.coef_[0] * emphasis, model.intercept_[0]


def _fit_pairs(rows: np.ndarray, contests: Sequence[Sequence[tuple[int, int]]], method: str) -> np.ndarray:
    """In winner-minus-loser differences, a problem's difficulty cancels."""
    gaps = np.array([rows[winner] - rows[loser] for pairs in contests for winner, loser in pairs])
    model = LogisticRegression(C=INVERSE_PENALTY[method], fit_intercept=False, max_iter=1000)
    model.fit(np.concatenate([gaps, -gaps]), np.repeat([1, 0], len(gaps)))
    return model.coef_[0]


def _contests(states: Sequence[LabelledState], rng: Random) -> list[list[tuple[int, int]]]:
    """Return, for each group that has both, the places of pairs of a winner and a loser."""
    places, contests = {id(state): n for n, state in enumerate(states)}, []
    for group in group_by(states, lambda state: state.group).values():
        winners, losers = ([places[id(state)] for state in group if state.wins == side] for side in (True, False))
        if pairs := list(product(winners, losers)):
            contests.append(rng.sample(pairs, min(len(pairs), MAX_PAIRS_A_GROUP)))
    return contests


def _observe(
    probe: ProbeEvaluator,
    target: SearchPath,
    compiler: RoleCompiler,
    split: str,
    problems: int,
    features: dict[int, Features],
) -> list[LabelledState]:
    """Label a split's states and add their features, by `id`. Batches are small so that their tokens stay cached."""
    search, labeller, budget = target.search, compiler.labeller, compiler.budget
    watched = with_cheap_evaluator(search.replace(band=0, near_cut=0), probe)
    examples, given = getattr(compiler.data, split)[:problems], compiler.given_for(target, "evaluator")[split]
    stage = f"Labelling {'validation' if split == 'val' else split} states for the {probe.method}"
    step = 2 if budget.is_capped else PROBLEMS_AT_ONCE
    found: list[LabelledState] = []
    with budget.share(stage, VALIDATION_SHARE if split == "val" else 1):
        for start in range(0, len(examples), step):
            labeller.scorer.progress(stage, start, len(examples))
            labels = labeller.label(target.holding(watched), "evaluator", examples[start : start + step])
            states = [state for state in overruled(labels.states, given) if _is_usable(state, search)]
            with client_for(search).open() as client:
                seen = probe.observe(_context(client, search), [own.candidate for own in states])
            features.update({id(state): own.features for state, own in zip(states, seen, strict=True)})
            found += states
            if not found and start + step >= PATIENCE:
                break
    return found


def _context(client: ModelClient, search: SearchModule) -> ScoringContext:
    prompted = search.role("evaluator").layers()[-1]
    return ScoringContext(client, search, strong=prompted if prompted.predictors() else None)


def _is_usable(state: LabelledState, search: SearchModule) -> bool:
    """Return whether the probe can read the state. For whole chains only final answers are used, not steps."""
    is_weighed = search.labelling != "chains" or state.group.endswith(f"/{ANSWERS}")
    return bool(state.thought and state.thought.evidence and is_weighed)


def _gives_logprobs(search: SearchModule) -> bool:
    """Return whether the generator's servers are known to give log-probabilities."""
    models = search.models or [model_of(search.generator, search.default_lm())]
    is_stated = search.settings.scoring == "logprob" and not search.role("evaluator").get_lm()
    return all(lm and (is_local(lm) or is_stated or provider_of(lm).gives_logprobs) for lm in models)
