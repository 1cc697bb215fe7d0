"""Scores of numbered triples, and their raw and filtered ranks, in bounded memory."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from ntn_core.checks import DivergedError
from ntn_core.common.backends import one_thread
from ntn_core.common.progress import progress_bar
from ntn_core.compiled import scoring as compiled
from ntn_core.kgc.scorer import Scorer

KINDS = ["rank", "raw_rank"]
_SCORES = 2**22  # Held at once, unless a single query has more.


@torch.no_grad()
def scores(model: Scorer, triples: np.ndarray, side: int = 0) -> np.ndarray:
    """One score per triple, as the answer when its head (0) or its tail (1) is known."""
    if len(triples) == 0:
        return np.empty(0, np.float32)
    E, parts = model.embeddings, []
    for rows in torch.tensor(triples, device=E.device).long().split(2048):
        anchors, others = E[rows[:, 2 * side]], E[rows[:, 2 - 2 * side], None]
        parts.append(model(anchors, *model.direct(rows[:, 1], side)).scores(others))
    return finite(torch.cat(parts)[:, 0].cpu().numpy())


def chunk(entities: int) -> int:
    """How many queries to score at once against so many entities."""
    return int(np.clip(_SCORES // entities, 1, 96))


def all_scores(
    model: Scorer, among: np.ndarray | None = None
) -> Callable[[np.ndarray, np.ndarray, int], np.ndarray]:
    """A function from (anchors, relations, side) to the scores of all entities, or those `among`.

    Its result is (queries, entities).
    """
    vectors = model.embeddings.detach()
    E = vectors if among is None else vectors[torch.as_tensor(among, device=vectors.device)]
    blocks = compiled.transposed(E) if E.is_cpu and E.dtype == torch.float32 else None

    @torch.no_grad()
    def score(anchor: np.ndarray, relation: np.ndarray, side: int) -> np.ndarray:
        anchors, relations = (torch.as_tensor(x, device=E.device) for x in (anchor, relation))
        query = model(vectors[anchors], *model.direct(relations, side))
        if blocks is None:
            return finite(query.scores(E).cpu().numpy())
        return finite(compiled.scores(query.A, query.c, query.u, blocks)[:, : len(E)])

    return score


def finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise DivergedError("the model gives non-finite scores")
    return scores


@one_thread()
def ranks(
    model: Scorer, triples: np.ndarray, facts: np.ndarray, progress: bool = False
) -> pd.DataFrame:
    """The ranks of each triple's tail and head. Ties get their mean rank.

    The filtered rank leaves out the query's other answers among `facts`.
    All tails come first, then all heads. Columns: predict ("tail" or "head"), rank, raw_rank.
    """
    if not all(p.sum().isfinite() for p in model.parameters()):  # tanh would hide an infinity.
        raise DivergedError("the model has non-finite weights")
    entities, score, parts = len(model.embeddings), all_scores(model), []
    step = chunk(entities)
    with progress_bar(None, progress, total=2 * len(triples), unit="query") as bar:
        for side, predict in enumerate(("tail", "head")):
            asked, known = (
                x[:, 1].astype(np.int64) * entities + x[:, 2 * side] for x in (triples, facts)
            )
            queries, query_of = np.unique(asked, return_inverse=True)  # Each is scored once.
            members = np.argsort(query_of, kind="stable")
            bounds = np.searchsorted(query_of[members], np.arange(len(queries) + 1))
            relevant = np.isin(known, queries)
            pairs = np.searchsorted(queries, known[relevant]) * entities
            pairs = np.unique(pairs + facts[relevant, 2 - 2 * side])
            answers = np.split(
                pairs % entities, np.searchsorted(pairs, np.arange(1, len(queries)) * entities)
            )
            result = np.empty((len(triples), 2))
            for start in range(0, len(queries), step):
                relation, anchor = np.divmod(queries[start : start + step], entities)
                for query, scores in enumerate(score(anchor, relation, side), start):
                    for i in members[bounds[query] : bounds[query + 1]]:
                        result[i] = _rank(scores, triples[i, 2 - 2 * side], answers[query])
                bar.update(bounds[start + len(anchor)] - bounds[start])
            parts.append(pd.DataFrame(result, columns=KINDS).assign(predict=predict))
    return pd.concat(parts, ignore_index=True)


def _rank(scores: np.ndarray, target: int, answers: np.ndarray) -> tuple[float, float]:
    def ahead(rivals: np.ndarray) -> float:
        own = scores[target]
        return (np.count_nonzero(rivals > own) + np.count_nonzero(rivals >= own)) / 2

    raw = ahead(scores) + 0.5  # The target ties with itself.
    return raw - ahead(scores[answers[answers != target]]), raw


def metrics(table: pd.DataFrame) -> dict[str, float]:
    """MRR and Hits@n (in percent) of a table of ranks: filtered, and with `raw_` unfiltered."""
    result = {}
    for prefix in ("", "raw_"):
        rank = table[f"{prefix}rank"].to_numpy()
        result[f"{prefix}mrr"] = float(np.mean(1 / rank))
        result |= {f"{prefix}hits{n}": 100 * float(np.mean(rank <= n)) for n in (1, 3, 10)}
    return result
