"""Reading what `Model.save` writes. docs/own-graph.md describes the content."""

from ntn_core.kgc.graph import SPLITS, Graph
from ntn_core.kgc.model import FORMAT, RECIPES, Model
from ntn_core.layers import PairLayer
from ntn_core.storage import File, restore


def load(path: File, layer: type[PairLayer] | None = None) -> Model:
    """Read a saved model onto the CPU. One with a layer of your own needs its class as `layer`."""
    with FORMAT.read(path) as (about, tensors):
        options = about["settings"]
        if about["own_layer"]:
            if layer is None:
                call = f"kgc.load(path, layer={options['model']})"
                raise ValueError(f"it uses your own layer: call {call}")
            options["model"] = layer
        if about["recipe"] == "paper":
            options.setdefault("normalize", "epoch")  # Version 1 knew no other.
        settings = RECIPES[about["recipe"]](**options)
        splits = (tensors[f"facts.{name}"].numpy() for name in SPLITS)
        graph = Graph(tuple(about["entities"]), tuple(about["relations"]), *splits)
        model = restore(lambda: Model(graph, settings), tensors, "scorer")
        model.history, model.interrupted = about["history"], about["interrupted"]
    return model
