"""Trees as the flat arrays of binary nodes that the model reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ntn_core.trees.reading import Tree

UNKNOWN, NOTHING = 0, 1  # The rows of an unseen word, and of a lone child's missing sibling.
UNLABELLED, UNSEEN_LABEL = -1, -2


class Batch(NamedTuple):
    """One or more trees. Rows are numbered as in `by_level`: the leaves, then the inner nodes."""

    words: np.ndarray  # (leaves,)
    children: np.ndarray  # (inner nodes, 2)
    level: np.ndarray  # (inner nodes,)
    rows: np.ndarray  # Of the nodes of each `Tree`, in their order.
    labels: np.ndarray  # Of the same nodes.
    roots: np.ndarray  # Where the roots stand among those.

    @classmethod
    def of(cls, tree: Tree, number: Callable[[str], int], labels: Mapping[str, int]) -> "Batch":
        """Several children are joined from the left, and a lone one with the word NOTHING."""
        words = [number(word) for word in tree.words] + [NOTHING]
        nothing, leaves = len(words) - 1, iter(range(len(words)))
        level, pairs, rows = [0] * len(words), [], []
        for node in tree.nodes:
            if node.word is not None:
                rows.append(next(leaves))
                continue
            row, *others = (rows[child] for child in node.children)
            for other in others or [nothing]:
                pairs.append((row, other))
                level.append(1 + max(level[row], level[other]))
                row = len(level) - 1
            rows.append(row)
        own = [
            UNLABELLED if node.label is None else labels.get(node.label, UNSEEN_LABEL)
            for node in tree.nodes
        ]
        parts = words, pairs, level[len(words) :], rows, own, [len(rows) - 1]
        batch = cls(*(np.array(part, np.int64) for part in parts))
        return batch._replace(children=batch.children.reshape(-1, 2))

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """All the leaves come first, so each part's rows move in two blocks."""
        leaf, inner, node = 0, sum(len(part.words) for part in parts), 0
        moved = []
        for part in parts:
            to = np.r_[leaf : leaf + len(part.words), inner : inner + len(part.level)]
            children, rows, roots = to[part.children], to[part.rows], part.roots + node
            moved.append(part._replace(children=children, rows=rows, roots=roots))
            leaf += len(part.words)
            inner += len(part.level)
            node += len(part.rows)
        return cls(*map(np.concatenate, zip(*moved, strict=True)))
