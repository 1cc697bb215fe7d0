"""The runs behind the theorems and both experiments of Khrulkov et al. 2019."""

from dataclasses import replace
from itertools import product
from typing import Any

from ntn_core import sequence
from ntn_core.legacy.study import Study
from ntn_core.runs import NO_DATA, Run
from ntn_core.sequence.tasks import BOUNDS, DRAWS, IMDB, THEOREM, RandomNetworks, Theorem, generated
from ntn_core.sequence.tasks import CLASSIFICATION as TRAINING

RANKS = {"RNN": (1, 2, 4, 8, 16), "Shallow": (1, 2, 4, 8, 16, 64)}
SMALL = {"RNN": 4, "Shallow": 2}  # About as many parameters in each.
LARGE = 8  # Ranks from here up get a search of their own.
Case = tuple[str, str, int]  # Family, operator and rank.


def theorem_runs(study: Study) -> list[Run]:
    cases = [Theorem(1, M, T) for M, T in [(2, 5), (3, 4), (4, 3)]]
    cases += [
        Theorem(2, M, T, rank)
        for M, rank in [(4, 2), (4, 3), (3, 5), (4, 8)]
        for T in range(2, 8 if study.quick else 12, 2)
    ]
    cases += [Theorem(3, 4, 5, rank) for rank in (2, 8)]
    return [Run(THEOREM, case, NO_DATA, f"Theorem {case.theorem}") for case in cases]


def rank_runs(study: Study) -> list[Run]:
    small: dict[str, Any] = {"M": 5, "count": 20} if study.quick else {}
    cases = [RandomNetworks(draw, rank, **small) for draw, rank in product(DRAWS, (1, 2, 4, 8))]
    return [Run(BOUNDS, case, NO_DATA, "RNN") for case in cases]


def _run(study: Study, **options: Any) -> Run:
    small = {"dimension": 12, "batch_size": 100} if study.quick else {}
    settings = study.adjust(sequence.Settings(**options), **small)
    return Run(TRAINING, settings, generated() if study.quick else IMDB, settings.model)


def _operator_cases() -> list[Case]:
    return [(model, xi, rank) for model, rank in SMALL.items() for xi in sequence.OPERATORS]


def search_runs(study: Study) -> list[Run]:
    """One grid of learning rates, and one seed, for every family, operator and searched size."""
    grid = product([0.03], [0.01]) if study.quick else product([0.003, 0.01], [1e-4, 1e-3, 1e-2])
    cases = _operator_cases() + [(model, "rectifier", LARGE) for model in RANKS]
    return [
        _run(study, model=model, rank=rank, xi=xi, learning_rate=words, tensor_rate=tensor)
        for (words, tensor), (model, xi, rank) in product(grid, cases)
    ]


def _tuned(study: Study, cases: list[Case]) -> list[Run]:
    """Each case over three seeds, at the rates that validated best for its range of sizes."""
    best = study.best(search_runs(study), "valid", by=["model", "xi", "rank"])
    return [
        replace(run, settings=replace(run.settings, rank=rank, seed=seed))
        for model, xi, rank in cases
        for run in [best[model, xi, LARGE if rank >= LARGE else SMALL[model]]]
        for seed in study.values("seeds", range(2 if study.quick else 3))
    ]


def size_runs(study: Study) -> list[Run]:
    return _tuned(study, [(model, "rectifier", r) for model, ranks in RANKS.items() for r in ranks])


def operator_runs(study: Study) -> list[Run]:
    return _tuned(study, _operator_cases())
