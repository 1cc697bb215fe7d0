"""What a model may start from: an earlier model, or a user's own entity vectors."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.predictor.model import Model
from ntn_core.kgc.predictor.splitting import overlap

# Adagrad's first step is as long as its rate, whatever the gradient, and would erase a vector.
# With its sums at this, a vector moves only as far as the facts about it keep pushing.
_INERTIA = 100.0


def joined(graph: Graph, start: Model) -> Graph:
    """The graph with the names and facts of the model that it continues."""
    if not start.graph.indices[0].isin(graph.entities).any():
        raise ValueError("the model to continue from shares no entity with this graph")
    graph = graph.including(start.graph)
    trained_on = graph.number(start.graph.name(start.trained_on))
    if leaked := overlap(trained_on, graph.held_out):
        message = f"{leaked:,} held-out triples were trained on by the starting model"
        remedy = "Its graph.extended(facts) keeps the old splits"
        if start.before_refit is not None:
            remedy = "It was refitted on all its facts; train afresh for honest ones"
        warnings.warn(f"{message}, which flatters the metrics. {remedy}", stacklevel=4)
    return graph


@torch.no_grad()
def take_over(model: Model, start: Model) -> None:
    """Copy the weights of `start`, matched by name, and its history."""
    old, new = start.scorer.state_dict(), model.scorer.state_dict()
    shapes = [{name: w.shape[1:] for name, w in state.items()} for state in (old, new)]
    if shapes[0] != shapes[1] or start.scorer.reciprocal != model.scorer.reciprocal:
        raise ValueError(
            "a continued model must keep its model, dimension, k, m, linear and reciprocal"
        )
    places = [
        a.get_indexer(b) for a, b in zip(start.graph.indices, model.graph.indices, strict=True)
    ]
    for name, _ in model.scorer.named_parameters():
        found = torch.as_tensor(places[name != "embeddings"])
        copies = 2 if model.scorer.reciprocal and name != "embeddings" else 1
        source, target = (w[name].unflatten(0, (-1, copies)) for w in (old, new))
        target[found >= 0] = source.to(target)[found[found >= 0]]
    model.history = list(start.history)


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
