"""The compiled epoch of section 6.2.

Every layer is computed from up to three projections, each one matrix product:

    left = x1 [V1 | W or S]      right = x2 [V2 | T]      joint = (x1 ⊙ x2) w

`and`, `or`, the comparison and `not` each have these three blocks of weights; those of `not` are
empty unless it is learned. A batch's nodes are sorted into stages by tree level and layer. A leaf
that recurs in a batch is projected once.

The two variants of `logic.as_coded` both run as low-rank layers. `dealt` changes which slices
a comparison's outputs take. With `summands`, S is the sum of that many weights and T is fixed.
A user's own layer runs as a dense one; see `own`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ntn_core.compiled.cache import kernel
from ntn_core.compiled.matmul import dots, product
from ntn_core.compiled.own import NO_LINKS, Links, StandIn, contract, expand, own_weights, slices
from ntn_core.compiled.packing import (
    COMPLEX,
    DENSE,
    DIAGONAL,
    LOW_RANK,
    Packing,
    built_in,
    denormals_flushed,
    kind_of,
    pad,
    padded,
    zeros,
)
from ntn_core.compiled.simd import (
    LANES,
    Pointer,
    add,
    address,
    clear,
    copy,
    first,
    fma,
    helper,
    load,
    splat,
    sqrt,
    store,
    tanh,
)

# Blocks of the flat weights: 3 * layer + projection, then the four biases, then these.
BIAS, LEAVES, CLASSIFIER, CLASSIFIER_BIAS = 12, 16, 17, 18
JOINT, COMPARISON, LAYERS, CLASSES = 2, 2, 4, 7


class Shape(NamedTuple):
    kind: int
    n: int  # Real numbers per vector.
    m: int
    k: int  # Outputs of the comparison layer.
    leaves: int
    stride: int  # Between rows of node values and of projection inputs.
    capacity: int  # Most nodes in a batch, and so most rows in a block.
    stages: int
    dealt: bool


class Trainer:
    """Takes the same steps as `logic.training.TorchTrainer`, on a `logic.Model` and `Pairs`."""

    def __init__(
        self,
        model: Any,
        pairs: Any,
        batch_size: int,
        adadelta: tuple[float, float, float],
        variant: object = None,
    ) -> None:
        n, k, own = model.compose.width, model.compare.k, not built_in(model.compose)
        kind = LOW_RANK if variant else kind_of(model.compose)
        m = getattr(model.compose, "m", 0) if kind == LOW_RANK else 0
        self.pairs, self.batch_size, self.adadelta = pairs, batch_size, adadelta
        weights: dict[str, Tensor] = dict(model.named_parameters())
        layers = {"compose.": model.compose, "compare.": model.compare}
        summands: list[Tensor] = []
        if variant == "ntn_as_coded":
            m, summands = 1, [weights.pop("compose.W"), weights.pop("compare.W")]
            for prefix, layer in layers.items():
                weights[f"{prefix}S"], weights[f"{prefix}T"] = layer.factors()
        rows = {name: p[None] for name, p in weights.items()}
        stand_in = StandIn(rows, layers) if own and not variant else None
        if stand_in:
            rows = stand_in.dense
        layout = Packing(
            list(rows.values()),
            lambda *numbers: _arrange(kind, dict(zip(rows, numbers, strict=True))),
        )
        self.offsets, self.links, self.outside = layout.offsets, NO_LINKS, None
        self.packing = stand_in.packing if stand_in else layout
        self.state = zeros(4, self.packing.size)  # Weights, gradient and AdaDelta's two means.
        self.packing.pack(self.state[:1])
        self.dense = self.state[:2]  # The weights that the layers read, and their gradient.
        if stand_in:
            self.links, self.dense = stand_in.links(layout), zeros(2, layout.size)
            if stand_in.outside:
                places = dict(zip(rows, layout.places, strict=True))
                outside = [(layer, places[f"{p}W"]) for p, layer in stand_in.outside.items()]
                self.outside = _Outside(outside, self.dense, adadelta)
        self.summing = Packing([W[None] for W in summands], _by_input) if summands else None
        self.summands = zeros(3, self.summing.size if self.summing else 0)  # With their two means.
        if self.summing:
            self.summing.pack(self.summands[:1])
        capacity = int(np.sort(np.diff(pairs.start))[-batch_size:].sum())
        self.shape = Shape(
            kind, n, m, k, len(model.leaves), padded(max(n, k)) + LANES,
            capacity, LAYERS * (int(pairs.level.max()) + 1), variant == "smd_as_coded",
        )  # fmt: skip
        self.widths = np.diff(self.offsets)[:BIAS] // n
        heights = np.where(np.arange(BIAS) // 3 == COMPARISON, min(batch_size, capacity), capacity)
        self.origins = np.cumsum([0, *(self.widths * heights)])
        self.values = zeros(2, len(model.leaves) + capacity, self.shape.stride)
        self.inputs = zeros(BIAS + 1, capacity, self.shape.stride)
        self.projections = zeros(2, int(self.origins[-1]) + 2 * LANES)

    def epoch(self, order: np.ndarray) -> float:
        """One pass over the pairs in `order`. Returns the mean loss."""
        pairs, firsts = self.pairs, np.arange(0, len(order), self.batch_size)
        if np.add.reduceat(np.diff(pairs.start)[order], firsts).max() > self.shape.capacity:
            raise ValueError("a batch repeats pairs, and outgrows the kernel's buffers")
        with denormals_flushed():
            if self.outside is None:
                return self._steps(order) / len(order)
            total = 0.0
            for batch in np.split(order, firsts[1:]):
                with self.outside.step():
                    total += self._steps(batch)
            return total / len(order)

    def _steps(self, order: np.ndarray) -> float:
        pairs = self.pairs
        total = _epoch(
            self.shape, self.offsets, self.widths, self.origins, self.state, self.dense, self.links,
            self.summands, self.values, self.inputs, self.projections,
            pairs.start, pairs.layer, pairs.level, pairs.children, pairs.labels,
            order, self.batch_size, *self.adadelta,
        )  # fmt: skip
        return float(total)

    def sync(self) -> None:
        """Bring the model's parameters up to date."""
        self.packing.unpack(self.state[:1])
        if self.summing:
            self.summing.unpack(self.summands[:1])


