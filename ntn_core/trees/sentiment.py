"""Socher et al.'s measures for trees labelled from "0", very negative, to "4", very positive."""

from collections.abc import Sequence

import numpy as np

from ntn_core.trees.model import Model
from ntn_core.trees.reading import Node, Tree

NEGATORS = ("not", "n't", "no", "never")
SUBSETS = ("negated_positive", "negated_negative", "contrast")
ACCURACIES = ("fine_nodes", "fine_roots", "binary_nodes", "binary_roots")
_POLARITY = np.array([-1, -1, 0, 1, 1])  # Of each label.


def subsets(tree: Tree) -> list[str | None]:
    """Which of `SUBSETS` each node is in, if any. Only its words and its parts' labels decide.

    A negation joins a negator, or a word and a negator as in "does n't", to a phrase that is
    positive or negative. A contrast is "X but Y", with one of X and Y positive and one negative.
    """
    words: list[tuple[str, ...]] = []  # The last three of each node.
    for node in tree.nodes:
        below = (word for child in node.children for word in words[child])
        words.append((node.word.lower(),) if node.word else tuple(below)[-3:])

    def polarity(index: int) -> int:
        return int(_POLARITY[int(tree.nodes[index].label or 2)])

    def subset(node: Node) -> str | None:
        *before, last = node.children
        if len(before) == 1:
            first = words[before[0]]
            if len(first) <= 2 and first[-1] in NEGATORS and polarity(last):
                return "negated_positive" if polarity(last) > 0 else "negated_negative"
            before = list(tree.nodes[before[0]].children)
        if len(before) == 2 and words[before[1]] == ("but",):
            return "contrast" if polarity(before[0]) * polarity(last) < 0 else None
        return None

    return [subset(node) if node.children else None for node in tree.nodes]


def scores(model: Model, trees: Sequence[Tree]) -> dict[str, float]:
    """The `ACCURACIES` in percent, and the accuracy and `_count` of each subset that occurs.

    Binary scores leave out neutral nodes, and compare the summed chances of 3 and 4 with those
    of 0 and 1. In a subset the answer is the likeliest of negative, neutral and positive.
    """
    truth = np.array([int(node.label or 2) for tree in trees for node in tree.nodes])
    roots = np.isin(np.arange(1, len(truth) + 1), np.cumsum([len(tree.nodes) for tree in trees]))
    chances = np.zeros((len(truth), 5))
    chances[:, list(map(int, model.labels))] = model.probabilities(model.encode(trees))
    negative, neutral, positive = (chances[:, sign == _POLARITY].sum(1) for sign in (-1, 0, 1))
    polarity = _POLARITY[truth]

    fine, binary = chances.argmax(1) == truth, np.sign(positive - negative) == polarity
    right = {
        "fine_nodes": fine,
        "fine_roots": fine[roots],
        "binary_nodes": binary[polarity != 0],
        "binary_roots": binary[roots & (polarity != 0)],
    }
    three_way = np.argmax([negative, neutral, positive], 0) - 1 == polarity
    member = np.array([name or "" for tree in trees for name in subsets(tree)])
    right |= {name: three_way[member == name] for name in SUBSETS if name in member}
    counts = {f"{name}_count": len(right[name]) for name in SUBSETS if name in right}
    return {name: 100 * float(np.mean(own)) for name, own in right.items()} | counts


def examples(trees: Sequence[Tree]) -> dict[str, Tree]:
    """For each subset, the first of the shortest trees of six words or more that hold one."""
    found: dict[str, Tree] = {}
    for tree in sorted((t for t in trees if len(t.words) >= 6), key=lambda t: len(t.words)):
        for name in filter(None, subsets(tree)):
            found.setdefault(name, tree)
    return found
