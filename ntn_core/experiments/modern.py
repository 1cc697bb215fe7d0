"""Link prediction by the modern recipe: the search, the final runs and the checks on them."""

import time
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ntn_core import kgc
from ntn_core.experiments import link_prediction
from ntn_core.experiments.link_prediction import GRAPHS, UNATTENDED
from ntn_core.experiments.memory import in_fresh_process, peak_gigabytes
from ntn_core.kgc.graph import SPLITS
from ntn_core.kgc.modern import Settings
from ntn_core.kgc.scorer import Query
from ntn_core.runs import NO_DATA, Result, Run, Source, Task
from ntn_core.study import Study
from ntn_core.training import columns

MODELS = {"NTN-Comp": "comp", "NTN-Diag": "diag", "ComplEx": "complex"}
SEARCHES = {  # The N3 weights to try, the epochs of a try, and the most epochs of a final run.
    "wn18": ((0.025, 0.05, 0.1), 8, 25),
    "fb15k": ((0.0005, 0.001, 0.0025), 8, 40),
    "wn18rr": ((0.05, 0.1, 0.2), 12, 40),
    "fb15k-237": ((0.025, 0.05, 0.1), 8, 25),
    "family": ((0.02, 0.1), 4, 8),
}
SECOND_ROUND = {  # kbc's N3 weights, and the most epochs; FB15k's must fit in 45 core-minutes.
    "wn18": (0.05, 25),
    "fb15k": (0.00075, 22),
    "wn18rr": (0.1, 40),
    "fb15k-237": (0.05, 25),
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "The whole recipe": {},
    "No reciprocal relations": {"reciprocal": False},
    "No N3": {"n3": 0},
    "16 negatives": {"negatives": 16},
    "4,096 negatives": {"negatives": 4096},
    "Exact gradient": {"draws": 0},
    "No averaging": {"averaging": False},
    "Relations at the entities' rate": {"relation_rate": Settings.learning_rate},
    "tanh unscaled": {"scale": 1},
    "With V": {"linear": True},
    "k = 1": {"k": 1},
    "k = 4": {"k": 4},
}


@dataclass(frozen=True)
class RandomGraph:
    """With ten triples per entity, and 50 relations."""

    triples: int


def without_tanh(_: object, __: object, query: Query) -> Query:
    """A forward hook that makes a scorer's score uᵀ(A e + c)."""
    A, c, u = query
    return query if u is None else Query(u.unsqueeze(1) @ A, (u * c).sum(1, keepdim=True), None)


def _train(settings: Settings, graph: kgc.Graph) -> Result:
    model = kgc.fit(graph, **vars(settings), **UNATTENDED)
    evaluate = partial(model.evaluate, graph, progress=False)
    metrics = evaluate("test") | {"valid_mrr": evaluate("valid")["mrr"]}
    if settings.neural:
        with model.scorer.register_forward_hook(without_tanh):
            metrics["linear_mrr"] = evaluate("test")["mrr"]
    return Result(metrics, {"curve": columns(model.history)}, "numba")


def _seconds(settings: Settings, size: int) -> float:
    slices = settings.k if settings.neural else 1
    query = 1e-5 + slices * (1e-8 * settings.negatives + 1e-7 * (settings.draws or 1024))
    return 1 + 2 * query * size * min(settings.epochs, 40)


