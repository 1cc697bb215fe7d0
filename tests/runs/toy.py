"""A task for testing sweeps. As a script, it sweeps into the folder that it is given."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from ntn_core.checks import DivergedError
from ntn_core.runs import Result, Run, Source, Task, sweep


@dataclass(frozen=True)
class Settings:
    seed: int
    log: str  # A folder. Each attempt leaves a file `seed-pid-time` there.
    fate: str = "ok"
    later: float | None = None


def compute(settings, data):
    log = Path(settings.log)
    (log / f"{settings.seed}-{os.getpid()}-{time.time_ns()}").touch()
    if settings.fate == "diverge":
        raise DivergedError("the loss is non-finite")
    if settings.fate == "raise":
        raise KeyError("oops")
    if settings.fate == "crash":
        os._exit(1)
    deadline = time.monotonic() + 100
    while settings.fate == "wait" and not (log / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return Result({"value": float(settings.seed * sum(data))})


TASK = Task("toy", 1, compute, lambda *_: 60)
SOURCE = Source("numbers", "abc", 3, lambda: [1, 2, 3])


def runs(log, *fates):
    return [Run(TASK, Settings(i, str(log), fate), SOURCE, "toy") for i, fate in enumerate(fates)]


if __name__ == "__main__":
    import toy

    folder, log, *fates = sys.argv[1:]
    sweep(toy.runs(log, *fates), Path(folder), workers=2)
