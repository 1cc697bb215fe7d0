"""What the two recipes have in common."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ntn_core.checks import number, whole
from ntn_core.common.choices import LayerFactory, ModelChoice, check_choice, layer_factory
from ntn_core.layers import LAYERS, PairLayer

# DistMult and ComplEx are one slice of these layers, without V, b, tanh or u.
BILINEAR: dict[Any, str] = {"distmult": "diag", "complex": "comp"}
Epochs: TypeAlias = Generator[dict[str, float], None, None]


@dataclass(frozen=True)
class CommonSettings:
    model: ModelChoice = "comp"
    k: int = 4  # Slices. DistMult and ComplEx always have one.
    m: int | None = None  # Rank of SMD's slices.
    learning_rate: float = 0.1
    epochs: int = 300
    seed: int = 0
    # Whether to end by training again on all the facts, the held-out ones too.
    refit: bool = field(default=False, kw_only=True, metadata={"unstated": False})

    def __post_init__(self) -> None:
        check_choice(self.model, [*LAYERS, *BILINEAR])
        self.factory()
        whole("k", self.k)
        whole("epochs", self.epochs, 0)
        whole("seed", self.seed, 0)
        number("learning_rate", self.learning_rate, positive=True)
        if not isinstance(self.refit, bool):
            raise ValueError(f"refit must be True or False, not {self.refit!r}")

    @property
    def neural(self) -> bool:
        return self.model not in BILINEAR

    def factory(self) -> LayerFactory:
        return layer_factory(BILINEAR.get(self.model, self.model), self.m)

    def layer(self, dimension: int, groups: int, linear: bool = True) -> PairLayer:
        if not self.neural:
            return self.factory()(dimension, 1, linear=False, bias=False, groups=groups)
        return self.factory()(dimension, self.k, linear=linear, groups=groups)