class _Outside:
    """Own layers whose slices torch computes, each with their places among the dense weights."""

    def __init__(
        self, layers: list[tuple[Any, np.ndarray]], dense: np.ndarray, adadelta: tuple[float, ...]
    ) -> None:
        self.dense, self.adadelta = dense, adadelta
        self.groups: list[tuple[Any, list[Tensor]]] = []  # Each shares its memory with the model.
        self.places: list[np.ndarray] = []
        for layer, places in layers:
            weights = [w.detach() if layer.groups else w.detach()[None] for w in own_weights(layer)]
            for *group, own in zip(*weights, np.split(places, len(weights[0])), strict=True):
                self.groups.append((layer, [w.detach().requires_grad_() for w in group]))
                self.places.append(own.reshape(layer.k, -1).T.astype("u4").flatten())
        self.weights = [w for _, group in self.groups for w in group]
        self.states = [zeros(4, padded(w.numel())) for w in self.weights]

    @contextmanager
    def step(self) -> Iterator[None]:
        """Hand the slices to the kernel's step, and then descend along their gradient."""
        outputs = [slices(layer, *group).permute(1, 2, 0) for layer, group in self.groups]
        for output, places in zip(outputs, self.places, strict=True):
            _put(self.dense[0], places, output.detach().numpy().ravel())
        yield
        found = [torch.from_numpy(_take(self.dense[1], places)) for places in self.places]
        found = [d.view(output.shape) for d, output in zip(found, outputs, strict=True)]
        gradients = torch.autograd.grad(outputs, self.weights, found, materialize_grads=True)
        for w, gradient, state in zip(self.weights, gradients, self.states, strict=True):
            _descend(w.detach().numpy().ravel(), gradient.numpy().ravel(), state, *self.adadelta)


@kernel
def _put(dense: Any, places: Any, values: Any) -> None:
    for i in range(len(places)):
        dense[places[i]] = values[i]


@kernel
def _take(dense: Any, places: Any) -> Any:
    values = np.empty(len(places), np.float32)
    for i in range(len(places)):
        values[i] = dense[places[i]]
    return values


@kernel
def _descend(
    weights: Any, gradient: Any, state: Any, decay: float, rho: float, epsilon: float
) -> None:
    """AdaDelta on weights of any length, by way of the padded rows of `state`."""
    for i in range(len(weights)):
        state[0, i], state[1, i] = weights[i], gradient[i]
    w, size = address(state), state.shape[1]
    _adadelta(w, w + size, w + 2 * size, w + 3 * size, size, decay, rho, epsilon)
    for i in range(len(weights)):
        weights[i] = state[0, i]


