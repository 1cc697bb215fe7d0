"""Today's way to train the same models, after Lacroix et al. 2018.

Reciprocal relations, a softmax over shared negatives or all entities, N3 regularisation, Adagrad
on the rows that a batch reads, averaged weights, and early stopping on the validation triples.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ntn_core.checks import number, whole
from ntn_core.compiled import modern as compiled
from ntn_core.kgc import ranking, steps
from ntn_core.kgc.batches import Batch, Queries
from ntn_core.kgc.checkpoints import Checkpoint
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.scorer import Query, Scorer
from ntn_core.kgc.settings import CommonSettings, Epochs
from ntn_core.kgc.steps import Candidates
from ntn_core.training import each_epoch, progress_bar

_VALIDATION = 2000  # Triples ranked after each epoch, so that its cost is linear in the graph.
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
    linear: bool | None = None  # Whether to keep V. Only nn does, having nothing else.
    reciprocal: bool = True
    negatives: int = 1024  # Shared by a batch. A graph with no more entities uses them all.
    draws: int = 16  # Negatives that carry each query's gradient; 0 for all of them.
    averaging: bool = True  # Whether the model is a running average of the weights.
    n3: float | str | None = "auto"  # Chosen by trials. None is `default_n3`, where they begin.
    scale: float = 40.0  # tanh caps the scores at ± scale, and a softmax needs them wide.
    batch_size: int | None = None  # Up to 1000 queries, but at least 50 steps an epoch.
    patience: int = 5  # Epochs without a better validation MRR before stopping.
    relation_rate: float = 0.05  # Lower, as each relation's weights meet many more triples.

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("negatives", self.negatives)
        whole("patience", self.patience)
        whole("draws", self.draws, 0)
        number("scale", self.scale, positive=True)
        number("relation_rate", self.relation_rate, positive=True)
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
        if linear is None:
            linear = self.model == "nn"
        groups = 2 * relations if self.reciprocal else relations
        layer = self.layer(dimension, groups, linear)
        model = Scorer(entities, layer, self.neural, self.reciprocal, self.scale)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=1e-3)
        if model.u is not None:  # The score starts as the mean of the slices.
            torch.nn.init.constant_(model.u, self.scale / layer.k)
        return model


def default_n3(graph: Graph) -> float:
    """A curve through the weights that suit the benchmarks: 0.1 when sparse, 0.005 when dense."""
    triples_per_entity = len(graph.train) / len(graph.entities)
    return max(0.005, 0.1 / (1 + (triples_per_entity / 16) ** 3))


def validation_sample(graph: Graph) -> np.ndarray:
    return np.random.default_rng(0).permutation(graph.valid)[:_VALIDATION]


class Trainer:
    """A step sees only the rows that its batch reads, so its cost does not grow with the graph.

    With averaging, steps move a copy of the model, and `model` follows as their running average.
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
        self.moving = copy.deepcopy(model) if settings.averaging else model
        self.steps = compiled if backend == "numba" else steps
        self.squares = {name: torch.zeros_like(p) for name, p in model.named_parameters()}
        self.rng = np.random.default_rng(settings.seed)
        self.snapshots, self.checkpoint = 0, checkpoint

    def epoch(self, triples: np.ndarray, progress: bool = False, *, learn: bool = True) -> float:
        """Ask for each triple's tail and for its head. Returns the mean loss."""
        size = self.settings.batch_size
        if size is None:
            size = int(np.clip(len(triples) // 25, 32, 1000))
        order = self.rng.permutation(2 * len(triples))
        starts = range(0, len(order), size)
        snapshot_every = math.ceil(len(starts) / _SNAPSHOTS)
        snapshot_starts = starts[::-snapshot_every]  # Counted back, so that the last step is one.
        total = 0.0
        for start in progress_bar(starts, progress, unit="step", leave=False, delay=5):
            queries = Queries.of(triples, order[start : start + size], self.model.embeddings.device)
            total += self.step(queries, learn=learn)
            if self.settings.averaging and start in snapshot_starts:
                self._average()
            if self.checkpoint is not None and self.checkpoint.due():
                self.checkpoint.save()
        return total / len(order)

    def step(self, queries: Queries, *, learn: bool) -> float:
        """Returns the summed loss. Without `learn`, only Adagrad's sums change."""
        entities = len(self.moving.embeddings)
        drawn = self.rng.choice(entities, min(self.settings.negatives, entities), replace=False)
        batch = Batch.of(queries, torch.as_tensor(drawn).to(queries.anchor), self.moving.reciprocal)
        weights = {
            name: parameter.detach().index_select(0, batch.rows(name)).requires_grad_()
            for name, parameter in self.moving.named_parameters()
        }
        loss = self._backward(batch, weights)
        for name, weight in weights.items():
            if weight.grad is not None:
                self._descend(name, batch, weight.grad, learn)
        return loss

    def resume(self, triples: np.ndarray, trained: int, progress: bool) -> None:
        """Take up a model that has `trained` epochs behind it.

        Adagrad's first steps are its largest, and would undo that training. So estimate the sums
        that it had reached, from a pass that moves nothing.
        """
        self.epoch(triples, progress, learn=False)
        for squares in self.squares.values():
            squares *= trained
        self.snapshots *= trained

    def _backward(self, batch: Batch, weights: dict[str, Tensor]) -> float:
        """The softmax loss. Leaves its gradient in `weights`."""
        vectors = weights["embeddings"]
        phases = torch.as_tensor(self.rng.random(len(batch.anchor))).to(vectors)
        entities_per_rival = len(self.moving.embeddings) / len(batch.rivals)
        offset, total = math.log(entities_per_rival), 0.0
        for side in batch.side.unique().tolist():
            asked = batch.side == side
            rows, groups = batch.anchor[asked], batch.group[asked]
            anchors = vectors.detach().index_select(0, rows).requires_grad_()
            query = Query(*self.steps.ask(self.moving, weights, anchors, groups, side))
            candidates = Candidates(
                batch.answer[asked], batch.rivals, offset, self.settings.draws, phases[asked]
            )
            loss = self.steps.softmax_loss(query, vectors, candidates)
            loss.backward()
            assert vectors.grad is not None and anchors.grad is not None
            vectors.grad.index_add_(0, rows, anchors.grad)  # Autograd would fill a second table.
            total += loss.item()
        return total

    def _descend(self, name: str, batch: Batch, gradient: Tensor, learn: bool) -> None:
        """Adagrad's step on one weight, with the gradient of N3 added."""
        weight = self.moving.get_parameter(name).data
        n3 = self.n3 * self._charges(name, batch).to(weight)
        parts = self.moving.layer.numbers_per_dimension if name in _PAIRED else 1
        rate = self.settings.learning_rate if name == "embeddings" else self.settings.relation_rate
        if not learn:
            rate = 0.0
        self.steps.descend(weight, self.squares[name], batch.rows(name), gradient, n3, parts, rate)

    def _charges(self, name: str, batch: Batch) -> Tensor:
        """How often N3 counts each row. A query pays for its two entities and its mean slice."""
        if name == "embeddings":
            return torch.cat([batch.anchor, batch.answer]).bincount(minlength=len(batch.entities))
        if name in ("u", "layer.b"):
            return torch.zeros_like(batch.groups)
        return batch.group.bincount() / self.moving.layer.k

    def _average(self) -> None:
        self.snapshots += 1
        share = _RECENCY / (self.snapshots - 1 + _RECENCY)
        for mean, latest in zip(self.model.parameters(), self.moving.parameters(), strict=True):
            mean.data.lerp_(latest.data, share)


class BestEpoch:
    """Keeps the weights that validate best, and counts the epochs since the last clear gain."""

    def __init__(self, model: Scorer, graph: Graph) -> None:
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
    graph: Graph,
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
    n3 = default_n3(graph) if settings.n3 in (None, "auto") else number("n3", settings.n3)
    trainer, best = Trainer(model, settings, n3, backend, checkpoint), BestEpoch(model, graph)
    try:
        if trained and settings.epochs:
            best.validate()
            trainer.resume(graph.train, trained, progress)
        trainer.squares["embeddings"] += inertia[:, None].to(model.embeddings)
        for _ in each_epoch(settings.epochs):
            row = {"loss": trainer.epoch(graph.train, progress)}
            if math.isfinite(row["loss"]):
                row |= best.validate()
            yield row
            if best.waited >= settings.patience:
                break
    finally:
        best.restore()
