"""Runs that go beyond the paper: logic that generalises, and leakage in the benchmarks."""

from dataclasses import replace

from ntn_core.kgc.tasks import LEAKAGE
from ntn_core.legacy.experiments import link_prediction, reasoning
from ntn_core.legacy.study import Study
from ntn_core.logic import tied
from ntn_core.logic.tasks import EXACT, TIED, Exact
from ntn_core.runs import NoSettings, Run

STEPS = {  # Each adds one change to the one before.
    "RNTN-Diag, 64 dimensions, AdamW": tied.TIES[:0],
    "+ tied composition": tied.TIES[:1],
    "+ tied comparison": tied.TIES[:2],
    "+ tied negation": tied.TIES[:3],
}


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
