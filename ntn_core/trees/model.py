"""One layer composes every pair of children, and one softmax labels every node."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from ntn_core.checks import DivergedError, number, whole
from ntn_core.common.backends import one_thread
from ntn_core.common.choices import ModelChoice, check_choice, layer_factory
from ntn_core.common.levels import by_level
from ntn_core.common.model import BaseModel
from ntn_core.common.storage import File, Format, describe, options_in
from ntn_core.layers import LAYERS, PairLayer
from ntn_core.trees.batches import NOTHING, UNKNOWN, UNLABELLED, Batch
from ntn_core.trees.reading import Tree, TreeError, parse, parse_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Trees: TypeAlias = Iterable[Tree] | Iterable[str] | Tree | str  # Text is parsed.


@dataclass(frozen=True)
class Settings:
    """How `trees.fit` trains. The defaults are meant to need no tuning.

    Attributes:
        model: "nn", "ntn", "smd", "diag", "comp", or a subclass of `PairLayer`.
        dimension: Of every vector; complex dimensions for "comp". The layer has as many slices as
            a vector has real numbers.
        m: The rank of the slices of "smd"; 1 if None.
        learning_rate: Adagrad's. Slices with more weights than a diagonal take a lower one.
        word_rate: Adagrad's, for the words' vectors.
        dropout: Of the words' vectors, and of the softmax's input.
        lowercase: Whether words, but not labels, lose their capitals.
        batch_size: Trees in a step. An epoch passes over few trees until it has 100 steps.
        epochs: At most.
        patience: Stop after this many epochs without a better validation accuracy or loss.
        seed: Of the start, the order of the trees, dropout and a drawn validation split.
    """

    model: ModelChoice = "diag"
    dimension: int = 32
    m: int | None = None
    learning_rate: float = 0.05
    word_rate: float = 0.1
    dropout: float = 0.3
    lowercase: bool = True
    batch_size: int = 25
    epochs: int = 30
    patience: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice(self.model, LAYERS)
        layer_factory(self.model, self.m)
        for name in ("dimension", "batch_size", "epochs", "patience"):
            whole(name, getattr(self, name))
        whole("seed", self.seed, 0)
        for name in ("learning_rate", "word_rate"):
            number(name, getattr(self, name), positive=True)
        if number("dropout", self.dropout) >= 1:
            raise ValueError(f"dropout must be below 1, not {self.dropout}")


def as_trees(trees: Trees, read: Callable[[Any], list[Tree]] = parse) -> list[Tree]:
    listed: Any = trees
    if not isinstance(trees, str):
        listed = list(trees) if isinstance(trees, Iterable) else [trees]
    if isinstance(trees, str) or any(isinstance(tree, str) for tree in listed):
        listed = read(listed)
    if not listed or not all(isinstance(tree, Tree) for tree in listed):
        raise ValueError("expected one or more trees, as from read_trees or parse")
    return listed


class Model(BaseModel):
    """A recursive network with its `words`, `labels`, `settings` and `history`."""

    FORMAT = Format("ntn-core tree classifier", 1)

    def __init__(self, words: Sequence[str], labels: Sequence[str], settings: Settings) -> None:
        super().__init__(settings)
        self.words, self.labels = tuple(words), tuple(labels)
        self.digest: str | None = None  # Of the trees that `fit` was given.
        self._numbers = {word: i for i, word in enumerate(words, NOTHING + 1)}
        layer = layer_factory(settings.model, settings.m)
        width = layer(settings.dimension, 1).width
        self.compose = layer(settings.dimension, width)
        self.vectors = nn.Parameter(0.1 * torch.randn(NOTHING + 1 + len(words), width))
        self.classify = nn.Linear(width, len(labels))
        self.at_root: Tensor  # Which labels a root may get: those that training's roots have.
        self.register_buffer("at_root", torch.ones(len(labels), dtype=torch.bool))
        if self.compose.V.requires_grad:  # A node starts as about the mean of its children.
            self.compose.V.data.add_(torch.eye(width).repeat(1, 2) / 2)

    def _number(self, word: str) -> int:
        return self._numbers.get(word.lower() if self.settings.lowercase else word, UNKNOWN)

    def _trees(self, trees: Trees) -> list[Tree]:
        return as_trees(trees, lambda text: parse_for(text, self.labels, self._numbers))

    def _asked(self, trees: Trees) -> list[Tree]:
        """The trees of a question, none of whose words goes unheard without a word."""
        listed = self._trees(trees)
        strange = {node.label for tree in listed for node in tree.nodes} - {*self.labels}
        if lost := sorted(x for x in strange if x and x.islower() and x in self._numbers):
            cause = f"{lost[0]!r} stands as a label, but the model knows it as a word"
            raise TreeError(f'{cause}. Give it the text itself, or parse with labels="none"')
        if unseen := self.unseen(listed):
            some = ", ".join(map(repr, unseen[:10])) + (", ..." if unseen[10:] else "")
            warnings.warn(f"the model has never seen {len(unseen):,} word(s): {some}", stacklevel=3)
        return listed

    def unseen(self, trees: Trees) -> list[str]:
        """The words of the trees that training lacked. They all share one vector."""
        words = dict.fromkeys(word for tree in self._trees(trees) for word in tree.words)
        return [word for word in words if self._number(word) == UNKNOWN]

    def encode(self, trees: Trees) -> list[Batch]:
        """Each tree as arrays. `Batch.joined` makes one batch of several."""
        labels = {label: i for i, label in enumerate(self.labels)}
        return [Batch.of(tree, self._number, labels) for tree in self._trees(trees)]

    def forward(self, batch: Batch, drop: float = 0.0) -> Tensor:
        """The logits of each node of the batch's trees, (nodes, labels), with dropout `drop`."""
        words = torch.as_tensor(batch.words, device=self.vectors.device)
        leaves = dropout(nn.functional.embedding(words, self.vectors, sparse=True), drop)
        values = by_level(
            leaves, batch.children, batch.level, lambda x1, x2, _: self.compose(x1, x2).tanh()
        )
        return self.classify(dropout(values[batch.rows], drop))

    @torch.no_grad()
    @one_thread()
    def probabilities(self, encoded: Sequence[Batch]) -> np.ndarray:
        """Of each label at each node, (nodes, labels), tree after tree."""
        parts = []
        for start in range(0, len(encoded), 100):
            logits = self(batch := Batch.joined(encoded[start : start + 100]))
            if not logits.isfinite().all():
                raise DivergedError("the model gives non-finite scores")
            logits[batch.roots] = logits[batch.roots].masked_fill(~self.at_root, -torch.inf)
            parts.append(logits.softmax(1))
        return torch.cat(parts).cpu().numpy()

    def scores(self, encoded: Sequence[Batch]) -> dict[str, float]:
        """`evaluate` for trees that are already encoded, with their mean `loss` too."""
        batch, chances = Batch.joined(encoded), self.probabilities(encoded)
        right = chances.argmax(1) == batch.labels
        labelled = batch.labels != UNLABELLED
        if not labelled[batch.roots].all():
            first = labelled[batch.roots].argmin() + 1
            raise ValueError(f"the root of tree {first} has no label to compare with")
        known = np.flatnonzero(batch.labels >= 0)
        given = chances[known, batch.labels[known]].clip(1e-9)
        return {
            "nodes": 100 * float(right[labelled].mean()),
            "roots": 100 * float(right[batch.roots].mean()),
            "loss": float(-np.log(given).sum() / max(len(known), 1)),
        }

    def evaluate(self, trees: Trees) -> dict[str, float]:
        """The percentages of labelled `nodes`, and of `roots`, whose label the model gives."""
        scores = self.scores(self.encode(trees))
        return {name: scores[name] for name in ("nodes", "roots")}

    def predict(self, trees: Trees) -> pd.DataFrame:
        """One row per tree: the likeliest `label` of its root, and that label's `probability`.

        In text, only one of the model's `labels` is taken for a label. A warning names the words
        that are `unseen`.
        """
        encoded = self.encode(self._asked(trees))
        roots = self.probabilities(encoded)[Batch.joined(encoded).roots]
        labels = [self.labels[i] for i in roots.argmax(1)]
        return pd.DataFrame({"label": labels, "probability": roots.max(1)})

    def plot(self, tree: Tree | str) -> "Figure":
        """One tree, with each node coloured by the label that the model gives it."""
        from ntn_core.trees.drawing import picture

        if len(trees := self._asked(tree)) > 1:
            raise ValueError(f"plot takes one tree, not {len(trees)}")
        return picture(trees[0], self.probabilities(self.encode(trees)).argmax(1), self.labels)

    def _about(self) -> dict[str, Any]:
        names = {"words": self.words, "labels": self.labels}
        return {**names, "digest": self.digest, **describe(self.settings)}

    def _same_data(self, about: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bool:
        return self.digest is not None and about.get("digest") == self.digest


def load(path: File, layer: type[PairLayer] | None = None) -> Model:
    """Read a saved model onto the CPU. One with a layer of your own needs its class as `layer`."""
    with Model.FORMAT.read(path) as (about, tensors):
        parts = about["words"], about["labels"], Settings(**options_in(about, layer, "trees"))
        model = Model._restored(lambda: Model(*parts), about, tensors)
    model.digest = about.get("digest")
    return model
