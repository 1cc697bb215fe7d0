"""Adagrad with weight decay on one row: `size` weights, then their sums of squared gradients."""

from typing import NamedTuple

from ntn_core.compiled.simd import (
    LANES,
    Pointer,
    all_at_most,
    fma,
    helper,
    load,
    minimum,
    splat,
    sqrt,
    store,
)

_ROUNDING = 2.0**-25  # A float32 sum does not register an addend this much smaller.


class Adagrad(NamedTuple):
    rate: float
    decay: float
    epsilon: float


@helper
def update(adagrad: Adagrad, row: Pointer, gradient: Pointer, size: int) -> None:
    """One step, after which the gradient is zero again."""
    rate, decay, epsilon = splat(adagrad.rate), splat(adagrad.decay), splat(adagrad.epsilon)
    for i in range(0, size, LANES):
        w = load(row + i)
        g = fma(decay, w, load(gradient + i))
        squares = fma(g, g, load(row + size + i))
        store(row + i, w - rate * g / (sqrt(squares) + epsilon))
        store(row + size + i, squares)
        store(gradient + i, splat(0.0))


@helper
def catch_up(adagrad: Adagrad, row: Pointer, size: int, steps: int) -> None:
    """Take `steps` steps whose only gradient is the decay g = λw.

    Once g² is lost in the rounding of its sum, the sum stands still, and each step takes the
    same fraction c off the weight: the steps left are one power of (1 - c). Until then they are
    replayed singly.
    """
    if steps == 0 or adagrad.decay == 0:
        return
    rate, decay, epsilon = splat(adagrad.rate), splat(adagrad.decay), splat(adagrad.epsilon)
    one, two, top = splat(1.0), splat(2.0), 1
    while 2 * top <= steps:
        top *= 2
    for i in range(0, size, LANES):
        w, squares = load(row + i), load(row + size + i)
        left, bit = steps, top
        while left:
            g = decay * w
            c = rate * decay / (sqrt(squares) + epsilon)
            # The power also needs c <= 1, or else a weight of zero.
            if all_at_most(g * g, squares * splat(_ROUNDING)) and all_at_most(c * w * w, w * w):
                c = lost = minimum(c, one)  # 1 - (1 - c)^j, which keeps a tiny c's digits.
                while bit > left:
                    bit >>= 1
                while bit > 1:
                    bit >>= 1
                    lost = lost * (two - lost)
                    if left & bit:
                        lost = fma(c, one - lost, lost)
                w = w - w * lost
                break
            squares = fma(g, g, squares)
            w = w - rate * g / (sqrt(squares) + epsilon)
            store(row + size + i, squares)
            left -= 1
        store(row + i, w)
