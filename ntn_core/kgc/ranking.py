"""Raw and filtered ranks of triples among all entities, in bounded memory."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from ntn_core.checks import DivergedError
from ntn_core.compiled import scoring as compiled
from ntn_core.kgc.scorer import Scorer
from ntn_core.training import one_thread, progress_bar

_SCORES = 2**22  # Held at once, unless a single query has more.


def _all_scores(model: Scorer) -> Callable[[np.ndarray, np.ndarray, int], np.ndarray]:
    """A function from (anchors, relations, side) to every entity's score: (queries, entities)."""
    E = model.embeddings.detach()
    blocks = compiled.transposed(E) if E.is_cpu and E.dtype == torch.float32 else None

    @torch.no_grad()
    def score(anchor: np.ndarray, relation: np.ndarray, side: int) -> np.ndarray:
        anchors, relations = (torch.as_tensor(x, device=E.device) for x in (anchor, relation))
        query = model(E[anchors], *model.direct(relations, side))
        if blocks is None:
            scores = query.scores(E).cpu().numpy()
        else:
            scores = compiled.scores(query.A, query.c, query.u, blocks)[:, : len(E)]
        if not np.isfinite(scores).all():
            raise DivergedError("the model gives non-finite scores")
        return scores

    return score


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
    entities, all_scores, parts = len(model.embeddings), _all_scores(model), []
    step = int(np.clip(_SCORES // entities, 1, 96))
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
                for query, scores in enumerate(all_scores(anchor, relation, side), start):
                    for i in members[bounds[query] : bounds[query + 1]]:
                        result[i] = _rank(scores, triples[i, 2 - 2 * side], answers[query])
                bar.update(bounds[start + len(anchor)] - bounds[start])
            parts.append(pd.DataFrame(result, columns=["rank", "raw_rank"]).assign(predict=predict))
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
