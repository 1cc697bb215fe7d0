"""If one of these fails after a change to the mathematics, raise that task's version."""

import pytest
import torch

from ntn_core import kgc, logic, sequence
from ntn_core.experiments import (
    beyond,
    catalogue,
    depth,
    link_prediction,
    modern,
    reasoning,
    speed,
    timing,
)
from ntn_core.files import RUNS
from ntn_core.runs import NO_DATA, NoSettings, Run, Source, find, records, sweep
from ntn_core.study import Study

SOURCES = {
    "graph": lambda: Source.of("family", kgc.family_graph(3)),
    "pairs": lambda: Source.of("pairs", logic.generate(1500)),
    "texts": lambda: Source.of("texts", sequence.generate(300)),
    None: lambda: NO_DATA,
}
TINY = {
    "kgc": (link_prediction.TRAINING, kgc.paper.Settings(dimension=4, epochs=3), "graph"),
    "modern": (modern.TRAINING, kgc.modern.Settings(dimension=4, epochs=3, draws=0), "graph"),
    "graph_statistics": (link_prediction.STATISTICS, NoSettings(), "graph"),
    "logic": (reasoning.TRAINING, logic.Settings("ntn", 4, 5, epochs=30), "pairs"),
    "logic_statistics": (reasoning.STATISTICS, NoSettings(), "pairs"),
    "tied_logic": (beyond.TIED, logic.tied.Settings(dimension=4, k=3, batch_size=20), "pairs"),
    "exact_logic": (beyond.EXACT, beyond.Exact(authors_labels=False), "pairs"),
    "leakage": (beyond.LEAKAGE, NoSettings(), "graph"),
    "sequence": (depth.TRAINING, sequence.Settings(rank=2, dimension=4, batch_size=20), "texts"),
    "rank_bounds": (depth.BOUNDS, depth.RandomNetworks("normal", 3, M=4, T=4, count=5), None),
    "theorems": (depth.THEOREM, depth.Theorem(2, M=3, T=6, rank=4), None),
}
PINNED = {
    "tied_logic": ("75d094b47ce9", 13.10358),
    "exact_logic": ("61f8bba04e5f", 2800.0),
    "leakage": ("05acddb0a726", 100.0),
    "kgc": ("90674a4f0664", 28.51446),
    "modern": ("dd1b991d15f7", 10.11585),
    "graph_statistics": ("0cc23d8678a5", 671.08235),
    "logic": ("d56b608ed0d2", 44.8528),
    "logic_statistics": ("a10d70b0bf05", 1968.8728),
    "sequence": ("a93c0a6225e5", 3.45925),
    "rank_bounds": ("adcb8b7815ae", 65),
    "theorems": ("d5a52d0aaf49", 30),
}


def tiny(name, folder):
    """The run's key, and a number that depends on all of its method."""
    task, settings, data = TINY[name]
    sweep([run := Run(task, settings, SOURCES[data](), name)], folder)
    record = find(run, [folder])
    details = record["details"]
    values = details["curve"]["loss"] if "curve" in details else details.get("ranks")
    return run.key, sum(values or record["metrics"].values())


@pytest.mark.parametrize("name", TINY)
def test_each_task_keeps_its_key_and_its_result(name, tmp_path):
    key, value = PINNED[name]
    assert tiny(name, tmp_path) == (key, pytest.approx(value, rel=2e-4))


def test_an_ntn_comp_without_tanh_is_a_complex(graph):
    model = kgc.fit(graph, dimension=4, epochs=0, scale=1)
    twin, ours = kgc.fit(graph, "complex", dimension=4, epochs=0), model.scorer
    for parameter in ours.parameters():
        parameter.data.normal_()
    twin.scorer.embeddings.data = ours.embeddings.data
    twin.scorer.layer.w.data = ours.u.data.unsqueeze(1) @ ours.layer.w.data
    expected = twin.ranks()["rank"]
    assert (model.ranks()["rank"] == expected).mean() < 0.9
    with ours.register_forward_hook(modern.without_tanh):
        assert (model.ranks()["rank"] == expected).mean() > 0.99


def test_the_slices_grow_into_near_copies_as_the_notebook_says(graph):
    def likeness(epochs):
        slices = kgc.fit(graph, dimension=16, epochs=epochs).scorer.layer.w
        return torch.cosine_similarity(*slices.unbind(1), dim=-1).mean()

    assert likeness(0) < 0.2
    assert likeness(8) > 0.99


def test_every_committed_record_is_whole_small_and_in_use():
    study, paths = Study("paper"), list(RUNS.glob("*/*.json"))
    planned = {run.key for run in catalogue.planned(study)}
    timings = {task.name for task in (timing.LOGIC, timing.GRAPH, speed.SPEED, modern.SCALING)}
    assert paths
    for path in paths:
        record = records.read(path)
        assert path.stat().st_size < 10_000
        assert record["key"] in planned or record["task"] in timings, path
