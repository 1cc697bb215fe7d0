"""The notebooks: really trained at the quick profile, and committed as the records render them."""

import ast
import json
import os
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import pytest

from ntn_core import notebooks
from ntn_core.files import NOTEBOOKS, ROOT

OFFLINE = {name: value for name, value in os.environ.items() if name != "NTN_DATA_DIR"}


def shows(cell):
    """Whether a cell displays something: through its study, or by ending in an expression."""
    body = ast.parse(cell.source).body
    return "study.show(" in cell.source or isinstance(body[-1], ast.Expr | ast.Try)


def checked(notebook):
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [cell for cell in code if "nbval-skip" not in cell.metadata.get("tags", [])]


def stripped(notebook):
    """nbval passes a cell that was never run, and so one whose output was stripped."""
    return [
        c for c in checked(notebook) if c.execution_count is None or (shows(c) and not c.outputs)
    ]


def nbval(path, **options):
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", path]
    return subprocess.run(command, capture_output=True, text=True, cwd=path.parent, **options)


@pytest.mark.parametrize("path", notebooks.select(), ids=lambda path: path.stem)
def test_committed_notebooks_are_executed_and_a_stripped_one_is_caught(path):
    notebook = nbformat.read(path, 4)
    assert stripped(notebook) == []
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in notebook.cells) == 1
    with_output = [cell for cell in checked(notebook) if cell.outputs]
    for cell in with_output:
        cell.outputs = []
    assert stripped(notebook) == with_output != []


def test_nbval_catches_a_changed_result_in_a_table_and_in_a_picture(tmp_path):
    for folder in ("ntn_core", "data", "notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__*__"))
    for path in (tmp_path / "data/runs/kgc").glob("*.json"):
        record = json.loads(path.read_text())
        if record["settings"]["model"] == "diag":
            record["metrics"]["hits3"] += 1
            record["details"]["curve"]["loss"][9] *= 2
            path.write_text(json.dumps(record))
    environment = {**OFFLINE, "PYTHONPATH": str(tmp_path)}
    result = nbval(tmp_path / "notebooks/02_link_prediction.ipynb", env=environment)
    assert "2 failed, 4 passed" in result.stdout


def test_published_tables_are_what_the_records_render(ntn, tmp_path):
    result = ntn("reproduce", "--profile", "paper", "--out", tmp_path, env=OFFLINE)
    assert result.returncode == 0, result.stderr
    fresh = sorted(path.name for path in (tmp_path / "figures").iterdir())
    assert fresh == sorted(path.name for path in (ROOT / "figures").iterdir())
    for name in fresh:
        if name.endswith((".csv", ".md", ".tex")):
            assert (tmp_path / "figures" / name).read_bytes() == (
                ROOT / "figures" / name
            ).read_bytes()


@pytest.fixture(scope="module")
def quick(ntn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    other = (
        folder / "jupyter/kernels/python3"
    )  # A user's own default kernel, which must not be used.
    other.mkdir(parents=True)
    (other / "kernel.json").write_text(
        '{"argv": ["false"], "display_name": "", "language": "python"}'
    )
    result = ntn("reproduce", cwd=folder, env={**OFFLINE, "JUPYTER_PATH": str(folder / "jupyter")})
    assert result.returncode == 0, result.stderr
    return lambda name: pd.read_csv(folder / f"build/quick/figures/{name}.csv")


def test_quick_link_predictors_beat_chance(quick):
    mrr = quick("table3_link_prediction").set_index("model").mrr
    assert len(mrr) == 12
    assert (mrr > 4 * quick("table2_datasets").chance_mrr[0]).all()
    assert (mrr[["NTN (k=4)", "NTN-Diag", "NTN-Comp"]] > 0.7).all()


def test_quick_logic_models_beat_the_majority_class(quick):
    average = quick("table7_logic_accuracy").set_index("model").average
    margin = average.drop("Majority class") - average["Majority class"]
    assert len(margin) == 9
    assert (margin > 8).all()
    assert margin["RNTN-Diag"] > 20


def test_quick_sequence_models_beat_chance(quick):
    assert (quick("imdb_accuracy").groupby("model").accuracy.max() > 85).all()


def test_quick_outputs_say_so_and_settle_no_claim(quick):
    assert set(quick("claims").verdict) == {"inconclusive"}
    assert set(quick("claims").profile) == {"quick"}
    assert (quick("figure3_training_time").epoch_seconds > 0).all()


def papermill(name, folder, **parameters):
    flags = [str(part) for item in parameters.items() for part in ("-p", *item)]
    command = [sys.executable, "-m", "papermill", NOTEBOOKS / name, "out.ipynb", *flags]
    environment = {**OFFLINE, "PYTHONPATH": str(folder)}
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)


def test_a_misspelt_parameter_is_an_error(tmp_path):
    result = papermill("01_layers.ipynb", tmp_path, profle="quick")
    assert result.returncode != 0
    assert "Did you mean 'profile'" in result.stderr


@pytest.mark.parametrize(
    ("name", "table"),
    [("02_link_prediction", "table3_link_prediction"), ("03_logic", "table7_logic_accuracy")],
)
def test_a_layer_of_your_own_adds_a_row(tmp_path, name, table):
    (tmp_path / "mine.py").write_text("import ntn_core\nclass Mine(ntn_core.NTNDiag): pass")
    options = {"models": "diag,mine:Mine", "seeds": "[3]", "weight_decays": "1e-4", "epochs": 1}
    result = papermill(f"{name}.ipynb", tmp_path, profile="quick", **options)
    assert result.returncode == 0, result.stderr
    rows = pd.read_csv(tmp_path / f"build/quick/figures/{table}.csv").set_index("model")[-2:]
    assert rows.index[-1] == "Mine"
    assert (set(rows.status), set(rows.profile)) == ({"complete"}, {"custom"})
