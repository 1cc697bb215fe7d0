"""Runs that go beyond the paper: logic that generalises, and leakage in the benchmarks."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ntn_core import kgc, logic
from ntn_core.experiments import link_prediction, reasoning
from ntn_core.logic import tied
from ntn_core.runs import NoSettings, Result, Run, Task
from ntn_core.study import Study
from ntn_core.training import columns

STEPS = {  # Each adds one change to the one before.
    "RNTN-Diag, 64 dimensions, AdamW": tied.TIES[:0],
    "+ tied composition": tied.TIES[:1],
    "+ tied comparison": tied.TIES[:2],
    "+ tied negation": tied.TIES[:3],
}


@dataclass(frozen=True)
class Exact:
    authors_labels: bool


def _train(settings: tied.Settings, corpus: logic.Corpus) -> Result:
    model = logic.fit_tied(corpus, **vars(settings), progress=False)
    leaves = np.round(model.leaves.tolist(), 2).tolist()
    details = {"curve": columns(model.history), "leaves": leaves}
    return Result(reasoning.accuracies(model.classes, corpus), details)


def _construct(settings: Exact, corpus: logic.Corpus) -> Result:
    model = logic.exact_model(corpus.train.variables, settings.authors_labels)
    return Result(reasoning.accuracies(model.classes, corpus))


def _leakage(_: NoSettings, graph: kgc.Graph) -> Result:
    """The share of test triples (h, r, t) for which training has some (t, r', h)."""
    test = pd.DataFrame(graph.test, columns=["head", "relation", "tail"]).reset_index()
    matches = test.merge(pd.DataFrame(graph.train, columns=["tail", "reverse", "head"]))
    kinds = {"reversed": matches, "by_inverse": matches[matches.relation != matches.reverse]}
    shares = {name: 100 * rows["index"].nunique() / len(test) for name, rows in kinds.items()}
    return Result(shares, backend="numpy")


TIED = Task("tied_logic", 1, _train, lambda s, size: 3e-5 * s.epochs * size)
EXACT = Task("exact_logic", 1, _construct, lambda *_: 2)
LEAKAGE = Task("leakage", 1, _leakage, lambda *_: 1)


def leakage_runs(study: Study) -> list[Run]:
    sources = link_prediction.sources(study, link_prediction.GRAPHS)
    return [Run(LEAKAGE, NoSettings(), source, "leakage") for source in sources]


def exact_runs(study: Study) -> list[Run]:
    label = "RNTN-Diag, exact (set by hand, not trained)"
    return [Run(EXACT, Exact(authors_labels=not study.quick), reasoning.source(study), label)]


def search_runs(study: Study) -> list[Run]:
    base = study.adjust(
        tied.Settings(), **({"epochs": 4, "batch_size": 128} if study.quick else {})
    )
    return [
        Run(TIED, replace(base, ties=ties, learning_rate=rate), reasoning.source(study), label)
        for label, ties in STEPS.items()
        for rate in ([0.03] if study.quick else [0.003, 0.01, 0.03])
    ]


def tied_runs(study: Study) -> list[Run]:
    """Each step at the learning rate that validated best."""
    return [
        replace(run, settings=replace(run.settings, seed=seed))
        for run in study.best(search_runs(study), "valid", by=["model"]).values()
        for seed in study.values("seeds", range(1 if study.quick else 5))
    ]
