"""The runs behind Tables 2 and 3."""

from functools import partial

from ntn_core import kgc
from ntn_core.kgc.paper import Settings
from ntn_core.kgc.scorer import BILINEAR
from ntn_core.runs import Result, Source, Task
from ntn_core.training import choose_backend, columns, layer_factory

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
GRAPHS = {
    name: Source(name, digest, size, partial(kgc.load_graph, name))
    for name, digest, size in [
        ("wn18", "5d12f12e095e6ccd", 141_442),
        ("fb15k", "90c11926f7705fc0", 483_142),
    ]
}


def _train(settings: Settings, graph: kgc.Graph) -> Result:
    backend = choose_backend("auto", settings.model, "cpu")
    model = kgc.fit(graph, **vars(settings), recipe="paper", backend=backend, progress=False)
    return Result(model.evaluate(graph, progress=False), {"curve": columns(model.history)}, backend)


def _seconds(settings: Settings, size: int) -> float:
    factory = layer_factory(BILINEAR.get(settings.model, settings.model), settings.m)
    layer = factory(settings.dimension, settings.k)
    weights = sum(p.numel() for p in layer.parameters())
    per_weight = 1e-10 if size < 200_000 else 4e-10  # The larger graphs have many relations.
    triple = 2.5e-8 * layer.width + per_weight * weights
    return 1 + triple * settings.epochs * size * (1 if isinstance(settings.model, str) else 30)


TRAINING = Task("kgc", 1, _train, _seconds)
