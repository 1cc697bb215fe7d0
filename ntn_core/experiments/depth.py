"""The runs behind the theorems and both experiments of Khrulkov et al. 2019."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import torch

from ntn_core import sequence
from ntn_core.compiled.packing import denormals_flushed
from ntn_core.runs import NO_DATA, Result, Run, Source, Task
from ntn_core.sequence import theorems
from ntn_core.study import Study
from ntn_core.training import columns, seeded

IMDB = Source("imdb", "ada30002e515aeb1", 22_500, sequence.load_imdb)
RANKS = {"RNN": (1, 2, 4, 8, 16), "Shallow": (1, 2, 4, 8, 16, 64)}
SMALL = {"RNN": 4, "Shallow": 2}  # About as many parameters in each.
LARGE = 8  # Ranks from here up get a search of their own.
Case = tuple[str, str, int]  # Family, operator and rank.
DRAWS = ("normal", "normal, shared cores", "uniform on (0, 1)")


@dataclass(frozen=True)
class Theorem:
    theorem: int
    M: int
    T: int
    rank: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class RandomNetworks:
    draw: str
    rank: int
    M: int = 10
    T: int = 6
    count: int = 100
    tolerance: float = 1e-12


def _check(s: Theorem, _: None) -> Result:
    """Build a theorem's networks on a random F, and measure how well they do what it says."""
    with seeded(s.seed):
        F = torch.randn(s.M, s.M, dtype=torch.float64)
        if s.theorem == 1:
            H = torch.randn((s.M,) * s.T, dtype=torch.float64)
            built = theorems.universal_shallow(H, F), theorems.universal_rnn(H, F)
            error = max(float((sequence.grid_tensor(x, F) - H).abs().max()) for x in built)
            return Result({"error": error, "width": built[0].rank})
        assert s.rank is not None
        if s.theorem == 2:
            rank = sequence.unfolded_rank(
                sequence.grid_tensor(theorems.hard_rnn(F, s.T, s.rank), F)
            )
            return Result({"unfolded_rank": rank, "width": sequence.width_bound(rank, s.M, s.T)})
        errors = []
        for size in [0] + [1e-3] * 20:
            network = theorems.collapsing_rnn(F, s.T, s.rank, s.seed)
            for parameter in network.parameters():
                parameter.data += size * torch.randn_like(parameter)
            shallow = theorems.rank_one_equal(network, F)
            grids = [sequence.grid_tensor(x, F) for x in (network, shallow)]
            errors.append(float((grids[0] - grids[1]).abs().max()))
        return Result({"error": max(errors), "width": shallow.rank})


def _bound(s: RandomNetworks, _: None) -> Result:
    """Every entry of F, of each C and of each G is drawn independently."""
    ranks = []
    for seed in range(s.count):
        network = theorems.blank(sequence.RNN, s.M, s.T, s.rank, shared="shared" in s.draw)
        F = torch.empty(s.M, s.M, dtype=torch.float64)
        with seeded(seed):
            for weights in (F, *network.parameters()):
                weights.data.uniform_() if "uniform" in s.draw else weights.data.normal_()
        ranks.append(sequence.unfolded_rank(sequence.grid_tensor(network, F), s.tolerance))
    bounds = [sequence.width_bound(rank, s.M, s.T) for rank in ranks]
    return Result({"mean_bound": sum(bounds) / s.count}, {"ranks": ranks, "bounds": bounds})


def _train(settings: sequence.Settings, texts: sequence.Texts) -> Result:
    with denormals_flushed():
        model = sequence.fit(texts, **vars(settings), progress=False)
        metrics = {"valid": model.accuracy(texts.valid), "accuracy": model.accuracy(texts.test)}
    metrics["parameters"] = model.network.tensor_parameters()
    return Result(metrics, {"curve": columns(model.history)})


def _seconds(s: sequence.Settings, size: int) -> float:
    per_text = 6e-5 + s.rank * (8e-5 if s.model == "RNN" else 1e-6)
    return s.epochs * size * per_text * s.dimension / 50


THEOREM = Task("theorems", 1, _check, lambda *_: 0.5)
BOUNDS = Task("rank_bounds", 1, _bound, lambda s, _: s.count * s.M**s.T * 4e-7)
TRAINING = Task("sequence", 1, _train, _seconds)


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


@cache
def _generated() -> Source:
    return Source.of("generated texts", sequence.generate())


def _run(study: Study, **options: Any) -> Run:
    small = {"dimension": 12, "batch_size": 100} if study.quick else {}
    settings = study.adjust(sequence.Settings(**options), **small)
    return Run(TRAINING, settings, _generated() if study.quick else IMDB, settings.model)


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
