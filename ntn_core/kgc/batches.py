"""What one step of the modern recipe asks, and which rows of the weights that reads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Queries(NamedTuple):
    """Triples with one end hidden. Those that ask for a tail come first."""

    anchor: Tensor  # The known entity.
    relation: Tensor
    answer: Tensor
    side: Tensor  # Where the anchor stands: 0 for the head, 1 for the tail.

    @classmethod
    def of(cls, triples: np.ndarray, numbers: np.ndarray, device: torch.device) -> "Queries":
        """Of N triples, query i asks for the tail of triple i, and query N + i for its head."""
        side, row = np.divmod(np.sort(numbers), len(triples))
        head, relation, tail = triples[row].T
        anchor, answer = np.where(side == 0, head, tail), np.where(side == 0, tail, head)
        return cls(*torch.as_tensor(np.stack([anchor, relation, answer, side]), device=device))


class Batch(NamedTuple):
    """Queries and their rivals, renumbered to index only the rows of weights that they read."""

    entities: Tensor  # The rows of the embeddings that are read.
    groups: Tensor  # The rows of all other weights: one per relation, or per reciprocal copy.
    anchor: Tensor  # (B,), into `entities`
    answer: Tensor  # (B,), into `entities`
    rivals: Tensor  # (C,), into `entities`
    group: Tensor  # (B,), into `groups`
    side: Tensor  # (B,), the input of the layer that the anchor takes

    @classmethod
    def of(cls, queries: Queries, rivals: Tensor, reciprocal: bool) -> "Batch":
        mentioned = torch.cat([queries.anchor, queries.answer, rivals])
        entities, places = mentioned.unique(return_inverse=True)
        size = len(queries.anchor)
        anchor, answer, rivals = places.split([size, size, len(rivals)])
        relation, side = queries.relation, queries.side
        if reciprocal:  # A head is asked for as the tail of the relation's reversed copy.
            relation, side = 2 * relation + side, torch.zeros_like(side)
        groups, group = relation.unique(return_inverse=True)
        return cls(entities, groups, anchor, answer, rivals, group, side)

    def rows(self, name: str) -> Tensor:
        """The rows that are read of the weight with this name."""
        return self.entities if name == "embeddings" else self.groups
