"""The score of section 6.1, on numbered entities and relations."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ntn_core.layers import PairLayer


class Query(NamedTuple):
    """B triples with one end open. An entity e scores uᵀ tanh(A e + c), or A e + c without u."""

    A: Tensor  # (B, k, n)
    c: Tensor  # (B, k)
    u: Tensor | None  # (B, k)

    def scores(self, entities: Tensor) -> Tensor:
        """(C, n) or (B, C, n) -> (B, C)."""
        z = self.A @ entities.mT + self.c.unsqueeze(-1)
        return (z if self.u is None else self.u.unsqueeze(1) @ torch.tanh(z)).squeeze(1)


class Scorer(nn.Module):
    """Φ(s, r, o) = u_rᵀ tanh(layer_r(e_s, e_o) / scale).

    Args:
        entities: How many there are.
        layer: With one group of weights per relation, or two if `reciprocal`.
        neural: If false there is no u or tanh, and Φ is the layer's one output.
        reciprocal: Heads are predicted as the tails of a second, reversed copy of each relation.
        scale: 1 in the paper.
    """

    def __init__(
        self,
        entities: int,
        layer: PairLayer,
        neural: bool = True,
        reciprocal: bool = False,
        scale: float = 1.0,
    ) -> None:
        super().__init__()
        assert layer.groups is not None
        self.layer, self.reciprocal, self.scale = layer, reciprocal, scale
        self.embeddings = nn.Parameter(torch.empty(entities, layer.width).uniform_(-0.05, 0.05))
        u = torch.empty(layer.groups, layer.k).uniform_(-0.05, 0.05)
        self.u = nn.Parameter(u) if neural else None

    def direct(self, relation: Tensor, side: int) -> tuple[Tensor, int]:
        """The group of weights, and the layer's fixed input, for a known head (0) or tail (1)."""
        return (2 * relation + side, 0) if self.reciprocal else (relation, side)

    def forward(self, anchors: Tensor, group: Tensor, side: int) -> Query:
        """Fix the layer's input `side` at the vectors `anchors`, (B, n)."""
        A, c = self.layer.affine(anchors, side, group)
        if self.u is None:
            return Query(A, c, None)
        return Query(A / self.scale, c / self.scale, self.u.index_select(0, group))
