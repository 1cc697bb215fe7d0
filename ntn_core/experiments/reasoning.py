"""The runs behind Tables 7 and 8 and Figure 2."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ntn_core import logic
from ntn_core.runs import NoSettings, Result, Run, Source, Task
from ntn_core.study import Study
from ntn_core.training import choose_backend, columns

MODELS = {
    "RNN": logic.Settings("nn", dimension=45),
    "RNTN": logic.Settings("ntn"),
    **{f"RNTN-SMD (m={m})": logic.Settings("smd", m=m) for m in (1, 2, 4, 8, 16)},
    "RNTN-Diag": logic.Settings("diag"),
    "RNTN-Comp": logic.Settings("comp"),
}
WEIGHT_DECAYS = (0.0001, 0.0003, 0.0005, 0.0007, 0.0009, 0.001)
AUTHORS = Source("logic", "6805b1c8f3e980ca", 62_589, logic.load_corpus)


def accuracies(classify: Callable[[logic.Pairs], Any], corpus: logic.Corpus) -> dict[str, float]:
    """Percent right on each held-out split, and on its `sound` pairs: those true to Table 5."""
    metrics = {}
    for name, pairs in corpus.splits.items():
        if name != "train" and pairs.sound.any():
            right = classify(pairs) == pairs.labels
            metrics[name] = 100 * float(right.mean())
            metrics[f"sound_{name}"] = 100 * float(right[pairs.sound].mean())
    return metrics


def _train(settings: logic.Settings, corpus: logic.Corpus) -> Result:
    backend = choose_backend("auto", settings.model, "cpu")
    model = logic.fit(corpus, **vars(settings), backend=backend, progress=False)
    metrics = accuracies(model.classes, corpus)
    if settings.model == "smd_as_coded":  # The authors' test script gave each core one chunk.
        chunked = accuracies(partial(model.classes, chunks=32), corpus)
        metrics |= {f"chunked_{name}": value for name, value in chunked.items()}
    return Result(metrics, {"curve": columns(model.history)}, backend)


def _seconds(settings: logic.Settings, size: int) -> float:
    with torch.device("meta"):
        layer = settings.factory()(settings.dimension, 1)
    weights = sum(p.numel() for p in layer.parameters()) * (settings.k + 2 * layer.width)
    step = 30e-6 + 2.5e-9 * weights + (0 if isinstance(settings.model, str) else 4e-3)
    return 1 + step * settings.epochs * size / settings.batch_size


def _describe(_: NoSettings, corpus: logic.Corpus) -> Result:
    majority = np.bincount(corpus.train.labels).argmax()
    metrics = accuracies(lambda _: majority, corpus)
    for name, pairs in corpus.splits.items():
        metrics[f"pairs_{name}"] = len(pairs)
        metrics[f"unsound_{name}"] = int(np.sum(~pairs.sound))
    return Result(metrics, backend="numpy")


TRAINING = Task("logic", 1, _train, _seconds)
STATISTICS = Task("logic_statistics", 1, _describe, lambda *_: 1)


@cache
def _generated() -> Source:
    return Source.of("generated logic", logic.generate(150_000))


def source(study: Study) -> Source:
    return _generated() if study.quick else AUTHORS


def statistics(study: Study) -> list[Run]:
    return [Run(STATISTICS, NoSettings(), source(study), "Majority class")]


def runs(study: Study) -> list[Run]:
    """Every model at every weight decay and seed."""

    def scaled(preset: logic.Settings) -> logic.Settings:
        if not study.quick:
            return study.adjust(preset)
        # A narrow plain RNN never gets past the majority class.
        narrow = {} if preset.model == "nn" else {"dimension": 16, "k": 32}
        return study.adjust(preset, epochs=45, batch_size=8, **narrow)

    return [
        Run(TRAINING, replace(scaled(preset), weight_decay=decay, seed=seed), source(study), label)
        for label, preset in study.models(MODELS, logic.Settings()).items()
        for decay in study.values("weight_decays", WEIGHT_DECAYS[: 2 if study.quick else None])
        for seed in study.values("seeds", range(2 if study.quick else 5))
    ]