def _by_input(compose: Tensor, compare: Tensor) -> list[Tensor]:
    """Each W[i, j, a] as rows of i, ordered by a and then j."""
    return [pad(W.permute(2, 1, 0)) for W in (*compose[:2], compare, *compose[2:])]


def _arrange(kind: int, weights: dict[str, Tensor]) -> list[Tensor]:
    """Each projection becomes a matrix with one row per input number and k columns per term."""
    blocks, biases = [], []
    layers = ("compose.", 0), ("compose.", 1), ("compare.", ...), ("compose.", 2)
    for prefix, group in layers[: len(weights["compose.b"]) + 1]:
        own = {name[len(prefix) :]: w[group] for name, w in weights.items() if prefix in name}
        left, right = ([V.T] for V in own["V"].chunk(2, -1))
        if kind == DENSE:
            left.append(own["W"].permute(1, 2, 0).flatten(1))
        if kind == LOW_RANK:
            left.append(own["S"].permute(1, 2, 0).flatten(1))
            right.append(own["T"].permute(2, 1, 0).flatten(1))
        joint = own["w"].T if "w" in own else left[0][:, :0]
        blocks += [torch.cat(left, 1), torch.cat(right, 1), joint]
        biases.append(own["b"])
    if len(biases) < LAYERS:
        blocks += [blocks[0][:, :0]] * 3
        biases.append(biases[0][:0])
    rest = [weights["leaves"], weights["classify.weight"], weights["classify.bias"]]
    return [pad(block) for block in blocks + biases + rest]


