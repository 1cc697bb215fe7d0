"""The first release's ways of drawing."""

from typing import Any

from matplotlib.lines import Line2D

from ntn_core.lab.style import OURS, PALETTE, PAPER, colour, panels

__all__ = ["OURS", "PALETTE", "PAPER", "band", "colour", "key_to_sources", "mark_missing", "panels"]


def band(ax: Any, x: Any, mean: Any, std: Any, **line: Any) -> None:
    """Our means, with a bar of one standard deviation."""
    ax.errorbar(x, mean, std.fillna(0), capsize=2, elinewidth=0.8, **(OURS | line))


def key_to_sources() -> list[Line2D]:
    return [
        Line2D([], [], color="0.2", label="ours", **OURS),
        Line2D([], [], color="0.2", label="the authors'", **PAPER),
    ]


def mark_missing(ax: Any) -> None:
    ax.text(0.5, 0.08, "not yet run", ha="center", color="0.4", transform=ax.transAxes)
