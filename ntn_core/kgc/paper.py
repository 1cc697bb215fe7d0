"""The training protocol of section 6.1."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ntn_core.checks import indices, number, one_of, whole
from ntn_core.common.backends import choose_backend
from ntn_core.common.checkpoints import Checkpoint
from ntn_core.common.progress import each_epoch
from ntn_core.kgc.graph import NumberedGraph
from ntn_core.kgc.scorer import Scorer
from ntn_core.kgc.settings import CommonSettings, Epochs

EPSILON = 1e-8


@dataclass(frozen=True)
class Settings(CommonSettings):
    """The defaults are the paper's for WN18. It trains FB15k for 100 epochs."""

    dimension: int = 100  # Complex dimensions for comp and complex.
    negatives: int = 5  # For the head, and as many for the tail.
    weight_decay: float = 1e-4
    batch_size: int = 1000
    # Entities are scaled to unit length before every "step", as for Table 3, or after every
    # "epoch", as in the authors' later code. A record or file without this setting means "epoch".
    normalize: str = field(default="step", metadata={"unstated": "epoch"})

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("dimension", "negatives", "batch_size"):
            whole(name, getattr(self, name))
        number("weight_decay", self.weight_decay)
        one_of("normalize", self.normalize, ("step", "epoch"))

    def scorer(self, entities: int, relations: int) -> Scorer:
        model = Scorer(entities, self.layer(self.dimension, relations), self.neural)
        if self.normalize == "step" and self.model == "comp":
            torch.nn.init.normal_(model.embeddings)
        return model

    def backend(
        self, relations: int, wanted: str = "auto", device: str | torch.device = "cpu"
    ) -> str:
        """The one that trains this model on a graph with so many relations."""
        build = partial(self.layer, self.dimension, relations)
        return choose_backend(wanted, self.model, device, build)


class Trainer(Protocol):
    def epoch(self, triples: np.ndarray, negatives: np.ndarray) -> float:
        """One pass over `triples` (N, 3). `negatives` (N, 2, C) holds heads, then tails."""

    def weigh_down(self, inertia: Tensor) -> None:
        """Add to each entity's sums of squared gradients."""

    def sync(self) -> None:
        """Bring the model's parameters up to date."""


class TorchTrainer:
    """The hinge loss summed over a batch, and Adagrad with λθ added to every gradient."""

    def __init__(self, model: Scorer, settings: Settings) -> None:
        self.model, self.batch_size = model, settings.batch_size
        self.scale_each_step = settings.normalize == "step"
        self.optimizer = torch.optim.Adagrad(
            model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay,
            eps=EPSILON,
        )  # fmt: skip

    def epoch(self, triples: np.ndarray, negatives: np.ndarray) -> float:
        model, total = self.model, 0.0
        table = np.concatenate([triples[:, ::2, None], negatives], 2)
        for start in range(0, len(triples), self.batch_size):
            if self.scale_each_step:
                self._scale()
            rows = slice(start, start + self.batch_size)
            ids = torch.as_tensor(table[rows], device=model.embeddings.device).long()
            relation = torch.as_tensor(triples[rows, 1], device=ids.device).long()
            # Each is (B, 1 + C, n): the true entity, then its replacements.
            heads, tails = torch.nn.functional.embedding(ids, model.embeddings).unbind(1)
            scores = torch.cat(
                [
                    model(heads[:, 0], relation, 0).scores(tails),
                    model(tails[:, 0], relation, 1).scores(heads[:, 1:]),
                ],
                1,
            )
            loss = torch.relu(1 - scores[:, :1] + scores[:, 1:]).sum()
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            total += loss.item()
        self._scale()
        return total

    def weigh_down(self, inertia: Tensor) -> None:
        sums = self.optimizer.state[self.model.embeddings]["sum"]
        sums += inertia[:, None].to(sums)

    @torch.no_grad()
    def _scale(self) -> None:
        self.model.embeddings.copy_(torch.nn.functional.normalize(self.model.embeddings))

    def sync(self) -> None:
        """The model is trained in place."""


def make_trainer(model: Scorer, settings: Settings, backend: str) -> Trainer:
    if backend == "torch":
        return TorchTrainer(model, settings)
    from ntn_core.compiled import kgc as compiled

    adagrad = (float(settings.learning_rate), float(settings.weight_decay), EPSILON)
    return compiled.Trainer(model, settings.batch_size, adagrad, settings.normalize == "step")


def sampler(
    graph: NumberedGraph, settings: Settings
) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    """Each call draws an epoch: the shuffled triples, and uniform, unfiltered negatives."""
    rng = np.random.default_rng(settings.seed)
    shape = (len(graph.train), 2, settings.negatives)
    return lambda: (
        graph.train.take(rng.permutation(len(graph.train)), 0),
        rng.integers(len(graph.entities), size=shape, dtype=np.int32),
    )


def train(
    model: Scorer,
    graph: NumberedGraph,
    settings: Settings,
    backend: str,
    checkpoint: Checkpoint,
    inertia: Tensor,
) -> Epochs:
    """Yield each epoch's mean loss. The model is left as the last finished step leaves it."""
    trainer, draw = make_trainer(model, settings, backend), sampler(graph, settings)
    trainer.weigh_down(inertia.clamp(max=1e30))  # The kernel multiplies sums by zero.
    try:
        for _ in each_epoch(settings.epochs):
            triples, negatives = draw()
            indices("the training triples", triples[:, ::2], len(graph.entities))
            indices("the training triples", triples[:, 1], len(graph.relations))
            yield {"loss": trainer.epoch(triples, negatives) / len(graph.train)}
            if checkpoint.due():
                trainer.sync()
                checkpoint.save()
    finally:
        trainer.sync()
