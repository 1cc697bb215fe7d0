"""Classifying texts with either family."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ntn_core.checks import DivergedError, number, one_of, whole
from ntn_core.common.backends import one_thread, seeded, usable_device
from ntn_core.common.choices import make_settings
from ntn_core.common.epochs import run_epochs
from ntn_core.common.memory import device_memory
from ntn_core.common.storage import File, Format, restore, weights_of
from ntn_core.sequence.data import Texts
from ntn_core.sequence.networks import RNN, Network, Shallow
from ntn_core.sequence.operators import OPERATORS, Operator, operator

FORMAT = Format("ntn-core sequence classifier", 1)
_FEW_TEXTS = 10_000
FAMILIES: dict[str, type[Network]] = {"RNN": RNN, "Shallow": Shallow}


@dataclass(frozen=True)
class Settings:
    """`model` is "RNN" or "Shallow", and `xi` an `Operator` or its name."""

    model: str = "RNN"
    rank: int = 8
    xi: str | Operator = "rectifier"
    dimension: int = 50  # Of the word vectors (N) and of the features (M).
    learning_rate: float = 0.01  # Adam's, for the word vectors.
    tensor_rate: float = 0.001  # For the network.
    batch_size: int = 250
    epochs: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        one_of("model", self.model, FAMILIES)
        operator(self.xi)
        for name in ("rank", "dimension", "batch_size", "epochs"):
            whole(name, getattr(self, name))
        whole("seed", self.seed, 0)
        for name in ("learning_rate", "tensor_rate"):
            number(name, getattr(self, name), positive=True)


class Classifier(nn.Module):
    """Learned word vectors and a network, whose score plus a bias is the logit of label 1."""

    def __init__(self, words: int, T: int, settings: Settings) -> None:
        super().__init__()
        self.settings, size = settings, settings.dimension
        self.vectors = nn.Parameter(0.1 * torch.randn(words, size))
        self.network = FAMILIES[settings.model](size, size, T, settings.rank, settings.xi)
        self.bias = nn.Parameter(torch.zeros(()))
        self.history: list[dict[str, float]] = []

    def forward(self, words: Tensor) -> Tensor:
        """(B, T) -> (B,). A batch has more words than the vocabulary, so map that instead."""
        features = nn.functional.embedding(words.T, self.network.features(self.vectors))
        return self.network.score(features.transpose(0, 1)) + self.bias

    @torch.no_grad()
    def accuracy(self, rows: np.ndarray) -> float:
        """In percent, on a split of `Texts`."""
        table = torch.as_tensor(rows, device=self.bias.device)
        logits = torch.cat([self(batch[:, 1:]) for batch in table.split(250)])
        if not logits.isfinite().all():
            raise DivergedError("the model gives non-finite scores")
        return 100 * int(((logits > 0) == table[:, 0]).sum()) / len(table)

    def save(self, path: File) -> None:
        """Write one safetensors file, atomically, for `sequence.load`."""
        names = {known: name for name, known in OPERATORS.items()}
        about = {
            "words": len(self.vectors),
            "T": self.network.T,
            "settings": vars(self.settings) | {"xi": names.get(self.network.xi)},
            "history": self.history,
        }
        FORMAT.write(path, about, weights_of(self))


def load(path: File, xi: Operator | None = None) -> Classifier:
    """Read a saved classifier onto the CPU. One with an operator of your own needs it as `xi`."""
    with FORMAT.read(path) as (about, tensors):
        options = about["settings"]
        if options["xi"] is None:
            if xi is None:
                raise ValueError("it uses your own operator: call sequence.load(path, xi=...)")
            options["xi"] = xi
        settings = Settings(**options)
        model = restore(lambda: Classifier(about["words"], about["T"], settings), tensors)
        model.history = about["history"]
    return model


@device_memory()
def fit(
    texts: Texts,
    model: str = "RNN",
    *,
    device: str | torch.device = "cpu",
    progress: bool = True,
    **options: Any,
) -> Classifier:
    """Train with Adam, and return the epoch that validates best. `options` are `Settings`."""
    s = make_settings(Settings, model=model, **options)
    with seeded(s.seed):
        classifier = Classifier(texts.words, texts.train.shape[1] - 1, s).to(usable_device(device))
    with one_thread(len(texts.train) < _FEW_TEXTS):
        _train(classifier, texts, progress)
    return classifier


def _train(classifier: Classifier, texts: Texts, progress: bool) -> None:
    s, device, groups = classifier.settings, classifier.bias.device, []
    for name, parameter in classifier.named_parameters():
        rate = s.tensor_rate if name.startswith("network.") else s.learning_rate
        # Adam moves all of a core's entries alike, and each step sums over L of them.
        groups.append({"params": [parameter], "lr": rate / s.dimension if ".G." in name else rate})
    optimizer = torch.optim.Adam(groups, fused=True)
    rng = np.random.default_rng(s.seed)

    def steps() -> Iterator[tuple[float, int]]:
        shuffled = torch.as_tensor(rng.permutation(texts.train), device=device)
        for batch in shuffled.split(s.batch_size):
            logits = classifier(batch[:, 1:])
            loss = nn.functional.binary_cross_entropy_with_logits(logits, batch[:, 0].to(logits))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(classifier.parameters(), 1.0)
            optimizer.step()
            yield loss.item() * len(batch), len(batch)

    def validate() -> dict[str, float]:
        return {"accuracy": classifier.accuracy(texts.valid)}

    run_epochs(classifier, steps, s.epochs, progress, validate, lambda scores: [scores["accuracy"]])
