"""Learning an RNTN-Diag that carries over to long formulas, by tying its weights.

If every coordinate is treated alike, none can learn a trick of its own, and each is pushed to
behave as one consistent assignment of the variables. Training sees only the labelled pairs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parametrize

from ntn_core.checks import number, one_of, whole
from ntn_core.layers import NTNDiag
from ntn_core.logic.model import Model
from ntn_core.logic.pairs import Corpus
from ntn_core.training import check_loss, each_epoch, make_settings, one_thread, seeded

TIES = ("composition", "comparison", "negation")


@dataclass(frozen=True)
class Settings:
    ties: tuple[str, ...] = TIES
    dimension: int = 64
    k: int = 32
    learning_rate: float = 0.03  # AdamW's peak, in one cycle.
    weight_decay: float = 0.01
    batch_size: int = 256
    epochs: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        for tie in self.ties:
            one_of("tie", tie, TIES)
        for name in ("dimension", "k", "batch_size", "epochs"):
            whole(name, getattr(self, name))
        whole("seed", self.seed, 0)
        number("learning_rate", self.learning_rate, positive=True)
        number("weight_decay", self.weight_decay)


class _Composition(nn.Module):
    """a xy + b (x + y) + c on each coordinate alone: three numbers per connective."""

    def __init__(self) -> None:
        super().__init__()
        self.abc = nn.Parameter(0.1 * torch.randn(2, 3) + torch.tensor([0, 0.5, 0]))  # A mean.

    def forward(self, x1: Tensor, x2: Tensor, connective: int) -> Tensor:
        a, b, c = self.abc[connective]
        return a * x1 * x2 + b * (x1 + x2) + c

    def write(self, layer: NTNDiag) -> None:
        (a, b, c), eye = self.abc.T[..., None, None], torch.eye(layer.n)
        layer.w.copy_(a * eye)
        layer.V.copy_(b * torch.cat([eye, eye], 1))
        layer.b.copy_(c[:, 0])


class _Comparison(nn.Module):
    """Each unit sees only the sums of xy, x and y, scaled by 1 / √n."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3, k)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        sums = torch.stack([(x1 * x2).sum(-1), x1.sum(-1), x2.sum(-1)], -1)
        return self.linear(sums / x1.shape[-1] ** 0.5)

    def write(self, layer: NTNDiag) -> None:
        weight = self.linear.weight / layer.n**0.5
        layer.w.copy_(weight[:, :1])
        layer.V.copy_(weight[:, 1:].repeat_interleave(layer.n, 1))
        layer.b.copy_(self.linear.bias)


class _Negation(nn.Module):
    """A negated variable's embedding is minus the variable's."""

    def forward(self, leaves: Tensor) -> Tensor:
        return torch.stack([leaves[::2], -leaves[::2]], 1).flatten(0, 1)


def tied_model(variables: tuple[str, ...], settings: Settings) -> Model:
    model = Model(NTNDiag, variables, settings.dimension, settings.k)
    nn.init.normal_(model.leaves, std=0.5)
    if "composition" in settings.ties:
        model.add_module("compose", _Composition())
    if "comparison" in settings.ties:
        model.add_module("compare", _Comparison(settings.k))
    if "negation" in settings.ties:
        parametrize.register_parametrization(model, "leaves", _Negation())
    return model


@torch.no_grad()
def untie(tied: Model) -> Model:
    """The ordinary RNTN-Diag that gives the same logits."""
    with seeded(0):
        model = Model(NTNDiag, tied.variables, tied.leaves.shape[1], tied.classify.in_features)
    model.leaves.copy_(tied.leaves)
    for name in ("compose", "compare", "classify"):
        source, target = getattr(tied, name), getattr(model, name)
        if isinstance(source, _Composition | _Comparison):
            source.write(target)
        else:
            target.load_state_dict(source.state_dict())
    model.history = tied.history
    return model


@one_thread()
def fit_tied(corpus: Corpus, *, progress: bool = True, **options: Any) -> Model:
    """Train with ties, and return the last epoch as an RNTN-Diag. `options` are `Settings`."""
    s, pairs = make_settings(Settings, **options), corpus.train
    pairs.check()
    with seeded(s.seed):
        model = tied_model(pairs.variables, s)
    starts, rng = range(0, len(pairs), s.batch_size), np.random.default_rng(s.seed)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=s.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, s.learning_rate, s.epochs * len(starts)
    )
    for epoch in each_epoch(s.epochs, progress):
        order, total = rng.permutation(len(pairs)), 0.0
        for batch in (pairs[order[start : start + s.batch_size]] for start in starts):
            loss = cross_entropy(model(batch), torch.as_tensor(batch.labels))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item() * len(batch) / len(pairs)
        check_loss(total, epoch)
        model.history.append({"epoch": epoch, "loss": total})
    return untie(model)
