"""The generalized shallow (CP) network and the generalized (tensor-train) RNN.

Both score a batch of sequences: (..., T, N) -> (...,). They start with every projection near
the operator's unit, as a hundred steps would otherwise overflow or vanish.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ntn_core.checks import whole
from ntn_core.layers import NTN
from ntn_core.sequence.operators import OPERATORS, Operator, operator


class FeatureMap(nn.Module):
    """f(x) = σ(Ax + b): (..., N) -> (..., M). Feature 0 starts as the constant σ(1)."""

    def __init__(self, N: int, M: int, sigma: Callable[[Tensor], Tensor] = torch.relu) -> None:
        super().__init__()
        self.sigma = sigma
        self.A = nn.Parameter(torch.randn(whole("M", M), whole("N", N)) / math.sqrt(N))
        self.b = nn.Parameter(torch.zeros(M))
        self.A.data[0], self.b.data[0] = 0, 1

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != self.A.shape[1:]:
            raise ValueError(f"expected inputs of N = {self.A.shape[1]} numbers, not {x.shape}")
        return self.sigma(x @ self.A.T + self.b)


class Network(nn.Module):
    """What the two families share: the feature map, ξ, and their sizes."""

    def __init__(self, N: int, M: int, T: int, rank: int, xi: str | Operator) -> None:
        super().__init__()
        self.M, self.T, self.rank = whole("M", M), whole("T", T), whole("rank", rank)
        self.xi = operator(xi)
        self.features: nn.Module = FeatureMap(N, M)

    def forward(self, x: Tensor) -> Tensor:
        return self.score(self.features(x))

    def score(self, f: Tensor) -> Tensor:
        """The score of sequences of features: (..., T, M) -> (...,)."""
        if f.shape[-2:] != (self.T, self.M):
            raise ValueError(f"expected T = {self.T} steps of M = {self.M} features, not {f.shape}")
        return self._score(f.reshape(-1, self.T, self.M).transpose(0, 1)).reshape(f.shape[:-2])

    def tensor_parameters(self) -> int:
        """How many parameters stand for the weight tensor; the feature map's are left out."""
        return sum(p.numel() for name, p in self.named_parameters() if "features." not in name)

    def _score(self, f: Tensor) -> Tensor:
        """(T, B, M) -> (B,)."""
        raise NotImplementedError

    def _projections(self, rows: int) -> Tensor:
        """(rows, M) weights that map features to about the unit, or to about 0 if it is -∞."""
        multiplies = math.isfinite(self.xi.unit) and self.xi.unit != 0
        weights = torch.randn(rows, self.M) / math.sqrt(self.M) / (self.T if multiplies else 1)
        weights[:, 0] = self.xi.unit if multiplies else 0.1
        return weights


class Shallow(Network):
    """Σ_r λ_r ξ(⟨f(x_1), v_r(1)⟩, ..., ⟨f(x_T), v_r(T)⟩). All positions start alike."""

    def __init__(self, N: int, M: int, T: int, rank: int, xi: str | Operator = "rectifier") -> None:
        super().__init__(N, M, T, rank, xi)
        self.v = nn.Parameter(self._projections(rank).repeat(T, 1, 1))
        self.lambdas = nn.Parameter((-1.0) ** torch.arange(rank) / math.sqrt(rank))

    def _score(self, f: Tensor) -> Tensor:
        return self.xi.reduce(f @ self.v.mT) @ self.lambdas


class RNN(Network):
    """h_k(t) = Σ_ij G_ijk(t) ξ([C(t) f(x_t)]_i, h_j(t - 1)), from h(0) = the unit. Scores h(T).

    Each C has L rows, by default M. If `shared`, steps 2 to T - 1 have one C and one G. Cores
    start by passing each h_k on, mixed with its own average over the rows of C.
    """

    def __init__(
        self,
        N: int,
        M: int,
        T: int,
        rank: int,
        xi: str | Operator = "rectifier",
        *,
        shared: bool = True,
        L: int | None = None,
    ) -> None:
        super().__init__(N, M, T, rank, xi)
        self.L = L = M if L is None else whole("L", L)
        count = min(T, 3) if shared else T
        self._own = [count - 1 if t == T - 1 else min(t, count - 2) for t in range(T)]
        rows, mixture = self._projections(L), (2 * torch.randn(L, 1, rank)).softmax(0)
        cores = [mixture] + [mixture * torch.eye(rank) for _ in range(count - 1)]
        cores[-1] = cores[-1] @ ((-1.0) ** torch.arange(rank)[:, None] / math.sqrt(rank))
        self.C = nn.ParameterList(rows.clone() for _ in range(count))
        self.G = nn.ParameterList(cores)

    def weights(self, t: int) -> tuple[Tensor, Tensor]:
        """C (L, M) and G (L, rank before, rank after) of step t, counted from 0."""
        return self.C[self._own[t]], self.G[self._own[t]]

    def step(self, t: int, f: Tensor, h: Tensor) -> Tensor:
        """(..., M), (..., rank before) -> (..., rank after)."""
        C, G = self.weights(t)
        mixed = self.xi((f @ C.T).unsqueeze(-2), h.unsqueeze(-1))  # The long side last, for speed.
        return mixed.flatten(-2) @ G.transpose(0, 1).flatten(0, 1)

    def step_as_ntn(self, t: int) -> NTN:
        """With the product, a step is an NTN's bilinear term in f and h, padded to one size."""
        if self.xi != OPERATORS["product"]:
            raise ValueError("only the product's step is bilinear")
        C, G = self.weights(t)
        layer = NTN(max(self.M, G.shape[1]), G.shape[2], linear=False, bias=False).to(G)
        layer.W.data.zero_()[:, : self.M, : G.shape[1]] = torch.einsum("im,ijk->kmj", C, G).detach()
        return layer

    def _score(self, f: Tensor) -> Tensor:
        h = f.new_full((f.shape[1], 1), self.xi.unit)
        for t, features in enumerate(f.unbind()):
            h = self.step(t, features, h)
        return h[:, 0]
