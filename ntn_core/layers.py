"""The five pair layers of section 4. They differ only in the bilinear term of

    z = bilinear(x1, x2) + V [x1; x2] + b.

A layer returns z; the caller applies the activation to the whole sum.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ntn_core.checks import whole

Weights = dict[str, Tensor]
Group = int | Sequence[int] | Tensor | None  # Or a NumPy array.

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
        device, dtype: Of the weights, as for any layer of torch.
    """

    numbers_per_dimension: ClassVar[int] = 1
    V: Tensor
    b: Tensor

    def __init__(
        self,
        n: int,
        k: int,
        *,
        linear: bool = True,
        bias: bool = True,
        groups: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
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
        self.weight_names = tuple(shapes)
        leading = () if self.groups is None else (self.groups,)
        for name, shape in shapes.items():
            weight = torch.empty((*leading, *shape), device=device, dtype=dtype)
            self.register_parameter(name, nn.Parameter(weight))
        if not any(p.is_meta for p in self.parameters()):  # Those hold no numbers to set.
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

    def matrix(self, x: Tensor, side: int, *weights: Tensor) -> Tensor:
        """`coefficients`, unless a class inherits them for a `bilinear` that it has replaced."""
        for kind in type(self).__mro__:
            if "coefficients" in vars(kind):
                return self.coefficients(x, side, *weights)
            if "bilinear" in vars(kind):
                break
        return PairLayer.coefficients(self, x, side, *weights)

    def customised(self) -> bool:
        """Whether a call can differ from the equation: by another `forward`, or by a hook."""
        replaced = getattr(self.forward, "__func__", None) is not PairLayer.forward
        hooks = [self._forward_pre_hooks, self._forward_hooks]
        hooks += [self._backward_pre_hooks, self._backward_hooks]
        return replaced or type(self).__call__ is not nn.Module.__call__ or any(hooks)

    def reset_parameters(self) -> None:
        """Draw every weight uniformly from ±0.05, as the authors did."""
        for name in self.weight_names:
            nn.init.uniform_(getattr(self, name), -0.05, 0.05)

    def forward(self, x1: Tensor, x2: Tensor, group: Group = None) -> Tensor:
        """(..., n), (..., n) -> (..., k), before the activation."""

        def output(weights: Weights, x1: Tensor, x2: Tensor) -> tuple[Tensor]:
            z = self.bilinear(x1, x2, *(weights[name] for name in self._own))
            if self.linear:
                V1, V2 = weights["V"].chunk(2, -1)
                z = z + x1 @ V1.mT + x2 @ V2.mT
            return (z + weights["b"].to(z.dtype) if self.bias else z,)

        x1, x2 = self._real(x1), self._real(x2)
        (z,) = self._by_group(output, group, x1, x2)
        # Autocast may have narrowed the products. nn.Bilinear gives its widest argument's type.
        dtypes = [x1.dtype, x2.dtype, *(getattr(self, name).dtype for name in self.weight_names)]
        return z.to(reduce(torch.promote_types, dtypes))

    def affine(self, x: Tensor, side: int, group: Group = None) -> tuple[Tensor, Tensor]:
        """Fix input `side` (0 or 1) at x, so that z = A y + c for any other input y.

        (..., n) -> A (..., k, n), c (..., k).
        """

        def called(other: Tensor) -> tuple[Tensor, Tensor]:
            z = self(other, x, group) if side else self(x, other, group)
            return z.reshape(-1, self.k).sum(0), z

        def form(weights: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
            A = self.matrix(x, side, *(weights[name] for name in self._own))
            c = x.new_zeros(*x.shape[:-1], self.k)
            if self.linear:
                halves = weights["V"].chunk(2, -1)
                A, c = A + halves[1 - side], x @ halves[side].mT
            return A, (c + weights["b"] if self.bias else c)

        x = self._real(x)
        if self.customised():
            A, c = torch.func.jacrev(called, has_aux=True)(torch.zeros_like(x))
            return A.movedim(0, -2), c
        A, c = self._by_group(form, group, x)
        return A, c

    def slices(self, group: int | None = None) -> Tensor:
        """The dense (k, n, n) tensor W with bilinear(x1, x2)[i] = x1ᵀ W[i] x2."""

        def rows(weights: Weights, basis: Tensor) -> tuple[Tensor]:
            return (self.matrix(basis, 0, *(weights[name] for name in self._own)),)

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
        weights = {name: getattr(self, name) for name in self.weight_names}
        if (group is None) != (self.groups is None):
            raise ValueError("pass group= if, and only if, the layer was built with groups=")
        if group is None:
            return function(weights, *inputs)
        if isinstance(group, int):
            return function({name: w[group] for name, w in weights.items()}, *inputs)
        group = self._indices(group, inputs)
        if group.ndim == 0:
            chosen = {name: w.index_select(0, group[None])[0] for name, w in weights.items()}
            return function(chosen, *inputs)
        if torch.jit.is_tracing():  # A trace would keep this batch's sizes and groups for good.
            parts = [[x[group == number] for x in inputs] for number in range(self.groups or 0)]
            return _in_turn(function, weights, parts, group.argsort(stable=True))
        if group.shape[0] == 0:
            return self._by_group(function, 0, *inputs)
        mapped = partial(torch.vmap, function, randomness="different")
        small = sum(w[0].numel() for w in weights.values()) <= _GATHER_LIMIT
        compiling = torch.compiler.is_compiling()  # Then no shape may depend on the indices.
        if small or (compiling and (self.groups or 0) > self.width):
            gathered = {name: w.index_select(0, group) for name, w in weights.items()}
            return mapped()(gathered, *inputs)
        if compiling:  # Every group on every row takes less memory than a copy for each row.
            rows = torch.arange(group.shape[0], device=group.device)
            every = mapped(in_dims=(0, *[None] * len(inputs)))(weights, *inputs)
            return tuple(result[group, rows] for result in every)
        ordered, order = group.sort(stable=True)
        present, counts = ordered.unique_consecutive(return_counts=True)
        weights = {name: w.index_select(0, present) for name, w in weights.items()}
        split = zip(*(x[order].split(counts.tolist()) for x in inputs), strict=True)
        return _in_turn(function, weights, list(split), order)

    def _indices(self, group: Any, inputs: Sequence[Tensor]) -> Tensor:
        if not isinstance(group, Tensor):
            group = torch.tensor(group)
        if group.numel() and (group.is_floating_point() or group.dtype == torch.bool):
            raise ValueError(f"group must hold whole numbers, not {group.dtype}")
        if group.ndim and any(x.shape[:-1][:1] != group.shape for x in inputs):
            raise ValueError("group must be an int, or hold one index for each row of the inputs")
        return group.to(inputs[0].device, torch.long)


def _in_turn(
    function: Callable[..., tuple[Tensor, ...]],
    weights: Weights,
    parts: Sequence[Sequence[Tensor]],
    order: Tensor,
) -> tuple[Tensor, ...]:
    """Give each group of `weights` its part of the inputs, whose rows are in `order`."""
    # One unbind has one backward pass; indexing would make a full-size gradient per group.
    unbound = {name: w.unbind() for name, w in weights.items()}
    results = [
        function({name: w[i] for name, w in unbound.items()}, *part) for i, part in enumerate(parts)
    ]
    back = order.argsort()
    return tuple(torch.cat(pieces)[back] for pieces in zip(*results, strict=True))


class NN(PairLayer):
    """Section 4.1: no bilinear term. (2n + 1)k parameters."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        return x1.new_zeros(*torch.broadcast_tensors(x1, x2)[0].shape[:-1], self.k)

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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.m = whole("m", m)
        super().__init__(n, k, linear=linear, bias=bias, groups=groups, device=device, dtype=dtype)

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
    return torch.stack([ar * br - ai * bi, ar * bi + ai * br], -2).flatten(-2)


LAYERS: dict[str, type[PairLayer]] = {
    "nn": NN,
    "ntn": NTN,
    "smd": NTNSMD,
    "diag": NTNDiag,
    "comp": NTNComp,
}
