"""Adagrad on the summed loss of the labelled nodes, with averaged weights and early stopping."""

import copy
import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from ntn_core.common import epochs, own_layers
from ntn_core.common.averaging import RunningAverage
from ntn_core.common.backends import one_thread, seeded, usable_device
from ntn_core.common.choices import ModelChoice, make_settings
from ntn_core.common.memory import device_memory, fits_in_memory
from ntn_core.trees.batches import NOTHING, UNKNOWN, UNLABELLED, Batch
from ntn_core.trees.model import Model, Settings, Trees, as_trees
from ntn_core.trees.reading import Tree

_LEAST_STEPS = 100  # In an epoch. Few trees are passed over several times, so that patience holds.
_SNAPSHOT_EVERY = 10  # Steps.


@device_memory()
def fit(
    train: Trees,
    model: ModelChoice = "diag",
    *,
    valid: Trees | None = None,
    device: str | torch.device = "cpu",
    progress: bool = True,
    keep_on_interrupt: bool = True,
    **options: Any,
) -> Model:
    """Train a classifier on every labelled node, stopping once validation stalls.

    The result is the last epoch that set a record in validation accuracy or loss.

    Args:
        train: From `read_trees`.
        model: "nn", "ntn", "smd", "diag", "comp", or a subclass of `PairLayer`.
        valid: The trees that decide when to stop. By default a tenth of the sentences is held out.
            With fewer than ten none is, and training runs for all its epochs.
        device: Where it trains.
        progress: Whether to show a progress bar.
        keep_on_interrupt: On Ctrl-C, warn and return the best model so far instead of raising.
        options: Any field of :class:`Settings`.
    """
    settings = make_settings(Settings, model=model, **options)
    rng, train = np.random.default_rng(settings.seed), as_trees(train)
    if unlabelled := [i for i, tree in enumerate(train, 1) if tree.label is None]:
        raise ValueError(f"the root of training tree {unlabelled[0]} has no label")
    digest = hashlib.sha256(repr(train).encode()).hexdigest()[:16]
    train, valid = _split(train, rng) if valid is None else (train, _unseen(valid, train))
    result = run(settings, train, valid, rng, usable_device(device), progress, keep_on_interrupt)
    result.digest = digest
    return result


@one_thread()
def run(
    settings: Settings,
    train: list[Tree],
    valid: list[Tree],
    rng: np.random.Generator,
    device: str | torch.device = "cpu",
    progress: bool = True,
    keep_on_interrupt: bool = True,
) -> Model:
    """`fit` on splits as they are, as a benchmark wants."""
    with seeded(settings.seed):  # For the start, and for dropout.
        average, rare = _start(train, settings)
        trainer = _Trainer(average.to(device), rare, rng)
        steps = partial(trainer.epoch, average.encode(train))
        method = epochs.Method(steps)
        if valid:
            validate = partial(average.scores, average.encode(valid))
            method = epochs.Method(steps, validate, _standing, patience=settings.patience)
        epochs.train(average, method, progress, keep_on_interrupt)
    return average


