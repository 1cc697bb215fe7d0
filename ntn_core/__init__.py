"""Neural tensor networks with diagonal slice matrices (Ishihara et al. 2018).

The task packages load on first use, so that importing a layer needs torch alone.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ntn_core.diagonalization import Diagonalization, NotDiagonalizableError, diagonalize
from ntn_core.layers import NN, NTN, NTNSMD, NTNComp, NTNDiag, PairLayer

if TYPE_CHECKING:
    from ntn_core import kgc, logic, sequence, trees

__version__ = "0.1.0"
__all__ = [
    "NN",
    "NTN",
    "NTNSMD",
    "Diagonalization",
    "NTNComp",
    "NTNDiag",
    "NotDiagonalizableError",
    "PairLayer",
    "diagonalize",
    "kgc",
    "logic",
    "sequence",
    "trees",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("kgc", "logic", "sequence", "trees"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
