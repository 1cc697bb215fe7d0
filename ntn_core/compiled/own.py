"""A user's own layer, seen as a dense one whose slices are a function of its weights.

The dense kernels then do its work. Where that function is linear it is a fixed sparse map,
which they apply themselves. Otherwise torch computes the slices at each step, and passes their
gradient back.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ntn_core.compiled.packing import Packing, pad
from ntn_core.compiled.simd import Pointer, helper
from ntn_core.layers import PairLayer

# Past these numbers of dense weights, the layer's own arithmetic in torch is the faster way.
_MOST_PER_GROUP, _MOST_PER_STEP_IN_TORCH = 200_000, 4_000_000
_PROBES = (1, 7, 31, 103)  # Primes: into how many sets to deal the weights.


class Links(NamedTuple):
    """The sparse map dense[target] += factor · own[source]."""

    source: Any
    target: Any
    factor: Any

    @classmethod
    def joined(cls, parts: Sequence["Links"]) -> "Links":
        columns = np.hstack([np.empty((3, 0)), *map(np.array, parts)])
        source, target, factor = columns[:, np.argsort(columns[1], kind="stable")]
        return cls(source.astype(np.uint32), target.astype(np.uint32), factor.astype(np.float32))


NO_LINKS = Links.joined([])


@helper
def expand(links: Links, dense: Pointer, own: Pointer) -> None:
    """Set the dense weights that depend on the layer's own. Links are sorted by their target."""
    last, total = np.int64(-1), np.float32(0)
    for i in range(len(links.source)):
        term = links.factor[i] * own[links.source[i]]
        if links.target[i] == last:
            term += total
        last, total = np.int64(links.target[i]), term
        dense[last] = term


@helper
def contract(links: Links, d_own: Pointer, d_dense: Pointer) -> None:
    """Add to the gradient of the layer's own weights."""
    for i in range(len(links.source)):
        d_own[links.source[i]] += links.factor[i] * d_dense[links.target[i]]


def own_weights(layer: PairLayer) -> list[Tensor]:
    return [layer.get_parameter(name) for name in layer.shapes()]


def slices(layer: PairLayer, *weights: Tensor) -> Tensor:
    """(k, n, n) for one group's weights, by whichever way evaluates the layer less often."""
    basis = torch.eye(layer.width)
    if layer.k < layer.width // 4:
        return layer.coefficients(basis, 0, *weights).transpose(0, 1)
    return layer.bilinear(basis[:, None], basis[None], *weights).permute(2, 0, 1)


@torch.no_grad()
def obstacle(layer: PairLayer) -> str | None:
    """Why the dense kernel cannot, or should not, stand in for this layer."""
    dense = layer.k * layer.width**2
    if dense > _MOST_PER_GROUP:
        return f"its dense slices would hold over {_MOST_PER_GROUP:,} numbers"
    trained = {name for name, p in layer.named_parameters() if p.requires_grad}
    if trained != {*layer.shapes(), "V", "b"}:
        return "the weights that it trains are not V, b and those of shapes()"
    if not layer.shapes():
        return "it has no weights of its own"
    layer, rng = copy.deepcopy(layer), torch.Generator().manual_seed(0)
    group, first = (0, 0) if layer.groups else (None, ...)
    for size in (0.05, 2.0):  # A curve can look straight at one scale.
        weights = {n: p[first].normal_(0, size, generator=rng) for n, p in layer.named_parameters()}
        x1, x2 = size * torch.randn(2, 8, layer.width, generator=rng)
        try:
            W = slices(layer, *(weights[name] for name in layer.shapes()))
            z = torch.einsum("ia,kab,ib->ik", x1, W, x2)
        except RuntimeError:
            return "its bilinear() does not broadcast, or does not work under torch.vmap"
        affine = torch.cat([x1, x2], 1) @ weights["V"].T + weights["b"]
        if not _close(z + affine, layer(x1, x2, group)):
            return "its term is not linear in each input"
    if dense * (layer.groups or 1) > _MOST_PER_STEP_IN_TORCH and linear_map(layer) is None:
        return "it has many relations, and slices that are not linear in its weights"
    return None


