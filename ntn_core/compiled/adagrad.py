"""Adagrad with weight decay on one row: `size` weights, then their sums of squared gradients."""

from typing import NamedTuple

from ntn_core.compiled.simd import (
    LANES,
    Pointer,
    Vector,
    all_at_most,
    fma,
    helper,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    total,
)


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

    Each step takes a fraction c = rate λ / (√sum + ε) off the weight. While the sum barely
    grows, c is all but constant and the steps collapse into a power of (1 - c). The bounds here
    and in `_replay` keep the result within 1e-4 of stepping one by one, relative to the weight.
    """
    if steps == 0 or adagrad.decay == 0:
        return
    pull, decay = splat(adagrad.rate * adagrad.decay), splat(adagrad.decay)
    m, middle, epsilon = splat(steps), splat((steps + 1) / 2), splat(adagrad.epsilon)
    pairs = steps * (steps - 1.0) / 2
    triples = pairs * (steps - 2) / 3
    c2, c3, c4 = splat(pairs), splat(triples), splat(triples * (steps - 3) / 4)
    most_c, most_growth = splat(2.0**-3 / steps), splat(2.0**-11 / steps)
    for i in range(0, size, LANES):
        w, squares = load(row + i), load(row + size + i)
        g = decay * w
        c = pull / (sqrt(fma(middle, g * g, squares)) + epsilon)
        # Multiplying by g² exempts weights of zero, which stay zero.
        if all_at_most(g * g, squares * most_growth) & all_at_most(c * (g * g), most_c * (g * g)):
            c = minimum(c, most_c)
            lost = c * (m - c * (c2 - c * (c3 - c * c4)))  # The binomial series of 1 - (1 - c)^m.
            w, squares = w - w * lost, fma(g * g, m - (c + c) * c2, squares)
        else:
            w, squares = _replay(adagrad, w, squares, steps)
        store(row + i, w)
        store(row + size + i, squares)


@helper
def to_unit_length(row: Pointer, size: int) -> None:
    squares = splat(0.0)
    for i in range(0, size, LANES):
        squares = fma(load(row + i), load(row + i), squares)
    scale = splat(1.0) / maximum(sqrt(splat(total(squares))), splat(1e-12))
    for i in range(0, size, LANES):
        store(row + i, load(row + i) * scale)


@helper
def catch_up_scaled(adagrad: Adagrad, row: Pointer, size: int, steps: int) -> None:
    """`catch_up` for a row of unit length that is scaled back to it after every step.

    Scaling commutes with taking a fixed fraction off each weight. So while the sums barely grow,
    one scaling serves many steps. A row whose sums are still tiny takes shorter jumps.
    """
    jump = steps if adagrad.decay else 0
    while jump:
        while jump > 1 and not _steady(adagrad, row, size, jump):
            jump //= 2
        catch_up(adagrad, row, size, jump)
        to_unit_length(row, size)
        steps -= jump
        jump = min(2 * jump, steps)


@helper
def _steady(adagrad: Adagrad, row: Pointer, size: int, steps: int) -> bool:
    """Whether so many steps are within the two bounds of `catch_up`'s shortcut."""
    for_growth = splat(2.0**11 * steps * adagrad.decay**2)
    for_fraction = splat((2.0**3 * steps * adagrad.rate * adagrad.decay) ** 2)
    excess = splat(0.0)
    for i in range(0, size, LANES):
        w2 = load(row + i) * load(row + i)  # As a factor, it exempts weights of zero.
        needed = maximum(for_growth * w2, for_fraction)
        excess = maximum(excess, w2 * (needed - load(row + size + i)))
    return all_at_most(excess, splat(0.0))


@helper
def _replay(adagrad: Adagrad, w: Vector, squares: Vector, steps: int) -> tuple[Vector, Vector]:
    """Step singly until the sum's remaining growth is small, then jump, correcting for it."""
    rate, decay, epsilon = splat(adagrad.rate), splat(adagrad.decay), splat(adagrad.epsilon)
    one, two, half, singly = splat(1.0), splat(2.0), splat(0.5), 1
    while steps:
        if steps > 2:
            g, root = decay * w, sqrt(squares)
            inverse = one / (root + epsilon)
            free = rate * decay * inverse
            c = lost = minimum(free, half)  # 1 - (1 - c)^j, which keeps a tiny c's digits.
            bit = 1
            while 2 * bit <= steps:
                bit *= 2
            while bit > 1:
                bit >>= 1
                lost = lost * (two - lost)
                if steps & bit:
                    lost = fma(c, one - lost, lost)
            series = lost * (two - lost) / (c * (two - c))  # Σ (1 - c)^2j, as g² shrinks.
            growth, keep = g * g * series, one - c
            if all_at_most(growth, squares * splat(2.0**-8)) & all_at_most(free * g * g, c * g * g):
                # The growth lowers each step's c a little: its effect, to first order.
                relief = (splat(steps) - keep * keep * series) / (keep * (two - c))
                relief = relief * g * g * inverse * half / (root + splat(1e-30))
                return (w - w * lost) * (one + relief), squares + growth
        for _ in range(min(singly, steps)):
            g = decay * w
            squares = fma(g, g, squares)
            w = w - rate * g / (sqrt(squares) + epsilon)
        steps -= min(singly, steps)
        singly *= 2
    return w, squares
