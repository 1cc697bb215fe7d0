"""Every empirical claim of section 6, as differences that it says are positive.

Each is written once and evaluated twice: on our records, and on the authors' numbers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, product

import pandas as pd

from ntn_core.lab.claims import UNKNOWN, Claim, Differences, Estimate
from ntn_core.lab.results import published
from ntn_core.lab.summary import over_seeds, with_columns
from ntn_core.legacy.report import link_prediction, reasoning, timing

Pair = tuple[str, str]
_NTN, _DIAG, _COMP = "NTN (k=4)", "NTN-Diag", "NTN-Comp"
_SMD = [f"NTN-SMD (m={m})" for m in (1, 2, 3, 10, 25)]
_RSMD = [f"RNTN-SMD (m={m})" for m in (1, 2, 4, 8, 16)]
_STABLE = ["RNTN", "RNTN-Diag", "RNTN-Comp"]


def single_run_spread() -> pd.Series:
    """The standard deviation of one run's MRR on each graph, from the authors' two runs."""
    both = published("table3").merge(published("table3_authors_rerun"), on=["dataset", "model"])
    return (((both.mrr_x - both.mrr_y) ** 2).groupby(both.dataset).mean() / 2) ** 0.5


def about_graphs(results: pd.DataFrame) -> list[Claim]:
    losses = [d["curve"]["loss"][-1] if "curve" in d else math.nan for d in results.details]
    metrics = [*link_prediction.METRICS, "loss"]
    ours = over_seeds(results.assign(loss=losses), ["dataset", "model"], metrics)
    paper, noise = published("table3").assign(seeds=1, status="complete"), single_run_spread()

    def better(rows: pd.DataFrame, pairs: Sequence[Pair], measures: Sequence[str]) -> Differences:
        def value(graph: str, model: str, measure: str) -> Estimate:
            row = rows[(rows.dataset == graph) & (rows.model == model)].iloc[0]
            if measure == "loss":  # On a log scale, allowing one run 10%.
                return Estimate(-math.log(row.loss or 1e-9), 0.1, row.status == "complete")
            scale = 100 if measure.startswith("hits") else 1
            e = Estimate.of(row, measure, scale * noise.get(graph, math.nan))
            return Estimate(e.mean / scale, e.error / scale, e.complete)

        return {
            f"{a} over {b}, {graph}" + ("" if measure in ("mrr", "loss") else f", {measure}"): (
                value(graph, a, measure) - value(graph, b, measure)
            )
            for graph, (a, b), measure in product(rows.dataset.unique(), pairs, measures)
        }

    def claim(words: str, pairs: Iterable[Pair], most: bool = False) -> Claim:
        measures, listed = link_prediction.METRICS if most else ["mrr"], list(pairs)
        unit = "MRR or hit rate" if most else "MRR"
        mine, theirs = (better(rows, listed, measures) for rows in (ours, paper))
        return Claim("6.1", words, unit, mine, theirs, most)

    dense = ["NTN (k=1)", _NTN]
    return [
        claim("NTNs are far better than NN", product(dense, ["NN"])),
        claim("Four slices beat one", [(_NTN, dense[0])]),
        claim("Every NTN-SMD beats NN", product(_SMD, ["NN"])),
        claim("Every NTN-SMD is worse than the NTNs", product(dense, _SMD)),
        claim("NTN-SMD improves as its rank grows (m = 1, 3, 25)", pairwise(_SMD[::-2])),
        claim("NTN-Diag beats NTN", product([_DIAG], dense)),
        Claim(
            "6.1",
            "NTN loses to NTN-Diag by overfitting, so it fits the training triples better",
            "in log training loss",
            better(ours, [(_NTN, _DIAG)], ["loss"]),
            "inferred from test scores alone",
        ),
        claim("NTN-Diag is more accurate than every NTN-SMD", product([_DIAG], _SMD)),
        claim("NTN-Comp beats NTN-Diag", [(_COMP, _DIAG)]),
        claim("NTN-Diag stays below DistMult in most measures", [("DistMult", _DIAG)], True),
        claim("NTN-Comp stays below ComplEx in most measures", [("ComplEx", _COMP)], True),
    ]


class _Logic:
    """Differences within one grid of logic results, ours or the authors'."""

    def __init__(self, grid: pd.DataFrame, chosen: pd.DataFrame) -> None:
        self.grid, self.chosen = grid, chosen.set_index("model")

    def better(
        self, pairs: Iterable[Pair], tests: Iterable[int] = (), by: float = 0
    ) -> Differences:
        names = [f"test{size}" for size in tests] or ["average"]
        return {
            f"{a} over {b}, {name}": self._value(a, name) - self._value(b, name) - by
            for (a, b), name in product(pairs, names)
        }

    def noisier(self, pairs: Iterable[Pair]) -> Differences:
        def log_std(model: str) -> Estimate:
            row = self.chosen.loc[model]
            error = 1 / math.sqrt(2 * max(row.seeds - 1, 1))
            return Estimate(math.log(row.valid_std or 1e-9), error, row.status == "complete")

        return {f"{a} over {b}": log_std(a) - log_std(b) for a, b in pairs}

    def steeper(self, pairs: Iterable[Pair], split: str) -> Differences:
        def drop(model: str) -> Estimate:
            cells = self._across_decays(model, split)
            return cells[-1] - cells[0] if all(c.complete for c in cells) else UNKNOWN

        return {f"{a} over {b}": drop(a) - drop(b) for a, b in pairs}

    def peak(self, pairs: Iterable[Pair], split: str) -> Differences:
        def best(model: str) -> Estimate:
            cells = self._across_decays(model, split)
            return cells[-1] if all(c.complete for c in cells) else UNKNOWN

        return {f"{a} over {b}": best(a) - best(b) for a, b in pairs}

    def _value(self, model: str, name: str) -> Estimate:
        return Estimate.of(self.chosen.loc[model], name)

    def _across_decays(self, model: str, split: str) -> list[Estimate]:
        rows = self.grid[self.grid.model == model].sort_values(split)
        return [Estimate.of(row, split) for _, row in rows.iterrows()]


