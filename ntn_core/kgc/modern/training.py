"""Today's way to train the same models, after Lacroix et al. 2018.

Reciprocal relations, a softmax over shared negatives or all entities, N3 regularisation, Adagrad
on the rows that a batch reads, averaged weights, and early stopping on the validation triples.
"""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntn_core.checks import indices, number, whole
from ntn_core.common.checkpoints import Checkpoint
from ntn_core.common.progress import each_epoch, progress_bar
from ntn_core.compiled import modern as compiled
from ntn_core.kgc import ranking
from ntn_core.kgc.graph import NumberedGraph
from ntn_core.kgc.modern import steps
from ntn_core.kgc.modern.batches import Batch, Rivals
from ntn_core.kgc.modern.steps import Candidates
from ntn_core.kgc.scorer import Scorer
from ntn_core.kgc.settings import CommonSettings, Epochs

VALIDATION = 2000  # Triples ranked after each epoch, so that its cost is linear in the graph.
CLEAR_GAIN = 1e-4  # In validation MRR. A smaller one does not renew the patience.
_SNAPSHOTS = 10  # Of the weights in each epoch, for their average.
_RECENCY = 5  # Snapshot t weighs about t to this power less one.
_PAIRED = ("embeddings", "layer.w")  # The weights that a complex layer reads as complex.


@dataclass(frozen=True)
class Settings(CommonSettings):
    """Defaults that are meant to need no tuning. None is settled by the model or the graph."""

    k: int = 2
    learning_rate: float = 0.3  # Of the entities.
    epochs: int = 100  # At most.
    dimension: int | None = None  # 200 for diag and distmult, else 100.
    # Whether to keep V. If None, only nn does. "auto" adds a trial with V to those of n3="auto".
    linear: bool | str | None = "auto"
    reciprocal: bool = True
    negatives: int = 1024  # Shared by a batch. A graph with no more entities uses them all.
    draws: int = 16  # Negatives that carry each query's gradient; 0 for all of them.
    averaging: bool = True  # Whether the model is a running average of the weights.
    n3: float | str | None = "auto"  # Chosen by trials. None is `default_n3`, where they begin.
    scale: float = 40.0  # tanh caps the scores at ± scale, and a softmax needs them wide.
    batch_size: int | None = None  # Up to 1000 queries, but at least 50 steps an epoch.
    patience: int = 5  # Epochs without a better validation MRR before stopping.
    relation_rate: float = 0.05  # Lower, as each relation's weights meet many more triples.
    # Whether the draws go by the scores of one merged slice, so that k does not multiply the cost.
    screen: bool = field(default=True, metadata={"unstated": False})
    # An entity's chance to be a negative grows as this power of its triples, plus one.
    popularity: float = field(default=1.0, metadata={"unstated": 0.0})
    # Whether a query's own entity is always among its negatives.
    self_negative: bool = field(default=True, metadata={"unstated": False})
    # Whether u's rate is divided by `scale`. N3 does not charge u, so a fast one grows to evade it.
    slow_u: bool = field(default=True, metadata={"unstated": False})
    # The triples per entity at which `default_n3` has fallen to half.
    n3_halfway: float = field(default=19.0, metadata={"unstated": 16.0})

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("negatives", self.negatives)
        whole("patience", self.patience)
        whole("draws", self.draws, 0)
        number("scale", self.scale, positive=True)
        number("relation_rate", self.relation_rate, positive=True)
        number("n3_halfway", self.n3_halfway, positive=True)
        if number("popularity", self.popularity) > 2:
            raise ValueError(f"popularity must be from 0 to 2, not {self.popularity!r}")
        if isinstance(self.linear, str) and self.linear != "auto":
            raise ValueError(f'linear must be True, False, "auto" or None, not {self.linear!r}')
        if self.dimension is not None:
            whole("dimension", self.dimension)
        if self.batch_size is not None:
            whole("batch_size", self.batch_size)
        if isinstance(self.n3, str):
            if self.n3 != "auto":
                raise ValueError(f'n3 must be a number, "auto" or None, not {self.n3!r}')
        elif self.n3 is not None:
            number("n3", self.n3)

    def scorer(self, entities: int, relations: int) -> Scorer:
        dimension, linear = self.dimension, self.linear
        if dimension is None:
            dimension = 200 if self.model in ("diag", "distmult") else 100
        if linear in (None, "auto"):
            linear = self.model == "nn"
        groups = 2 * relations if self.reciprocal else relations
        layer = self.layer(dimension, groups, bool(linear))
        model = Scorer(entities, layer, self.neural, self.reciprocal, self.scale)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=1e-3)
        if model.u is not None:  # The score starts as the mean of the slices.
            torch.nn.init.constant_(model.u, self.scale / layer.k)
        return model


