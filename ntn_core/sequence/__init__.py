"""Generalized tensor networks (Khrulkov et al. 2019)."""

from ntn_core.common.storage import ModelFileError
from ntn_core.sequence import theorems
from ntn_core.sequence.data import Texts, generate, load_imdb
from ntn_core.sequence.grids import grid_tensor, unfold, unfolded_rank, width_bound
from ntn_core.sequence.networks import RNN, FeatureMap, Shallow
from ntn_core.sequence.operators import OPERATORS, Operator, outer
from ntn_core.sequence.training import Classifier, Settings, fit, load

__all__ = [
    "OPERATORS",
    "RNN",
    "Classifier",
    "FeatureMap",
    "ModelFileError",
    "Operator",
    "Settings",
    "Shallow",
    "Texts",
    "fit",
    "generate",
    "grid_tensor",
    "load",
    "load_imdb",
    "outer",
    "theorems",
    "unfold",
    "unfolded_rank",
    "width_bound",
]
