"""The runs behind Figure 3, and behind the remark on training speed in section 6.1."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ntn_core import kgc, logic
from ntn_core.experiments import link_prediction, reasoning
from ntn_core.logic.training import prepare
from ntn_core.runs import Result, Run, Task
from ntn_core.study import Study

MODELS = ("RNN", "RNTN", "RNTN-Diag", "RNTN-Comp")
DIMENSIONS = (10, 25, 50, 75, 100, 125, 150)


@dataclass(frozen=True)
class LogicTiming:
    model: str
    dimension: int
    seconds: float  # How long each repeat should last.
    repeats: int = 5
    backend: str = "numba"


@dataclass(frozen=True)
class GraphTiming:
    model: str
    dimension: int
    epochs: int  # Timed, after a first one that is not.
    repeats: int = 3
    backend: str = "numba"


def step_seconds(
    pairs: logic.Pairs, settings: logic.Settings, backend: str, seconds: float, repeats: int
) -> list[float]:
    """The time of one training step, averaged in each repeat over about `seconds` of steps."""
    _, trainer = prepare(pairs, settings, backend)
    rng = np.random.default_rng(0)

    def timed(steps: int) -> float:
        order = rng.integers(len(pairs), size=steps * settings.batch_size)
        started = time.perf_counter()
        trainer.epoch(order)
        return (time.perf_counter() - started) / steps

    timed(1)  # Compiles.
    steps = max(4, round(seconds / timed(4)))
    return [timed(steps) for _ in range(repeats)]


def epoch_seconds(graph: kgc.Graph, model: str, epochs: int, **options: Any) -> float:
    """The mean time of `kgc.fit`'s epochs 2 to `epochs + 1`. In the first, no margin is met."""
    ends: list[float] = []
    kgc.fit(
        graph, model, recipe="paper", epochs=epochs + 1, **link_prediction.UNATTENDED,
        on_epoch=lambda _: ends.append(time.perf_counter()), **options,
    )  # fmt: skip
    return (ends[-1] - ends[0]) / epochs


def _summary(seconds: list[float], backend: str) -> Result:
    metrics = {"epoch_seconds": np.mean(seconds), "epoch_seconds_std": np.std(seconds)}
    return Result({k: float(v) for k, v in metrics.items()}, {"repeats": seconds}, backend)


def _time_logic(t: LogicTiming, corpus: logic.Corpus) -> Result:
    settings = logic.Settings(t.model, t.dimension)
    steps = step_seconds(corpus.train, settings, t.backend, t.seconds, t.repeats)
    return _summary([s * len(corpus.train) / settings.batch_size for s in steps], t.backend)


def _time_graph(t: GraphTiming, graph: kgc.Graph) -> Result:
    seconds = [
        epoch_seconds(graph, t.model, t.epochs, dimension=t.dimension, backend=t.backend, seed=seed)
        for seed in range(t.repeats)
    ]
    return _summary(seconds, t.backend)


def _graph_seconds(t: GraphTiming, size: int) -> float:
    settings = kgc.paper.Settings(t.model, dimension=t.dimension, epochs=t.epochs + 1)
    return t.repeats * link_prediction.TRAINING.seconds(settings, size)


LOGIC = Task("logic_timing", 1, _time_logic, lambda t, _: t.seconds * (t.repeats + 1), timing=True)
GRAPH = Task("kgc_timing", 1, _time_graph, _graph_seconds, timing=True)


def logic_runs(study: Study) -> list[Run]:
    timing = LogicTiming("nn", 1, *((0.04, 3) if study.quick else (0.4, 5)))
    return [
        Run(LOGIC, replace(timing, model=model, dimension=n), reasoning.source(study), label)
        for label in MODELS
        for model in [str(reasoning.MODELS[label].model)]
        for n in DIMENSIONS[: 5 if study.quick else None]
    ]


def graph_runs(study: Study) -> list[Run]:
    return [
        Run(
            GRAPH, GraphTiming(str(link_prediction.MODELS[label].model), 100, epochs), source, label
        )
        for source in link_prediction.sources(study)
        for epochs in [2 if source.name == "fb15k" else 8]
        for label in (*link_prediction.KEY_MODELS, "NTN-SMD (m=1)")
    ]
