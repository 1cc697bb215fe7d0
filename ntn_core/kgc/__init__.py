"""Section 6.1: knowledge graph completion, on the benchmarks or on your own facts."""

from ntn_core.kgc import modern, paper
from ntn_core.kgc.benchmarks import family_graph, load_graph
from ntn_core.kgc.folders import read_graph
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.model import Model
from ntn_core.kgc.reading import TripleFileError, read_triples
from ntn_core.kgc.storage import load
from ntn_core.kgc.training import fit
from ntn_core.storage import ModelFileError

__all__ = [
    "Graph",
    "Model",
    "ModelFileError",
    "TripleFileError",
    "family_graph",
    "fit",
    "load",
    "load_graph",
    "modern",
    "paper",
    "read_graph",
    "read_triples",
]
