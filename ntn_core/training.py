"""What the training loops share: choosing a layer, a backend and a device, and showing progress."""

import dataclasses
import functools
import inspect
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import torch
from torch import nn
from tqdm import tqdm

from ntn_core.checks import DivergedError, one_of
from ntn_core.layers import LAYERS, PairLayer

LayerFactory: TypeAlias = Callable[..., PairLayer]
ModelChoice: TypeAlias = str | type[PairLayer]  # A built-in model's name, or your own layer.
S = TypeVar("S")
_SEEDING = threading.RLock()  # A Dask worker may run several trainings as threads.
_WATCHER: ContextVar[Callable[[int, int], None] | None] = ContextVar("watcher", default=None)


def make_settings(kind: type[S], **options: Any) -> S:
    """Build a settings dataclass. A misspelt option gets a suggestion."""
    for name in options:
        one_of("option", name, [field.name for field in dataclasses.fields(kind)])  # type: ignore[arg-type]
    return kind(**options)


def check_choice(model: object, names: Iterable[str]) -> None:
    if not isinstance(model, type):
        one_of("model", model, tuple(names))
    elif not issubclass(model, PairLayer):
        raise ValueError(f"{model.__name__} must be a subclass of ntn_core.PairLayer")


def own_layer(model: object) -> type[PairLayer] | None:
    """The class of a user's own layer, or None for a built-in model's name."""
    return model if isinstance(model, type) else None


def takes_rank(layer: type[PairLayer]) -> bool:
    return "m" in inspect.signature(layer).parameters


def layer_factory(model: ModelChoice, m: int | None) -> LayerFactory:
    """The layer's class, with the rank `m` filled in if one is given."""
    layer = LAYERS[model] if isinstance(model, str) else model
    if m is None:
        return layer
    if not takes_rank(layer):
        raise ValueError(f"m is the rank of SMD's slices; {layer.__name__} takes none")
    return functools.partial(layer, m=m)  # type: ignore[call-arg]


def choose_backend(
    backend: str,
    layer: ModelChoice,
    device: str | torch.device,
    build: Callable[[], PairLayer] | None = None,
) -> str:
    """Settle "auto": compiled code on the CPU, else torch.

    For a layer of your own, `build` makes one at its real size, to see whether it can be compiled.
    """
    one_of("backend", backend, ("auto", "numba", "torch"))
    possible = usable_device(device).type == "cpu" and torch.get_default_dtype() == torch.float32
    if backend == "numba" and not possible:
        raise ValueError("backend='numba' works in float32 on the CPU")
    if backend == "torch" or not possible:
        return "torch"
    if isinstance(layer, str) or layer in LAYERS.values() or build is None:
        return "numba"
    from ntn_core.compiled.own import obstacle

    with seeded(0):
        reason = obstacle(build())
    if reason is None:
        return "numba"
    if backend == "numba":
        raise ValueError(f"backend='numba' cannot train {layer.__name__}: {reason}")
    message = f"{layer.__name__} trains on the torch path, which is slower: {reason}"
    warnings.warn(message, stacklevel=4)
    return "torch"


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from torch's CPU generator at `seed`, and leave the caller's stream as it was."""
    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """Tiny operations gain nothing from threads, and on a busy machine wait long for them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if wanted else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def check_loss(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise DivergedError(f"training diverged: the loss is non-finite in epoch {epoch}")


def check_weights(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if not math.isfinite(parameter.detach().sum()):
            raise DivergedError(f"training diverged: {name} is non-finite")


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


def columns(history: list[dict[str, float]]) -> dict[str, list[float | None]]:
    """A history as one list per name, with None for epochs that lack the value."""
    names = dict.fromkeys(name for row in history for name in row)
    return {name: [row.get(name) for row in history] for name in names}
