"""The epoch loop of the models that torch alone trains."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ntn_core.common.progress import check_loss, each_epoch

Scores = dict[str, float]
_CLEAR_GAIN = 1e-4  # A smaller one sets no record.


def run_epochs(
    model: Any,
    steps: Callable[[], Iterable[tuple[float, int]]],
    epochs: int,
    progress: bool,
    validate: Callable[[], Scores] = dict,
    standing: Callable[[Scores], Sequence[float]] | None = None,
    patience: int | None = None,
) -> None:
    """Train a module in place, and add a row to its `history` for each epoch.

    Args:
        steps: Takes an epoch's steps. It yields the summed loss of each, and its number of terms.
        validate: Gives the scores of an epoch, which enter the history as `valid_*`.
        standing: From those, some numbers that are better when higher. The model ends as the last
            epoch that set a record in any of them. Without it, as the last epoch of all.
        patience: Stop after this many epochs without a record.
    """
    best, kept, waited = np.array(-np.inf), {}, 0
    for epoch in each_epoch(epochs, progress):
        total, terms = 0.0, 0
        for loss, count in steps():
            check_loss(loss, epoch)
            total, terms = total + loss, terms + count
        scores = validate()
        row = {f"valid_{name}": score for name, score in scores.items()}
        model.history.append({"epoch": epoch, "loss": total / terms, **row})
        if standing is None:
            continue
        now = np.array(standing(scores))
        waited += 1
        if (now > best + _CLEAR_GAIN).any():
            kept, waited = copy.deepcopy(model.state_dict()), 0
        if waited == patience:
            break
        best = np.maximum(best, now)
    if standing is not None:
        model.load_state_dict(kept)
