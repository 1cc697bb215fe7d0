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
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.scorer import Scorer
from ntn_core.kgc.settings import CommonSettings, Epochs
from ntn_core.kgc.steps import Candidates
from ntn_core.training import progress_bar

_VALIDATION = 2000  # Triples ranked after each epoch, so that its cost is linear in the graph.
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
    n3: float | None = None  # Less on denser graphs; see `default_n3`.
    scale: float = 40.0  # tanh caps the scores at ± scale, and a softmax needs them wide.
    batch_size: int | None = None  # Up to 1000 queries, but at least 50 steps an epoch.
    patience: int = 5  # Epochs without a better validation MRR before stopping.
    relation_rate: float = 0.05  # Lower, as each relation's weights meet many more triples.

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("dimension", "negatives", "batch_size", "patience"):
            if getattr(self, name) is not None or name in ("negatives", "patience"):
                whole(name, getattr(self, name))
        if self.n3 is not None:
            number("n3", self.n3)
        whole("draws", self.draws, 0)
        for name in ("scale", "relation_rate"):
            number(name, getattr(self, name), positive=True)

    def scorer(self, entities: int, relations: int) -> Scorer:
        dimension = self.dimension or (200 if self.model in ("diag", "distmult") else 100)
        linear = self.model == "nn" if self.linear is None else self.linear
        layer = self.layer(dimension, relations * (1 + self.reciprocal), linear)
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


class Trainer:
    """A step sees only the rows that its batch reads, so its cost does not grow with the graph.

    With averaging, steps move a copy of the model, and `model` follows as their running average.
    """

    def __init__(self, model: Scorer, settings: Settings, n3: float, backend: str) -> None:
        self.model, self.settings, self.n3 = model, settings, n3
        self.moving = copy.deepcopy(model) if settings.averaging else model
        self.steps = compiled if backend == "numba" else steps
        self.squares = {name: torch.zeros_like(p) for name, p in model.named_parameters()}
        self.rng = np.random.default_rng(settings.seed)
        self.snapshots = 0

    def epoch(self, triples: np.ndarray, progress: bool = False, *, learn: bool = True) -> float:
        """Ask for each triple's tail and for its head. Returns the mean loss."""
        size = self.settings.batch_size or int(np.clip(len(triples) // 25, 32, 1000))
        order, total = self.rng.permutation(2 * len(triples)), 0.0
        starts, device = range(0, len(order), size), self.model.embeddings.device
        snapshots = starts[:: -math.ceil(len(starts) / _SNAPSHOTS)]
        for start in progress_bar(starts, progress, unit="step", leave=False, delay=5):
            side, row = np.divmod(np.sort(order[start : start + size]), len(triples))
            ids = np.stack(
                [triples[row, 2 * side], triples[row, 1], triples[row, 2 - 2 * side], side]
            )
            total += self.step(*torch.as_tensor(ids, device=device), learn=learn)
            if self.settings.averaging and start in snapshots:
                self.snapshots += 1
                for mean, p in zip(self.model.parameters(), self.moving.parameters(), strict=True):
                    mean.data.lerp_(p.data, _RECENCY / (self.snapshots - 1 + _RECENCY))
        return total / len(order)

    def step(
        self, anchor: Tensor, relation: Tensor, answer: Tensor, side: Tensor, *, learn: bool
    ) -> float:
        """Train on a batch of queries, sorted by `side`."""
        model, s = self.moving, self.settings
        entities, size = len(model.embeddings), len(anchor)
        count = min(s.negatives, entities)
        rivals = torch.as_tensor(self.rng.choice(entities, count, replace=False)).to(anchor)
        phases = torch.as_tensor(self.rng.random(size), device=anchor.device)

        # From here on, entities and groups of weights are numbered among those of the batch.
        read, local = torch.cat([anchor, answer, rivals]).unique(return_inverse=True)
        anchor, answer, rivals = local.split([size, size, count])
        group = 2 * relation + side if model.reciprocal else relation
        groups, group, uses = group.unique(return_inverse=True, return_counts=True)
        rows = {name: read if name == "embeddings" else groups for name in self.squares}
        weights = {
            name: p.detach().index_select(0, rows[name]).requires_grad_()
            for name, p in model.named_parameters()
        }
        vectors, loss = weights["embeddings"], 0.0
        offset = math.log(entities / count)  # Each rival stands for this many entities.
        tails = size if model.reciprocal else int((side == 0).sum())
        for fixed, part in enumerate([slice(tails), slice(tails, size)]):
            if len(anchor[part]):
                inputs = vectors.index_select(0, anchor[part]), group[part], fixed
                query = torch.func.functional_call(model, weights, inputs)
                chosen = Candidates(answer[part], rivals, offset, s.draws, phases[part])
                (value := self.steps.softmax_loss(query, vectors, chosen)).backward()
                loss += value.item()

        # N3 charges each query for its two entities and for its relation's mean slice.
        mentions = local[: 2 * size].bincount(minlength=len(read))
        charged = {"embeddings": mentions, "u": 0 * uses, "layer.b": 0 * uses}
        for name, p in model.named_parameters():
            if (gradient := weights[name].grad) is not None:
                n3 = self.n3 * charged.get(name, uses / model.layer.k).to(p)
                parts = model.layer.numbers_per_dimension if name in _PAIRED else 1
                rate = learn * (s.learning_rate if name == "embeddings" else s.relation_rate)
                squares = self.squares[name]
                self.steps.descend(p.data, squares, rows[name], gradient, n3, parts, rate)
        return loss


def train(
    model: Scorer, graph: Graph, settings: Settings, backend: str, trained: int, progress: bool
) -> Epochs:
    """Yield each epoch's loss and validation MRR, and leave the model at its best epoch.

    `trained` counts the epochs that the model has behind it.
    """
    n3 = default_n3(graph) if settings.n3 is None else settings.n3
    trainer = Trainer(model, settings, n3, backend)
    sample = np.random.default_rng(0).permutation(graph.valid)[:_VALIDATION]
    kept: dict[str, Tensor] = {}
    best, waited = -math.inf, 0

    def validate() -> float:
        nonlocal best, waited, kept
        mrr = ranking.metrics(ranking.ranks(model, sample, graph.facts))["mrr"]
        waited = 0 if mrr > best + 1e-4 else waited + 1
        if mrr > best:
            best, kept = mrr, {name: x.clone() for name, x in model.state_dict().items()}
        return mrr

    try:
        if trained and settings.epochs:
            if len(sample):
                validate()
            # Adagrad's first steps are its largest, and would undo the training. So estimate
            # the sums that it had reached from a pass that moves nothing.
            trainer.epoch(graph.train, progress, learn=False)
            for squares in trainer.squares.values():
                squares *= trained
            trainer.snapshots *= trained
        for _ in range(settings.epochs):
            row = {"loss": trainer.epoch(graph.train, progress)}
            if len(sample) and math.isfinite(row["loss"]):
                row["valid_mrr"] = validate()
            yield row
            if waited >= settings.patience:
                break
    finally:
        if kept:
            model.load_state_dict(kept)
