"""Today's epochs against the first release's, which is taken from git and timed in the same run."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np

from ntn_core.files import ROOT
from ntn_core.kgc import presets as graph_presets
from ntn_core.logic import presets as logic_presets
from ntn_core.runs import NO_DATA, Result, Run, Task
from ntn_core.speed import Benchmark

RELEASE = "b86a688"
_SCRIPT = Path(__file__).with_name("timed_epochs.py")
_THRICE = ("NTN (k=4)", "NTN-Diag", "NTN-Comp")  # The rows that had three seeds on WN18.
Jobs: TypeAlias = list[tuple[dict[str, Any], int]]  # Each with how many epochs it stands for.


def _job(data: str, model: Any, epochs: int, **options: Any) -> dict[str, Any]:
    return {"data": data, "model": model, "epochs": epochs, **options}


def _grid() -> Jobs:
    """The first release's runs for Tables 3, 7 and 8."""
    jobs = []
    for graph, epochs in graph_presets.EPOCHS.items():
        for label, s in graph_presets.PER_EPOCH.items():
            seeds = 3 if graph == "wn18" and label in _THRICE else 1
            job = _job(graph, s.model, 3 if graph == "wn18" else 1, recipe="paper", k=s.k, m=s.m)
            jobs.append((job, seeds * epochs))
    repeats = len(logic_presets.WEIGHT_DECAYS) * len(logic_presets.SEEDS)
    for row in logic_presets.MODELS.values():
        job = _job("logic", row.model, 3, dimension=row.dimension, m=row.m)
        jobs.append((job, repeats * row.epochs))
    return jobs


_LAYERS = {"nn": None, "ntn": None, "smd": 1, "diag": None, "comp": None}
_BENCHMARKS: dict[str, Jobs] = {
    "own_logic": [(_job("logic", "Shifted", 3), 1)],
    "own_logic_nonlinear": [(_job("logic", "Squashed", 3), 1)],
    "own_graph": [(_job("wn18", "Shifted", 1, recipe="paper"), 1)],
    "own_graph_nonlinear": [(_job("wn18", "Squashed", 1, recipe="paper"), 1)],
    "logic": [(_job("logic", layer, 5, m=m), 1) for layer, m in _LAYERS.items()],
    "modern": [(_job("wn18rr", "comp", 3, recipe="modern", n3=None), 1)],
    "modern_complex": [(_job("wn18rr", "complex", 3, recipe="modern", n3=None), 1)],
    "grid": _grid(),
}
# A machine's pace drifts by more than a small gain, so for those the two sides take turns.
_ROUNDS = {"logic": 5, "modern": 3, "modern_complex": 2}


def has_release() -> bool:
    """Whether this is a clone with the first release in its history."""
    command = ["git", "-C", str(ROOT), "cat-file", "-e", RELEASE]
    return bool(shutil.which("git")) and not subprocess.call(command, stderr=subprocess.DEVNULL)


@cache
def _release() -> TemporaryDirectory[str]:
    """Kept until Python exits, so that its kernels compile once."""
    if not has_release():
        raise ValueError(f"this benchmark needs git, and a clone that holds commit {RELEASE}")
    folder = TemporaryDirectory()
    archive = Path(folder.name, "release.zip")
    subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, RELEASE, "ntn_core"], check=True)
    shutil.unpack_archive(archive, folder.name)
    return folder


def timed(jobs: list[dict[str, Any]], code: str | Path) -> list[float]:
    """The seconds per epoch of each job, by the `ntn_core` in the folder `code`."""
    environment = os.environ | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-P", _SCRIPT], input=json.dumps(jobs), env=environment,
        capture_output=True, text=True, check=False,
    )  # fmt: skip
    if done.returncode:
        raise ValueError(f"timing the code in {code} failed:\n{done.stderr}")
    return list(json.loads(done.stdout))


def _measure(benchmark: Benchmark, _: None) -> Result:
    jobs, counts = zip(*_BENCHMARKS[benchmark.name], strict=True)
    sides = {"baseline": _release().name, "ours": str(_SCRIPT.parent.parent)}
    rounds = [
        [timed(list(jobs), code) for code in sides.values()]
        for _ in range(_ROUNDS.get(benchmark.name, 1))
    ]
    times = dict(zip(sides, np.median(rounds, 0).tolist(), strict=True))
    totals = {side: sum(n * t for n, t in zip(counts, times[side], strict=True)) for side in sides}
    return Result(totals, {"jobs": list(jobs), "counts": list(counts), **times}, "numba")


SPEED_UP = Task(
    "speed_up", 2, _measure, lambda benchmark, _: 50 + 8 * len(_BENCHMARKS[benchmark.name]),
    timing=True, settings=Benchmark, metrics=("ours", "baseline"),
)  # fmt: skip


def runs() -> list[Run]:
    return [Run(SPEED_UP, Benchmark(name), NO_DATA, name) for name in _BENCHMARKS]