def _split(trees: list[Tree], rng: np.random.Generator) -> tuple[list[Tree], list[Tree]]:
    """Hold out a tenth of the different sentences, each with all its trees."""
    shuffled = [trees[i] for i in rng.permutation(len(trees))]
    sentences = list(dict.fromkeys(tuple(tree.words) for tree in shuffled))
    held_out = set(sentences[: len(sentences) // 10])
    valid = [tree for tree in shuffled if tuple(tree.words) in held_out]
    return [tree for tree in shuffled if tuple(tree.words) not in held_out], valid


def _unseen(valid: Trees, train: list[Tree]) -> list[Tree]:
    seen, given = set(map(repr, train)), as_trees(valid)
    unseen = [tree for tree in given if repr(tree) not in seen]
    if len(unseen) < len(given):
        message = f"{len(given) - len(unseen):,} of {len(given):,} validation trees are trained on"
        warnings.warn(f"{message}, and are left out", stacklevel=4)
    return unseen


def _standing(scores: dict[str, float]) -> list[float]:
    """Where accuracy saturates, the loss still shows the gains that larger trees need."""
    return [scores["nodes"] + scores["roots"], -scores["loss"]]


def _start(train: Sequence[Tree], settings: Settings) -> tuple[Model, np.ndarray]:
    """A new model, and which rows of its vectors are of words that occur only once."""
    words = (word for tree in train for word in tree.words)
    counts = Counter(map(str.lower, words) if settings.lowercase else words)
    labels = sorted({node.label for tree in train for node in tree.nodes if node.label is not None})
    if len(labels) < 2:
        raise ValueError(f"every label is {labels[0]!r}, so there is nothing to tell apart")
    with seeded(0), torch.device("meta"):
        size = sum(p.numel() for p in Model(list(counts), labels, settings).parameters())
    fits_in_memory(f"training {size:,} parameters", 20 * size, "Lower the dimension")
    model, at_root = Model(list(counts), labels, settings), {tree.label for tree in train}
    for layer in own_layers.in_model(model):
        own_layers.check_runs(layer)
    model.at_root.copy_(torch.tensor([label in at_root for label in labels]))
    return model, np.array([False] * (NOTHING + 1) + [count == 1 for count in counts.values()])


class _Trainer:
    """Steps move the model itself. Between epochs it holds the running average of its weights."""

    def __init__(self, model: Model, rare: np.ndarray, rng: np.random.Generator) -> None:
        self.model, self.spare = model, copy.deepcopy(model)  # Holds the other set of weights.
        self.rare, self.rng, self.running = rare, rng, RunningAverage(self.spare)
        settings, layer, groups = model.settings, model.compose, []
        for name, weight in model.named_parameters():
            rate = settings.word_rate if name == "vectors" else settings.learning_rate
            if name.removeprefix("compose.") in layer.shapes():
                # Adagrad moves all of a slice's weights alike, and a dense slice has many more.
                rate *= min(1, layer.width * layer.k / weight.numel()) ** 0.5
            groups.append({"params": [weight], "lr": rate})
        self.optimizer = torch.optim.Adagrad(groups)

    def epoch(self, encoded: Sequence[Batch]) -> Iterator[tuple[float, int]]:
        """Yields each step's summed loss, and its number of labelled nodes."""
        size = self.model.settings.batch_size
        passes = math.ceil(_LEAST_STEPS / math.ceil(len(encoded) / size))
        orders = [self.rng.permutation(len(encoded)) for _ in range(passes)]
        steps = [order[i : i + size] for order in orders for i in range(0, len(order), size)]
        self._swap()
        try:
            for step, chosen in enumerate(steps, 1):
                batch = Batch.joined([encoded[i] for i in chosen])
                yield self._step(batch), int(np.sum(batch.labels != UNLABELLED))
                if step % _SNAPSHOT_EVERY == 0:
                    self.running.add(dict(self.model.named_parameters()))
        finally:
            self._swap()

    def _swap(self) -> None:
        for a, b in zip(self.model.parameters(), self.spare.parameters(), strict=True):
            a.data, b.data = b.data, a.data

    def _step(self, batch: Batch) -> float:
        # Half of the words that occur once stand in for the unseen ones.
        hidden = self.rare[batch.words] & (self.rng.random(len(batch.words)) < 0.5)
        batch = batch._replace(words=np.where(hidden, UNKNOWN, batch.words))
        logits = self.model(batch, self.model.settings.dropout)
        labels = torch.as_tensor(batch.labels, device=logits.device)
        loss = cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        self.optimizer.zero_grad()
        loss.backward()
        with torch.sparse.check_sparse_tensor_invariants(enable=False):
            self.optimizer.step()
        return loss.item()
