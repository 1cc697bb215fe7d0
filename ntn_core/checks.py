"""Argument checks whose messages name the cause, and the error of a diverged run."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real


class DivergedError(FloatingPointError, ValueError):
    """A loss, weight or score is NaN or infinite."""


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


def one_of(kind: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`; else refuse it and suggest the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    message = f"unknown {kind} {value!r}."
    if close := difflib.get_close_matches(str(value), list(choices), n=3):
        message += f" Did you mean {' or '.join(map(repr, close))}?"
    if len(choices) <= 20:
        message += f" Choose from: {', '.join(choices)}."
    raise ValueError(message)
