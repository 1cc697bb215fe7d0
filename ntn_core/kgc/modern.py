"""Today's way to train the same models, after Lacroix et al. 2018.

Reciprocal relations, a softmax over shared negatives or all entities, N3 regularisation, Adagrad
on the rows that a batch reads, and early stopping on the validation triples.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ntn_core.checks import number, whole
from ntn_core.compiled import softmax as compiled
from ntn_core.kgc import ranking
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.scorer import Query, Scorer
from ntn_core.kgc.settings import CommonSettings, Epochs
from ntn_core.training import progress_bar

_VALIDATION = 2000  # Triples ranked after each epoch, so that its cost is linear in the graph.


@dataclass(frozen=True)
class Settings(CommonSettings):
    """Defaults that are meant to need no tuning. None is settled by the model or the graph."""

    k: int = 2
    epochs: int = 100  # At most.
    dimension: int | None = None  # 200 for diag and distmult, else 100.
    linear: bool | None = None  # Whether to keep V. Only nn does, having nothing else.
    reciprocal: bool = True
    negatives: int = 1024  # Shared by a batch. A graph with no more entities uses them all.
    n3: float | None = None  # Less on denser graphs; see `default_n3`.
    scale: float = 40.0  # tanh caps the scores at ± scale, and a softmax needs them wide.
    batch_size: int | None = None  # Up to 1000 queries, but at least 50 steps an epoch.
    patience: int = 5  # Epochs without a better validation MRR before stopping.

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("dimension", "negatives", "batch_size", "patience"):
            if getattr(self, name) is not None or name in ("negatives", "patience"):
                whole(name, getattr(self, name))
        if self.n3 is not None:
            number("n3", self.n3)
        number("scale", self.scale, positive=True)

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


def softmax_loss(
    query: Query, own: Tensor, others: Tensor, answer: Tensor, rivals: Tensor
) -> Tensor:
    """The summed cross-entropy of each answer's `own` score against the vectors `others`.

    `answer` (B,) and `rivals` (C,) number the entities, as an answer is not its own rival.
    """
    scores = query.scores(others).masked_fill(answer[:, None] == rivals, -math.inf)
    return (torch.cat([own[:, None], scores], 1).logsumexp(1) - own).sum()


class Trainer:
    """A step sees only the rows that its batch reads, so its cost does not grow with the graph."""

    def __init__(self, model: Scorer, settings: Settings, n3: float, backend: str) -> None:
        self.model, self.settings, self.n3 = model, settings, n3
        self.softmax_loss = compiled.softmax_loss if backend == "numba" else softmax_loss
        self.squares = {name: torch.zeros_like(p) for name, p in model.named_parameters()}
        self.rng = np.random.default_rng(settings.seed)

    def epoch(self, triples: np.ndarray, rate: float, progress: bool = False) -> float:
        """Ask for each triple's tail and for its head. Returns the mean loss."""
        size = self.settings.batch_size or int(np.clip(len(triples) // 25, 32, 1000))
        order, total = self.rng.permutation(2 * len(triples)), 0.0
        device = self.model.embeddings.device
        steps = range(0, len(order), size)
        for start in progress_bar(steps, progress, unit="step", leave=False, delay=5):
            side, row = np.divmod(order[start : start + size], len(triples))
            ids = np.stack(
                [triples[row, 2 * side], triples[row, 1], triples[row, 2 - 2 * side], side]
            )
            total += self.step(*torch.as_tensor(ids, device=device), rate=rate)
        return total / len(order)

    def step(
        self, anchor: Tensor, relation: Tensor, answer: Tensor, side: Tensor, *, rate: float
    ) -> float:
        model, entities, size = self.model, len(self.model.embeddings), len(anchor)
        count = min(self.settings.negatives, entities)
        rivals = torch.as_tensor(self.rng.choice(entities, count, replace=False)).to(anchor)
        group = 2 * relation + side if model.reciprocal else relation
        read, local = torch.cat([anchor, answer, rivals]).unique(return_inverse=True)
        groups, group, uses = group.unique(return_inverse=True, return_counts=True)
        rows = {name: read if name == "embeddings" else groups for name in self.squares}
        weights = {
            name: p.detach().index_select(0, rows[name]).requires_grad_()
            for name, p in model.named_parameters()
        }
        vectors = weights["embeddings"].index_select(0, local)
        anchors, answers, others = vectors.split([size, size, count])

        offset = math.log(entities / count)  # Each rival stands for this many entities.
        loss = vectors.new_zeros(())
        parts: list[slice | Tensor] = [slice(None)] if model.reciprocal else [side == 0, side == 1]
        for fixed, part in enumerate(parts):
            query = torch.func.functional_call(model, weights, (anchors[part], group[part], fixed))
            own = query.scores(answers[part].unsqueeze(1))[:, 0] - offset
            loss = loss + self.softmax_loss(query, own, others, answer[part], rivals)
        penalty = self._cubes(vectors[: 2 * size]).sum()
        for name, w in weights.items():
            if name not in ("embeddings", "u", "layer.b"):
                penalty = penalty + (uses * self._cubes(w, name == "layer.w")).sum() / model.layer.k
        (loss + self.n3 * penalty).backward()

        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if (gradient := weights[name].grad) is not None:
                    squares = (
                        self.squares[name].index_select(0, rows[name]).addcmul_(gradient, gradient)
                    )
                    self.squares[name].index_copy_(0, rows[name], squares)
                    moved = weights[name].addcdiv_(
                        gradient, squares.sqrt_().add_(1e-10), value=-rate
                    )
                    parameter.index_copy_(0, rows[name], moved)
        return loss.item()

    def _cubes(self, x: Tensor, paired: bool = True) -> Tensor:
        """Σ|x|³ of each row, taking a complex number's modulus."""
        squares = x * x
        if paired and self.model.layer.numbers_per_dimension == 2:
            squares = squares.unflatten(-1, (2, -1)).sum(-2)
        return (squares * (squares + 1e-20).sqrt()).flatten(1).sum(1)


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
            trainer.epoch(graph.train, 0.0, progress)
            for squares in trainer.squares.values():
                squares *= trained
        for _ in range(settings.epochs):
            row = {"loss": trainer.epoch(graph.train, settings.learning_rate, progress)}
            if len(sample) and math.isfinite(row["loss"]):
                row["valid_mrr"] = validate()
            yield row
            if waited >= settings.patience:
                break
    finally:
        if kept:
            model.load_state_dict(kept)
