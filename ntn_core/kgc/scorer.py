"""The score of section 6.1, on numbered triples."""

import torch
from torch import Tensor, nn

from ntn_core.layers import PairLayer

# DistMult and ComplEx are one slice of these layers, without V, b, tanh or u.
BILINEAR = {"distmult": "diag", "complex": "comp"}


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
        z = self.layer(self.embeddings[head], self.embeddings[tail], relation)
        return self.output(z.unsqueeze(-1), relation).squeeze(-1)

    def candidates(self, anchors: Tensor, relation: Tensor, side: int, others: Tensor) -> Tensor:
        """Scores (B, C) of the vectors `others`, (C, n) or (B, C, n), opposite `anchors` (B, n).

        The anchors are heads if `side` is 0, and tails if it is 1.
        """
        A, c = self.layer.affine(anchors, side, relation)
        return self.output(A @ others.mT + c.unsqueeze(-1), relation)

    def output(self, z: Tensor, relation: Tensor) -> Tensor:
        """(B, k, C) -> (B, C)."""
        if self.u is None:
            return z.squeeze(1)
        return (self.u.index_select(0, relation).unsqueeze(1) @ torch.tanh(z)).squeeze(1)
