import math

import pandas as pd

from ntn_core import lab


def cells(*rows):
    """`over_seeds` of one model's runs, each a weight decay, two scores and a status."""
    runs = pd.DataFrame(rows, columns=["weight_decay", "valid", "test", "status"])
    return lab.over_seeds(runs.assign(model="RNN"), ["model", "weight_decay"], ["valid", "test"])


def test_a_setting_is_chosen_on_validation_and_the_spread_divides_by_n():
    grid = cells(
        (1e-4, 90, 99, "ok"), (1e-4, 95, 99, "ok"), (3e-4, 92, 70, "ok"), (3e-4, 94, 80, "ok")
    )
    best = lab.best_on_validation(grid, ["model"], "valid").iloc[0]
    assert (best.weight_decay, best.valid, best.valid_std, best.test) == (3e-4, 93, 1, 75)


def test_a_diverged_seed_is_not_dropped_and_a_partial_grid_says_so():
    grid = cells(
        (1e-4, 99, 99, "ok"),
        (1e-4, math.nan, math.nan, "diverged"),
        *[(3e-4, 80, 80, "ok")] * 2,
        *[(5e-4, math.nan, math.nan, "not yet run")] * 2,
    )
    assert grid.status.tolist() == ["1 of 2 diverged", "complete", "not yet run"]
    best = lab.best_on_validation(grid, ["model"], "valid").iloc[0]
    assert (best.valid, best.status) == (80, "best of 2 of 3 settings")


def test_a_column_has_a_title_and_a_format_and_no_negative_zero():
    data = pd.DataFrame({"hit_rate": [-0.0001, -0.5], "hit_rate_std": 0.25, "other": [-1e-9, 2]})
    column = lab.Column("hit_rate", format=".2f", spread=True, beside="other")
    assert lab.view(data, [column]).to_dict("list") == {
        "Hit rate": ["0.00 ± 0.25 [0.00]", "-0.50 ± 0.25 [2.00]"]
    }


def test_a_missing_run_is_never_filled_in_from_the_paper():
    paper, on = lab.published("table3"), ["dataset", "model"]
    ours = lab.over_seeds(paper[on].assign(status="not yet run"), on, ["mrr"])
    table = lab.beside_paper(ours, paper, on)
    assert table.mrr.isna().all()
    assert table.paper_mrr.tolist() == paper.mrr.tolist()
    assert lab.view(table, {"MRR": "mrr:.3f"}).MRR[0] == "– [0.111]"
