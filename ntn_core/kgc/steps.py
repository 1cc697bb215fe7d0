"""The parts of the modern recipe's step in torch: the reference for `compiled.modern`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call

from ntn_core.kgc.scorer import Query, Scorer


class Candidates(NamedTuple):
    """The right and wrong entities of B queries, as rows of a table of vectors."""

    answers: Tensor  # (B,)
    rivals: Tensor  # (C,), all different, and shared by the queries.
    offset: float  # Added to the rivals' scores.
    draws: int  # How many rivals carry each query's gradient; 0 for all of them.
    phases: Tensor  # (B,), uniform in [0, 1): the randomness of those draws.


def ask(
    model: Scorer, weights: dict[str, Tensor], anchors: Tensor, group: Tensor, side: int
) -> Query:
    """The model's queries, with these weights in place of its own."""
    return functional_call(model, weights, (anchors, group, side))


def softmax_loss(query: Query, vectors: Tensor, candidates: Candidates) -> Tensor:
    """The summed cross-entropy of each answer against the rivals, itself left out of them.

    The value is exact. For the gradient, the softmax over the rivals is rounded to multiples of
    1 / draws by systematic resampling. That is unbiased, and spares the kernel most of its work.
    """
    answers, rivals, offset, draws, phases = candidates
    right = query.scores(vectors[answers].unsqueeze(1))[:, 0]
    scores = (query.scores(vectors[rivals]) + offset).masked_fill(answers[:, None] == rivals, -1e30)
    shares = scores.detach().softmax(1)
    if draws:
        passed = (shares.cumsum(1) * draws + phases[:, None]).floor().to(shares)
        shares = passed.diff(prepend=torch.zeros_like(passed[:, :1])) / draws
    wrong = scores.detach().logsumexp(1) + (shares * (scores - scores.detach())).sum(1)
    return torch.nn.functional.softplus(wrong - right).sum()


def descend(
    weights: Tensor, squares: Tensor, rows: Tensor, gradient: Tensor, n3: Tensor, parts: int,
    rate: float,
) -> None:  # fmt: skip
    """An Adagrad step on `rows`, for `gradient` plus that of Σ n3[row] |weight|³.

    With `parts` = 2 the halves of the last axis are real and imaginary, and |·| is the modulus.
    """
    w = weights[rows].unflatten(-1, (parts, -1))
    penalty = 3 * n3.view(-1, *[1] * (w.ndim - 1)) * w * w.norm(dim=-2, keepdim=True)
    gradient = gradient + penalty.flatten(-2)
    squares[rows] += gradient * gradient
    weights[rows] -= rate * gradient / (squares[rows].sqrt() + 1e-10)
