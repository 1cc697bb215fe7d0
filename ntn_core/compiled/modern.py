"""The modern recipe's step: its queries, the softmax's gradient, and Adagrad with N3."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from ntn_core.compiled import diagonal
from ntn_core.compiled.cache import kernel
from ntn_core.compiled.matmul import product
from ntn_core.compiled.packing import denormals_flushed, pad, zeros
from ntn_core.compiled.simd import (
    LANES,
    Pointer,
    address,
    exp,
    fma,
    helper,
    inlined,
    load,
    maximum,
    prefetch,
    splat,
    store,
    tanh,
    total,
)
from ntn_core.layers import NTNComp, NTNDiag

_PANEL = 2 * LANES  # Rivals whose vectors stay in the first-level cache.
_ROWS = 48  # Slices of queries that meet them there.


def ask(model: Any, weights: dict[str, Tensor], anchors: Tensor, group: Tensor, side: int) -> Any:
    """Equals `kgc.steps.ask`."""
    layer = model.layer
    if type(layer) not in (NTNDiag, NTNComp):
        return functional_call(model, weights, (anchors, group, side))
    scale, parts = 1 if model.u is None else model.scale, layer.numbers_per_dimension
    w, V = weights["layer.w"], weights.get("layer.V")
    A, c = diagonal.affine(anchors, w, V, group, side, parts, scale)
    if model.u is None:
        return A, c, None
    return A, c + weights["layer.b"][group] / scale, weights["u"][group]


def softmax_loss(query: Any, vectors: Tensor, candidates: Any) -> Tensor:
    """Equals `kgc.steps.softmax_loss`."""
    A, u = query.A, torch.ones_like(query.c) if query.u is None else query.u
    if vectors.shape[1] % LANES:
        A, vectors = pad(A), pad(vectors)
    return _Loss.apply(A, query.c, u, vectors, query.u is not None, candidates)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> Tensor:
        *tensors, squash, (answers, rivals, offset, draws, phases) = given
        A, _, _, vectors = tensors = [x.contiguous() for x in tensors]
        ctx.gradients = [torch.zeros(x.shape) for x in tensors]
        inputs, gradients = (tuple(x.numpy() for x in xs) for xs in (tensors, ctx.gradients))
        place = torch.full([len(vectors)], -1).index_put_([rivals], torch.arange(len(rivals)))
        arrays = (x.contiguous().numpy() for x in (answers, place[answers], rivals, phases))
        panels = zeros(-(-len(rivals) // _PANEL), A.shape[2], _PANEL)
        z = zeros(max(1, _ROWS // A.shape[1]), A.shape[1], len(panels) * _PANEL)
        with denormals_flushed():
            loss = _gradients(inputs, gradients, squash, (*arrays, offset, draws), panels, z)
        return torch.tensor(loss, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None  # Unshared, they need no copy.
        if outer[0] != 1:
            gradients = [outer[0] * gradient for gradient in gradients]
        return *gradients, None, None


@kernel
def _gradients(
    inputs: Any, gradients: Any, squash: bool, choices: Any, panels: Any, z: Any
) -> float:
    """The queries' loss. Adds its `gradients` with respect to `inputs`.

    `panels` is room for the rivals' vectors, and z for their products with a few queries.
    """
    A, c, u, vectors = inputs
    answers, own_place, rivals, phases, offset, draws = choices
    (together, k, size), n = z.shape, A.shape[2]
    for i in range(len(rivals)):
        column, vector = address(panels[i // _PANEL]) + i % _PANEL, address(vectors[rivals[i]])
        for a in range(n):
            column[a * _PANEL] = vector[a]
    row, y, loss = np.empty(size, np.float32), np.empty(k, np.float32), 0.0
    for q in range(len(A)):
        if q % together == 0:
            rows, left = k * min(together, len(A) - q), address(A) + q * k * n
            for i in range(0, size, _PANEL):
                right = address(panels) + i * n
                product(address(z) + i, size, left, n, 1, right, _PANEL, rows, _PANEL, n, 0)
        outputs = address(z) + q % together * k * size
        row[:] = offset
        for j in range(k):
            bias, weight, output = splat(c[q, j]), splat(u[q, j]), outputs + j * size
            for i in range(0, size, LANES):
                value = tanh(load(output + i) + bias) if squash else load(output + i) + bias
                store(output + i, value)
                store(address(row) + i, fma(weight, value, load(address(row) + i)))
        row[len(rivals) :] = -np.inf
        if own_place[q] >= 0:
            row[own_place[q]] = -1e30
        largest, whole = _exponentiate(address(row), size)
        behind = largest + math.log(whole) - _score(inputs, squash, q, answers[q], y)
        softplus = max(behind, 0) + math.log1p(math.exp(-abs(behind)))
        loss, pull = loss + softplus, math.exp(behind - softplus)
        _back(inputs, gradients, squash, q, answers[q], y, -pull)
        drawn = _drawn(row, len(rivals), whole / draws if draws else 0.0, phases[q])
        for turn, (i, share) in enumerate(drawn):
            ahead = rivals[drawn[min(turn + 1, len(drawn) - 1)][0]] * n
            for a in range(ahead, ahead + n, 16):
                prefetch(address(vectors) + a)
                prefetch(address(gradients[3]) + a)
            for j in range(k):
                y[j] = outputs[j * size + i]
            _back(inputs, gradients, squash, q, rivals[i], y, pull * share / whole)
    return loss


@helper
def _exponentiate(row: Pointer, size: int) -> tuple[float, float]:
    """Replace each score s by exp(s - largest). Returns `largest` and their sum."""
    best, sums, lanes = load(row), splat(0.0), np.empty(LANES, np.float32)
    for i in range(0, size, LANES):
        best = maximum(best, load(row + i))
    store(address(lanes), best)
    largest = lanes.max()
    for i in range(0, size, LANES):
        store(row + i, exp(load(row + i) - splat(largest)))
        sums = sums + load(row + i)
    return largest, total(sums)


@helper
def _drawn(row: Any, count: int, unit: float, phase: float) -> list[tuple[int, float]]:
    """The entries of `row` at which its running sum passes multiples of `unit`, with shares."""
    if unit == 0:
        return [(i, np.float64(row[i])) for i in range(count)]
    drawn, carried = [], phase * unit
    for start in range(0, count, LANES):
        together = total(load(address(row) + start))
        if carried + together < unit:
            carried += together
            continue
        for i in range(start, min(start + LANES, count)):
            carried += row[i]
            if carried >= unit:
                share = np.floor(carried / unit) * unit
                carried -= share
                drawn.append((i, share))
    return drawn


@inlined
def _score(inputs: Any, squash: bool, q: int, entity: int, y: Any) -> float:
    """One entity's score. Leaves each slice's output in y."""
    A, c, u, vectors = inputs
    k, n = A.shape[1:]
    e, score = address(vectors) + entity * n, 0.0
    for j in range(k):
        a, sums = address(A) + (q * k + j) * n, splat(0.0)
        for i in range(0, n, LANES):
            sums = fma(load(a + i), load(e + i), sums)
        z = total(sums) + c[q, j]
        y[j] = total(tanh(splat(z))) / LANES if squash else z
        score += u[q, j] * y[j]
    return score


@inlined
def _back(
    inputs: Any, gradients: Any, squash: bool, q: int, entity: int, y: Any, weight: float
) -> None:
    """Add `weight` times the gradient of an entity's score, given its slices' outputs y."""
    A, _, u, vectors = inputs
    dA, dc, du, dvectors = gradients
    k, n = A.shape[1:]
    e, de = address(vectors) + entity * n, address(dvectors) + entity * n
    for j in range(k):
        dz = weight * u[q, j] * (1 - y[j] * y[j]) if squash else weight
        du[q, j] += weight * y[j]
        dc[q, j] += dz
        a, da = address(A) + (q * k + j) * n, address(dA) + (q * k + j) * n
        for i in range(0, n, LANES):
            store(da + i, fma(splat(dz), load(e + i), load(da + i)))
            store(de + i, fma(splat(dz), load(a + i), load(de + i)))


def descend(
    weights: Tensor, squares: Tensor, rows: Tensor, gradient: Tensor, n3: Tensor, parts: int,
    rate: float,
) -> None:  # fmt: skip
    """Equals `kgc.steps.descend`."""
    size = weights.shape[-1]
    w, s, g = (x.view(len(x), -1, size).numpy() for x in (weights, squares, gradient.contiguous()))
    with denormals_flushed():
        _descend(w, s, rows.numpy(), g, n3.numpy(), parts, np.float32(rate))


@kernel
def _descend(
    weights: Any, squares: Any, rows: Any, gradients: Any, n3: Any, parts: int, rate: float
) -> None:
    size = weights.shape[2]
    half, modulus = size // 2, np.empty(size, np.float32)
    first, second = modulus[:half], modulus[half:]
    length = weights.shape[1] * size
    for r, row in enumerate(rows):
        ahead = rows[min(r + 1, len(rows) - 1)] * length
        for i in range(ahead, ahead + min(length, 512), 16):
            prefetch(address(weights) + i)
            prefetch(address(squares) + i)
        for j in range(weights.shape[1]):
            w, s, gradient = weights[row, j], squares[row, j], gradients[r, j]
            if parts == 2:
                real, imaginary = w[:half], w[half:]
                for i in range(half):
                    first[i] = second[i] = np.sqrt(real[i] ** 2 + imaginary[i] ** 2)
            else:
                np.abs(w, modulus)
            factor = np.float32(3 * n3[r])
            for i in range(size):
                g = gradient[i] + factor * modulus[i] * w[i]
                s[i] += g * g
                w[i] -= rate * g / (np.sqrt(s[i]) + np.float32(1e-10))
