"""The benchmark against the first release times the code and the runs that it says."""

import pandas as pd
import pytest

from ntn_core import speed_ups
from ntn_core.files import ROOT


def test_the_timed_code_is_the_folders_and_not_the_installed_one(tmp_path):
    (tmp_path / "ntn_core.py").write_text("raise SystemExit('another release')")
    with pytest.raises(ValueError, match="another release"):
        speed_ups.timed([], tmp_path)


def test_without_the_release_in_git_the_error_says_so(monkeypatch):
    monkeypatch.setattr(speed_ups, "RELEASE", "0" * 40)
    run = speed_ups.runs()[0]
    with pytest.raises(ValueError, match="needs git, and a clone"):
        run.task.compute(run.settings, None)


def test_the_grid_stands_for_every_released_run():
    runs = pd.read_csv(ROOT / "tests/fixtures/released_runs.csv").query("profile == 'paper'")
    grid = pd.DataFrame([{"data": job["data"], "epochs": n} for job, n in speed_ups._grid()])
    counts = grid.groupby("data").epochs.sum() / pd.Series(
        {"wn18": 300, "fb15k": 100, "logic": 100}
    )
    assert counts["logic"] == (runs.experiment == "logic").sum()
    assert counts[["wn18", "fb15k"]].sum() == (runs.experiment == "link_prediction").sum()
