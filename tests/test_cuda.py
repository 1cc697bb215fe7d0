"""Every task on a GPU, against the same torch path on the CPU."""

import copy

import numpy as np
import pytest
import torch

from ntn_core import NTN, PairLayer, diagonalize, kgc, logic, sequence, trees
from ntn_core.layers import LAYERS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Shifted(PairLayer):
    def shapes(self):
        return {"w": (self.k, self.n)}

    def bilinear(self, x1, x2, w):
        return (x1 * x2.roll(1, -1)) @ w.T


every_layer = pytest.mark.parametrize("layer", [*LAYERS, Shifted])


def both(fit):
    """The model from the GPU, once its losses have matched the CPU's."""
    on_cpu, model = fit("cpu"), fit("cuda")
    assert {p.device.type for p in model.parameters()} == {"cuda"}
    losses = [[row["loss"] for row in x.history] for x in (on_cpu, model)]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    return model


def reloaded(model, load, layer, folder):
    model.save(folder / "m")
    return load(folder / "m", layer) if isinstance(layer, type) else load(folder / "m")


@pytest.mark.parametrize("kind", [*LAYERS.values(), Shifted])
@pytest.mark.parametrize("n", [4, 80])
def test_a_layer_agrees_with_the_cpu_and_follows_autocast(kind, n):
    layer = kind(n, 3, groups=2, device="cuda")
    (x1, x2), group = torch.randn(2, 5, layer.width), [0, 1, 1, 0, 1]
    z = layer(x1.cuda(), x2.cuda(), group)
    torch.testing.assert_close(z.cpu(), copy.deepcopy(layer).cpu()(x1, x2, group))
    theirs = torch.nn.Bilinear(layer.width, layer.width, 3, device="cuda")
    with torch.autocast("cuda"):
        assert layer(x1.cuda(), x2.cuda(), group).dtype == theirs(x1.cuda(), x2.cuda()).dtype


def test_diagonalising():
    dense, (x1, x2) = NTN(6, 1, device="cuda"), torch.randn(2, 5, 6, device="cuda")
    result = diagonalize(dense)
    z = result.layer(result.encode(x1), result.encode(x2))
    torch.testing.assert_close(z, dense(x1, x2), atol=1e-4, rtol=0)


@every_layer
@pytest.mark.parametrize("options", [{"recipe": "paper"}, {"n3": 0.02, "draws": 0}], ids=str)
def test_link_prediction(layer, options, tmp_path):
    graph, small = kgc.family_graph(2), {"dimension": 8, "epochs": 2, "batch_size": 200}
    model = both(lambda at: kgc.fit(graph, layer, device=at, backend="torch", **small, **options))
    loaded, test = reloaded(model, kgc.load, layer, tmp_path), graph.triples("test")
    np.testing.assert_allclose(model.probability(test), loaded.probability(test), atol=1e-3)
    assert model.evaluate()["mrr"] == pytest.approx(loaded.evaluate()["mrr"], abs=0.01)
    for ask in (lambda x: x.predict("f1", "parent_of"), lambda x: x.missing(3)):
        np.testing.assert_allclose(ask(model).score, ask(loaded).score, atol=1e-3)


def test_tuning_continuing_and_refitting():
    graph = kgc.family_graph(2)
    first = kgc.fit(graph, dimension=16, epochs=6, device="cuda")
    new = [("Ada", "spouse_of", "f1")]
    vectors = first.entity_vectors()
    with pytest.warns(UserWarning, match="have no vector"):
        options = {"vectors": vectors, "refit": True, "device": "cuda"}
        model = kgc.fit(graph.extended(new), start=first, **options)
    assert model.predict("Ada", "spouse_of", include_known=True)["tail"][0] == "f1"


@every_layer
def test_logic(layer, tmp_path):
    pairs, small = logic.generate(600), {"dimension": 4, "k": 5, "epochs": 2}
    model = both(lambda at: logic.fit(pairs, layer, device=at, backend="torch", **small))
    loaded = reloaded(model, logic.load, layer, tmp_path)
    assert model.evaluate(pairs.valid) == loaded.evaluate(pairs.valid)


def test_tied_logic():
    pairs = logic.generate(600, unrestricted=True)
    both(lambda at: logic.fit_tied(pairs, device=at, dimension=4, epochs=2, restarts=1))


@every_layer
def test_trees(layer, tmp_path):
    bank, small = trees.generate(30), {"dimension": 4, "epochs": 1}
    model = both(lambda at: trees.fit(bank, layer, device=at, dropout=0, **small))
    loaded = reloaded(model, trees.load, layer, tmp_path)
    chances = [x.predict(bank).probability for x in (model, loaded)]
    np.testing.assert_allclose(*chances, atol=1e-4)


def test_the_seed_decides_the_dropout():
    bank = trees.generate(30)
    a, b = (trees.fit(bank, dimension=4, epochs=1, device="cuda").history[0] for _ in range(2))
    assert a["loss"] == pytest.approx(b["loss"], rel=1e-4)


@pytest.mark.parametrize("family", ["RNN", "Shallow"])
def test_sequences(family, tmp_path):
    texts = sequence.generate(300)
    model = both(lambda at: sequence.fit(texts, family, device=at, rank=2, dimension=4, epochs=2))
    loaded = reloaded(model, sequence.load, None, tmp_path)
    assert model.evaluate(texts.test) == loaded.evaluate(texts.test)
