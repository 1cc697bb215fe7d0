"""What a model may start from: an earlier model, or a user's own entity vectors."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ntn_core.kgc.graph import among
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.predictor.model import Model
from ntn_core.kgc.predictor.splitting import mirrors

# Adagrad's first step is as long as its rate, whatever the gradient, and would erase a vector.
# With its sums at this, a vector moves only as far as the facts about it keep pushing.
_INERTIA = 100.0
_FEW = 20  # Validation facts.


def joined(graph: Graph, start: Model) -> Graph:
    """The graph with the names and facts of the model that it continues.

    What that model was trained on cannot judge this one, and so is in training again.
    """
    if not (start.settings.inductive or start.graph.indices[0].isin(graph.entities).any()):
        raise ValueError("the model to continue from shares no entity with this graph")
    given, graph = graph.train, graph.including(start.graph)
    known = trained_on(graph, start)
    seen = among(known, graph.held_out)
    newly_held = ~among(_numbered(start.graph.held_out, start, graph), graph.held_out)
    seen |= newly_held & mirrors(graph.facts, known[~among(given, known)], graph.held_out)
    if not seen.any():
        return graph
    message = f"the starting model was trained on {seen.sum():,} held-out triples or their mirrors"
    warnings.warn(f"{message}, so they now count as training triples", stacklevel=4)
    return graph.training_on(graph.train[:0], seen)


def trained_on(graph: Graph, start: Model) -> np.ndarray:
    """The facts that `start` was trained on, in the numbers of `graph`."""
    return _numbered(start.trained_on, start, graph)


def learned(graph: Graph, start: Model) -> np.ndarray:
    """Those, less any that it was given with no training."""
    return _numbered(start.trained_on[~among(start.added, start.trained_on)], start, graph)


def _numbered(triples: np.ndarray, start: Model, graph: Graph) -> np.ndarray:
    return graph.number(start.graph.name(triples))


@torch.no_grad()
def take_over(model: Model, start: Model) -> None:
    """Copy the weights of `start`, matched by name, its history and its calibration."""
    old, new = start.scorer.state_dict(), model.scorer.state_dict()
    shapes = [{name: w.shape[1:] for name, w in state.items()} for state in (old, new)]
    if "layer.V" not in old:  # A trial may add it, and it starts near zero.
        shapes[1].pop("layer.V", None)
    copies = [part.scorer.layer.groups // len(part.graph.relations) for part in (start, model)]
    if shapes[0] != shapes[1] or copies[0] != copies[1]:
        kept = (
            "dimension, m and rounds"
            if model.settings.inductive
            else "dimension, k, m, V and reciprocal"
        )
        raise ValueError(f"a continued model must keep its model, {kept}")
    entities, relations = (
        a.get_indexer(b) for a, b in zip(start.graph.indices, model.graph.indices, strict=True)
    )
    entities[entities >= len(start.graph.entities) - start.newcomers] = -1
    by_row = start.scorer.by_row()
    for name in old.keys() - by_row.keys():  # What the relations share.
        if old[name].shape != new[name].shape:
            raise ValueError(f"a continued model must keep the shape of {name}")
        new[name].copy_(old[name])
    for name in by_row:
        found = torch.as_tensor(entities if name == "embeddings" else relations)
        rows = len(new[name]) // len(found)  # For each name.
        source, target = (w[name].unflatten(0, (-1, rows)) for w in (old, new))
        target[found >= 0] = source.to(target)[found[found >= 0]]
    model.history, model.spoilt = list(start.history), _numbered(start.spoilt, start, model.graph)
    model.checked = np.column_stack(
        [_numbered(start.checked, start, model.graph), start.checked[:, 3]]
    )
    if (model.paths is None) != (start.paths is None):  # Its scores will be of another kind.
        return
    model.path_weights, model.path_offset = (
        _by_relation(start.path_weights, relations),
        start.path_offset,
    )
    if start.calibration is not None and few_to_judge(model.graph, start):
        model.calibration = _by_relation(start.calibration, relations)


def few_to_judge(graph: Graph, start: Model) -> bool:
    """Whether what `start` chose on its validation facts is better than a choice on those left."""
    return len(graph.unseen("valid")) < min(_FEW, max(1, len(start.graph.unseen("valid"))))


def _by_relation(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A new relation, whose place is -1, gets the typical row."""
    return np.vstack([rows, np.median(rows, 0)])[places]


class Vectors(NamedTuple):
    """A user's vectors, matched to a graph's entities."""

    given: Tensor  # (entities,), whether each has one.
    values: Tensor  # One row for each that has.

    @classmethod
    def of(cls, vectors: pd.DataFrame, graph: Graph, width: int) -> "Vectors":
        if not isinstance(vectors, pd.DataFrame) or vectors.shape[1] != width:
            raise ValueError(f"vectors must be a DataFrame by name, with {width} columns")
        if (names := vectors.index.astype(str)).has_duplicates:
            raise ValueError(f"vectors has several rows for {names[names.duplicated()][0]!r}")
        values = vectors.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32)
        if (bad := ~np.isfinite(values).all(1)).any():
            raise ValueError(f"the vector of {names[bad][0]!r} is not all finite numbers")
        found = names.get_indexer(graph.indices[0])
        if (found < 0).all():
            raise ValueError("no name in the index of vectors is an entity of the graph")
        if lacking := (found < 0).sum():
            message = f"{lacking:,} of {len(found):,} entities have no vector, and start at random"
            warnings.warn(message, stacklevel=4)
        return cls(torch.as_tensor(found >= 0), torch.as_tensor(values[found[found >= 0]]))

    @torch.no_grad()
    def put_into(self, model: Model) -> None:
        model.scorer.embeddings[self.given] = self.values.to(model.scorer.embeddings)

    def inertia(self, frozen: bool) -> Tensor:
        """Where each entity's sums of squared gradients start."""
        return torch.where(self.given, math.inf if frozen else _INERTIA, 0.0)
