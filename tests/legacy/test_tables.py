import math

import pandas as pd
import pytest

from ntn_core.lab import published
from ntn_core.report import claims, link_prediction, reasoning, timing


def logic_run(model, decay, valid, test, status="ok"):
    tests = {name: test - size for size, name in enumerate(reasoning.TESTS)}
    return {"model": model, "weight_decay": decay, "status": status, "valid": valid, **tests}


def test_decay_is_chosen_on_validation_and_the_spread_divides_by_n():
    rows = [
        ("RNN", 1e-4, 90, 99),
        ("RNN", 1e-4, 95, 99),
        ("RNN", 3e-4, 92, 70),
        ("RNN", 3e-4, 94, 80),
    ]
    results = pd.DataFrame(logic_run(*row) for row in rows)
    (row,) = reasoning.table8(results).data.to_dict("records")
    assert (row["weight_decay"], row["accuracy"], row["std"]) == (3e-4, 93, 1)
    assert (row["paper_accuracy"], row["paper_weight_decay"]) == (95, 5e-4)
    assert reasoning.chosen(results).average[0] == 75 - 5.5


def test_a_diverged_seed_is_not_dropped_and_a_partial_grid_says_so():
    rows = [(1e-4, 99, 99), (1e-4, math.nan, math.nan, "diverged"), (3e-4, 80, 80), (3e-4, 80, 80)]
    rows += [(5e-4, math.nan, math.nan, "not yet run")] * 2
    results = pd.DataFrame(logic_run("RNN", *row) for row in rows)
    assert reasoning.grid(results).status.tolist() == ["1 of 2 diverged", "complete", "not yet run"]
    best = reasoning.chosen(results).iloc[0]
    assert (best.valid, best.status) == (80, "best of 2 of 3 settings")


def test_a_missing_run_is_never_filled_in_from_the_paper():
    results = published("table3")[["dataset", "model"]].assign(status="not yet run", weight_decay=0)
    table = link_prediction.table3(results)
    assert table.data[link_prediction.METRICS].isna().all().all()
    assert table.data.paper_mrr.tolist() == published("table3").mrr.tolist()
    assert table.view.iloc[0].tolist()[2::6] == ["– [0.111]", "not yet run"]


def test_fitted_exponents():
    rows = [("RNTN", n, 7 * n**3 if n >= 50 else 1e9) for n in (10, 50, 100, 150)]
    fit = timing.exponents(pd.DataFrame(rows, columns=["model", "dimension", "epoch_seconds"]))
    assert fit.exponent[0] == pytest.approx(3)


@pytest.mark.parametrize(("sign", "verdict"), [(1, "holds"), (-1, "does not hold")])
def test_claims_follow_the_records(sign, verdict):
    results = published("table3").assign(status="ok", details=lambda t: [{}] * len(t))
    results.loc[results.model == "NTN-Comp", "mrr"] += 0.3 * sign
    found = {claim.words: claim for claim in claims.about_graphs(results)}[
        "NTN-Comp beats NTN-Diag"
    ]
    assert found.verdict == verdict
    assert found.paper["NTN-Comp over NTN-Diag, wn18"].mean == pytest.approx(0.857 - 0.824)
