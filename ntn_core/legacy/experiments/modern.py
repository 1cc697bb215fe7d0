"""Link prediction by the modern recipe: the search, the final runs and the checks on them."""

from dataclasses import replace
from functools import partial
from typing import Any

from ntn_core.kgc import modern, tasks, timing
from ntn_core.kgc.tasks import MODERN as TRAINING
from ntn_core.kgc.timing import RandomGraph
from ntn_core.legacy.experiments import link_prediction
from ntn_core.legacy.experiments.link_prediction import GRAPHS
from ntn_core.legacy.study import Study
from ntn_core.runs import NO_DATA, Run

Settings = partial(
    modern.Settings, linear=None, screen=False, popularity=0.0, self_negative=False, slow_u=False,
    n3_halfway=16.0,
)  # fmt: skip
SCALING = replace(timing.SCALING, version=1)
DENSE = [tasks.GRAPHS["kinships"], tasks.GRAPHS["umls"]]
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
    "Relations at the entities' rate": {"relation_rate": modern.Settings.learning_rate},
    "tanh unscaled": {"scale": 1},
    "With V": {"linear": True},
    "k = 1": {"k": 1},
    "k = 4": {"k": 4},
}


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
    rows = {"NTN-Comp, defaults": [Settings(n3=None)], "ComplEx, tuned": grid}
    return [
        Run(TRAINING, settings, source, label)
        for source in DENSE
        for label, options in rows.items()
        for settings in options
    ]


def scaling_runs(_: Study) -> list[Run]:
    sizes = (20_000, 200_000, 2_000_000)
    return [Run(SCALING, RandomGraph(size), NO_DATA, "NTN-Comp") for size in sizes]
