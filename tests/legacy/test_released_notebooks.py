"""Users' copies of the first release's notebooks. The fixtures are their code cells."""

import hashlib
import json
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

from ntn_core.lab import notebooks

FIXTURES = Path(__file__).parents[1] / "fixtures"
COPIES = sorted((FIXTURES / "released_notebooks").glob("*.ipynb"))


def test_they_render_every_output_with_its_released_numbers(run_cells, tmp_path):
    for path in COPIES:
        run_cells(path.stem, path.parent)
    files = (tmp_path / "build/paper/figures").glob("*.csv")
    digests = {path.stem: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in files}
    assert digests == json.loads((FIXTURES / "released_outputs.json").read_text("utf-8"))


@pytest.mark.parametrize("name", ["study", "widgets", "report.claims", "experiments.depth"])
def test_an_old_name_is_the_legacy_module_itself(name):
    assert import_module(f"ntn_core.{name}") is import_module(f"ntn_core.legacy.{name}")


@pytest.mark.slow
def test_they_train_under_papermill(tmp_path):
    for path in COPIES:
        notebooks.execute(path, tmp_path / path.name, tmp_path, profile="quick")
    assert set(pd.read_csv(tmp_path / "build/quick/figures/claims.csv").profile) == {"quick"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["01_layers", "03_logic", "07_your_own_graph"])
def test_their_widgets_show_something(run_cells, name):
    widgets = run_cells(name, COPIES[0].parent, widgets=True)["widgets"]
    assert widgets
    for widget in widgets:
        assert any(tag in widget.children[-1].value for tag in ("<table", "<img"))
