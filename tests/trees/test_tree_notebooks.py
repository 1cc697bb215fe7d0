"""The two notebooks on trees, with a user's own file and layer."""

import pandas as pd
import pytest

from ntn_core import trees
from ntn_core.files import EXAMPLES

LINES = (EXAMPLES / "opinions.txt").read_text("utf-8").splitlines()


def run_on(run_cells, path, lines):
    path.parent.mkdir()
    path.write_text("\n".join(lines))
    return run_cells("10_your_own_trees", file=str(path), epochs=1, settings={"dimension": 4})


def test_the_model_of_another_file_with_the_same_name_is_kept(run_cells, tmp_path):
    first = run_on(run_cells, tmp_path / "a/mine.txt", LINES[:20])["model"].words
    second = run_on(run_cells, tmp_path / "b/mine.txt", LINES[20:40])["model"].words
    kept = sorted(tmp_path.glob("build/paper/mine_trees.*"))
    assert [trees.load(path).words for path in kept] == [second, first]


def test_a_repeated_sentence_is_never_both_trained_and_tested_on(run_cells, tmp_path):
    made = run_on(run_cells, tmp_path / "a/twice.txt", LINES[:20] * 3)
    assert len(made["training"] + made["valid"] + made["test"]) == 60
    assert not set(map(str, made["test"])) & set(map(str, made["training"] + made["valid"]))


@pytest.mark.slow
def test_a_layer_of_your_own_gets_a_row_on_both_other_tasks(run_cells, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("import ntn_core\nclass Mine(ntn_core.NTNDiag): pass")
    monkeypatch.syspath_prepend(tmp_path)
    run_cells("09_other_tasks", profile="quick", workers=1, models="smd,mine:Mine", epochs=1)
    for name in ("sentiment", "logic_unrestricted"):
        rows = pd.read_csv(tmp_path / f"build/quick/figures/{name}.csv")
        assert list(rows.model[:2]) == ["RNTN-SMD (m=2)", "Mine"]
        assert set(rows.status) == {"complete"}
