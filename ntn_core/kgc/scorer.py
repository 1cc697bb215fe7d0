"""The score of section 6.1, on numbered entities and relations."""

import torch
from torch import Tensor, nn

from ntn_core.layers import PairLayer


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

    def affine(
        self, anchors: Tensor, group: Tensor, side: int
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """A, c and u such that an entity e opposite each anchor (B, n) scores uᵀ tanh(A e + c)."""
        A, c = self.layer.affine(anchors, side, group)
        if self.u is None:
            return A, c, None
        return A / self.scale, c / self.scale, self.u.index_select(0, group)

    def forward(self, anchors: Tensor, group: Tensor, side: int, *others: Tensor) -> Tensor:
        """Scores (B, C) of the vectors `others`, each (C, n) or (B, C, n), side by side."""
        A, c, u = self.affine(anchors, group, side)
        scores = []
        for vectors in others:
            z = A @ vectors.mT + c.unsqueeze(-1)
            scores.append((z if u is None else u.unsqueeze(1) @ torch.tanh(z)).squeeze(1))
        return torch.cat(scores, 1)
