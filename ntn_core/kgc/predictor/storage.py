"""Reading what `Model.save` writes. docs/own-graph.md describes the content."""

from dataclasses import fields

from ntn_core.common.storage import File, options_in, restore
from ntn_core.kgc.graph import SPLITS
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.predictor.model import FORMAT, RECIPES, Model
from ntn_core.layers import PairLayer


def load(path: File, layer: type[PairLayer] | None = None) -> Model:
    """Read a saved model onto the CPU. One with a layer of your own needs its class as `layer`."""
    with FORMAT.read(path) as (about, tensors):
        options = options_in(about, layer, "kgc")
        kind = RECIPES[about["recipe"]]
        older = {f.name: f.metadata["unstated"] for f in fields(kind) if "unstated" in f.metadata}
        settings = kind(**older | options)
        splits = (tensors[f"facts.{name}"].numpy() for name in SPLITS)
        graph = Graph(tuple(about["entities"]), tuple(about["relations"]), *splits)
        model = restore(lambda: Model(graph, settings), tensors, "scorer")
        model.history, model.interrupted = about["history"], about["interrupted"]
        model.trials = about.get("trials", [])
        shapes = {
            "calibration": (len(graph.relations), 2),
            "before_refit": (2, len(graph.held_out), 2),
        }
        for name in shapes.keys() & tensors.keys():
            setattr(model, name, tensors[name].reshape(shapes[name]).numpy())
    return model
