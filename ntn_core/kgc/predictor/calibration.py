"""From scores to probabilities: a logistic curve for each relation (Platt scaling)."""

from typing import NamedTuple

import numpy as np

from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.predictor.splitting import among

_MOST = 10_000  # Validation facts, so that the cost does not grow with the graph.
_DRAWS = 4  # Sampled false facts for each true one.
_SHRINKAGE = 0.3  # Of a relation's curve to the common one. It decides only for rare relations.
_LEAST_SLOPE = 0.01  # Per standard deviation, so that a higher score is always likelier.


class Scored(NamedTuple):
    """Facts that the scores' model was not trained on."""

    relations: np.ndarray
    scores: np.ndarray


def true_facts(graph: Graph) -> np.ndarray:
    return np.random.default_rng(0).permutation(graph.valid)[:_MOST]


def false_facts(graph: Graph, true: np.ndarray, draws: int = _DRAWS) -> np.ndarray:
    """Copies of the `true` facts with the head or the tail replaced, less any that are known.

    Half get any entity. That is often absurd, so the others get one that has this role elsewhere.
    """
    rng, false = np.random.default_rng(0), np.repeat(true, draws, 0)
    side = rng.integers(2, size=len(false))
    drawn = rng.integers(len(graph.entities), size=len(false))
    holders, role = graph.roles(), 2 * false[:, 1] + side
    first, count = holders.indptr[role], np.diff(holders.indptr)[role]
    plausible = (rng.random(len(false)) < 0.5) & (count > 0)
    drawn[plausible] = holders.indices[first[plausible] + rng.integers(count[plausible])]
    false[np.arange(len(false)), 2 * side] = drawn
    return false[graph.allows(false) & ~among(np.concatenate([graph.facts, true]), false)]


def fit(true: Scored, false: Scored, relations: int, *, even: bool) -> np.ndarray:
    """Each relation's slope and offset of the log-odds: (relations, 2).

    If `even`, the true and the false facts weigh the same in all, however many there are.
    """
    counts = np.array([len(true.scores), len(false.scores)])
    labels = np.repeat([1.0, 0.0], counts)
    weights = np.repeat(counts.min() / counts, counts) if even else np.ones(len(labels))
    kinds, scores = (np.concatenate(pair) for pair in zip(true, false, strict=True))
    mean, spread = scores.mean(dtype=float), max(scores.std(dtype=float), 1e-12)
    examples = (scores - mean) / spread, labels, weights
    common = _logistic(*examples, np.zeros_like(kinds), np.array([[1.0, 0.0]]))
    slope, offset = _logistic(*examples, kinds, np.repeat(common, relations, 0)).T
    return np.stack([slope / spread, offset - slope * mean / spread], 1)


def _logistic(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, group: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """A weighted logistic regression of y on x for each group, drawn towards its `prior`."""
    from scipy.optimize import minimize

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        curves = flat.reshape(-1, 2)
        z, moved = log_odds(curves, group, x), curves - prior
        errors = weights * (sigmoid(z) - y)
        sums = np.stack([np.bincount(group, e, len(prior)) for e in (errors * x, errors)], 1)
        loss = (weights * (np.logaddexp(0, z) - y * z)).sum() + _SHRINKAGE / 2 * (moved**2).sum()
        return loss, (sums + _SHRINKAGE * moved).ravel()

    bounds = [(_LEAST_SLOPE, None), (None, None)] * len(prior)
    return minimize(loss_and_gradient, prior.ravel(), jac=True, bounds=bounds).x.reshape(-1, 2)


def log_odds(curves: np.ndarray, relations: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return curves[relations, 0] * scores + curves[relations, 1]


def sigmoid(z: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -z))
