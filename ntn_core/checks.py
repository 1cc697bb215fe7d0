"""Argument checks whose messages name the cause, and the error of a diverged run."""

import difflib
import math
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from pathlib import Path


class DivergedError(FloatingPointError, ValueError):
    """A loss, weight or score is NaN or infinite."""


class TooLargeError(ValueError, MemoryError):
    """A request needs more memory than the machine has free."""


def fits_in_memory(what: str, size: int, remedy: str) -> None:
    """Refuse work that needs `size` bytes before any of it starts."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # A container may allow less than its host has.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if size > free:
        raise TooLargeError(
            f"{what} needs {Decimal(size) / 10**9:,.3g} GB of memory, but {free / 1e9:,.3g} GB "
            f"is free. {remedy}"
        )


def whole(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number(name: str, value: object, *, positive: bool = False) -> float:
    """Return `value` as a finite float that is not negative, or refuse it."""
    if isinstance(value, Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and (result > 0 or (result == 0 and not positive)):
            return result
    bound = "above 0" if positive else "of at least 0"
    raise ValueError(f"{name} must be a finite number {bound}, not {value!r}")


def one_of(kind: str, value: object, choices: Collection[str], list_up_to: int = 20) -> str:
    """Return `value` if it is among `choices`; else refuse it and suggest the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    message = f"unknown {kind} {value!r}."
    folded = {choice.casefold(): choice for choice in choices}
    if close := [folded[c] for c in difflib.get_close_matches(str(value).casefold(), folded, 3)]:
        message += f" Did you mean {' or '.join(map(repr, close))}?"
    if len(choices) <= list_up_to:
        message += f" Choose from: {', '.join(map(repr, choices))}."
    raise ValueError(message)
