"""The theorems, rank bounds and IMDB results of Khrulkov et al. 2019, and the slides' claims."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ntn_core.lab.claims import UNKNOWN, Claim, Estimate
from ntn_core.lab.outputs import Figure, Table
from ntn_core.lab.summary import over_seeds, view, with_columns
from ntn_core.legacy.report import style

_MEASURES = ["parameters", "valid", "accuracy"]
_RATES = ["learning_rate", "tensor_rate"]
_EXACT = 1e-9  # An error below this is float64's rounding.


def constructions(checks: pd.DataFrame) -> Table:
    rows = with_columns(checks[checks.theorem != 2], ["error", "width"])
    data = rows[["model", "M", "T", "rank", "width", "error", "status"]]
    headings = {"Theorem": "model", "M": "M", "T": "T", "RNN's rank": "rank:.0f"}
    headings |= {"Shallow width": "width:.0f", "Largest error": "error:.1e"}
    caption = (
        "Theorems 1 and 3 on a random F. For Theorem 1, the error of the shallow network and the "
        "RNN (whose rank is that width) against a random tensor. For Theorem 3, the error of a "
        "network of width 1 against the RNN and 20 copies of it perturbed by noise of size 0.001."
    )
    return Table("theorems", caption, data, view(data, headings))


def _witnesses(checks: pd.DataFrame) -> pd.DataFrame:
    rows = with_columns(checks[checks.theorem == 2], ["unfolded_rank", "width"])
    rows = rows[["M", "rank", "T", "unfolded_rank", "width", "status"]]
    return rows.assign(
        paper_bound=2 * rows[["M", "rank"]].min(axis=1) ** (rows["T"] / 2) / (rows.M * rows["T"])
    )


def depth_bound(checks: pd.DataFrame) -> Figure:
    data = _witnesses(checks)
    figure, (ax,) = style.panels(1, 1, (6.5, 4))
    for i, ((M, rank), rows) in enumerate(data.groupby(["M", "rank"], sort=False)):
        shade, T = style.PALETTE[i], np.arange(2, 22, 2)
        ax.plot(T, np.ceil(2 * min(M, rank) ** (T / 2) / (M * T)), ":", color=shade)
        marker = {"marker": "osD^"[i % 4], "markersize": 9 - 1.5 * i, "linestyle": ""}
        ax.plot(rows["T"], rows.width, color=shade, label=f"M = {M}, R = {rank:g}", **marker)
    ax.set(xlabel="sequence length T", ylabel="least width of an equal shallow network")
    ax.set(yscale="log", xticks=range(2, 22, 2))
    ax.legend()
    caption = (
        "Theorem 2. Markers are the bounds that follow from the measured rank of our RNN's "
        "unfolded grid tensor. Dotted lines are the theorem's 2 min(M, R)^(T/2) / MT, rounded up."
    )
    return Figure("depth_bound", caption, data, figure)


def rank_bounds(results: pd.DataFrame) -> Figure:
    data = pd.DataFrame(
        [
            (run.draw, run["rank"], bound, networks)
            for _, run in results.iterrows()
            for bound, networks in sorted(Counter(run.details.get("bounds", [])).items())
        ],
        columns=["draw", "rank", "bound", "networks"],
    )
    first, draws, ranks = results.iloc[0], results.draw.unique(), results["rank"].unique()
    most = math.ceil(2 * first.M ** (first["T"] // 2) / (first.M * first["T"]))
    figure, axes = style.panels(len(draws), len(ranks), (10, 6), sharex=True, sharey="row")
    for ax, (_, run) in zip(axes, results.iterrows(), strict=True):
        rows = data[(data.draw == run.draw) & (data["rank"] == run["rank"])]
        ax.bar(
            rows.bound, rows.networks, width=0.9, linewidth=0, color=style.colour("Tensor-train")
        )
        ax.set(xlim=(-1, most + 1), xlabel="lower bound on width", ylabel="networks")
        ax.set_title(f"rank {run['rank']}, {run.draw}", fontsize=10)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
        ax.label_outer()
        if rows.empty:
            style.mark_missing(ax)
    caption = (
        f"The slides' Figure 3. The least width of a shallow network equal to each of "
        f"{first['count']} random rectifier RNNs, with M = {first.M} and T = {first['T']}, for "
        f"three ways of drawing the weights. Ranks count singular values above {first.tolerance:g} "
        f"of the largest, in float64. This method cannot give a bound above {most}."
    )
    return Figure("rank_bounds", caption, data, figure)


def search(results: pd.DataFrame) -> Table:
    data = with_columns(results, ["valid"])[["model", "xi", "rank", *_RATES, "valid", "status"]]
    cells = data.valid.map("{:.1f}".format).where(data.status == "ok", data.status)
    rates = [f"{words:g} / {tensor:g}" for words, tensor in data[_RATES].to_numpy()]
    shown = data.assign(cell=cells, rates=rates).pivot(
        index=["model", "xi", "rank"], columns="rates", values="cell"
    )
    caption = (
        "Validation accuracy in percent for each pair of learning rates (words / network), from "
        "one seed. Each row keeps its best pair, and rank 8 lends its pair to all larger ranks."
    )
    return Table(
        "imdb_search", caption, data, shown.rename_axis(["Model", "ξ", "Rank"]).reset_index()
    )


def _by_size(results: pd.DataFrame) -> pd.DataFrame:
    return over_seeds(results, ["model", "rank"], _MEASURES).drop(columns="parameters_std")


def accuracy(results: pd.DataFrame) -> Figure:
    data = _by_size(results)
    figure, (ax,) = style.panels(1, 1, (7, 4))
    for model, rows in data.dropna(subset="accuracy").groupby("model", sort=False):
        shade = style.colour("Tensor-train" if model == "RNN" else "Shallow")
        style.band(ax, rows.parameters, rows.accuracy, rows.accuracy_std, color=shade, label=model)
        for _, row in rows.iterrows():
            place = {"xytext": (5, -13), "textcoords": "offset points"}
            ax.annotate(row["rank"], (row.parameters, row.accuracy), color=shade, size=9, **place)
    ax.set(xlabel="parameters of the tensor network", ylabel="test accuracy (%)", xscale="log")
    ax.legend(loc="lower right") if data.accuracy.notna().any() else style.mark_missing(ax)
    caption = (
        "The slides' Figure 2. Test accuracy with the rectifier, by size. Numbers are ranks, and "
        "bars one standard deviation over seeds. We count C and G, or v and λ. The word vectors "
        "and the feature map are the same size in every model, and are not counted."
    )
    return Figure("imdb_accuracy", caption, data, figure)


def operators(results: pd.DataFrame) -> Table:
    data = over_seeds(results, ["model", "xi", "rank"], _MEASURES).drop(columns="parameters_std")
    headings = {"Model": "model", "ξ": "xi", "Rank": "rank", "Parameters": "parameters:,.0f"}
    headings |= {"Validation": "valid:.1f", "Test": "accuracy:.1f", "Status": "status"}
    caption = "The three operators at one size: accuracy in percent, ± its deviation over seeds."
    return Table("imdb_operators", caption, data, view(data, headings, ["valid", "accuracy"]))


def claims(checks: pd.DataFrame, bounds: pd.DataFrame, sizes: pd.DataFrame) -> list[Claim]:
    def exact(theorem: int) -> dict[str, Estimate]:
        rows = with_columns(checks[checks.theorem == theorem], ["error"])
        digits = np.log10(_EXACT / rows.error.clip(lower=1e-17))
        return {f"case {i}": Estimate(x, 0, pd.notna(x)) for i, x in enumerate(digits, 1)}

    def mean_bound(draw: str, rank: int) -> Estimate:
        run = bounds[(bounds.draw == draw) & (bounds["rank"] == rank)].iloc[0]
        values = pd.Series(run.details.get("bounds", []), dtype=float)
        return Estimate(values.mean(), values.sem(), len(values) > 0)

    def grows(draw: str) -> Claim:  # By a margin, so that no growth at all counts against it.
        steps = pairwise(sorted(bounds["rank"].unique()))
        rises = {
            f"rank {b} over {a}": mean_bound(draw, b) - mean_bound(draw, a) - 0.1 for a, b in steps
        }
        words = f"Random RNNs of higher rank need wider shallow networks ({draw})"
        return Claim("slides", words, "in mean bound, beyond 0.1", rises, "their Figure 3")

    table = _by_size(sizes)
    rnn, shallow = (table[table.model == model] for model in ("RNN", "Shallow"))
    leads = {"RNN": UNKNOWN}
    if (table.status == "complete").all():  # Against the next larger shallow network.
        leads = {
            f"RNN of rank {row['rank']} over shallow of rank {rival['rank']}": (
                Estimate.of(row, "accuracy") - Estimate.of(rival, "accuracy")
            )
            for _, row in rnn.iterrows()
            for _, rival in shallow[shallow.parameters >= row.parameters][:1].iterrows()
        }
    met = {  # Ranks are whole numbers, so half a unit separates meeting the bound from missing it.
        f"M={w.M}, R={w['rank']:g}, T={w['T']}": Estimate(
            w.unfolded_rank - w.paper_bound * w.M * w["T"] / 2 + 0.5, 0, w.status == "ok"
        )
        for _, w in _witnesses(checks).iterrows()
    }
    spare = f"digits beyond {_EXACT:g}"
    return [
        Claim("slides", "Theorem 1: both families realise any tensor", spare, exact(1), "proved"),
        Claim(
            "slides",
            "Theorem 2: some RNNs need exponentially wide shallow networks",
            "in rank, less the bound's, plus 0.5",
            met,
            "proved",
        ),
        Claim(
            "slides",
            "Theorem 3: some RNNs equal a shallow network of rank 1",
            spare,
            exact(3),
            "proved",
        ),
        *map(grows, bounds.draw.unique()),
        Claim(
            "slides",
            "On IMDB, most RNNs beat a shallow network with as many parameters",
            "points",
            leads,
            "their Figure 2",
            most=True,
        ),
    ]
