"""The score of section 6.1, on numbered triples."""

from typing import Any

import torch
from torch import Tensor, nn

from ntn_core.layers import PairLayer

# DistMult and ComplEx are one slice of these layers, without V, b, tanh or u.
BILINEAR: dict[Any, str] = {"distmult": "diag", "complex": "comp"}


class Scorer(nn.Module):
    """Φ(s, r, o) = u_rᵀ tanh(layer_r(e_s, e_o)), or the layer's bare output if not `neural`."""

    def __init__(self, entities: int, layer: PairLayer, neural: bool = True) -> None:
        super().__init__()
        assert layer.groups is not None
        self.layer = layer
        self.embeddings = nn.Parameter(torch.empty(entities, layer.width).uniform_(-0.05, 0.05))
        u = torch.empty(layer.groups, layer.k).uniform_(-0.05, 0.05)
        self.u = nn.Parameter(u) if neural else None

    def forward(self, triples: Tensor) -> Tensor:
        """(B, 3) -> (B,)."""
        head, relation, tail = triples.unbind(1)
        tails = self.embeddings[tail].unsqueeze(1)
        return self.candidates(self.embeddings[head], relation, 0, tails).squeeze(1)

    def affine(
        self, anchors: Tensor, relation: Tensor, side: int
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """A, c and u such that an entity e opposite each anchor scores uᵀ tanh(A e + c).

        The `anchors` (B, n) are heads if `side` is 0, and tails if it is 1.
        """
        A, c = self.layer.affine(anchors, side, relation)
        return A, c, None if self.u is None else self.u.index_select(0, relation)

    def candidates(self, anchors: Tensor, relation: Tensor, side: int, others: Tensor) -> Tensor:
        """Scores (B, C) of the vectors `others`, (C, n) or (B, C, n), opposite the anchors."""
        A, c, u = self.affine(anchors, relation, side)
        z = A @ others.mT + c.unsqueeze(-1)
        return (z if u is None else u.unsqueeze(1) @ torch.tanh(z)).squeeze(1)
