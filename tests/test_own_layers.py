"""A user's own layer runs on the dense kernels, and takes the steps that torch takes."""

import copy

import numpy as np
import pytest
import torch

from ntn_core import NTN, NTNSMD, NTNComp, NTNDiag, PairLayer, kgc, logic
from ntn_core.common.backends import seeded
from ntn_core.compiled import own
from ntn_core.kgc import paper
from ntn_core.logic.training import prepare


class Banded(PairLayer):
    def shapes(self):
        return {"u": (self.k, self.n), "S": (self.n, self.k)}  # Names that the kernels use too.

    def bilinear(self, x1, x2, u, S):
        return (x1 * x2) @ u.T + 0.5 * (x1 * x2.roll(1, -1)) @ S


class Skew(NTN):
    """Each entry of a slice reads two weights."""

    def coefficients(self, x, side, W):
        return super().coefficients(x, side, W - 2 * W.mT)


class Complex(NTNComp):
    pass


class LowRank(NTNSMD):
    pass


class Residual(NTN):
    def coefficients(self, x, side, W):
        return super().coefficients(x, side, W + 0.1 * torch.eye(self.n))


class Positive(NTN):
    """Scales with its weights, but only by a positive factor."""

    def coefficients(self, x, side, W):
        return super().coefficients(x, side, W.relu())


class Mixed(NTN):
    """Linear, but every entry reads all the weights of its slice."""

    def coefficients(self, x, side, W):
        return super().coefficients(x, side, W - W.mean((-1, -2), keepdim=True))


LINEAR, OTHERS = [Banded, Skew, Complex], [LowRank, Residual, Positive, Mixed]


@pytest.mark.parametrize("layer", LINEAR + OTHERS)
def test_only_a_sparse_linear_function_of_the_weights_becomes_a_map(layer):
    assert (own.linear_map(layer(12, 3)) is not None) == (layer in LINEAR)


def same_change(start, ours, reference):
    for name, before in start.named_parameters():
        change = reference.get_parameter(name) - before
        assert (ours.get_parameter(name) - before - change).norm() < 2e-3 * change.norm(), name


@pytest.mark.parametrize("layer", LINEAR + OTHERS)
@pytest.mark.parametrize("pairs", ["corpus", "unrestricted"])
def test_logic_takes_the_steps_of_torch(layer, pairs, monkeypatch, request):
    pairs = request.getfixturevalue(pairs).tests[5]
    monkeypatch.setattr(torch.nn.init, "uniform_", lambda w, *_, **__: w.data.normal_(std=0.15))
    settings, order = logic.Settings(layer, 11, 9, None, 0.01, 7), np.arange(31) % len(pairs)
    models, losses = [prepare(pairs, settings, "torch")[0]], []
    for backend in ("numba", "torch"):
        model, trainer = prepare(pairs, settings, backend)
        losses.append([trainer.epoch(order), trainer.epoch(order)])
        trainer.sync()
        models.append(model)
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    same_change(*models)


@pytest.mark.parametrize("layer", LINEAR + OTHERS)
@pytest.mark.parametrize(("n", "k", "batch"), [(13, 2, 3), (5, 3, 200)])
def test_the_papers_recipe_takes_the_steps_of_torch(graph, layer, n, k, batch):
    shape = {"dimension": n, "k": k, "batch_size": batch, "normalize": "step"}
    settings = paper.Settings(layer, **shape, learning_rate=0.02, weight_decay=0.01)
    with seeded(0):
        start = settings.scorer(len(graph.entities), len(graph.relations))
        for parameter in start.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
    models, losses = [copy.deepcopy(start), copy.deepcopy(start)], []
    for model, backend in zip(models, ("numba", "torch"), strict=True):
        trainer, draw = paper.make_trainer(model, settings, backend), paper.sampler(graph, settings)
        losses.append([trainer.epoch(*(x[: 4 * batch + 1] for x in draw())) for _ in range(2)])
        trainer.sync()
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    same_change(start, *models)


@pytest.mark.filterwarnings("error")
def test_it_is_compiled_without_being_asked(corpus, graph):
    assert logic.Settings(Banded).backend() == "numba"
    assert paper.Settings(LowRank).backend(relations=18) == "numba"
    assert logic.fit(corpus, Banded, epochs=1).predict("p1", "p1") in logic.RELATIONS
    assert kgc.fit(graph, Banded, recipe="paper", dimension=24, epochs=40).evaluate()["mrr"] > 0.5


class Squashed(NTNDiag):
    def bilinear(self, x1, x2, w):
        return super().bilinear(x1, x2, w).tanh()


class Dropped(NTNDiag):
    def bilinear(self, x1, x2, w):
        return super().bilinear(torch.nn.functional.dropout(x1, 0.1), x2, w)


class Doubled(NTNDiag):
    def forward(self, x1, x2, group=None):
        return 2 * super().forward(x1, x2, group)


class Gained(NTNDiag):
    def __init__(self, *sizes, **options):
        super().__init__(*sizes, **options)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def bilinear(self, x1, x2, w):
        return self.gain * super().bilinear(x1, x2, w)


class Rows(NTNDiag):
    def bilinear(self, x1, x2, w):
        return torch.einsum("bn,bn,kn->bk", x1, x2, w)


@pytest.mark.parametrize(
    ("layer", "dimension", "reason"),
    [
        (Squashed, 25, "not linear in each input"),
        (Dropped, 25, "not linear in each input"),
        (Doubled, 25, "not linear in each input"),
        (Gained, 25, "not V, b and those of shapes"),
        (Rows, 25, "does not broadcast"),
        (Banded, 60, "over 200,000 numbers"),
    ],
)
def test_what_the_kernel_would_get_wrong_takes_the_torch_path(corpus, layer, dimension, reason):
    with pytest.warns(UserWarning, match=f"{layer.__name__} trains on the torch path.*{reason}"):
        model = logic.fit(corpus, layer, dimension=dimension, epochs=1, batch_size=500)
    assert model.predict("p1 and p2", "not (p1 or p3)") in logic.RELATIONS
    with pytest.raises(ValueError, match=reason):
        logic.fit(corpus, layer, dimension=dimension, backend="numba")
