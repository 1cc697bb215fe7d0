"""The best answers to numbered questions: triples with -1 in place of one name."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ntn_core.common.progress import progress_bar
from ntn_core.kgc import ranking
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.scorer import Questions, Scoring

BLANK = -1


class Answers(NamedTuple):
    """In the order of the questions, and for each the best first."""

    question: np.ndarray
    triples: np.ndarray
    scores: np.ndarray


def answer(
    model: Scoring,
    graph: Graph,
    questions: np.ndarray,
    top: int,
    include_known: bool,
    candidates: np.ndarray | None = None,
    progress: bool = False,
) -> Answers:
    """Fill each blank with its `top` best names, from among `candidates` if there are any."""
    parts = [Answers(np.empty(0, int), np.empty((0, 3), int), np.empty(0, np.float32))]
    facts = graph.facts[:0] if include_known else graph.facts
    with progress_bar(None, progress, total=len(questions), unit="question") as bar:
        for blank in np.unique(questions.argmin(1)):
            rows = np.flatnonzero(questions[:, blank] == BLANK)
            every = np.arange(len(graph.relations if blank == 1 else graph.entities))
            options = every if candidates is None else candidates
            scored = _scores(model, questions[rows], blank, options)
            known = ranking.known_answers(facts, questions[rows], blank)
            for row, scores, taken in zip(rows, scored, known, strict=True):
                leading = _leading(scores, top + len(taken) + 1)  # Some may yet be left out.
                triples = np.tile(questions[row], (len(leading), 1))
                triples[:, blank] = options[leading]
                new = graph.allows(triples) & ~np.isin(options[leading], taken)
                best = np.flatnonzero(new)[:top]
                parts.append(Answers(np.full(len(best), row), triples[best], scores[leading[best]]))
                bar.update()
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Answers(*(column[order] for column in columns))


def _leading(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of at least the `count` highest scores, in order. In a tie the first leads."""
    count = min(count, len(scores))
    found = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return found[np.argsort(-scores[found], kind="stable")]


def _scores(
    model: Scoring, questions: np.ndarray, blank: int, options: np.ndarray
) -> Iterator[np.ndarray]:
    """For each question, the score of each option."""
    if blank == 1:
        for head, _, tail in questions:
            yield model.scores(np.stack(np.broadcast_arrays(head, options, tail), 1))
        return
    side = 0 if blank == 2 else 1
    for block in model.all_scores(
        Questions(questions[:, 2 * side], questions[:, 1], side), options
    ):
        yield from block
