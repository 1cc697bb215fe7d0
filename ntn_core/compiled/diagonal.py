"""`PairLayer.affine` of the two diagonal layers, with its gradient, in one pass over the queries.

Torch would copy each query's weights, and then make a dozen temporary arrays of that size.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntn_core.compiled.cache import kernel
from ntn_core.compiled.packing import denormals_flushed
from ntn_core.compiled.simd import inlined


def affine(
    x: Tensor, w: Tensor, V: Tensor | None, group: Tensor, side: int, parts: int, scale: float
) -> tuple[Tensor, Tensor]:
    """A and c without the bias, divided by `scale`. `parts` is 2 for complex vectors."""
    if V is None:
        V = x.new_zeros(0, 0, 0)
    return _Affine.apply(x, w, V, (group.numpy(), side, parts == 2, np.float32(1 / scale)))


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> tuple[Tensor, Tensor]:
        *tensors, ctx.options = given
        x, w, _ = ctx.inputs = tuple(t.contiguous().numpy() for t in tensors)
        A, c = torch.empty(len(x), *w.shape[1:]), torch.zeros(len(x), w.shape[1])
        with denormals_flushed():
            _forward(*ctx.inputs, *ctx.options, A.numpy(), c.numpy())
        return A, c

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        dA, dc = (d.contiguous().numpy() for d in outer)
        gradients = tuple(map(np.zeros_like, ctx.inputs))
        with denormals_flushed():
            _backward(*ctx.inputs, *ctx.options, dA, dc, *gradients)
        return *map(torch.from_numpy, gradients), None


@kernel
def _forward(
    x: Any, w: Any, V: Any, group: Any, side: int, paired: bool, factor: float, A: Any, c: Any
) -> None:
    n = x.shape[1]
    for q, g in enumerate(group):
        for j in range(w.shape[1]):
            out = A[q, j]
            out[:] = 0
            _add_product(out, factor, x[q], w[g, j], paired, side == 1)
            if len(V):
                near, far = V[g, j, side * n :], V[g, j, (1 - side) * n :]
                _add_times(out, factor, far)
                c[q, j] = factor * np.dot(near[:n], x[q])


@kernel
def _backward(
    x: Any, w: Any, V: Any, group: Any, side: int, paired: bool, factor: float,
    dA: Any, dc: Any, dx: Any, dw: Any, dV: Any,
) -> None:  # fmt: skip
    n = x.shape[1]
    for q, g in enumerate(group):
        for j in range(w.shape[1]):
            d = dA[q, j]
            _add_product(dx[q], factor, d, w[g, j], paired, side == 0)
            if side == 0:
                _add_product(dw[g, j], factor, d, x[q], paired, True)
            else:
                _add_product(dw[g, j], factor, x[q], d, paired, True)
            if len(V):
                near, far = side * n, (1 - side) * n
                _add_times(dV[g, j, far : far + n], factor, d)
                _add_times(dV[g, j, near : near + n], factor * dc[q, j], x[q])
                _add_times(dx[q], factor * dc[q, j], V[g, j, near:])


@inlined
def _add_times(out: Any, factor: float, a: Any) -> None:
    for i in range(len(out)):
        out[i] += factor * a[i]


@inlined
def _add_product(out: Any, factor: float, a: Any, b: Any, paired: bool, conjugate: bool) -> None:
    """Add factor · a ⊙ b. If `paired`, both are complex, and b may be conjugated."""
    if not paired:
        for i in range(len(out)):
            out[i] += factor * a[i] * b[i]
        return
    half, signed = len(out) // 2, -factor if conjugate else factor
    ai, bi, imaginary = a[half:], b[half:], out[half:]
    for i in range(half):
        out[i] += factor * a[i] * b[i] - signed * ai[i] * bi[i]
    for i in range(half):
        imaginary[i] += signed * a[i] * bi[i] + factor * ai[i] * b[i]
