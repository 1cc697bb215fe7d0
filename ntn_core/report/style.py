"""One look for all figures, and one colour per model."""

import math
import re
from typing import Any

import matplotlib.figure
import seaborn as sns
from matplotlib.lines import Line2D

PALETTE = sns.color_palette("colorblind")
_COLOURS = {"NN": 7, "NTN": 3, "NTN-SMD": 4, "NTN-Diag": 0, "NTN-Comp": 2}
_COLOURS |= {"DistMult": 9, "ComplEx": 8, "Shallow": 1, "Tensor-train": 9}
PAPER = {"linestyle": ":", "marker": "x", "linewidth": 1.2, "markersize": 5}
OURS = {"linestyle": "-", "marker": "o", "linewidth": 1.6, "markersize": 4}


def colour(model: str) -> Any:
    """A recursive model shares the colour of its layer. Your own layers are brown."""
    family = model.split()[0].rstrip(",")
    if rank := re.search(r"SMD \(m=(\d+)", model):  # Darker as the rank grows.
        return sns.color_palette("RdPu", as_cmap=True)(0.35 + 0.14 * math.log2(int(rank[1])))
    return PALETTE[_COLOURS.get(family, _COLOURS.get(family.removeprefix("R"), 5))]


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


def band(ax: Any, x: Any, mean: Any, std: Any, **line: Any) -> None:
    """Our means, with a bar of one standard deviation."""
    ax.errorbar(x, mean, std.fillna(0), capsize=2, elinewidth=0.8, **(OURS | line))


def key_to_sources() -> list[Line2D]:
    return [
        Line2D([], [], color="0.2", label="ours", **OURS),  # type: ignore[arg-type]
        Line2D([], [], color="0.2", label="the authors'", **PAPER),  # type: ignore[arg-type]
    ]


def mark_missing(ax: Any) -> None:
    ax.text(0.5, 0.08, "not yet run", ha="center", color="0.4", transform=ax.transAxes)
