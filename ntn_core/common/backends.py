"""Where a model trains: its backend, its device, its threads and its random numbers."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from ntn_core.checks import one_of
from ntn_core.common.choices import ModelChoice
from ntn_core.layers import LAYERS, PairLayer

_SEEDING = threading.RLock()  # A Dask worker may run several trainings as threads.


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
