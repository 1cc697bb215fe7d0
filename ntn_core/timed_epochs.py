"""A script that times epochs. It uses only what the first release had, so it can time that too.

It reads a JSON list of jobs, each with the arguments of `seconds`, and prints their times.
"""

import json
import statistics
import sys
import time
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntn_core import PairLayer, kgc, logic
from ntn_core.logic.training import prepare


class Shifted(PairLayer):
    """The manual's example of a user's layer. Its slices are linear in its weights."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"w": (self.k, self.n)}

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        return (x1 * x2.roll(1, -1)) @ weights[0].T


class Squashed(Shifted):
    """The same with slices that are not linear in its weights."""

    def bilinear(self, x1: Tensor, x2: Tensor, *weights: Tensor) -> Tensor:
        return super().bilinear(x1, x2, weights[0].tanh())


@cache
def _load(name: str) -> Any:
    return logic.load_corpus() if name == "logic" else kgc.load_graph(name)


def _graph_epochs(graph: kgc.Graph, epochs: int, options: dict[str, Any]) -> list[float]:
    """After a first one, which compiles, and in which no margin is met."""
    if options["recipe"] == "paper" and hasattr(kgc.paper.Settings, "normalize"):
        options = options | {"normalize": "epoch"}  # The first release's only protocol.
    ends: list[float] = []
    kgc.fit(
        graph, epochs=epochs + 1, progress=False,
        on_epoch=lambda _: ends.append(time.perf_counter()), **options,
    )  # fmt: skip
    return [end - start for start, end in pairwise(ends)]


def _logic_epochs(corpus: logic.Corpus, epochs: int, options: dict[str, Any]) -> list[float]:
    """Those of `logic.fit`, after a single step that compiles."""
    _, trainer = prepare(corpus.train, logic.Settings(**options), "auto", "cpu")
    orders = [np.random.default_rng(i).permutation(len(corpus.train)) for i in range(epochs)]
    times = []
    for order in [orders[0][:10], *orders]:
        started = time.perf_counter()
        trainer.epoch(order)
        times.append(time.perf_counter() - started)
    return times[1:]


def seconds(data: str, epochs: int, model: str, **options: Any) -> float:
    """The median time of so many epochs on a graph, or on "logic". `options` go to `fit`."""
    layer = {"Shifted": Shifted, "Squashed": Squashed}.get(model, model)
    timed = _logic_epochs if data == "logic" else _graph_epochs
    return statistics.median(timed(_load(data), epochs, options | {"model": layer}))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps([seconds(**job) for job in json.load(sys.stdin)]))
