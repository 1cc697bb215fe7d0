"""Figure 3, the training speed of section 6.1, and the speed benchmark."""

import math

import numpy as np
import pandas as pd

from ntn_core.lab.outputs import Figure, Table
from ntn_core.lab.results import MISSING
from ntn_core.lab.summary import view, with_columns
from ntn_core.legacy.report import style

_SECONDS = ["epoch_seconds", "epoch_seconds_std"]
FIT_FROM = 50  # Below this dimension the fixed cost of a step hides the growth.
PAPER_SPEED_UP = {"NTN-Diag": 3.0, "NTN-Comp": 1.7}
_BENCHMARKS = {
    "ntn_epoch": ("WN18 epoch, NTN (k=4)", "s", "PyKEEN's NTN", 200),
    "diag_epoch": ("WN18 epoch, NTN-Diag", "s", "PyKEEN's DistMult", 10),
    "ranking": ("Filtered ranking on WN18, NTN (k=4)", "ms per triple", "PyKEEN's NTN", 4),
    "diag_step": ("RNTN-Diag step", "µs", "our torch path", 20),
    "rntn_rate": ("RNTN step, arithmetic rate", "GFLOP/s", "the core's matrix product", 0.3),
    "memory": ("Peak memory, NTN (k=4) on FB15k", "GB", "the limit", 1),
    "total": ("Tables 3, 7 and 8", "core-hours", "the budget", 1),
}
_BUDGET_HOURS = 10


def _machine(timings: pd.DataFrame) -> str:
    done = timings[timings.status == "ok"]
    return f"One thread of an idle {done.processor.iloc[0]}." if len(done) else "Not yet run."


def exponents(timings: pd.DataFrame) -> pd.DataFrame:
    """The slope of log time on log dimension for each model, and its standard error."""
    rows = []
    for model, group in with_columns(timings, _SECONDS).groupby("model", sort=False):
        points = group[group.dimension >= FIT_FROM]
        slope = error = math.nan
        if points.epoch_seconds.notna().all():
            x, y = np.log(points.dimension), np.log(points.epoch_seconds)
            (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
            error = math.sqrt(covariance[0, 0])
        rows.append((model, slope, error))
    return pd.DataFrame(rows, columns=["model", "exponent", "exponent_error"])


def figure3(timings: pd.DataFrame) -> Figure:
    data = with_columns(timings, _SECONDS)[["model", "dimension", *_SECONDS, "status"]]
    data = data.merge(exponents(timings))
    figure, (linear, log) = style.panels(1, 2, (10, 3.8))
    for model, rows in data.dropna(subset="epoch_seconds").groupby("model", sort=False):
        fit = rows.iloc[0]
        label = rf"{model}: $\propto n^{{{fit.exponent:.2f} \pm {fit.exponent_error:.2f}}}$"
        for ax in (linear, log):
            line = {"color": style.colour(str(model)), "label": label}
            style.band(ax, rows.dimension, rows.epoch_seconds, rows.epoch_seconds_std, **line)
    log.set(xscale="log", yscale="log")
    log.minorticks_off()
    for ax in (linear, log):
        ax.set(xlabel="dimension n", ylabel="seconds per epoch")
        ax.set_xticks(ticks := [n for n in data.dimension.unique() if n != 125], map(str, ticks))
        if data.epoch_seconds.isna().all():
            style.mark_missing(ax)
    if data.epoch_seconds.notna().any():
        linear.legend()
    caption = (
        "Figure 3. Training time of the compiled loop, on linear and on logarithmic axes. Each "
        "point is the mean of repeats that time random batches and scale up to an epoch; bars "
        f"are one standard deviation. Exponents are fitted from n = {FIT_FROM}. {_machine(timings)}"
    )
    return Figure("figure3_training_time", caption, data, figure)


def graph_speed(timings: pd.DataFrame) -> Table:
    data = with_columns(timings, _SECONDS)[["dataset", "model", *_SECONDS, "repeats", "status"]]
    dense = data[data.model == "NTN (k=4)"].set_index("dataset").epoch_seconds
    data = data.assign(
        speed_up=data.dataset.map(dense) / data.epoch_seconds,
        paper_speed_up=data.model.map(PAPER_SPEED_UP),
    )
    headings = {"Data": "dataset", "Model": "model", "Seconds per epoch": "epoch_seconds:.3f"}
    headings |= {"Times as fast as NTN": "speed_up:.1f", "Status": "status"}
    caption = (
        "Link prediction: time per epoch after the first, ± one standard deviation over repeats. "
        f"The paper's ratios are in brackets. {_machine(timings)}"
    )
    return Table("link_prediction_time", caption, data, view(data, headings, ["epoch_seconds"]))


def speed(benchmarks: pd.DataFrame, *grids: pd.DataFrame) -> Table:
    """`grids` are the results behind Tables 3, 7 and 8, whose CPU time is summed."""
    seconds = pd.concat([grid.cpu_seconds for grid in grids])
    done = int(seconds.notna().sum())
    status = "ok" if done == len(seconds) else f"{done} of {len(seconds)} runs"
    rows = with_columns(benchmarks, ["ours", "baseline"]).set_index("model")
    rows = rows[["ours", "baseline", "status"]].copy()
    rows.loc["total"] = [seconds.sum() / 3600, _BUDGET_HOURS, status if done else MISSING]
    data = pd.DataFrame(_BENCHMARKS, ["benchmark", "unit", "against", "target"]).T.join(rows)
    data = data.astype(dict.fromkeys(["ours", "baseline", "target"], float))
    rate = data.unit == "GFLOP/s"
    data["ratio"] = (data.baseline / data.ours).where(~rate, data.ours / data.baseline)
    data["ratio"] = data.ratio.where(data.status == "ok")
    met = (data.ratio >= data.target).map({True: "met", False: "missed"})
    data["status"] = met.where(data.status == "ok", data.status)
    data = data[["benchmark", "unit", "ours", "baseline", "ratio", "target", "against", "status"]]
    headings = {"Benchmark": "benchmark", "Unit": "unit", "Ours": "ours:.3g", "Against": "against"}
    headings |= {"Baseline": "baseline:.4g", "Ratio": "ratio:,.2f", "Target": "target:g"}
    caption = (
        "Speed. Both sides of each ratio are measured in one run. A ratio above 1 favours us. "
        + _machine(benchmarks)
    )
    return Table("speed", caption, data, view(data, headings | {"Status": "status"}))
