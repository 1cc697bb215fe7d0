"""A notebook's parameters, and the way from them to records and to saved outputs."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from ntn_core.files import RUNS, write_text
from ntn_core.lab import captions, claims, grids, models, outputs, parameters, shell
from ntn_core.lab.cells import Best
from ntn_core.lab.results import MISSING, frame
from ntn_core.lab.summary import view
from ntn_core.lab.verdicts import verdicts
from ntn_core.runs import Run, Source, Task, on_recorded_machine, sweep

SWEEP = "NTN_SWEEP"  # Set by `ntn sweep` to the tasks that it wants trained. Nothing else is saved.


class Study:
    """Turns a notebook's grids into results, and saves what the notebook makes of them.

    Args:
        profile: "quick" trains small models on generated data. "paper" is the full protocol.
        adjusts: The settings classes that the overrides apply to.
        out: The only folder written to; `build/<profile>` by default.
        train: Whether to train missing runs. By default only "quick" does.
        retrain: Ignore the committed records, and train whatever `out` lacks.
        scheduler, workers: The address of a Dask scheduler, or a number of local processes.
        models, weight_decays, seeds: Replace a grid's rows, or one of its axes.
        dimension, epochs, settings: Overrule one field of the settings, or a mapping of any.

    `frames` maps the name of each table and figure shown so far to the frame behind it.
    """

    def __init__(self, profile: str = "paper", adjusts: Sequence[type] = (), **given: Any) -> None:
        given = {"profile": profile, **given}
        parameters.check_injected(given)
        self._given = {name: parameters.parse(name, value) for name, value in given.items()}
        own = shell.variables()
        self._watched = [name for name in given if name in own and own[name] is given[name]]
        chosen = {name: value for name, value in self._given.items() if value is not None}

        self.profile: str = chosen["profile"]
        self.out: Path = chosen.get("out", Path("build", self.profile))
        self.retrain: bool = chosen.get("retrain", False)
        self.train: bool = self.profile == "quick" or self.retrain or chosen.get("train", False)
        self._fixed = parameters.fixed_settings(chosen, adjusts)
        self.overrides = {k: v for k, v in chosen.items() if k in ("models", *parameters.AXES)}
        self.overrides |= self._fixed
        self.frames: dict[str, pd.DataFrame] = {}
        self._adjusts = adjusts
        self._runs: dict[str, Run] = {}  # By key: all that `results` has been asked for.
        self._custom: set[str] = set()  # Keys that only the overrides put in a grid.
        self._read_only: set[str] = set()
        self._swept = os.environ.get(SWEEP, "").split()
        shell.shorten_errors()

    def __repr__(self) -> str:
        mode = "training the runs that have no record" if self.train else "reading records"
        return f"{self.profile.capitalize()} profile, {mode}. Files go to {self.where(self.out)}."

    @property
    def titles(self) -> dict[str, str]:
        """Each data set of the results so far, and its name as people write it: WN18 for wn18."""
        titles = {run.source.name: run.source.title or "" for run in self._runs.values()}
        return {name: text if text.lower() == name else name for name, text in titles.items()}

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that `dimension`, `epochs` and `settings` overrule, to pass to a `fit`."""
        self._check_parameters()
        return dict(self._fixed)

    def given(self, *names: str) -> dict[str, Any]:
        """The checked values of those of these parameters that are not None."""
        self._check_parameters()
        return {name: self._given[name] for name in names if self._given.get(name) is not None}

    @staticmethod
    def where(path: Path) -> str:
        """A path in words. JupyterLab runs a notebook in its own folder, papermill in yours."""
        start = "" if path.is_absolute() else ", under the folder where this notebook runs"
        return f"{path.as_posix()}{start}"

    def grid(
        self,
        task: Task,
        source: Source,
        rows: Mapping[str, Any] | Iterable[tuple[str, Any]],
        **axes: grids.Axis,
    ) -> list[Run]:
        """Each row at every combination of the axes, with this study's overrides applied.

        `rows` gives each label's settings. An axis is a field's list of values, as in
        `seed=range(5)`, or a function from a row's label to such a list.
        """
        self._check_parameters()
        rows = list(rows.items() if isinstance(rows, Mapping) else rows)
        declared = grids.expand(task, source, rows, axes, {})
        if task.settings not in self._adjusts:
            return declared
        if "models" in self.overrides:
            rows = list(grids.choose(dict(rows), self.overrides["models"]).items())
        if "weight_decays" in self.overrides:
            axes["weight_decay"] = self.overrides["weight_decays"]
        if "seeds" in self.overrides and "seed" in axes:  # A search keeps its single seed.
            axes["seed"] = self.overrides["seeds"]
        runs = grids.expand(task, source, rows, axes, self._fixed)
        self._custom |= {run.key for run in runs} - {run.key for run in declared}
        return runs

    def results(self, runs: Sequence[Run], *, read_only: bool = False) -> pd.DataFrame:
        """One row per run, with its settings, `status` and metrics. Trains first if it should.

        `read_only` runs are the paper profile's in any profile, and only `ntn sweep` trains them.
        """
        self._check_parameters()
        own = self.out / "runs"
        committed = [] if self.profile == "quick" or self.retrain else [RUNS]
        folders = [own, RUNS] if read_only else [*committed, own]
        if self._swept:
            wanted = [run for run in runs if run.task.name in self._swept]
        else:
            wanted = list(runs) if self.train and not read_only else []
        if wanted:
            sweep(wanted, own, also=committed, **self.given("workers", "scheduler"))
        else:
            runs = on_recorded_machine(runs, folders)
        self._runs |= {run.key: run for run in runs}
        if read_only:
            self._read_only |= {run.key for run in runs}
        return frame(runs, folders)

    def model(self, row: pd.Series | pd.DataFrame | str, seed: int | None = None) -> Any:
        """The trained model behind a row of results or of a table, or behind a record's key.

        A row that averages several seeds stands for the first, unless `seed` names another.
        Weights are not in the records, so the run is trained again and kept in `out/models`.
        """
        if isinstance(row, pd.DataFrame):
            if len(row) != 1:
                raise ValueError(f"give one row, not {len(row)}")
            row = row.iloc[0]
        key = row if isinstance(row, str) else row.get("key")
        if key not in self._runs:
            raise ValueError("that row has no key of a run in this study's results")
        run = self._runs[key]
        if seed is not None and hasattr(run.settings, "seed"):
            run = dataclasses.replace(run, settings=dataclasses.replace(run.settings, seed=seed))
        return models.trained(run, self.out / "models")

    def table(
        self,
        name: str,
        data: pd.DataFrame,
        *results: pd.DataFrame,
        caption: str,
        show: Mapping[str, str] | pd.DataFrame,
        spread: Sequence[str] = (),
        on: str | None = None,
        best: Best | None = None,
    ) -> None:
        """Display a table, and save it under `out/figures` as CSV, Markdown and LaTeX.

        Args:
            name: Of its files, and of its entry in `frames`.
            data: Its numbers.
            results: The frames of runs that it was made from.
            caption: Follows the sentence that says what made it.
            show: Each heading's "column" or "column:format"; or a ready frame of text.
            spread: The columns that are shown with their standard deviation.
            on: The data in words, for a table that has some but no `results`.
            best: The cells to put in bold.
        """
        named = data.replace({"dataset": self.titles}) if "dataset" in data else data
        shown = show if isinstance(show, pd.DataFrame) else view(named, show, spread)
        if "Status" in shown and shown.Status.isin(["ok", "complete"]).all():
            shown = shown.drop(columns="Status")
        self._show(outputs.Table(name, caption, data, shown, best=best), results, on)

    def figure(
        self, name: str, figure: Figure, data: pd.DataFrame, *results: pd.DataFrame, caption: str
    ) -> None:
        """Display a figure, and save it as PNG and PDF with its `data` as CSV. See `table`."""
        self._show(outputs.Figure(name, caption, data, figure), results)

    def claims(self, topic: str, judged: Sequence[claims.Claim], *results: pd.DataFrame) -> None:
        """Display the verdicts. Without overrides, also save them for the overview."""
        settled = self.profile == "paper" and set(self.overrides) <= {"models"}
        table = claims.table(judged, "paper" if settled else "custom")
        caption = "The claims of this notebook."
        if not settled:
            caption += " Only the full protocol settles a claim; this shows the evidence alone."
        output = verdicts(f"claims_{topic}", caption, table.data)
        self._show(output, results, save=not self.overrides)

    def all_claims(self, gathered: pd.DataFrame, caption: str, on: str) -> None:
        """Display and save the rows that `claims` saved, by their column `topic`. See `table`."""
        self._show(verdicts("claims", caption, gathered), (), on)

    def picture(self, figure: Figure, caption: str = "") -> None:
        """Display a figure that is not made from records, and so is not saved."""
        if caption:
            shell.say(outputs.markdown_text(caption))
        shell.say(figure)

    def notice(self, *results: pd.DataFrame, on: str | None = None) -> str:
        """What made these results and which of them are missing, as a caption begins."""
        runs = self._runs_of(results)
        data = list(dict.fromkeys(run.source.title or run.source.name for run in runs))
        if on is not None:
            data = [on]
        if self._borrowed(runs):
            text = captions.origin("paper", data, {}, protocol=True)
        else:
            protocol = not data or self._label(runs) == "paper"
            text = captions.origin(self.profile, data, self.overrides, protocol)
        if missing := self._runs_of([part[part.status == MISSING] for part in results]):
            text += " " + captions.shortfall(missing, len(runs), not self._borrowed(runs))
        return text

    def _show(
        self,
        output: outputs.Output,
        results: Sequence[pd.DataFrame],
        on: str | None = None,
        save: bool = True,
    ) -> None:
        notice, runs = self.notice(*results, on=on), self._runs_of(results)
        self._runs_of([output.data])  # It may have been derived in an earlier cell.
        self.frames[output.name] = output.data
        if any((part.status == MISSING).all() for part in results):
            text = f"{notice} Until then there is no {output.name} to show, and nothing is saved."
            shell.say(outputs.markdown_text(text))
            return
        if self._swept or (self._borrowed(runs) and self.profile != "paper"):
            save = False
        folder = self.out / "figures" if save else None
        display(*output.save(folder, self._label(runs), notice), raw=True)
        if save and results:
            every = pd.concat([part.drop(columns="details") for part in results])
            write_text(self.out / f"results/{output.name}.csv", outputs.csv(every))

    def _label(self, runs: Sequence[Run]) -> str:
        """What the `profile` column of a CSV file says."""
        if self._borrowed(runs):
            return "paper"
        return "custom" if any(run.key in self._custom for run in runs) else self.profile

    def _borrowed(self, runs: Sequence[Run]) -> bool:
        return bool(runs) and all(run.key in self._read_only for run in runs)

    def _runs_of(self, frames: Iterable[pd.DataFrame]) -> list[Run]:
        self._check_parameters()
        keys = dict.fromkeys(key for part in frames if "key" in part for key in part.key.dropna())
        if not keys.keys() <= self._runs.keys():
            raise shell.StaleError(
                "These results come from an earlier Study. Run the cells from the grid down."
            )
        return [self._runs[key] for key in keys]

    def _check_parameters(self) -> None:
        """Refuse to go on if the notebook's parameters are no longer those of this study."""
        own = shell.variables()
        for name in self._watched:
            then, now = self._given[name], parameters.parse(name, own.get(name, self._given[name]))
            if now != then:
                raise shell.StaleError(
                    f"{name} is now {captions.spelt(now)}, but the study was made with "
                    f"{captions.spelt(then)}. Run the cells from `study = ...` down."
                )
