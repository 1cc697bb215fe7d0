"""The training protocol of section 6.1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from ntn_core.checks import number, whole
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.scorer import BILINEAR, Scorer
from ntn_core.layers import LAYERS
from ntn_core.training import ModelChoice, check_choice, layer_factory

EPSILON = 1e-8


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's for WN18. It trains FB15k for 100 epochs."""

    model: ModelChoice = "comp"
    dimension: int = 100  # Complex dimensions for comp and complex.
    k: int = 4  # Slices. DistMult and ComplEx always have one.
    m: int | None = None  # Rank of SMD's slices.
    negatives: int = 5  # For the head, and as many for the tail.
    learning_rate: float = 0.1
    weight_decay: float = 1e-4
    batch_size: int = 1000
    epochs: int = 300
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice(self.model, [*LAYERS, *BILINEAR])
        layer_factory(BILINEAR.get(self.model, self.model), self.m)
        for name in ("dimension", "k", "negatives", "batch_size"):
            whole(name, getattr(self, name))
        whole("epochs", self.epochs, 0)
        whole("seed", self.seed, 0)
        number("learning_rate", self.learning_rate, positive=True)
        number("weight_decay", self.weight_decay)


class Trainer(Protocol):
    def epoch(self, triples: np.ndarray, negatives: np.ndarray) -> float:
        """One pass over `triples` (N, 3). `negatives` (N, 2, C) holds heads, then tails."""

    def sync(self) -> None:
        """Bring the model's parameters up to date."""


class TorchTrainer:
    """The hinge loss summed over a batch, and Adagrad with λθ added to every gradient."""

    def __init__(self, model: Scorer, settings: Settings) -> None:
        self.model, self.batch_size = model, settings.batch_size
        self.optimizer = torch.optim.Adagrad(
            model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay,
            eps=EPSILON,
        )  # fmt: skip

    def epoch(self, triples: np.ndarray, negatives: np.ndarray) -> float:
        model, total = self.model, 0.0
        table = np.concatenate([triples[:, ::2, None], negatives], 2)
        for start in range(0, len(triples), self.batch_size):
            rows = slice(start, start + self.batch_size)
            ids = torch.as_tensor(table[rows], device=model.embeddings.device).long()
            relation = torch.as_tensor(triples[rows, 1], device=ids.device).long()
            # Each is (B, 1 + C, n): the true entity, then its replacements.
            heads, tails = torch.nn.functional.embedding(ids, model.embeddings).unbind(1)
            scores = torch.cat(
                [
                    model.candidates(heads[:, 0], relation, 0, tails),
                    model.candidates(tails[:, 0], relation, 1, heads[:, 1:]),
                ],
                1,
            )
            loss = torch.relu(1 - scores[:, :1] + scores[:, 1:]).sum()
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            total += loss.item()
        with torch.no_grad():
            model.embeddings.copy_(torch.nn.functional.normalize(model.embeddings))
        return total

    def sync(self) -> None:
        """The model is trained in place."""


def make_trainer(model: Scorer, settings: Settings, backend: str) -> Trainer:
    if backend == "torch":
        return TorchTrainer(model, settings)
    from ntn_core.compiled import kgc as compiled

    adagrad = (float(settings.learning_rate), float(settings.weight_decay), EPSILON)
    return compiled.Trainer(model, settings.batch_size, adagrad)


def sampler(graph: Graph, settings: Settings) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    """Each call draws an epoch: the shuffled triples, and uniform, unfiltered negatives."""
    rng = np.random.default_rng(settings.seed)
    shape = (len(graph.train), 2, settings.negatives)
    return lambda: (
        graph.train.take(rng.permutation(len(graph.train)), 0),
        rng.integers(len(graph.entities), size=shape, dtype=np.int32),
    )
