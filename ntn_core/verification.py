"""Retrain committed runs, and compare the fresh results with the recorded ones."""

import math
import random
import tempfile
from dataclasses import dataclass

import pandas as pd

from ntn_core.checks import one_of, whole
from ntn_core.experiments import link_prediction, reasoning
from ntn_core.files import RUNS
from ntn_core.report import reasoning as logic_report
from ntn_core.report.summary import published, with_columns
from ntn_core.runs import Run
from ntn_core.study import Study

# Another processor rounds differently, which can act like another seed. These are the least
# differences allowed, and all there is to go on for a row of one run.
FLOORS = {"mrr": 0.03, "valid": 1.5, "average": 1.5}


@dataclass(frozen=True)
class Check:
    """Runs whose mean is compared, the recorded values of their whole row, and the paper's."""

    runs: list[Run]
    metric: str
    recorded: float
    row: pd.Series
    paper: float

    @property
    def allowed(self) -> float:
        """Three standard errors of the difference between two means of this many seeds."""
        spread = self.row.std() if len(self.row) > 1 else 0.0
        return max(FLOORS[self.metric], 3 * spread * math.sqrt(2 / len(self.runs)))


def _committed(table: str) -> tuple[pd.DataFrame, str]:
    """The table's finished runs with the paper's value for each, and the metric to compare."""
    study = Study("paper", out=RUNS.parent)  # Its own folder of runs is then the committed one.
    if one_of("table", table, ("3", "7", "8")) == "3":
        runs, metric, paper = link_prediction.runs(study), "mrr", published("table3")
        keys = ["dataset", "model"]
    else:
        runs, metric = reasoning.runs(study), "average" if table == "7" else "valid"
        paper, keys = logic_report.authors_grid(), ["model", "weight_decay"]
    results = _measured(study, runs).assign(run=runs)
    return results.merge(paper[keys].assign(paper=paper[metric]), how="left"), metric


def _measured(study: Study, runs: list[Run]) -> pd.DataFrame:
    return with_columns(logic_report.with_averages(study.results(runs)), list(FLOORS))


def _rows(results: pd.DataFrame) -> list[pd.DataFrame]:
    done = results[results.status == "ok"]
    return [row for _, row in done.groupby(["dataset", "model", "weight_decay"], sort=False)]


def row_checks(table: str, model: str, dataset: str | None = None) -> list[Check]:
    """All seeds of one row: in Tables 7 and 8 at its chosen λ, in Table 3 on each graph."""
    results, metric = _committed(table)
    results = results[results.model == one_of("model", model, list(results.model.unique()))]
    if dataset is not None:
        names = list(results.dataset.unique())
        results = results[results.dataset == one_of("data set", dataset.lower(), names)]
    if table != "3":
        results = results[results.weight_decay == logic_report.chosen(results).weight_decay[0]]
    if not (rows := _rows(results)):
        raise ValueError(f"{model} has no committed runs in Table {table} yet")
    return [Check(list(r.run), metric, r[metric].mean(), r[metric], r.paper.iloc[0]) for r in rows]


def sample_checks(count: int, max_minutes: float = 10, seed: int | None = None) -> list[Check]:
    """Single runs of Tables 3 and 7, drawn from those that took less than `max_minutes`."""
    checks = [
        Check([one.run], metric, one[metric], row[metric], one.paper)
        for results, metric in map(_committed, "37")
        for row in _rows(results)
        for _, one in row[row.cpu_seconds < 60 * max_minutes].iterrows()
    ]
    if whole("sample", count) > len(checks):
        raise ValueError(f"only {len(checks)} committed runs took under {max_minutes:g} minutes")
    return random.Random(seed).sample(checks, count)


def verify(checks: list[Check], scheduler: str | None = None) -> pd.DataFrame:
    """Train from nothing, in a folder that is then removed."""
    runs = list({run.key: run for check in checks for run in check.runs}.values())
    with tempfile.TemporaryDirectory() as folder:
        study = Study("paper", out=folder, retrain=True, scheduler=scheduler)
        results = _measured(study, runs).set_axis([run.key for run in runs])
    rows = []
    for check in checks:
        first = check.runs[0]
        fresh = results.loc[[run.key for run in check.runs], check.metric].mean(skipna=False)
        rows.append(
            {
                "model": first.label,
                "data": first.source.name,
                "weight_decay": first.settings.weight_decay,
                "seeds": ",".join(str(run.settings.seed) for run in check.runs),
                "metric": check.metric,
                "paper": check.paper,
                "recorded": check.recorded,
                "fresh": fresh,
                "allowed": check.allowed,
                "agrees": bool(abs(fresh - check.recorded) <= check.allowed),
            }
        )
    return pd.DataFrame(rows)
