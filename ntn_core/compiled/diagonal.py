"""`PairLayer.affine` of the two diagonal layers for one query, and its gradient.

A vector has `n` numbers. If it is `paired`, its halves are real and imaginary, each padded alone.
"""

from typing import NamedTuple

from ntn_core.compiled.matmul import dots, product
from ntn_core.compiled.simd import LANES, Pointer, add, fma, helper, inlined, load, splat, store


class Shape(NamedTuple):
    n: int
    k: int
    paired: bool
    linear: bool  # Whether there is a V.


@helper
def affine(s: Shape, side: int, x: Pointer, w: Pointer, V: Pointer, A: Pointer, c: Pointer) -> None:
    """Set A (k, n), and add V's term to c (k)."""
    n = s.n
    for j in range(s.k):
        times(s.paired, n, A + j * n, x, w + j * n, side, False)
        if s.linear:
            add(A + j * n, V + (2 * j + 1 - side) * n, n)
    if s.linear:
        dots(c, 0, x, 0, V + side * n, 2 * n, 1, s.k, n)


@helper
def affine_backward(
    s: Shape, side: int, x: Pointer, w: Pointer, V: Pointer,
    dx: Pointer, dw: Pointer, dV: Pointer, dA: Pointer, dc: Pointer,
) -> None:  # fmt: skip
    """Given dA and dc, add to dx, dw and dV."""
    n = s.n
    for j in range(s.k):
        d = dA + j * n
        times(s.paired, n, dx, d, w + j * n, 1 - side, True)
        times(s.paired, n, dw + j * n, x if side else d, d if side else x, 1, True)
        if s.linear:
            add(dV + (2 * j + 1 - side) * n, d, n)
    if s.linear:
        product(dV + side * n, 2 * n, dc, 1, 0, x, 0, s.k, n, 1, 1)
        product(dx, 0, dc, 0, 1, V + side * n, 2 * n, 1, n, s.k, 1)


@inlined
def times(
    paired: bool, n: int, out: Pointer, a: Pointer, b: Pointer, conjugate: int, onto: bool
) -> None:
    """a ⊙ b, with b conjugated if asked and complex, written to `out` or added `onto` it."""
    zero = splat(0.0)
    if paired:
        half, sign = n // 2, splat(1 - 2 * conjugate)
        for i in range(0, half, LANES):
            j = half + i
            ar, ai, br, bi = load(a + i), load(a + j), load(b + i), load(b + j) * sign
            store(out + i, fma(ar, br, load(out + i) if onto else zero) - ai * bi)
            store(out + j, fma(ar, bi, fma(ai, br, load(out + j) if onto else zero)))
    else:
        for i in range(0, n, LANES):
            store(out + i, fma(load(a + i), load(b + i), load(out + i) if onto else zero))