def _first_epoch(triples: int) -> dict[str, float]:
    kgc.fit(kgc.family_graph(2), epochs=1, **UNATTENDED)  # Loads the libraries and the kernels.
    before, sizes = peak_gigabytes(), [triples // 10, 50, triples // 10]
    facts = np.random.default_rng(0).integers(sizes, size=(triples + 2000, 3), dtype=np.int32)
    entities, relations = (tuple(map(str, range(size))) for size in sizes[:2])
    graph = kgc.Graph(entities, relations, facts[:triples], facts[triples:], facts[:0])
    started = time.perf_counter()
    kgc.fit(graph, epochs=1, **UNATTENDED)
    return {"seconds": time.perf_counter() - started, "gigabytes": peak_gigabytes() - before}


def _scale(graph: RandomGraph, _: None) -> Result:
    return Result(in_fresh_process(_first_epoch, graph.triples), backend="numba")


def _from_pykeen(name: str) -> kgc.Graph:
    """One of the small graphs that come inside PyKEEN's package."""
    if (package := find_spec("pykeen")) is None:
        raise ValueError(f"the graph {name} comes with PyKEEN: pip install pykeen")
    files = (Path(str(package.origin)).parent / f"datasets/{name}/{x}.txt" for x in SPLITS)
    return kgc.Graph.from_splits(*map(kgc.read_triples, files))


TRAINING = Task("modern", 1, _train, _seconds)
SCALING = Task("scaling", 1, _scale, lambda graph, _: 5 + 7e-5 * graph.triples, timing=True)
DENSE = [
    Source(name, digest, size, partial(_from_pykeen, name))
    for name, digest, size in [
        ("kinships", "df6caed6c30def2a", 8544),
        ("umls", "ea330dc31ea635f2", 5216),
    ]
]


def search_runs(study: Study) -> list[Run]:
    """Short runs of NTN-Comp, to choose each graph's N3 weight."""
    small = {"dimension": 16} if study.quick else {}
    return [
        Run(TRAINING, study.adjust(Settings(n3=n3), epochs=epochs, **small), source, "NTN-Comp")
        for source in link_prediction.sources(study, GRAPHS)
        for weights, epochs, _ in [SEARCHES[source.name]]
        for n3 in weights
    ]


def _searched(study: Study) -> dict[str, Run]:
    best = study.best(search_runs(study), "valid_mrr", by=["dataset"])
    return {run.source.name: run for run in best.values()}


def final_runs(study: Study) -> list[Run]:
    """Each model at that weight, with the same budget."""
    searched = _searched(study)
    return [
        Run(TRAINING, replace(settings, model=model, seed=seed), run.source, label)
        for label, model in MODELS.items()
        for name, run in searched.items()
        for settings in [study.adjust(run.settings, epochs=SEARCHES[name][2])]
        for seed in study.values("seeds", [0])
    ]


def second_runs(study: Study) -> list[Run]:
    """NTN-Comp again, a step nearer to kbc: with its N3 weights, and four times the negatives."""
    return [
        Run(TRAINING, replace(settings, seed=seed), GRAPHS[name], "NTN-Comp, second round")
        for name, (n3, epochs) in ({} if study.quick else SECOND_ROUND).items()
        for settings in [study.adjust(Settings(n3=n3, negatives=4096), epochs=epochs)]
        for seed in study.values("seeds", [0])
    ]


def third_runs(study: Study) -> list[Run]:
    """Each graph's better round again with V, the one ablation that clearly validates higher."""
    if study.quick:
        return []
    rounds = [run for run in final_runs(study) + second_runs(study) if run.settings.model == "comp"]
    return [
        Run(TRAINING, replace(run.settings, linear=True, seed=seed), run.source, "NTN-Comp with V")
        for run in study.best(rounds, "valid_mrr", by=["dataset"]).values()
        for seed in study.values("seeds", [0])
    ]


def ablation_runs(study: Study) -> list[Run]:
    """The best short run on WN18RR with one change each, and the paper's recipe."""
    base = _searched(study)["family" if study.quick else "wn18rr"]
    small = link_prediction.PROTOCOLS["family"] if study.quick else {}
    paper = study.adjust(link_prediction.MODELS["NTN-Comp"], **small)
    return [
        *(
            Run(TRAINING, replace(base.settings, **change), base.source, label)
            for label, change in ABLATIONS.items()
        ),
        Run(link_prediction.TRAINING, paper, base.source, "The paper's recipe"),
    ]


def dense_runs(_: Study) -> list[Run]:
    """The untouched defaults, and a search for the best ComplEx."""
    grid = [
        Settings("complex", n3=n3, learning_rate=rate)
        for n3 in (0.001, 0.005, 0.02, 0.05)
        for rate in (0.1, 0.3)
    ]
    return [
        Run(TRAINING, settings, source, label)
        for source in DENSE
        for label, options in {"NTN-Comp, defaults": [Settings()], "ComplEx, tuned": grid}.items()
        for settings in options
    ]


def scaling_runs(_: Study) -> list[Run]:
    sizes = (20_000, 200_000, 2_000_000)
    return [Run(SCALING, RandomGraph(size), NO_DATA, "NTN-Comp") for size in sizes]
