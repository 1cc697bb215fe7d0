"""A trained link predictor, used by name."""



from ntn_core.kgc import ranking
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.paper import Settings
from ntn_core.kgc.scorer import BILINEAR, Scorer
from ntn_core.training import layer_factory


class Model(Scorer):
    """A scorer that knows its graph's names, its settings and how its training went."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        neural = settings.model not in BILINEAR
        layer = layer_factory(BILINEAR.get(settings.model, settings.model), settings.m)(
            settings.dimension,
            settings.k if neural else 1,
            linear=neural,
            bias=neural,
            groups=len(graph.relations),
        )
        super().__init__(len(graph.entities), layer, neural)
        self.graph, self.settings = graph, settings
        self.history: list[dict[str, float]] = []  # One row per epoch of training.

    def evaluate(
        self, graph: Graph, split: str = "test", progress: bool = True
    ) -> dict[str, float]:
        """Filtered `mrr`, `hits1`, `hits3` and `hits10`, and each with `raw_`, over both ends."""
        return ranking.metrics(ranking.ranks(self, graph.split(split), graph.facts, progress))
