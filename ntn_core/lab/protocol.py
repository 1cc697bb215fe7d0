"""Whether an output was made from the runs of the full protocol: all of them, and no others.

`ntn figures` notes a digest of the runs behind each output, in `data/protocol/<notebook>.json`.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from ntn_core.files import RUNS, write_text
from ntn_core.runs import Run

DEFINING = "NTN_DEFINE_PROTOCOL"  # Set by `ntn figures`: what the notebook runs is the protocol.
FOLDER = RUNS.with_name("protocol")


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(set(parts))).encode()).hexdigest()[:12]


def plan(run: Run) -> str:
    """Like the run's key, but under its label, and the same on any machine."""
    settings = {k: v for k, v in run.identity["settings"].items() if k != "processor"}
    return digest([json.dumps([run.label, run.identity | {"settings": settings}], sort_keys=True)])


def followed(name: str, results: Sequence[pd.DataFrame]) -> bool:
    """An output that the protocol does not name may have the runs of any that it does."""
    noted: dict[str, str] = {}
    for path in FOLDER.glob("*.json"):
        noted |= json.loads(path.read_bytes())
    own = digest(plan for part in results for plan in part.plan)
    return DEFINING in os.environ or (
        noted[name] == own if name in noted else own in noted.values()
    )


def note(notebook: Path, out: Path) -> None:
    """Take the runs behind a notebook's outputs in `out` as its protocol."""
    paths = sorted(out.glob("results/*.csv"))
    if noted := {path.stem: digest(pd.read_csv(path, dtype=str).plan) for path in paths}:
        write_text(FOLDER / f"{notebook.stem}.json", json.dumps(noted, indent=1) + "\n")