@kernel
def _epoch(
    s: Shape, offsets: Any, widths: Any, origins: Any,
    state: Any, dense: Any, links: Links, summands: Any, values: Any, inputs: Any, projections: Any,
    start: Any, layer: Any, level: Any, children: Any, labels: Any,
    order: Any, batch_size: int, decay: float, rho: float, epsilon: float,
) -> float:  # fmt: skip
    weights, gradient = address(dense[0]), address(dense[1])
    own, d_own = address(state[0]), address(state[1])  # The same, but for a user's own layer.
    mean_g, mean_step, linked = address(state[2]), address(state[3]), len(links.source) > 0
    H, dH = address(values[0]), address(values[1])  # Leaves, then the batch's nodes by stage.
    P, dP = address(projections[0]), address(projections[1])
    X, scratch = address(inputs), address(inputs[BIAS])
    n, stride, vector = s.n, s.stride, _padded(s.n)
    bounds = np.zeros(s.stages + 2, np.int64)  # The nodes of each stage.
    place = np.zeros(s.capacity, np.int64)  # Of a pair's own nodes, among the batch's.
    child = np.zeros((s.capacity, 2), np.int64)
    row_of = np.zeros((s.capacity, 3), np.int64)  # Of a node's three projections.
    leaf_row = np.zeros((BIAS, s.leaves), np.int64)
    source = np.zeros((BIAS, s.capacity), np.int64)  # The value that each row projects.
    used = np.zeros(BIAS, np.int64)
    rows = np.zeros((s.stages, 3, 2), np.int64)  # The rows that each stage adds to each block.
    target = np.zeros(s.capacity, np.int64)
    loss = 0.0

    for begin in range(0, len(order), batch_size):
        end = min(begin + batch_size, len(order))
        expand(links, weights, own)
        for i in range(len(bounds)):
            bounds[i] = 0
        for i in range(begin, end):
            for node in range(start[order[i]], start[order[i] + 1]):
                bounds[LAYERS * level[node] + layer[node] + 2] += 1
        for i in range(2, len(bounds)):
            bounds[i] += bounds[i - 1]
        for i in range(begin, end):
            pair, here = order[i], 0
            for node in range(start[pair], start[pair + 1]):
                stage = LAYERS * level[node] + layer[node]
                here = place[node - start[pair]] = bounds[stage + 1]
                bounds[stage + 1] += 1
                for side in range(2):
                    c = children[node, side]
                    child[here, side] = c if c < s.leaves else s.leaves + place[c - s.leaves]
            target[here] = labels[pair]

        for block in range(BIAS):
            used[block] = 0
            for leaf in range(s.leaves):
                leaf_row[block, leaf] = -1
        for leaf in range(s.leaves):
            copy(H + leaf * stride, weights + (offsets[LEAVES] + leaf * vector), vector)
        clear(dH, (s.leaves + bounds[s.stages]) * stride)
        clear(gradient + offsets[BIAS], offsets[-1] - offsets[BIAS])

        for stage in range(s.stages):
            if bounds[stage] == bounds[stage + 1]:
                continue
            base, k = 3 * (stage % LAYERS), s.k if stage % LAYERS == COMPARISON else n
            for part in range(3 if s.kind >= DIAGONAL else 2):
                block = base + part
                x, width, low = X + block * s.capacity * stride, widths[block], used[block]
                for node in range(bounds[stage], bounds[stage + 1]):
                    row = used[block]
                    if part == JOINT:
                        a, b = H + child[node, 0] * stride, H + child[node, 1] * stride
                        _join(s, x + row * stride, a, b)
                    else:
                        c = child[node, part]
                        if c < s.leaves:
                            if leaf_row[block, c] >= 0:
                                row_of[node, part] = leaf_row[block, c]
                                continue
                            leaf_row[block, c] = row
                        copy(x + row * stride, H + c * stride, vector)
                        source[block, row] = c
                    row_of[node, part] = row
                    used[block] += 1
                count, at = used[block] - low, origins[block] + low * width
                rows[stage, part, 0], rows[stage, part, 1] = low, count
                W = weights + offsets[block]
                product(P + at, width, x + low * stride, stride, 1, W, width, count, width, n, 0)
                clear(dP + at, count * width)
            dealt = end - begin if s.dealt and stage % LAYERS == COMPARISON else 0
            for node in range(bounds[stage], bounds[stage + 1]):
                _combine(
                    s, k, dealt, node - bounds[stage],
                    H + (s.leaves + node) * stride, weights + offsets[BIAS + stage % LAYERS],
                    P + (origins[base] + row_of[node, 0] * widths[base]),
                    P + (origins[base + 1] + row_of[node, 1] * widths[base + 1]),
                    P + (origins[base + 2] + row_of[node, 2] * widths[base + 2]),
                    H + child[node, 1] * stride,
                )  # fmt: skip

        top, count = bounds[s.stages - LAYERS + COMPARISON], end - begin
        features, width = H + (s.leaves + top) * stride, _padded(s.k)
        W = weights + offsets[CLASSIFIER]
        for i in range(count):
            copy(scratch + i * LANES, weights + offsets[CLASSIFIER_BIAS], LANES)
        dots(scratch, LANES, features, stride, W, width, count, CLASSES, width)
        for i in range(count):
            loss += _cross_entropy(scratch + i * LANES, target[top + i], count)
            add(gradient + offsets[CLASSIFIER_BIAS], scratch + i * LANES, LANES)
        dW, dF = gradient + offsets[CLASSIFIER], dH + (s.leaves + top) * stride
        product(dW, width, scratch, 1, LANES, features, stride, CLASSES, width, count, 0)
        product(dF, stride, scratch, LANES, 1, W, width, count, width, CLASSES, 0)

        for stage in range(s.stages - 1, -1, -1):
            if bounds[stage] == bounds[stage + 1]:
                continue
            base, k = 3 * (stage % LAYERS), s.k if stage % LAYERS == COMPARISON else n
            dealt = end - begin if s.dealt and stage % LAYERS == COMPARISON else 0
            for node in range(bounds[stage], bounds[stage + 1]):
                here, other = (s.leaves + node) * stride, child[node, 1] * stride
                left = origins[base] + row_of[node, 0] * widths[base]
                right = origins[base + 1] + row_of[node, 1] * widths[base + 1]
                joint = origins[base + 2] + row_of[node, 2] * widths[base + 2]
                _combine_backward(
                    s, k, dealt, node - bounds[stage],
                    H + here, dH + here, gradient + offsets[BIAS + stage % LAYERS],
                    P + left, dP + left, P + right, dP + right, dP + joint, H + other, dH + other,
                )  # fmt: skip
            for part in range(3 if s.kind >= DIAGONAL else 2):
                block = base + part
                low, count, width = rows[stage, part, 0], rows[stage, part, 1], widths[block]
                clear(scratch, count * stride)
                d, W = dP + (origins[block] + low * width), weights + offsets[block]
                dots(scratch, stride, d, width, W, width, count, n, width)
                for i in range(count):
                    if part == JOINT:
                        a = child[bounds[stage] + i, 0] * stride
                        b = child[bounds[stage] + i, 1] * stride
                        _join_backward(s, scratch + i * stride, H + a, dH + a, H + b, dH + b)
                    else:
                        add(dH + source[block, low + i] * stride, scratch + i * stride, vector)

        for leaf in range(s.leaves):
            copy(gradient + (offsets[LEAVES] + leaf * vector), dH + leaf * stride, vector)
        for block in range(BIAS + 1):
            at, size = offsets[block], offsets[-1] - offsets[block]
            if block < BIAS:  # Update each block while its gradient is in cache.
                x, d, width = X + block * s.capacity * stride, dP + origins[block], widths[block]
                product(gradient + at, width, x, 1, stride, d, width, n, width, used[block], 0)
                size = n * width
            if not linked:
                _adadelta(
                    own + at, d_own + at, mean_g + at, mean_step + at, size, decay, rho, epsilon
                )
        if linked:
            clear(d_own, state.shape[1])
            contract(links, d_own, gradient)
            _adadelta(own, d_own, mean_g, mean_step, state.shape[1], decay, rho, epsilon)
        if summands.shape[1]:
            _step_summands(s, offsets, widths, state, summands, scratch, decay, rho, epsilon)
    return loss


