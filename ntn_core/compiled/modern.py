"""The two halves of the modern recipe's step: the softmax's gradient, and Adagrad with N3."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntn_core.compiled.cache import kernel
from ntn_core.compiled.packing import denormals_flushed, pad
from ntn_core.compiled.simd import (
    LANES,
    Pointer,
    address,
    exp,
    fma,
    helper,
    load,
    maximum,
    splat,
    store,
    tanh,
    total,
)

_PRODUCTS = 2**19  # Of slices and rivals, held at once in cache.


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
        choices, others = (*arrays, offset, draws), vectors.index_select(0, pad(rivals))
        step, loss = max(32, _PRODUCTS // (A.shape[1] * len(others))), 0.0
        with denormals_flushed():
            for low in range(0, len(A), step):
                z = (A[low : low + step] @ others.T).numpy()
                loss += _gradients(inputs, gradients, squash, choices, low, z)
        return torch.tensor(loss, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return *(outer[0] * gradient for gradient in ctx.gradients), None, None


@kernel
def _gradients(inputs: Any, gradients: Any, squash: bool, choices: Any, low: int, z: Any) -> float:
    """The loss of the queries from `low` on, whose products with the rivals are z.

    Adds its `gradients` with respect to `inputs`.
    """
    _, c, u, _ = inputs
    answers, own_place, rivals, phases, offset, draws = choices
    k, size = z.shape[1:]
    row, y, loss = np.empty(size, np.float32), np.empty(k, np.float32), 0.0
    for q in range(low, low + len(z)):
        outputs = address(z) + (q - low) * k * size
        for i in range(0, size, LANES):
            score = splat(offset)
            for j in range(k):
                output = load(outputs + (j * size + i)) + splat(c[q, j])
                output = tanh(output) if squash else output
                store(outputs + (j * size + i), output)
                score = fma(splat(u[q, j]), output, score)
            store(address(row) + i, score)
        row[len(rivals) :] = -np.inf
        if own_place[q] >= 0:
            row[own_place[q]] = -1e30
        largest, whole = _exponentiate(address(row), size)
        behind = largest + math.log(whole) - _score(inputs, squash, q, answers[q], y)
        softplus = max(behind, 0) + math.log1p(math.exp(-abs(behind)))
        loss, pull = loss + softplus, math.exp(behind - softplus)
        _back(inputs, gradients, squash, q, answers[q], y, -pull)
        for i, share in _drawn(row, len(rivals), whole / draws if draws else 0.0, phases[q]):
            for j in range(k):
                y[j] = z[q - low, j, i]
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


@helper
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


@helper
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
    for r, row in enumerate(rows):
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
