"""A notebook's parameters, and the way from them to records and to saved outputs."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from IPython.display import Image, display
from matplotlib.figure import Figure

from ntn_core import parameters
from ntn_core.checks import one_of
from ntn_core.files import RUNS
from ntn_core.report.outputs import Output, png
from ntn_core.runs import Run, find, on_recorded_machine, sweep

S = TypeVar("S")
_OVERRIDES = ("models", "weight_decays", "dimension", "seeds", "epochs")


class Study:
    """Says which runs a notebook wants, whether to train them, and where outputs go.

    Args:
        profile: "quick" trains small models on generated data. "paper" is the full protocol.
        out: The only folder written to; `build/<profile>` by default.
        train: Whether to train missing runs. By default only "quick" does.
        retrain: Ignore the committed records, and train whatever `out` lacks.
        scheduler: The address of a Dask scheduler to train on.
        workers: How many local processes to train on; by default one per core.
        models, weight_decays, dimension, seeds, epochs: Override the profile's settings.
    """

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
        chosen = self.overrides.get("models", ())
        rows = {} if any(isinstance(model, str) for model in chosen) else dict(presets)
        for model in chosen:
            if isinstance(model, type):
                if model.__name__ in presets or model.__name__ in rows:
                    raise ValueError(f"models: there is already a row named {model.__name__}")
                rows[model.__name__] = replace(template, model=model)  # type: ignore[type-var]
            else:  # "smd" and "NTN-SMD" both stand for all its ranks.
                matches = {
                    label: settings
                    for label, settings in presets.items()
                    if _squeezed(model)
                    in map(_squeezed, (label, label.split()[0], vars(settings)["model"]))
                }
                rows |= matches or {model: presets[one_of("model", model, presets)]}
        return rows

    def results(self, runs: Sequence[Run]) -> pd.DataFrame:
        """One row per run, with its settings, status and metrics. Trains first if it should."""
        folder = self.out / "runs"
        if self.train:
            sweep(runs, folder, also=self.committed, workers=self.workers, scheduler=self.scheduler)
        else:
            runs = on_recorded_machine(runs, [*self.committed, folder])
        rows = []
        for run in runs:
            record = find(run, [*self.committed, folder]) or {}
            rows.append(
                {
                    **run.identity["settings"],
                    "model": run.label,
                    "dataset": run.source.name,
                    "status": record.get("status", "not yet run"),
                    "cpu_seconds": record.get("cpu_seconds", float("nan")),
                    "details": record.get("details", {}),
                    **record.get("metrics", {}),
                }
            )
        return pd.DataFrame(rows)

    def best(self, runs: Sequence[Run], metric: str, by: list[str]) -> dict[Any, Run]:
        """The run with the highest `metric` for each value of the columns `by`."""
        results = self.results(runs)
        scores = results.get(metric, pd.Series(index=results.index)).fillna(float("-inf"))
        return {
            key: runs[scores[rows.index].idxmax()] for key, rows in results.groupby(by, sort=False)
        }

    def show(self, *outputs: Output) -> None:
        """Save tables and figures under `out/figures`, and display them."""
        for output in outputs:
            display(*output.save(self.out / "figures", self.label), raw=True)

    def picture(self, figure: Figure) -> None:
        """Display a figure that is not one of the published outputs."""
        display(Image(png(figure)))


def _squeezed(name: str) -> str:
    return name.lower().replace(" ", "")