_padded = helper(padded)


@helper
def _join(s: Shape, out: Pointer, a: Pointer, b: Pointer) -> None:
    """a ⊙ b, or conj(a) ⊙ b. What spills past the last number is never read."""
    if s.kind == COMPLEX:
        half = s.n // 2
        for i in range(0, half, LANES):
            store(out + i, load(a + i) * load(b + i) + load(a + half + i) * load(b + half + i))
        for i in range(0, half, LANES):
            imaginary = load(a + i) * load(b + half + i) - load(a + half + i) * load(b + i)
            store(out + half + i, imaginary)
    else:
        for i in range(0, s.n, LANES):
            store(out + i, load(a + i) * load(b + i))


@helper
def _join_backward(s: Shape, d: Pointer, a: Pointer, da: Pointer, b: Pointer, db: Pointer) -> None:
    if s.kind == COMPLEX:
        half = s.n // 2
        for i in range(0, half, LANES):
            j = half + i
            re, im = first(load(d + i), half - i), first(load(d + j), half - i)
            store(da + i, load(da + i) + re * load(b + i) + im * load(b + j))
            store(db + i, load(db + i) + re * load(a + i) - im * load(a + j))
        for i in range(0, half, LANES):
            j = half + i
            re, im = first(load(d + i), half - i), first(load(d + j), half - i)
            store(da + j, load(da + j) + re * load(b + j) - im * load(b + i))
            store(db + j, load(db + j) + re * load(a + j) + im * load(a + i))
    else:
        for i in range(0, s.n, LANES):
            store(da + i, fma(load(d + i), load(b + i), load(da + i)))
            store(db + i, fma(load(d + i), load(a + i), load(db + i)))


