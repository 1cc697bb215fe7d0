"""A notebook's parameters, and the way from them to records and to saved outputs."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from IPython.display import Image, display
from matplotlib.figure import Figure

from ntn_core.files import RUNS
from ntn_core.lab import grids, parameters
from ntn_core.lab.outputs import Output, png
from ntn_core.lab.results import frame
from ntn_core.lab.summary import best_runs, with_columns
from ntn_core.runs import Run, on_recorded_machine, sweep

S = TypeVar("S")
_NOTICES = {
    "paper": "",
    "quick": "Quick profile: small models on generated data, not the paper's protocol.",
    "custom": "Custom settings, not the paper's protocol.",
}
_OVERRIDES = ("models", "weight_decays", "dimension", "seeds", "epochs")


class Study:
    """Says which runs a notebook wants. The parameters are those of `lab.Study`."""

    def __init__(self, profile: str = "paper", **given: Any) -> None:
        parameters.check_injected(["profile", *given])
        self.profile: str = parameters.parse("profile", profile)
        values = {name: parameters.parse(name, value) for name, value in given.items()}
        self.overrides = {k: v for k, v in values.items() if k in _OVERRIDES and v is not None}
        self.out: Path = values.get("out") or Path("build", self.profile)
        self.scheduler: str | None = values.get("scheduler")
        self.workers: int | None = values.get("workers")
        self.quick = self.profile == "quick"
        self.train = bool(self.quick or values.get("train") or values.get("retrain"))
        self.committed = [] if self.quick or values.get("retrain") else [RUNS]
        self.label = "custom" if self.overrides else self.profile

    def __repr__(self) -> str:
        mode = "training missing runs" if self.train else "reading records"
        return f"Study({self.label}, {mode})"

    def without_training(self) -> "Study":
        """The same study, reading whatever records there are, the committed ones last."""
        other = copy.copy(self)
        other.train, other.committed = False, [self.out / "runs", RUNS]
        return other

    def values(self, name: str, default: Iterable[Any]) -> tuple[Any, ...]:
        """The `seeds` or `weight_decays` to run."""
        return tuple(self.overrides.get(name, default))

    def adjust(self, settings: S, **profile: Any) -> S:
        """Settings with the profile's values, and then the user's, applied."""
        own = {k: v for k, v in self.overrides.items() if hasattr(settings, k)}
        return replace(settings, **(profile | own))  # type: ignore[type-var]

    def models(self, presets: Mapping[str, S], template: S) -> dict[str, S]:
        """The table's rows. Your own layers take `template`; given alone, they join the rest."""
        return grids.choose(presets, self.overrides.get("models", ()), template)

    def results(self, runs: Sequence[Run]) -> pd.DataFrame:
        """One row per run, with its settings, status and metrics. Trains first if it should."""
        folder = self.out / "runs"
        if self.train:
            sweep(runs, folder, also=self.committed, workers=self.workers, scheduler=self.scheduler)
        else:
            runs = on_recorded_machine(runs, [*self.committed, folder])
        return frame(runs, [*self.committed, folder]) if runs else pd.DataFrame()

    def best(self, runs: Sequence[Run], metric: str, by: list[str]) -> dict[Any, Run]:
        """The run with the highest `metric` for each value of the columns `by`."""
        rows = best_runs(with_columns(self.results(runs), [metric]), by, metric)
        return {tuple(row[by]): runs[i] for i, row in rows.iterrows()}

    def show(self, *outputs: Output) -> None:
        """Save tables and figures under `out/figures`, and display them."""
        for output in outputs:
            display(*output.save(self.out / "figures", self.label, _NOTICES[self.label]), raw=True)

    def picture(self, figure: Figure) -> None:
        """Display a figure that is not one of the published outputs."""
        display(Image(png(figure)))
