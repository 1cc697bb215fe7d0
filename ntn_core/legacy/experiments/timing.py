"""The runs behind Figure 3, and behind the remark on training speed in section 6.1."""

from dataclasses import replace

from ntn_core.kgc import timing as on_graphs
from ntn_core.kgc.timing import GraphTiming
from ntn_core.legacy.experiments import link_prediction, reasoning
from ntn_core.legacy.study import Study
from ntn_core.logic import timing as on_logic
from ntn_core.logic.timing import LogicTiming
from ntn_core.runs import Run

GRAPH, LOGIC = (replace(task, version=1) for task in (on_graphs.EPOCH, on_logic.EPOCH))
MODELS = ("RNN", "RNTN", "RNTN-Diag", "RNTN-Comp")
DIMENSIONS = (10, 25, 50, 75, 100, 125, 150)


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
        Run(GRAPH, GraphTiming(model, 100, epochs, normalize="epoch"), source, label)
        for source in link_prediction.sources(study)
        for epochs in [2 if source.name == "fb15k" else 8]
        for label in (*link_prediction.KEY_MODELS, "NTN-SMD (m=1)")
        for model in [str(link_prediction.MODELS[label].model)]
    ]
