"""Scores of all entities from affine forms: one product and a tanh, fused while in cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntn_core.compiled.cache import kernel
from ntn_core.compiled.matmul import product
from ntn_core.compiled.packing import denormals_flushed, zeros
from ntn_core.compiled.simd import LANES, address, fma, load, splat, store, tanh

_BLOCK, _QUERIES = 32, 12


def transposed(entities: Tensor) -> np.ndarray:
    """(E, n) -> (blocks, n, entities per block)."""
    rows = torch.nn.functional.pad(entities, (0, 0, 0, -len(entities) % _BLOCK))
    blocks = zeros(len(rows) // _BLOCK, rows.shape[1], _BLOCK)
    blocks[:] = rows.unflatten(0, (-1, _BLOCK)).mT.numpy()
    return blocks


def scores(A: Tensor, c: Tensor, u: Tensor | None, blocks: np.ndarray) -> np.ndarray:
    """uᵀ tanh(A e + c) for each query and entity e, or just A e + c if there is no u."""
    out = np.empty((len(A), len(blocks) * _BLOCK), np.float32)
    weights = torch.ones_like(c) if u is None else u
    A_, c_, u_ = (x.contiguous().numpy() for x in (A, c, weights))
    with denormals_flushed():
        _scores(A_, c_, u_, u is not None, blocks, zeros(_QUERIES * A.shape[1], _BLOCK), out)
    return out


@kernel
def _scores(A: Any, c: Any, u: Any, squash: bool, blocks: Any, work: Any, out: Any) -> None:
    queries, k, n = A.shape
    z = address(work)
    for block in range(len(blocks)):
        E = address(blocks) + block * n * _BLOCK
        for low in range(0, queries, _QUERIES):
            count = min(_QUERIES, queries - low)
            product(z, _BLOCK, address(A) + low * k * n, n, 1, E, _BLOCK, count * k, _BLOCK, n, 0)
            for q in range(low, low + count):
                for i in range(0, _BLOCK, LANES):
                    total = splat(0.0)
                    for j in range(k):
                        y = load(z + (((q - low) * k + j) * _BLOCK + i)) + splat(c[q, j])
                        total = fma(splat(u[q, j]), tanh(y) if squash else y, total)
                    store(address(out) + (q * out.shape[1] + block * _BLOCK + i), total)
