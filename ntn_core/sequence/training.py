"""Classifying texts with either family."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ntn_core.checks import DivergedError, indices, number, one_of, whole
from ntn_core.common import epochs
from ntn_core.common.backends import one_thread, seeded, usable_device
from ntn_core.common.choices import make_settings
from ntn_core.common.memory import device_memory
from ntn_core.common.model import BaseModel
from ntn_core.common.storage import File, Format
from ntn_core.sequence.data import Texts
from ntn_core.sequence.networks import RNN, Network, Shallow
from ntn_core.sequence.operators import OPERATORS, Operator, operator

_FEW_TEXTS = 10_000
FAMILIES: dict[str, type[Network]] = {"RNN": RNN, "Shallow": Shallow}


@dataclass(frozen=True)
class Settings:
    """How `sequence.fit` trains.

    Attributes:
        model: "RNN" or "Shallow".
        rank: The RNN's state size, or the shallow network's width.
        xi: An `Operator`, or the name of one of `OPERATORS`.
        dimension: Of the word vectors (N) and of the features (M).
        learning_rate: Adam's, for the word vectors.
        tensor_rate: Adam's, for the network.
        batch_size: Texts in a step.
        epochs: All are run, and the one that validates best is kept.
        seed: Of the start and of the order of the texts.
    """

    model: str = "RNN"
    rank: int = 8
    xi: str | Operator = "rectifier"
    dimension: int = 50
    learning_rate: float = 0.01
    tensor_rate: float = 0.001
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


class Classifier(BaseModel):
    """Learned word vectors and a network, whose score plus a bias is the logit of label 1."""

    FORMAT = Format("ntn-core sequence classifier", 1)

    def __init__(self, words: int, T: int, settings: Settings) -> None:
        super().__init__(settings)
        size = settings.dimension
        self.vectors = nn.Parameter(0.1 * torch.randn(words, size))
        self.network = FAMILIES[settings.model](size, size, T, settings.rank, settings.xi)
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, words: Tensor) -> Tensor:
        """(B, T) -> (B,). A batch has more words than the vocabulary, so map that instead."""
        features = nn.functional.embedding(words.T.long(), self.network.features(self.vectors))
        return self.network.score(features.transpose(0, 1)) + self.bias

    @torch.no_grad()
    def predict(self, words: np.ndarray) -> pd.DataFrame:
        """For each row of T numbered words, the likelier `label` and its `probability`."""
        words = np.asarray(words)
        if words.shape[1:] != (self.network.T,) or len(words) == 0:
            raise ValueError(f"expected rows of {self.network.T} words, not shape {words.shape}")
        indices("the words", words, len(self.vectors))
        batches = torch.tensor(words, device=self.bias.device).split(250)
        logits = torch.cat([self(batch) for batch in batches]).cpu()
        if not logits.isfinite().all():
            raise DivergedError("the model gives non-finite scores")
        return pd.DataFrame({"label": (logits > 0).long(), "probability": logits.abs().sigmoid()})

    def accuracy(self, rows: np.ndarray) -> float:
        """In percent, on a split of `Texts`."""
        return 100 * int((self.predict(rows[:, 1:]).label == rows[:, 0]).sum()) / len(rows)

    def evaluate(self, rows: np.ndarray) -> dict[str, float]:
        """The `accuracy` on a split of `Texts`."""
        return {"accuracy": self.accuracy(rows)}

    def _about(self) -> dict[str, Any]:
        names = {known: name for name, known in OPERATORS.items()}
        settings = vars(self.settings) | {"xi": names.get(self.network.xi)}
        return {"words": len(self.vectors), "T": self.network.T, "settings": settings}


def load(path: File, xi: Operator | None = None) -> Classifier:
    """Read a saved classifier onto the CPU. One with an operator of your own needs it as `xi`."""
    with Classifier.FORMAT.read(path) as (about, tensors):
        options = about["settings"]
        if options["xi"] is None:
            if xi is None:
                raise ValueError("it uses your own operator: call sequence.load(path, xi=...)")
            options["xi"] = xi
        parts = about["words"], about["T"], Settings(**options)
        return Classifier._restored(lambda: Classifier(*parts), about, tensors)


@device_memory()
def fit(
    texts: Texts,
    model: str = "RNN",
    *,
    device: str | torch.device = "cpu",
    progress: bool = True,
    keep_on_interrupt: bool = True,
    **options: Any,
) -> Classifier:
    """Train with Adam, and return the epoch that validates best.

    Args:
        texts: From `load_imdb` or `generate`, or your own `Texts`.
        model: "RNN" or "Shallow".
        device: Where it trains.
        progress: Whether to show a progress bar.
        keep_on_interrupt: On Ctrl-C, warn and return the best model so far instead of raising.
        options: Any field of :class:`Settings`.
    """
    s = make_settings(Settings, model=model, **options)
    if len(texts.train) == 0:
        raise ValueError("there are no texts to train on")
    with seeded(s.seed):
        classifier = Classifier(texts.words, texts.train.shape[1] - 1, s).to(usable_device(device))
    with one_thread(len(texts.train) < _FEW_TEXTS):
        epochs.train(classifier, _method(classifier, texts), progress, keep_on_interrupt)
    return classifier


def _method(classifier: Classifier, texts: Texts) -> epochs.Method:
    s, device, groups = classifier.settings, classifier.bias.device, []
    for name, parameter in classifier.named_parameters():
        rate = s.tensor_rate if name.startswith("network.") else s.learning_rate
        # Adam moves all of a core's entries alike, and each step sums over L of them.
        groups.append({"params": [parameter], "lr": rate / s.dimension if ".G." in name else rate})
    optimizer = torch.optim.Adam(groups, fused=True)
    rng = np.random.default_rng(s.seed)

    def steps() -> epochs.Steps:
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
        return classifier.evaluate(texts.valid) if len(texts.valid) else {}

    return epochs.Method(steps, validate, lambda scores: [scores["accuracy"]])
