"""The five pair layers of section 4. They differ only in the bilinear term of

    z = bilinear(x1, x2) + V [x1; x2] + b.

A layer returns z; the caller applies the activation to the whole sum.
"""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from ntn_core.checks import whole

Weights = dict[str, Tensor]
Group = int | Tensor | None

# Up to this many weights per group, a copy for each row is cheaper than a loop over groups.
_GATHER_LIMIT = 4096


class PairLayer(nn.Module):
    """Base of the family: (..., n), (..., n) -> (..., k).

    A layer of your own overrides `shapes` and `bilinear`.

    Args:
        n: Dimension of each input.
        k: Number of slices, which is the dimension of the output.
        linear: Whether to keep `V`.
        bias: Whether to keep `b`.
        groups: Hold this many sets of weights (one per relation, say) along a leading
            dimension. Calls then choose with `group=`, an int or one index per row.
    """

    numbers_per_dimension: ClassVar[int] = 1
    V: Tensor
    b: Tensor

    def __init__(
        self, n: int, k: int, *, linear: bool = True, bias: bool = True, groups: int | None = None
    ) -> None:
        super().__init__()
        self.n, self.k = whole("n", n), whole("k", k)
        self.width = self.n * self.numbers_per_dimension
        self.linear, self.bias = linear, bias
        self.groups = None if groups is None else whole("groups", groups)
        shapes = dict(self.shapes())
        self._own = tuple(shapes)
        if linear:
            shapes["V"] = (self.k, 2 * self.width)
        if bias:
            shapes["b"] = (self.k,)
        self._names = tuple(shapes)
        leading = () if self.groups is None else (self.groups,)
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(torch.empty(*leading, *shape)))
        self.reset_parameters()

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Name and shape of each weight of the bilinear term, for one group."""
        raise NotImplementedError(f"{type(self).__name__} must define shapes()")

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        """(..., n), (..., n) -> (..., k), given one group's weights in the order of `shapes`."""
        raise NotImplementedError(f"{type(self).__name__} must define bilinear()")

    def coefficients(self, x: Tensor, side: int, *weights: Tensor) -> Tensor:
        """The bilinear term's matrix once input `side` (0 or 1) is x: (..., n) -> (..., k, n).

        The term is linear in the other input, so its Jacobian anywhere is that matrix.
        """

        def total(other: Tensor) -> Tensor:
            x1, x2 = (other, x) if side else (x, other)
            return self.bilinear(x1, x2, *weights).reshape(-1, self.k).sum(0)

        return torch.func.jacrev(total)(torch.zeros_like(x)).movedim(0, -2)

    def reset_parameters(self) -> None:
        """Draw every weight uniformly from ±0.05, as the authors did."""
        for name in self._names:
            nn.init.uniform_(getattr(self, name), -0.05, 0.05)

    def forward(self, x1: Tensor, x2: Tensor, group: Group = None) -> Tensor:
        """(..., n), (..., n) -> (..., k), before the activation."""

        def output(weights: Weights, x1: Tensor, x2: Tensor) -> tuple[Tensor]:
            z = self.bilinear(x1, x2, *(weights[name] for name in self._own))
            if self.linear:
                V1, V2 = weights["V"].chunk(2, -1)
                z = z + x1 @ V1.mT + x2 @ V2.mT
            return (z + weights["b"].to(z.dtype) if self.bias else z,)

        return self._by_group(output, group, self._real(x1), self._real(x2))[0]

    def affine(self, x: Tensor, side: int, group: Group = None) -> tuple[Tensor, Tensor]:
        """Fix input `side` (0 or 1) at x, so that z = A y + c for any other input y.

        (..., n) -> A (..., k, n), c (..., k).
        """

        def form(weights: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
            A = self.coefficients(x, side, *(weights[name] for name in self._own))
            c = x.new_zeros(*x.shape[:-1], self.k)
            if self.linear:
                halves = weights["V"].chunk(2, -1)
                A, c = A + halves[1 - side], x @ halves[side].mT
            return A, (c + weights["b"] if self.bias else c)

        A, c = self._by_group(form, group, self._real(x))
        return A, c

    def slices(self, group: int | None = None) -> Tensor:
        """The dense (k, n, n) tensor W with bilinear(x1, x2)[i] = x1ᵀ W[i] x2."""

        def rows(weights: Weights, basis: Tensor) -> tuple[Tensor]:
            return (self.coefficients(basis, 0, *(weights[name] for name in self._own)),)

        like = next(self.parameters(), torch.empty(0))
        basis = torch.eye(self.width, dtype=like.dtype, device=like.device)
        return self._by_group(rows, group, basis)[0].transpose(0, 1)

    def extra_repr(self) -> str:
        return f"n={self.n}, k={self.k}" + (f", groups={self.groups}" if self.groups else "")

    def _real(self, x: Tensor) -> Tensor:
        if x.is_complex():
            if self.numbers_per_dimension != 2:
                raise ValueError(f"{type(self).__name__} takes real inputs, not {x.dtype}")
            x = torch.cat([x.real, x.imag], -1)
        if x.shape[-1:] != (self.width,):
            raise ValueError(
                f"{type(self).__name__}(n={self.n}) takes {self.width} real numbers in the last "
                f"dimension of each input, but got shape {tuple(x.shape)}"
            )
        return x

    def _by_group(
        self, function: Callable[..., tuple[Tensor, ...]], group: Group, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        """Call `function(weights, *inputs)` with the weights of each row's group."""
        weights = {name: getattr(self, name) for name in self._names}
        if (group is None) != (self.groups is None):
            raise ValueError("pass group= if, and only if, the layer was built with groups=")
        if group is None:
            return function(weights, *inputs)
        if not isinstance(group, Tensor) or group.ndim == 0:
            return function({name: w[group] for name, w in weights.items()}, *inputs)
        if group.ndim != 1 or any(x.shape[:-1][:1] != group.shape for x in inputs):
            raise ValueError("group must be an int, or hold one index for each row of the inputs")
        if len(group) == 0:
            return self._by_group(function, 0, *inputs)
        if sum(w[0].numel() for w in weights.values()) <= _GATHER_LIMIT:
            gathered = {name: w.index_select(0, group) for name, w in weights.items()}
            return torch.vmap(function)(gathered, *inputs)
        ordered, order = group.sort(stable=True)
        present, counts = ordered.unique_consecutive(return_counts=True)
        # One unbind has one backward pass; indexing would make a full-size gradient per group.
        unbound = {name: w.index_select(0, present).unbind() for name, w in weights.items()}
        parts = zip(*(x[order].split(counts.tolist()) for x in inputs), strict=True)
        results = [
            function({name: w[i] for name, w in unbound.items()}, *part)
            for i, part in enumerate(parts)
        ]
        back = order.argsort()
        return tuple(torch.cat(pieces)[back] for pieces in zip(*results, strict=True))


class NN(PairLayer):
    """Section 4.1: no bilinear term. (2n + 1)k parameters."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        return x1.new_zeros(*torch.broadcast_shapes(x1.shape, x2.shape)[:-1], self.k)

    def coefficients(self, x: Tensor, side: int, *weights: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-1], self.k, self.n)


class NTN(PairLayer):
    """Section 4.1: x1ᵀ W[i] x2 with dense slices. (n² + 2n + 1)k parameters."""

    W: Tensor

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"W": (self.k, self.n, self.n)}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        return (self.coefficients(x2, 1, *weights) * x1.unsqueeze(-2)).sum(-1)

    def coefficients(self, x: Tensor, side: int, *weights: Tensor) -> Tensor:
        (W,) = weights
        return torch.einsum("kab,...b->...ka" if side else "kab,...a->...kb", W, x)


class NTNSMD(PairLayer):
    """Equation 1: x1ᵀ S[i] T[i] x2 with slices of rank m. (2mn + 2n + 1)k parameters."""

    S: Tensor
    T: Tensor

    def __init__(
        self,
        n: int,
        k: int,
        m: int = 1,
        *,
        linear: bool = True,
        bias: bool = True,
        groups: int | None = None,
    ) -> None:
        self.m = whole("m", m)
        super().__init__(n, k, linear=linear, bias=bias, groups=groups)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"S": (self.k, self.n, self.m), "T": (self.k, self.m, self.n)}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        S, T = weights
        left = torch.einsum("...n,knm->...km", x1, S)
        return (left * torch.einsum("kmn,...n->...km", T, x2)).sum(-1)

    def coefficients(self, x: Tensor, side: int, *weights: Tensor) -> Tensor:
        S, T = weights
        near, far = (T.mT, S.mT) if side else (S, T)
        return torch.einsum("...km,kmn->...kn", torch.einsum("...n,knm->...km", x, near), far)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, m={self.m}"


class NTNDiag(PairLayer):
    """Equation 2: the triple inner product ⟨x1, w[i], x2⟩. (3n + 1)k parameters."""

    w: Tensor

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"w": (self.k, self.n)}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        (w,) = weights
        return (x1 * x2) @ w.mT

    def coefficients(self, x: Tensor, side: int, *weights: Tensor) -> Tensor:
        (w,) = weights
        return x.unsqueeze(-2) * w


class NTNComp(PairLayer):
    """Equation 3: Re⟨x1, w[i], conj(x2)⟩ over n complex dimensions. (6n + 1)k parameters.

    Inputs are complex (..., n), or real (..., 2n) with the real parts first, as in section 4.3.
    `w` is stored the same way. `V` acts on that real form, so it holds (Re, -Im) of each half
    of the paper's complex V. Slices are 2n × 2n.
    """

    numbers_per_dimension = 2
    w: Tensor

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"w": (self.k, 2 * self.n)}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        (w,) = weights
        return _times(x2, x1, conjugate=True) @ w.mT

    def coefficients(self, x: Tensor, side: int, *weights: Tensor) -> Tensor:
        (w,) = weights
        return _times(x.unsqueeze(-2), w, conjugate=bool(side))


def _times(a: Tensor, b: Tensor, *, conjugate: bool) -> Tensor:
    """a · b, or a · conj(b), for complex vectors in real form."""
    (ar, ai), (br, bi) = a.chunk(2, -1), b.chunk(2, -1)
    if conjugate:
        bi = -bi
    return torch.cat([ar * br - ai * bi, ar * bi + ai * br], -1)


LAYERS: dict[str, type[PairLayer]] = {
    "nn": NN,
    "ntn": NTN,
    "smd": NTNSMD,
    "diag": NTNDiag,
    "comp": NTNComp,
}