def _close(a: Tensor, b: Tensor) -> bool:
    return bool((a - b).norm() <= 1e-5 * b.norm())


@torch.no_grad()
def linear_map(layer: PairLayer) -> Links | None:
    """From one group's own weights to its slices, both flattened. None if no sparse map does it."""
    shapes = list(layer.shapes().values())
    sizes = [int(np.prod(shape)) for shape in shapes]

    def function(flat: Tensor) -> Tensor:
        parts = zip(flat.split(sizes), shapes, strict=True)
        return slices(layer, *(part.view(shape) for part, shape in parts)).flatten()

    small = 0.01 * torch.randn(sum(sizes), generator=torch.Generator().manual_seed(0))
    trials = [(x, function(x)) for x in (small, -300 * small)]
    if not _close(-300 * trials[0][1], trials[1][1]):
        return None
    for sets in _PROBES:
        links = _probe(function, sum(sizes), sets)
        source, target = (torch.as_tensor(x.astype(int)) for x in links[:2])
        factor = torch.as_tensor(links.factor)
        if all(_close((0 * y).index_add(0, target, factor * x[source]), y) for x, y in trials):
            return links
    return None


def _probe(function: Callable[[Tensor], Tensor], size: int, sets: int) -> Links:
    """The links of a linear function, if no output reads two inputs that are equal modulo `sets`.

    With the inputs of one set at 1, each output is its factor. With them at 1, 2, 3, …, it is that
    factor times the place of the input that it reads.
    """
    parts = []
    for first in range(min(sets, size)):
        ones, places = torch.zeros(2, size)
        count = len(ones[first::sets])
        ones[first::sets], places[first::sets] = 1, torch.arange(1.0, count + 1)
        factor = function(ones)
        target = factor.nonzero()[:, 0]
        place = (function(places)[target] / factor[target]).round().clamp(1, count)
        source = first + sets * (place.long() - 1)
        parts.append(Links(source.numpy(), target.numpy(), factor[target].numpy()))
    return Links.joined(parts)


class StandIn:
    """The weights that are trained, and their links to those of a dense kernel.

    Args:
        weights: A model's parameters by name, each with a leading dimension of rows.
        layers: Its own layers, by the prefix of their weights' names.

    `dense` has the shapes of the model with dense layers instead. The layers in `outside` have no
    linear map, so their own weights are left to torch.
    """

    def __init__(self, weights: dict[str, Tensor], layers: dict[str, PairLayer]) -> None:
        self._maps = {prefix: linear_map(layer) for prefix, layer in layers.items()}
        self._layers = layers
        self.outside = {p: layers[p] for p, links in self._maps.items() if links is None}
        self.dense, self._trained = {}, dict(weights)
        self._shared = dict(weights)
        for prefix, layer in layers.items():
            leading = weights[f"{prefix}b"].shape[:-1]
            shape = (*leading, layer.k, layer.width, layer.width)
            self.dense[f"{prefix}W"] = torch.zeros(()).expand(shape)
            for name in layer.shapes():
                del self._shared[prefix + name]
                if prefix in self.outside:
                    del self._trained[prefix + name]
        self.dense |= self._shared
        trained = list(self._trained.values())
        self.packing = Packing(trained, lambda *numbers: [pad(x.flatten()) for x in numbers])

    def links(self, layout: Packing) -> Links:
        """Into a row of `layout`, a packing of `dense`."""
        own = dict(zip(self._trained, self.packing.places, strict=True))
        dense = dict(zip(self.dense, layout.places, strict=True))
        parts = [Links(own[name], dense[name], np.ones(len(own[name]))) for name in self._shared]
        for prefix, layer in self._layers.items():
            if (links := self._maps[prefix]) is not None and len(links.source):
                targets = dense[f"{prefix}W"].reshape(-1, layer.k * layer.width**2)
                by_group = [own[prefix + n].reshape(len(targets), -1) for n in layer.shapes()]
                for source, target in zip(np.hstack(by_group), targets, strict=True):
                    parts.append(Links(source[links.source], target[links.target], links.factor))
        return Links.joined(parts)
