"""Refusing work that does not fit in memory, before the system kills it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import torch

from ntn_core.checks import TooLargeError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def fits_in_memory(what: str, size: int, remedy: str) -> None:
    """Refuse work that needs `size` bytes before any of it starts."""
    import psutil

    held = psutil.Process().memory_info().rss
    free = max(0, min([psutil.virtual_memory().available, *(most - held for most in _limits())]))
    if size > free:
        raise TooLargeError(
            f"{what} needs {Decimal(size) / 10**9:,.3g} GB of memory, but {free / 1e9:,.3g} GB "
            f"is free. {remedy}"
        )


def _limits() -> Iterator[int]:
    """What a container or a job scheduler allows: the limit of our cgroup, and of each above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers == "":
            root, file = _GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = _GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # It is hidden from a container, or is "max".
                yield int((root / folder / file).read_text())


@contextmanager
def device_memory() -> Iterator[None]:
    """Turn an accelerator's lack of memory into the same refusal."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise TooLargeError(
            "the device has run out of memory. Lower the dimension, k or batch_size, or train on "
            "the CPU"
        ) from None
