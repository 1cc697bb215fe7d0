import math

import pandas as pd
import pytest

from ntn_core.lab import Claim, Estimate


@pytest.mark.parametrize(
    ("means", "most", "verdict"),
    [
        ([3, 2.1], False, "holds"),
        ([3, 1.9], False, "inconclusive"),
        ([3, -1.9], False, "inconclusive"),
        ([3, -2.1], False, "does not hold"),
        ([3, 3, -9], True, "holds"),
        ([3, 0, -9], True, "inconclusive"),
        ([9, -3, -3], True, "does not hold"),
    ],
)
def test_the_verdict_rule(means, most, verdict):
    def judge(complete):
        differences = {str(i): Estimate(mean, 1, complete) for i, mean in enumerate(means)}
        return Claim("", "", "", differences, "", most).verdict

    assert (judge(True), judge(False)) == (verdict, "inconclusive")


def test_an_estimate_is_its_rows_mean_and_standard_error_or_else_unknown():
    table = pd.DataFrame({"model": ["a", "b"], "x": [3.0, 5.0], "x_std": [2.0, math.nan]})
    table = table.assign(seeds=[5, 1], status="complete")
    assert Estimate.at(table, "x", model="a") == Estimate(3, 1)
    assert Estimate.at(table, "x", 0.5, model="b") == Estimate(5, 0.5)
    assert not Estimate.at(table, "x", model="c").complete
    assert Claim("", "", "", {}, "").verdict == "inconclusive"
