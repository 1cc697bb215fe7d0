"""Moves weights between torch parameters and a kernel's padded, aligned buffers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ntn_core.compiled.simd import LANES, helper
from ntn_core.layers import LAYERS, PairLayer

PLAIN, DENSE, LOW_RANK, DIAGONAL, COMPLEX = range(5)


def kind_of(layer: PairLayer) -> int:
    """The number by which kernels know a layer. To them, a user's own is dense."""
    return list(LAYERS.values()).index(type(layer)) if built_in(layer) else DENSE


def built_in(layer: PairLayer) -> bool:
    return type(layer) in LAYERS.values()


@helper
def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def pad(x: Tensor) -> Tensor:
    """Fill the last dimension with zeros to a whole number of vectors."""
    return torch.nn.functional.pad(x, (0, -x.shape[-1] % LANES))


def zeros(*shape: int) -> np.ndarray:
    """float32 zeros that start on a cache line, with slack for a vector read at their end."""
    size = math.prod(shape)
    raw = np.zeros(size + 16 + LANES, np.float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + size].reshape(shape)


def staggered(rows: int, size: int) -> np.ndarray:
    """Rows of at least `size` zeros, to be walked side by side.

    A processor takes a load for a recent store if they are a multiple of 4 kB apart, and waits.
    So each row starts 1 kB further round.
    """
    return zeros(rows, size + (256 - size) % 1024)


class Packing:
    """The layout that `arrange` gives to one row of some parameters, and its inverse.

    `arrange` may only permute, join and pad with zeros. Running it on position numbers
    shows where each weight goes. Parameters and buffers have a leading dimension of rows.
    """

    def __init__(
        self, parameters: Sequence[Tensor], arrange: Callable[..., Sequence[Tensor]]
    ) -> None:
        self.parameters = [p.detach().numpy().reshape(len(p), -1) for p in parameters]
        sizes = [p.shape[1] for p in self.parameters]
        numbers = torch.arange(1, sum(sizes) + 1).split(sizes)
        shaped = (x.reshape(p.shape[1:]) for x, p in zip(numbers, parameters, strict=True))
        blocks = [block.flatten() for block in arrange(*shaped)]
        self.offsets = np.cumsum([0, *map(len, blocks)])
        self.size = int(self.offsets[-1])
        places = torch.cat(blocks).argsort()[self.size - sum(sizes) :]
        self.places = [part.numpy() for part in places.split(sizes)]

    def pack(self, buffer: np.ndarray) -> None:
        for parameter, places in zip(self.parameters, self.places, strict=True):
            for rows in self._chunks(buffer):
                buffer[rows, places] = parameter[rows]

    def unpack(self, buffer: np.ndarray) -> None:
        for parameter, places in zip(self.parameters, self.places, strict=True):
            for rows in self._chunks(buffer):
                parameter[rows] = buffer[rows].take(places, 1)

    def _chunks(self, buffer: np.ndarray) -> Iterator[slice]:
        step = max(1, 2**16 // self.size)  # Small enough to stay in cache.
        return (slice(start, start + step) for start in range(0, len(buffer), step))


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Weight decay drives unused weights towards zero, where arithmetic is many times slower."""
    with np.errstate(under="ignore"):  # The probe underflows on purpose.
        already = bool(np.float32(2e-38) * np.float32(0.25) == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)
