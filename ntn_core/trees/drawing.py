"""A tree with coloured nodes. Words and labels stay plain text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from ntn_core.trees.reading import Tree

MAX_WORDS = 200


def picture(tree: Tree, predicted: np.ndarray, labels: Sequence[str]) -> Figure:
    """`draw`, on a figure of the tree's size."""
    if len(tree.words) > MAX_WORDS:
        raise ValueError(f"a picture holds up to {MAX_WORDS} words, not {len(tree.words):,}")
    figure = Figure(layout="constrained")
    draw(ax := figure.subplots(), tree, predicted, labels)
    figure.set_size_inches(1.5 + 0.55 * len(tree.words), min(30, 1.4 + 0.4 * ax.get_ylim()[1]))
    ax.set_title("Predicted labels, with the true one\nin brackets where it differs", fontsize=9)
    return figure


def draw(ax: Any, tree: Tree, predicted: Iterable[int], labels: Sequence[str]) -> None:
    """`predicted` holds each node's index into `labels`. A wrong node also shows its true label."""
    places: list[tuple[float, int]] = []
    words = iter(range(len(tree.words)))
    for node in tree.nodes:
        below = [places[child] for child in node.children]
        if below:
            places.append(((below[0][0] + below[-1][0]) / 2, 1 + max(y for _, y in below)))
        else:
            places.append((next(words), 0))
    width, height, colours = len(tree.words), places[-1][1], _colours(labels)
    plain: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": 8}
    for node, (x, y), answer in zip(tree.nodes, places, predicted, strict=True):
        for child in node.children:
            ax.plot([x, places[child][0]], [y, places[child][1]], color="0.7", linewidth=1)
        wrong = node.label not in (None, labels[answer])
        box = {
            "boxstyle": "round",
            "facecolor": colours[answer],
            "linewidth": 1.6 if wrong else 0.4,
        }
        text = f"{labels[answer]} ({node.label})" if wrong else labels[answer]
        ax.text(x, y, text, ha="center", va="center", bbox=box, **plain)
    ax.set_xticks(
        range(width), tree.words, rotation=40, ha="right", rotation_mode="anchor", **plain
    )
    ax.set(xlim=(-0.7, width - 0.3), ylim=(-0.5, height + 0.5), yticks=[], frame_on=False)
    ax.tick_params(length=0)
    ax.grid(False)


def _colours(labels: Sequence[str]) -> np.ndarray:
    """Numbers run from red to blue. Other labels get unrelated colours."""
    try:
        ranks = np.argsort(np.argsort([float(label) for label in labels]))
    except ValueError:
        return colormaps["Set3"](np.arange(len(labels)) % 12)
    return colormaps["RdBu"](0.2 + 0.6 * ranks / (len(labels) - 1))