@helper
def _combine(
    s: Shape, k: int, dealt: int, place: int, out: Pointer, bias: Pointer,
    left: Pointer, right: Pointer, joint: Pointer, x2: Pointer,
) -> None:  # fmt: skip
    """tanh of the layer's output. Terms are k apart, unpadded, so spare lanes are masked last.

    `dealt` is 0, or the size of the batch by whose `place` this example's slices are chosen.
    """
    terms = 0 if dealt else s.m
    for i in range(0, k, LANES):
        z = load(bias + i) + load(left + i) + load(right + i)
        if s.kind >= DIAGONAL:
            z = z + load(joint + i)
        for j in range(1, terms + 1):
            z = fma(load(left + (j * k + i)), load(right + (j * k + i)), z)
        store(out + i, z)
    if dealt:
        for q in range(place * k // dealt, (place * k + k - 1) // dealt + 1):
            value = np.float32(0)
            for at in range(k + q, (s.m + 1) * k, k):
                value += left[at] * right[at]
            for i in _outputs_of(q, k, dealt, place):
                out[i] += value
    if s.kind == DENSE:
        product(out, 0, x2, 0, 1, left + k, k, 1, _padded(k), s.n, 1)
    for i in range(0, k, LANES):
        store(out + i, first(tanh(load(out + i)), k - i))


@helper
def _combine_backward(
    s: Shape, k: int, dealt: int, place: int,
    out: Pointer, d_out: Pointer, d_bias: Pointer, left: Pointer, d_left: Pointer,
    right: Pointer, d_right: Pointer, d_joint: Pointer, x2: Pointer, d_x2: Pointer,
) -> None:  # fmt: skip
    terms = 0 if dealt else s.m
    for i in range(0, k, LANES):
        y = load(out + i)
        dz = load(d_out + i) * (splat(1.0) - y * y)  # Zero in the spare lanes.
        store(d_out + i, dz)
        store(d_bias + i, load(d_bias + i) + dz)
        store(d_left + i, load(d_left + i) + dz)
        store(d_right + i, load(d_right + i) + dz)
        if s.kind >= DIAGONAL:
            store(d_joint + i, dz)
        for j in range(1, terms + 1):
            at = j * k + i
            store(d_left + at, fma(dz, load(right + at), load(d_left + at)))
            store(d_right + at, fma(dz, load(left + at), load(d_right + at)))
        if s.kind == DENSE:
            for j in range(s.n):
                cell = d_left + ((j + 1) * k + i)
                store(cell, fma(dz, splat(x2[j]), load(cell)))
    if s.kind == DENSE:
        dots(d_x2, 0, d_out, 0, left + k, k, 1, s.n, _padded(k))
    if dealt:
        for q in range(place * k // dealt, (place * k + k - 1) // dealt + 1):
            d_value = np.float32(0)
            for i in _outputs_of(q, k, dealt, place):
                d_value += d_out[i]
            for at in range(k + q, (s.m + 1) * k, k):
                d_left[at] += d_value * right[at]
                d_right[at] += d_value * left[at]


@helper
def _outputs_of(q: int, k: int, batch: int, place: int) -> range:
    """The outputs i with (place k + i) // batch = q."""
    return range(max(0, q * batch - place * k), min(k, (q + 1) * batch - place * k))


@helper
def _step_summands(
    s: Shape, offsets: Any, widths: Any, state: Any, summands: Any, d_S: Pointer,
    decay: float, rho: float, epsilon: float,
) -> None:  # fmt: skip
    """Step each summand by S's gradient. Then overwrite the step that S and T have just taken."""
    weights, gradient = address(state[0]), address(state[1])
    W, held = address(summands), summands.shape[1]
    for left in range(0, BIAS, 3):
        if widths[left] == 0:
            continue
        k = s.k if left // 3 == COMPARISON else s.n
        size = _padded(k)
        for a in range(s.n):
            S = offsets[left] + a * widths[left] + k
            T = offsets[left + 1] + a * widths[left + 1] + k
            for i in range(0, size, LANES):
                store(d_S + i, first(load(gradient + (S + i)), k - i))
            for i in range(k):
                weights[S + i], weights[T + i] = 0, a * k <= i * s.n < (a + 1) * k
            for _ in range(s.n):
                _adadelta(W, d_S, W + held, W + 2 * held, size, decay, rho, epsilon)
                add(weights + S, W, size)
                W = W + size


@helper
def _cross_entropy(logits: Pointer, label: int, batch: int) -> float:
    """One pair's loss. The gradient of the batch's mean loss replaces the logits."""
    largest, total = logits[0], np.float32(0)
    for c in range(1, CLASSES):
        largest = max(largest, logits[c])
    margin = largest - logits[label]
    for c in range(CLASSES):
        logits[c] = math.exp(logits[c] - largest)
        total += logits[c]
    store(logits, load(logits) / splat(total))
    logits[label] -= np.float32(1)
    store(logits, load(logits) / splat(batch))
    return margin + math.log(total)


@helper
def _adadelta(
    weights: Pointer, gradient: Pointer, mean_g: Pointer, mean_step: Pointer,
    size: int, decay: float, rho: float, epsilon: float,
) -> None:  # fmt: skip
    keep, take, tiny = splat(rho), splat(1 - rho), splat(epsilon)
    for i in range(0, size, LANES):
        w, steps = load(weights + i), load(mean_step + i)
        g = fma(splat(decay), w, load(gradient + i))
        squares = fma(take * g, g, keep * load(mean_g + i))
        step = sqrt((steps + tiny) / (squares + tiny)) * g
        store(mean_g + i, squares)
        store(mean_step + i, fma(take * step, step, keep * steps))
        store(weights + i, w - step)
