"""Computing many trees at once: all the nodes of one stage are one call of a layer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def by_level(
    leaves: Tensor,
    children: np.ndarray,
    stage: np.ndarray,
    join: Callable[[Tensor, Tensor, int], Tensor],
) -> Tensor:
    """The vectors of the leaves, and then of the inner nodes: (L, n) -> (L + N, n).

    Args:
        leaves: Their vectors.
        children: (N, 2), each inner node's two children, as rows of the result.
        stage: (N,), higher for a node than for its children.
        join: Gives the vectors of a stage's nodes from their children's, and the stage.
    """
    order = np.argsort(stage, kind="stable")
    # Values are stacked as they are computed, so a node's place differs from its row.
    place = np.concatenate([np.arange(len(leaves)), len(leaves) + np.argsort(order)])
    stages, counts = np.unique(stage, return_counts=True)
    inputs = torch.as_tensor(place[children[order]], device=leaves.device).split(counts.tolist())
    values = leaves
    for number, pairs in zip(stages.tolist(), inputs, strict=False):
        x1, x2 = values.index_select(0, pairs.T.flatten()).chunk(2)
        values = torch.cat([values, join(x1, x2, number)])
    return values.index_select(0, torch.as_tensor(place, device=leaves.device))
