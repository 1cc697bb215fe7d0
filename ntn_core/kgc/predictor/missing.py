"""Searching a whole graph for the likeliest facts that it lacks."""

import warnings

import numpy as np

from ntn_core.common.backends import one_thread
from ntn_core.common.progress import progress_bar
from ntn_core.kgc.predictor import calibration
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.scorer import Questions, Scoring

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
    model: Scoring, graph: Graph, curves: np.ndarray, top: int, progress: bool
) -> np.ndarray:
    """The `top` triples outside the graph, by the log-odds that the `curves` give them."""
    best, marks, roles = np.empty((0, 3), int), np.empty(0), candidates(graph)
    for relation in progress_bar(range(len(graph.relations)), progress, unit="relation"):
        heads, tails = roles[2 * relation : 2 * relation + 2]
        if len(tails) == 0 or len(heads) == 0:
            continue
        excluded = _excluded(graph, relation, heads, tails)
        slope, offset = curves[relation].tolist()
        end = 0
        for scores in model.all_scores(Questions(heads, np.full(len(heads), relation), 0), tails):
            start, end = end, end + len(scores)
            own = excluded[slice(*excluded[:, 0].searchsorted([start, end]))]
            scores[own[:, 0] - start, own[:, 1]] = -np.inf
            to_beat = (float(marks[-1]) - offset) / slope if len(marks) == top else -np.inf
            i, j = np.divmod(np.flatnonzero(scores > to_beat), len(tails))
            if len(i):
                found = np.stack([heads[start + i], np.full(len(i), relation), tails[j]], 1)
                marks = np.append(marks, calibration.log_odds(curves, found[:, 1], scores[i, j]))
                order = np.argsort(-marks, kind="stable")[:top]
                best, marks = np.concatenate([best, found])[order], marks[order]
    return best


def held_out_share(model: Scoring, graph: Graph, curves: np.ndarray, found: np.ndarray) -> float:
    """Had `search` not known the held-out facts, the share of its list that they would make up."""
    held_out = np.unique(np.concatenate([graph.unseen("valid"), graph.unseen("test")]), axis=0)
    if len(held_out) == 0 or len(found) == 0:
        return np.nan
    both = np.concatenate([found, held_out])
    marks = calibration.log_odds(curves, both[:, 1], model.scores(both))
    return float(np.mean(np.argsort(-marks, kind="stable")[: len(found)] >= len(found)))


def _excluded(graph: Graph, relation: int, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """The places among `heads` and `tails` of known facts and of forbidden loops, by head."""
    pairs = graph.facts[graph.facts[:, 1] == relation, ::2]
    if not graph.reflexive[relation]:
        both = np.intersect1d(heads, tails)
        pairs = np.concatenate([pairs, np.stack([both, both], 1)])
    places = np.stack([heads.searchsorted(pairs[:, 0]), tails.searchsorted(pairs[:, 1])], 1)
    return places[np.argsort(places[:, 0])]
