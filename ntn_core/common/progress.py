"""Progress bars, and following a training from outside."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import nn
from tqdm import tqdm

from ntn_core.checks import DivergedError

_WATCHER: ContextVar[Callable[[int, int], None] | None] = ContextVar("watcher", default=None)


def progress_bar(iterable: Iterable[Any] | None, show: bool = True, **options: Any) -> Any:
    """A bar on stderr that appears once work has taken a second. NTN_PROGRESS=0 hides all bars."""
    hidden = not show or os.environ.get("NTN_PROGRESS") == "0"
    return tqdm(iterable, disable=hidden, **{"delay": 1, "mininterval": 0.5, **options})


@contextmanager
def watching_epochs(watcher: Callable[[int, int], None]) -> Iterator[None]:
    """Call `watcher(epoch, epochs)` as each epoch of any training in this block begins."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def each_epoch(epochs: int, progress: bool = False) -> Iterator[int]:
    """Count from 1, for the watcher and for a progress bar."""
    for epoch in progress_bar(range(1, epochs + 1), progress, unit="epoch"):
        if watcher := _WATCHER.get():
            watcher(epoch, epochs)
        yield epoch


def check_loss(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise DivergedError(f"training diverged: the loss is non-finite in epoch {epoch}")


def check_weights(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if not math.isfinite(parameter.detach().sum()):
            raise DivergedError(f"training diverged: {name} is non-finite")


def columns(history: list[dict[str, float]]) -> dict[str, list[float | None]]:
    """A history as one list per name, with None for epochs that lack the value."""
    names = dict.fromkeys(name for row in history for name in row)
    return {name: [row.get(name) for row in history] for name in names}
