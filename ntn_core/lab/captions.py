"""The sentences that say what made an output, and what it lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

from ntn_core.runs import Run, duration


def origin(profile: str, data: Sequence[str], overrides: Mapping[str, Any], protocol: bool) -> str:
    """The profile, the data and each override. `protocol` is whether the runs are the full ones."""
    text = f"{profile.capitalize()} profile" + (f", on {listed(data)}" if data else "")
    if overrides:
        text += "; " + ", ".join(f"{name}={spelt(value)}" for name, value in overrides.items())
    return f"{text}." if protocol else f"{text} (not the full protocol)."


def shortfall(missing: Sequence[Run], total: int, trainable: bool) -> str:
    """How to train the runs that lack a record, and about how long that takes."""
    remedy = "Set train = True among the parameters" if trainable else "Run ntn sweep"
    cost = duration(sum(run.seconds for run in missing))
    return (
        f"{len(missing)} of {total} runs have no record yet. "
        f"{remedy} to train them, which takes about {cost} of one core."
    )


def listed(words: Sequence[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def spelt(value: Any) -> str:
    """A parameter's value, much as it would be typed."""
    if isinstance(value, tuple) and len(value) == 1:
        return spelt(value[0])
    if isinstance(value, tuple):
        return f"[{', '.join(map(spelt, value))}]"
    return value.__name__ if isinstance(value, type) else str(value)
