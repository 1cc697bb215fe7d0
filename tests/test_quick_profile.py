"""`ntn reproduce`, which really trains every notebook's models at the quick profile."""

import os
import re

import pandas as pd
import pytest

from ntn_core.files import ROOT


@pytest.fixture(scope="module")
def quick_out(ntn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    other = (
        folder / "jupyter/kernels/python3"
    )  # A user's own default kernel, which must not be used.
    other.mkdir(parents=True)
    (other / "kernel.json").write_text(
        '{"argv": ["false"], "display_name": "", "language": "python"}'
    )
    offline = {name: value for name, value in os.environ.items() if name != "NTN_DATA_DIR"}
    result = ntn("reproduce", cwd=folder, env={**offline, "JUPYTER_PATH": str(folder / "jupyter")})
    assert result.returncode == 0, result.stderr
    return folder / "build/quick"


@pytest.fixture
def quick(quick_out):
    return lambda name: pd.read_csv(quick_out / f"figures/{name}.csv")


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


def test_quick_models_of_the_other_tasks_learn(quick):
    assert (quick("sentiment").fine_nodes > 85).all()
    assert quick("logic_unrestricted").set_index("model").test7["RNTN-Diag (tied)"] > 80


def test_quick_outputs_say_so_and_settle_no_claim(quick, quick_out, planned, released):
    assert released("quick") <= planned(quick_out)
    assert len(quick("claims")) == len(pd.read_csv(ROOT / "figures/claims.csv"))
    for path in set(quick_out.glob("figures/*.md")) - {quick_out / "figures/README.md"}:
        assert re.match(r"Quick profile, on (no data|(a )?generated)", path.read_text("utf-8")), (
            path
        )
    assert set(quick("claims").verdict) == {"inconclusive"}
    assert set(quick("claims").profile) == {"quick"}
    assert (quick("figure3_training_time").epoch_seconds > 0).all()
