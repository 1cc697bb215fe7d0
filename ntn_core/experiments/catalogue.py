"""All runs of the paper profile, by experiment."""

from collections.abc import Callable, Sequence

from ntn_core.checks import one_of
from ntn_core.experiments import beyond, depth, link_prediction, modern, reasoning, speed, timing
from ntn_core.runs import Run
from ntn_core.study import Study

EXPERIMENTS: dict[str, Sequence[Callable[[Study], list[Run]]]] = {
    "statistics": [link_prediction.statistics, reasoning.statistics],
    "link_prediction": [link_prediction.runs],
    "logic": [reasoning.runs],
    "theorems": [depth.theorem_runs, depth.rank_runs],
    "imdb": [depth.search_runs, depth.size_runs, depth.operator_runs],
    "beyond": [beyond.leakage_runs, beyond.exact_runs, beyond.search_runs, beyond.tied_runs],
    "modern": [
        modern.search_runs,
        modern.final_runs,
        modern.second_runs,
        modern.ablation_runs,
        modern.third_runs,
        modern.dense_runs,
    ],
    "scaling": [modern.scaling_runs],
    "timing": [timing.logic_runs, timing.graph_runs],
    "speed": [lambda _: speed.runs()],
}


def planned(study: Study, names: Sequence[str] = ()) -> list[Run]:
    """The runs of the named experiments, or of all. A study that trains runs its searches now."""
    chosen = [EXPERIMENTS[one_of("experiment", name, EXPERIMENTS)] for name in names or EXPERIMENTS]
    return [run for plans in chosen for plan in plans for run in plan(study)]
