"""Searching a whole graph for the likeliest facts that it lacks."""

import warnings

import numpy as np

from ntn_core.common.backends import one_thread
from ntn_core.common.progress import progress_bar
from ntn_core.kgc import ranking
from ntn_core.kgc.predictor import calibration
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.scorer import Scorer

_BUDGET = 2**32  # Triples to score, which is a minute or two.
_OVERLAPS = (0.01, 0.05, 0.2, 0.5, 1)


def candidates(graph: Graph) -> list[np.ndarray]:
    """The entities to try in each of `graph.roles`: all of them, if the budget allows.

    Otherwise an entity is tried in a role if it has some role whose holders often have that one
    too. So a head of `born_in` is tried as a head of `lives_in`, but a city is not.
    """
    entities, relations = len(graph.entities), len(graph.relations)
    if entities**2 * relations <= _BUDGET:
        return [np.arange(entities)] * (2 * relations)
    holders = graph.roles()
    shared = (holders @ holders.T).tocsr()
    sizes = shared.diagonal()
    for overlap in _OVERLAPS:
        found = []
        for role in range(2 * relations):
            row = shared[[role]]
            similar = row.indices[row.data >= overlap * sizes[row.indices]]
            found.append(np.flatnonzero(np.bincount(holders[similar].indices)))
        count = sum(len(h) * len(t) for h, t in zip(found[::2], found[1::2], strict=True))
        if count <= _BUDGET:
            break
    warnings.warn(
        f"of {entities**2 * relations:.1e} possible facts, searching the {count:.1e} whose head "
        "and tail are of a kind that suits the relation",
        stacklevel=5,
    )
    return found


@one_thread()
def search(
    model: Scorer, graph: Graph, curves: np.ndarray | None, top: int, progress: bool
) -> np.ndarray:
    """The `top` triples outside the graph, by their log-odds, or without `curves` by score."""
    best, marks, roles = np.empty((0, 3), int), np.empty(0), candidates(graph)
    slope_one = np.tile([1.0, 0.0], (len(graph.relations), 1))
    curves = slope_one if curves is None else curves
    for relation in progress_bar(range(len(graph.relations)), progress, unit="relation"):
        heads, tails = roles[2 * relation : 2 * relation + 2]
        if len(tails) == 0:
            continue
        excluded = _excluded(graph, relation, heads, tails)
        all_scores, step = ranking.all_scores(model, tails), ranking.chunk(len(tails))
        slope, offset = curves[relation].tolist()
        for start in range(0, len(heads), step):
            asked = heads[start : start + step]
            scores = all_scores(asked, np.full(len(asked), relation), 0)
            own = excluded[slice(*excluded[:, 0].searchsorted([start, start + step]))]
            scores[own[:, 0] - start, own[:, 1]] = -np.inf
            to_beat = (float(marks[-1]) - offset) / slope if len(marks) == top else -np.inf
            i, j = np.divmod(np.flatnonzero(scores > to_beat), len(tails))
            if len(i):
                found = np.stack([asked[i], np.full(len(i), relation), tails[j]], 1)
                marks = np.append(marks, calibration.log_odds(curves, found[:, 1], scores[i, j]))
                order = np.argsort(-marks, kind="stable")[:top]
                best, marks = np.concatenate([best, found])[order], marks[order]
    return best


def _excluded(graph: Graph, relation: int, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """The places among `heads` and `tails` of known facts and of forbidden loops, by head."""
    pairs = graph.facts[graph.facts[:, 1] == relation, ::2]
    if not graph.reflexive[relation]:
        both = np.intersect1d(heads, tails)
        pairs = np.concatenate([pairs, np.stack([both, both], 1)])
    places = np.stack([heads.searchsorted(pairs[:, 0]), tails.searchsorted(pairs[:, 1])], 1)
    return places[np.argsort(places[:, 0])]
