"""One look for all figures, and one colour per model."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.figure
import pandas as pd
import seaborn as sns
from matplotlib.lines import Line2D

PALETTE = sns.color_palette("colorblind")
_SPARE = [(0.0, 0.0, 0.0), *sns.color_palette("dark")]
_COLOURS: dict[str, Any] = {"NN": 7, "NTN": 3, "NTN-SMD": 4, "NTN-Diag": 0, "NTN-Comp": 2}
_COLOURS |= {"DistMult": 9, "ComplEx": 8, "Shallow": 1, "Tensor-train": 9}
_Line = dict[str, Any]
PAPER: _Line = {"linestyle": ":", "marker": "x", "linewidth": 1.2, "mec": "auto", "mew": 1}
OURS: _Line = {"linestyle": "-", "marker": "o", "linewidth": 1.6, "markersize": 5, "mew": 0}


def colour(model: str) -> Any:
    """A recursive model shares the colour of its layer. Your own layers are brown."""
    family = model.split()[0].rstrip(",")
    if model.startswith("NTN (k=1)"):
        return PALETTE[1]
    if model.endswith("(tied)"):  # RNTN-Diag's blue, darker.
        return tuple(0.45 * part for part in PALETTE[0])
    if rank := re.search(r"SMD \(m=(\d+)", model):  # Darker as the rank grows.
        return sns.color_palette("RdPu", as_cmap=True)(0.35 + 0.14 * math.log2(int(rank[1])))
    return PALETTE[_COLOURS.get(family, _COLOURS.get(family.removeprefix("R"), 5))]


def palette(models: Iterable[str]) -> dict[str, Any]:
    """Each model's colour, for seaborn. A row whose colour is already taken gets a spare one."""
    wanted = {model: colour(model) for model in models}
    spare = itertools.cycle([*(c for c in PALETTE if c not in wanted.values()), *_SPARE])
    colours: dict[str, Any] = {}
    for model, own in wanted.items():
        colours[model] = next(spare) if own in colours.values() else own
    return colours


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[matplotlib.figure.Figure, list[Any]]:
    """A figure outside pyplot, so that nothing shows twice and the user's style is untouched."""
    with sns.axes_style("whitegrid", {"font.family": "DejaVu Sans", "grid.color": "0.92"}):
        figure = matplotlib.figure.Figure(size, layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.tick_params(labelsize=9, color="0.8")
    return figure, axes


def spread(ax: Any, data: pd.DataFrame, x: str, y: str, colours: Mapping[str, Any]) -> None:
    """Bars of one standard deviation, from the column `{y}_std`, in each model's colour."""
    low, high = data[y] - data[f"{y}_std"], data[y] + data[f"{y}_std"]
    ax.vlines(data[x], low, high, colors=[colours[model] for model in data.model], linewidth=1)


def legend(
    figure: matplotlib.figure.Figure, colours: Mapping[str, Any], *, authors: bool | str = False
) -> None:
    """One key to the colours, beside all the panels.

    `authors` adds one to `OURS` and `PAPER`, and may be the label of the latter.
    """
    lines = [Line2D([], [], color=c, linewidth=3, label=name) for name, c in colours.items()]
    if authors:
        lines += [Line2D([], [], color="0.2", label="ours", **OURS)]
        theirs = authors if isinstance(authors, str) else "the authors'"
        lines += [Line2D([], [], color="0.2", label=theirs, **PAPER)]
    figure.legend(handles=lines, loc="outside right center", fontsize=9)
