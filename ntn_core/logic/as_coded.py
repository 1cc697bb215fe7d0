"""The two models of Table 7 that the authors' code computes otherwise than the paper's equations.

They follow `tkhrshhr/rntn` at 7110605, and stand outside the family of five layers. Indices start
at 0. As in that code, the comparison layer, which is the one without groups, starts with b = 0.
"""

import torch
from torch import Tensor, nn

from ntn_core.layers import NTNSMD, PairLayer


class NTNAsCoded(PairLayer):
    """t[i] = x2[(i n) // k] · Σ_a (Σ_j W[i, j, a]) x1[a], so that every slice has rank one."""

    W: Tensor

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"W": (self.k, self.n, self.n)}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        (W,) = weights
        return (x1 @ W.sum(-2).mT) * x2[..., self._picked()]

    @torch.no_grad()
    def factors(self) -> tuple[Tensor, Tensor]:
        """The S and T with which `NTNSMD(n, k, m=1)` computes the same."""
        S, T = self.W.sum(-2), torch.eye(self.n)[self._picked()]
        return S.unsqueeze(-1), T.expand_as(S).unsqueeze(-2).clone()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        _zero_comparison_bias(self)

    def _picked(self) -> Tensor:
        return torch.arange(self.k) * self.n // self.k


class NTNSMDAsCoded(NTNSMD):
    """Composition is Equation 1. In the comparison, the example at place p of a batch of B gets

        t[i] = x1ᵀ S[q] T[q] x2,  where q = (p k + i) // B.

    So an answer depends on the batch around it. A batch of one is Equation 1 again.
    """

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        t = super().bilinear(x1, x2, *weights)
        if self.groups is not None or t.ndim == 1:
            return t
        q = torch.arange(len(t) * self.k, device=t.device).view(len(t), self.k) // len(t)
        return t.gather(1, q)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        _zero_comparison_bias(self)


def _zero_comparison_bias(layer: PairLayer) -> None:
    if layer.bias and layer.groups is None:
        nn.init.zeros_(layer.b)


AS_CODED: dict[str, type[PairLayer]] = {
    "ntn_as_coded": NTNAsCoded,
    "smd_as_coded": NTNSMDAsCoded,
}
