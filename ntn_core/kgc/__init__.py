"""Section 6.1: knowledge graph completion."""

from ntn_core.kgc.benchmarks import family_graph, load_graph
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.model import Model
from ntn_core.kgc.training import fit

__all__ = ["Graph", "Model", "family_graph", "fit", "load_graph"]
