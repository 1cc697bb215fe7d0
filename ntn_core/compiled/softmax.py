"""The modern recipe's loss and its gradient in one pass over the scores, where torch takes ten."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ntn_core.compiled.packing import denormals_flushed
from ntn_core.compiled.simd import (
    LANES,
    address,
    exp,
    fma,
    kernel,
    load,
    maximum,
    splat,
    store,
    tanh,
)

if TYPE_CHECKING:
    from ntn_core.kgc.scorer import Query


def softmax_loss(
    query: "Query", own: Tensor, others: Tensor, answer: Tensor, rivals: Tensor
) -> Tensor:
    """Equals `kgc.modern.softmax_loss`."""
    others = torch.nn.functional.pad(others, (0, 0, 0, -len(others) % LANES))
    ordered, order = rivals.sort()
    place = torch.searchsorted(ordered, answer.contiguous()).clamp(max=len(rivals) - 1)
    excluded = order[place].where(ordered[place] == answer, -1)
    u = torch.ones_like(query.c) if query.u is None else query.u
    return _Loss.apply(query.A, query.c, u, own, others, excluded, len(rivals), query.u is not None)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        A, c, u, own, others, excluded, count, squash = inputs
        z = A @ others.T
        c, u, own = (x.clone(memory_format=torch.contiguous_format) for x in (c, u, own))
        with denormals_flushed():
            loss = _gradients(*(x.numpy() for x in (z, c, u, own, excluded)), count, squash)
            ctx.gradients = z @ others, c, u, own, z.flatten(0, 1).T @ A.flatten(0, 1)
        return torch.tensor(loss, dtype=A.dtype)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return *(outer[0] * gradient for gradient in ctx.gradients), None, None, None


@kernel
def _gradients(z: Any, c: Any, u: Any, own: Any, excluded: Any, count: int, squash: bool) -> float:
    """Returns the loss, and overwrites z, c, u and own with its gradients."""
    queries, k, size = z.shape
    scores, lanes = np.empty(size, np.float32), np.empty((2, LANES), np.float32)
    s, spare, loss = address(scores), address(lanes), 0.0
    for q in range(queries):
        row = address(z) + q * k * size
        for i in range(0, size, LANES):
            total = splat(0.0)
            for j in range(k):
                y = load(row + (j * size + i)) + splat(c[q, j])
                y = tanh(y) if squash else y
                store(row + (j * size + i), y)
                total = fma(splat(u[q, j]), y, total)
            store(s + i, total)
        for i in range(count, size):
            scores[i] = -np.inf
        if excluded[q] >= 0:
            scores[excluded[q]] = -np.inf
        best, total = splat(own[q]), splat(0.0)
        for i in range(0, size, LANES):
            best = maximum(best, load(s + i))
        store(spare, best)
        largest = lanes[0].max()
        for i in range(0, size, LANES):
            store(s + i, exp(load(s + i) - splat(largest)))
            total = total + load(s + i)
        store(spare, total)
        right, wrong = math.exp(own[q] - largest), lanes[0].sum()
        loss += largest + math.log(right + wrong) - own[q]
        own[q] = -wrong / (right + wrong)
        for j in range(k):
            du, dc, share = splat(0.0), splat(0.0), splat(1 / (right + wrong))
            for i in range(0, size, LANES):
                y, p = load(row + (j * size + i)), load(s + i) * share
                dz = p * splat(u[q, j]) * (splat(1.0) - y * y) if squash else p
                du, dc = fma(p, y, du), dc + dz
                store(row + (j * size + i), dz)
            store(spare, du)
            store(spare + LANES, dc)
            u[q, j], c[q, j] = lanes[0].sum(), lanes[1].sum()
    return loss
