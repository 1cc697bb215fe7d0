"""Showing a user's own results, with their names as plain text."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ntn_core.report import style


def learning_curve(history: list[dict[str, float]], title: str = "") -> Figure:
    if not history:
        raise ValueError("the model has no finished epoch to plot")
    table = pd.DataFrame(history).set_index("epoch")
    labels = {"loss": "training loss", "valid_mrr": "validation MRR (filtered)"}
    figure, axes = style.panels(1, table.shape[1], (4.2 * table.shape[1], 3.2))
    for ax, name in zip(axes, table.columns, strict=True):
        ax.plot(table[name], color=style.colour("NTN-Comp"), marker=".")
        ax.set(xlabel="epoch", ylabel=labels[name])
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if "valid_mrr" in table:
        axes[1].axvline(table.valid_mrr.idxmax(), color="0.4", linestyle="--", label="best epoch")
        axes[1].legend(loc="lower right")
    if title:
        figure.suptitle(title, parse_math=False, usetex=False)
    return figure