def default_n3(graph: NumberedGraph, halfway: float = Settings.n3_halfway) -> float:
    """A curve through the weights that suit the benchmarks: 0.1 when sparse, 0.005 when dense."""
    triples_per_entity = len(graph.train) / len(graph.entities)
    return max(0.005, 0.1 / (1 + (triples_per_entity / halfway) ** 3))


def validation_sample(graph: NumberedGraph) -> np.ndarray:
    return np.random.default_rng(0).permutation(graph.valid)[:VALIDATION]


class Trainer:
    """A step sees only the rows that its batch reads, so its cost does not grow with the graph.

    Steps move a copy of the weights. `model` follows it, as its running average if so set.
    """

    def __init__(
        self,
        model: Scorer,
        settings: Settings,
        n3: float,
        backend: str,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.model, self.settings, self.n3 = model, settings, n3
        stepper = compiled.Stepper if backend == "numba" else steps.Stepper
        paired = _PAIRED if model.layer.numbers_per_dimension == 2 else ()
        self.stepper: Any = stepper(model, settings, paired)
        self.rng = np.random.default_rng(settings.seed)
        self.snapshots, self.checkpoint = 0, checkpoint

    def epoch(self, triples: np.ndarray, progress: bool = False, *, learn: bool = True) -> float:
        """Ask for each triple's tail and for its head. Returns the mean loss."""
        size = self.settings.batch_size
        if size is None:
            size = int(np.clip(len(triples) // 25, 32, 1000))
        entities, copies = len(self.model.embeddings), 2 if self.model.reciprocal else 1
        indices("the training triples", triples[:, ::2], entities)
        indices("the training triples", triples[:, 1], (self.model.layer.groups or 0) // copies)
        counts = 1.0 + np.bincount(triples[:, ::2].ravel(), minlength=entities)
        rivals = Rivals(counts**self.settings.popularity, self.settings.negatives, self.rng)
        order = self.rng.permutation(2 * len(triples))
        starts = range(0, len(order), size)
        snapshot_every = math.ceil(len(starts) / _SNAPSHOTS)
        snapshot_starts = starts[::-snapshot_every]  # Counted back, so that the last step is one.
        total = 0.0
        for start in progress_bar(starts, progress, unit="step", leave=False, delay=5):
            asked = order[start : start + size]
            batch = Batch.of(triples, asked, rivals.draw(), self.model.reciprocal)
            total += self._step(batch, rivals.chances[batch.entities[batch.rivals]], learn)
            if start in snapshot_starts:
                self._average()
            if self.checkpoint is not None and self.checkpoint.due():
                self.checkpoint.save()
        return total / len(order)

    def resume(self, triples: np.ndarray, trained: int, progress: bool) -> None:
        """Take up a model that has `trained` epochs behind it.

        Adagrad's first steps are its largest, and would undo that training. So estimate the sums
        that it had reached, from a pass that moves nothing.
        """
        self.epoch(triples, progress, learn=False)
        for squares in self.stepper.squares.values():
            squares *= trained
        self.snapshots *= trained

    def weigh_down(self, inertia: Tensor) -> None:
        """Add to each entity's sums of squared gradients."""
        squares = self.stepper.squares["embeddings"].movedim(0, -1)
        squares += inertia.to(squares)

    def _step(self, batch: Batch, chances: np.ndarray, learn: bool) -> float:
        """Returns the summed loss. Without `learn`, only Adagrad's sums change."""
        s = self.settings
        selves = batch.anchor if s.self_negative else batch.answer
        phases = self.rng.random(len(batch.anchor))[batch.turn]
        candidates = Candidates(batch.answer, selves, batch.rivals, -np.log(chances), phases)
        loss, gradients = self.stepper.gradients(batch, candidates)
        for name, gradient in gradients.items():
            rate = s.learning_rate if name == "embeddings" else s.relation_rate
            if name == "u" and s.slow_u:
                rate /= s.scale
            n3 = float(self.n3) * self._charges(name, batch)
            self.stepper.descend(name, batch.rows(name), gradient, n3, rate if learn else 0.0)
        return float(loss)

    def _charges(self, name: str, batch: Batch) -> np.ndarray:
        """How often N3 counts each row. A query pays for its two entities and its mean slice."""
        if name == "embeddings":
            return np.bincount(np.append(batch.anchor, batch.answer), None, len(batch.entities))
        if name in ("u", "layer.b"):
            return np.zeros_like(batch.groups)
        return np.bincount(batch.group) / self.model.layer.k

    def _average(self) -> None:
        self.snapshots += 1
        share = _RECENCY / (self.snapshots - 1 + _RECENCY) if self.settings.averaging else 1.0
        for name, mean in self.model.named_parameters():
            latest = self.stepper.weights[name]
            mean.data.view(latest.shape).lerp_(latest, share)


class BestEpoch:
    """Keeps the weights that validate best, and counts the epochs since the last clear gain."""

    def __init__(self, model: Scorer, graph: NumberedGraph) -> None:
        self.model, self.facts = model, graph.facts
        self.sample = validation_sample(graph)
        self.weights: dict[str, Tensor] | None = None
        self.mrr, self.waited = -math.inf, 0

    def validate(self) -> dict[str, float]:
        """The model's `valid_mrr`, or nothing if the graph has no validation triples."""
        if len(self.sample) == 0:
            return {}
        mrr = ranking.metrics(ranking.ranks(self.model, self.sample, self.facts))["mrr"]
        self.waited = 0 if mrr > self.mrr + CLEAR_GAIN else self.waited + 1
        if mrr > self.mrr:
            self.mrr, self.weights = mrr, copy.deepcopy(self.model.state_dict())
        return {"valid_mrr": mrr}

    def restore(self) -> None:
        if self.weights is not None:
            self.model.load_state_dict(self.weights)


def train(
    model: Scorer,
    graph: NumberedGraph,
    settings: Settings,
    backend: str,
    trained: int,
    progress: bool,
    checkpoint: Checkpoint,
    inertia: Tensor,
) -> Epochs:
    """Yield each epoch's loss and validation MRR, and leave the model at its best epoch.

    `trained` counts the epochs that the model has behind it. `inertia` is added to each entity's
    sums of squared gradients.
    """
    curve = default_n3(graph, settings.n3_halfway)
    n3 = curve if settings.n3 in (None, "auto") else number("n3", settings.n3)
    trainer, best = Trainer(model, settings, n3, backend, checkpoint), BestEpoch(model, graph)
    try:
        if trained and settings.epochs:
            best.validate()
            trainer.resume(graph.train, trained, progress)
        trainer.weigh_down(inertia)
        for _ in each_epoch(settings.epochs):
            row = {"loss": trainer.epoch(graph.train, progress)}
            if math.isfinite(row["loss"]):
                row |= best.validate()
            yield row
            if best.waited >= settings.patience:
                break
    finally:
        best.restore()
