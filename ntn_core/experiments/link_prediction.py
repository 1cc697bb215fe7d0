"""The runs behind Tables 2 and 3."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ntn_core import kgc
from ntn_core.kgc import ranking
from ntn_core.kgc.graph import SPLITS
from ntn_core.kgc.paper import Settings
from ntn_core.runs import NoSettings, Result, Run, Source, Task
from ntn_core.study import Study
from ntn_core.training import choose_backend, columns

MODELS = {
    "NN": Settings("nn"),
    "NTN (k=1)": Settings("ntn", k=1),
    "NTN (k=4)": Settings("ntn"),
    **{f"NTN-SMD (m={m})": Settings("smd", m=m) for m in (1, 2, 3, 10, 25)},
    "NTN-Diag": Settings("diag"),
    "NTN-Comp": Settings("comp"),
    "DistMult": Settings("distmult", k=1),
    "ComplEx": Settings("complex", k=1),
}
UNATTENDED: dict[str, Any] = {"progress": False, "keep_on_interrupt": False}  # For kgc.fit.
KEY_MODELS = ("NTN (k=4)", "NTN-Diag", "NTN-Comp")
PROTOCOLS = {
    "wn18": {"epochs": 300},
    "fb15k": {"epochs": 100},
    "family": {"epochs": 40, "dimension": 32},
}
GRAPHS = {
    name: Source(name, digest, size, partial(kgc.load_graph, name))
    for name, digest, size in [
        ("wn18", "5d12f12e095e6ccd", 141_442),
        ("fb15k", "90c11926f7705fc0", 483_142),
        ("wn18rr", "1540ea35cdb6b2ea", 86_835),
        ("fb15k-237", "07def1ce970b5839", 272_115),
    ]
}


def _train(settings: Settings, graph: kgc.Graph) -> Result:
    backend = choose_backend("auto", settings.model, "cpu")
    model = kgc.fit(graph, **vars(settings), recipe="paper", backend=backend, **UNATTENDED)
    sample = np.random.default_rng(0).permutation(graph.train)[:2000]
    fitted = ranking.metrics(ranking.ranks(model.scorer, sample, graph.facts))
    metrics = model.evaluate(graph, progress=False) | {"train_mrr": fitted["mrr"]}
    return Result(metrics, {"curve": columns(model.history)}, backend)


def _seconds(settings: Settings, size: int) -> float:
    with torch.device("meta"):
        layer = settings.layer(settings.dimension, 1)
    weights = sum(p.numel() for p in layer.parameters())
    per_weight = 1e-10 if size < 200_000 else 4e-10  # The larger graphs have many relations.
    triple = 2.5e-8 * layer.width + per_weight * weights
    return 1 + triple * settings.epochs * size * (1 if isinstance(settings.model, str) else 30)


def _describe(_: NoSettings, graph: kgc.Graph) -> Result:
    sizes = {"entities": len(graph.entities), "relations": len(graph.relations)}
    sizes |= {split: len(graph.split(split)) for split in SPLITS}
    chance = float(np.mean(1 / np.arange(1, len(graph.entities) + 1)))  # A random order's raw MRR.
    return Result({**sizes, "chance_mrr": chance}, backend="numpy")


TRAINING = Task("kgc", 1, _train, _seconds)
STATISTICS = Task("graph_statistics", 1, _describe, lambda *_: 1)


@cache
def family() -> Source:
    return Source.of("family", kgc.load_graph("family"))


def sources(study: Study, names: Iterable[str] = ("wn18", "fb15k")) -> list[Source]:
    """The named graphs, by default the paper's. The quick profile has its own."""
    return [family()] if study.quick else [GRAPHS[name] for name in names]


def statistics(study: Study) -> list[Run]:
    return [Run(STATISTICS, NoSettings(), source, "statistics") for source in sources(study)]


def runs(study: Study) -> list[Run]:
    """Every row of Table 3. The three that the paper's argument rests on get three seeds."""
    planned = []
    for source in sources(study):
        for label, preset in study.models(MODELS, Settings()).items():
            settings = study.adjust(preset, **PROTOCOLS[source.name])
            key_row = source.name == "wn18" and label in KEY_MODELS
            for decay in study.values("weight_decays", [settings.weight_decay]):
                for seed in study.values("seeds", range(3 if key_row or study.quick else 1)):
                    varied = replace(settings, weight_decay=decay, seed=seed)
                    planned.append(Run(TRAINING, varied, source, label))
    return planned
