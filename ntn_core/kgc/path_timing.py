"""Timings of the path network: the kernel against the readable form, and on larger graphs."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ntn_core.kgc import paths
from ntn_core.kgc.paths.training import Trainer
from ntn_core.kgc.predictor.graph import Graph, family_graph
from ntn_core.kgc.scorer import Questions
from ntn_core.runs import Result, Task
from ntn_core.runs.memory import in_fresh_process, peak_gigabytes

_STEPS = {"numba": 150, "torch": 3}


@dataclass(frozen=True)
class PathTiming:
    """An untrained network at the default settings, on so many unconnected `copies` of a graph.

    `hub` adds that many facts, from one entity to others drawn at random.
    """

    backend: str = "numba"
    cores: int = 1
    copies: int = 1
    hub: int = 0


def _enlarged(graph: Graph, t: PathTiming) -> Graph:
    count = len(graph.entities)
    parts = [graph.train + np.array([i * count, 0, i * count]) for i in range(t.copies)]
    others = np.random.default_rng(0).choice(t.copies * count, t.hub, replace=False)
    parts.append(np.stack(np.broadcast_arrays(0, 0, others), 1))
    names = tuple(map(str, range(t.copies * count)))
    return Graph(names, graph.relations, np.concatenate(parts), graph.valid, graph.test)


def _measure(t: PathTiming, graph: Graph, steps: int) -> dict[str, float]:
    """Milliseconds for each question, seconds to get ready, and the process's peak memory."""
    started = time.perf_counter()
    settings = paths.Settings(questions=10**6, hidden=0.1).on(graph)
    network = settings.scorer(len(graph.entities), len(graph.relations))
    scorer = settings.scoring(network, graph, graph.train)._replace(backend=t.backend)
    trainer = Trainer(scorer, graph, settings)
    batches = [next(trainer.batches) for _ in range(steps)]
    result = {"setup_seconds": time.perf_counter() - started}

    def each(work: Any) -> float:
        started = time.perf_counter()
        for links, asked in batches:
            work(links, asked)
        return 1000 * (time.perf_counter() - started) / sum(len(asked) for _, asked in batches)

    def around(links: Any, asked: np.ndarray) -> None:
        trainer.engine.around(links, asked[:, 0], asked[:, 1], trainer.reach)

    result |= {"around_ms": each(around), "training_ms": each(trainer.step)}
    anchors, relations, _ = np.random.default_rng(0).permutation(graph.train)[: 10 * steps].T
    started = time.perf_counter()
    for _ in scorer.all_scores(Questions(anchors, relations, 0)):
        pass
    result["answer_ms"] = 1000 * (time.perf_counter() - started) / len(anchors)
    return result | {"gigabytes": peak_gigabytes()}


def _fresh(t: PathTiming, graph: Graph) -> dict[str, float]:
    torch.set_num_threads(t.cores)
    _measure(t, family_graph(2), 1)  # Loads the libraries and the kernels.
    return _measure(t, _enlarged(graph, t), _STEPS[t.backend])


def _time(t: PathTiming, graph: Graph) -> Result:
    return Result(in_fresh_process(_fresh, t, graph), backend=t.backend)


_METRICS = ("setup_seconds", "around_ms", "training_ms", "answer_ms", "gigabytes")
QUESTION = Task(
    "path_timing", 2, _time, lambda *_: 20, timing=True, settings=PathTiming, metrics=_METRICS
)
