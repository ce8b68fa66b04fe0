"""Logistic regression in which each group's weights are drawn toward shared ones.

Newton's method solves the groups one by one and all folds at once, which a general solver is many times too slow for.
"""

import numpy as np
from scipy.special import expit

SHARED_PENALTY, GROUP_PENALTY = 1.0, 3.0
MAX_STEPS, TOLERANCE = 25, 0.05


def fit(groups: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the weights by group, fold and feature. The last group has no weights of its own: it gets the shared ones.

    A group is its rows of features, their labels from 0 to 1, and for each fold whether it trains on each row.
    """
    folds, size = len(groups[0][2]), groups[0][0].shape[1]
    shared, offsets = np.zeros((folds, size, 1)), np.zeros((len(groups), folds, size, 1))
    gradients, hessians = np.zeros_like(offsets), np.zeros((len(groups), folds, size, size))
    identity = np.eye(size)
    for _ in range(MAX_STEPS):
        for group, (rows, labels, trains) in enumerate(groups):
            chance = expit((shared + offsets[group])[..., 0] @ rows.T)
            gradients[group, ..., 0] = ((chance - labels) * trains) @ rows
            hessians[group] = (rows.T * (chance * (1 - chance) * trains)[:, None]) @ rows
        # Eliminate the groups' offsets, solve for the shared weights, and substitute back.
        inverses = np.linalg.inv(hessians + GROUP_PENALTY * identity)
        inverses[-1] = 0
        own_gradients, coupling = gradients + GROUP_PENALTY * offsets, hessians @ inverses
        hessian = (hessians - coupling @ hessians).sum(axis=0) + SHARED_PENALTY * identity
        gradient = (gradients - coupling @ own_gradients).sum(axis=0) + SHARED_PENALTY * shared
        step = np.linalg.solve(hessian, gradient)
        own_steps = inverses @ (own_gradients - hessians @ step)
        shared, offsets = shared - step, offsets - own_steps
        if np.abs(step + own_steps).max() < TOLERANCE:
            break
    return (shared + offsets)[..., 0]


def calibrate(log_odds: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the slope and the intercept of Platt scaling."""
    rows = np.column_stack([log_odds, np.ones_like(log_odds)])
    slope, intercept = fit([(rows, labels, np.ones((1, len(rows))))])[0, 0]
    return float(slope), float(intercept)