def about_logic(results: pd.DataFrame) -> list[Claim]:
    ours = _Logic(reasoning.grid(results), reasoning.chosen(results))
    paper = _Logic(reasoning.authors_grid(), reasoning.authors_choice())

    def claim(
        words: str, rule: Callable[[_Logic], Differences], unit: str = "points", most: bool = False
    ) -> Claim:
        return Claim("6.2", words, unit, rule(ours), rule(paper), most)

    def better(
        words: str, good: Sequence[str], bad: Sequence[str], tests: Sequence[int] = (),
        by: float = 0, most: bool = False,
    ) -> Claim:  # fmt: skip
        return claim(words, lambda r: r.better(product(good, bad), tests, by), most=most)

    rnn, rntn, diag, comp = ["RNN"], ["RNTN"], ["RNTN-Diag"], ["RNTN-Comp"]
    m1, m2, rest, every = _RSMD[:1], _RSMD[1:2], rnn + rntn + _RSMD, range(1, 13)
    return [
        better("RNTN beats RNN", rntn, rnn),
        better("RNTN-Diag is best on all tests but 2 and 12", diag, rest + comp, [1, *every[2:11]]),
        better("RNTN-Diag beats RNTN on all tests but 2", diag, rntn, [1, *every[2:]]),
        better("RNTN-Comp beats all but RNTN-Diag on Tests 4–9", comp, rest, every[3:9]),
        better("RNTN-Comp matches or beats RNTN on all tests (to 2 points)", comp, rntn, every, -2),
        better("RNTN-SMD (m=1) is worse than RNTN on most tests", rntn, m1, every, most=True),
        better("Low-rank RNTN-SMDs beat RNTN on Tests 11 and 12", _RSMD[:3], rntn, [11, 12]),
        better("RNTN-SMD (m=1) is worse than RNN on Tests 1–8", rnn, m1, every[:8]),
        better("RNTN-SMD is better with m=2 than with m=1", m2, m1),
        better("RNTN-SMD (m=2) is worse than RNTN on Tests 1–9", rntn, m2, every[:9]),
        better("Raising m to 4, 8 or 16 makes RNTN-SMD worse", m2, _RSMD[2:]),
        claim(
            "RNTN-SMDs vary more over seeds than RNTN, RNTN-Diag and RNTN-Comp",
            lambda r: r.noisier(product(_RSMD, _STABLE)),
            "in log standard deviation",
        ),
        claim(
            "Over λ, validation accuracy drops further for RNN and the SMDs than for the rest",
            lambda r: r.steeper(product(rnn + _RSMD, _STABLE), "valid"),
        ),
        claim(
            "Over λ, Test 12 accuracy drops further for the SMDs than for RNTN-Diag",
            lambda r: r.steeper(product(_RSMD, diag), "test12"),
        ),
        claim(
            "RNTN-Diag stands out on Test 12, comparing each model's peak over λ",
            lambda r: r.peak(product(diag, rest + comp), "test12"),
        ),
    ]


def about_time(logic_timings: pd.DataFrame, graph_timings: pd.DataFrame) -> list[Claim]:
    fits = timing.exponents(logic_timings).set_index("model")
    power = {
        model: Estimate(fit.exponent, fit.exponent_error, pd.notna(fit.exponent))
        for model, fit in fits.iterrows()
    }
    rows = with_columns(graph_timings, ["epoch_seconds", "epoch_seconds_std"])

    def speed_ups(model: str, rival: str, beyond: float) -> Differences:
        differences = {}
        for graph, group in rows.groupby("dataset", sort=False):
            pair = group.set_index("model").loc[[rival, model]]
            ratio = pair.epoch_seconds[rival] / pair.epoch_seconds[model]
            variance = (pair.epoch_seconds_std / pair.epoch_seconds) ** 2 / (pair.repeats - 1)
            speed_up = Estimate(ratio, ratio * math.sqrt(variance.sum()), pd.notna(ratio))
            differences[str(graph)] = speed_up - beyond
        return differences

    def faster(model: str) -> Claim:
        printed = timing.PAPER_SPEED_UP[model]
        words = f"{model} trains {printed:g} times as fast as NTN (at least, to within a fifth)"
        differences = speed_ups(model, _NTN, least := 0.8 * printed)
        return Claim("6.1", words, f"times, beyond {least:g}", differences, "stated, not shown")

    diagonal, plot = ["RNTN-Diag", "RNTN-Comp"], "its Figure 3, with no fit"

    def growth(words: str, differences: Differences) -> Claim:
        return Claim("6.2", words, "in the exponent", differences, plot)

    return [
        faster(_DIAG),
        faster(_COMP),
        Claim(
            "6.1",
            "NTN-Diag costs less to train than the smallest NTN-SMD",
            "times, beyond 1",
            speed_ups(_DIAG, _SMD[0], 1),
            "inferred from Table 1",
        ),
        growth(
            "RNTN's training time grows quadratically with dimension (exponent 1.5 to 2.5)",
            {"over 1.5": power["RNTN"] - 1.5, "under 2.5": 2.5 - power["RNTN"]},
        ),
        growth(
            "The diagonal models' time grows less than quadratically (exponent under 1.5)",
            {model: 1.5 - power[model] for model in diagonal},
        ),
        growth(
            "The diagonal models' time grows more slowly than RNTN's",
            {model: power["RNTN"] - power[model] for model in diagonal},
        ),
    ]
