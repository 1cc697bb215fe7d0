import numpy as np
import pytest
import torch

from ntn_core import NTN, logic
from ntn_core.logic.formulas import Not
from ntn_core.logic.training import prepare

LAYERS = [("nn", None), ("ntn", None), ("smd", 1), ("smd", 3), ("diag", None), ("comp", None)]
LAYERS += [("ntn_as_coded", None), ("smd_as_coded", 1), ("smd_as_coded", 3)]


def test_batched_forward_is_the_plain_recursion():
    names = logic.data.VARIABLES
    model = logic.Model(NTN, names, n=4, k=5)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)

    def embed(f):
        if isinstance(f, str | Not):
            negated = isinstance(f, Not)
            return model.leaves[2 * names.index(f.operand if negated else f) + negated]
        return model.compose(embed(f.left), embed(f.right), int(f.connective == "or")).tanh()

    examples = [e for split in logic.generate_examples(200).values() for e in split]
    expected = [model.classify(model.compare(embed(a), embed(b)).tanh()) for _, a, b in examples]
    pairs, rows = logic.Pairs.encode(examples, names), np.arange(len(examples))[::-2]
    torch.testing.assert_close(model(pairs[rows]), torch.stack(expected)[rows.copy()])


def test_negation_moves_to_the_leaves():
    def encode(text):
        pairs = logic.Pairs.encode([logic.Example("#", logic.parse(text), "a")], "ab")
        return pairs.layer.tolist(), pairs.children.tolist()

    assert encode("not (a and not b)") == encode("not a or b") != encode("not a and b")


@pytest.mark.parametrize(("model", "m"), LAYERS)
@pytest.mark.parametrize(("n", "k", "batch"), [(25, 75, 25), (3, 2, 1), (16, 8, 7)])
@pytest.mark.parametrize("pairs", ["corpus", "unrestricted"])
def test_both_backends_take_the_same_steps(pairs, model, m, n, k, batch, monkeypatch, request):
    corpus = request.getfixturevalue(pairs)
    # Large weights, so that every term and every tanh matters. Deeper trees amplify rounding.
    std = {"corpus": 1.2, "unrestricted": 0.5}[pairs] / n**0.5
    monkeypatch.setattr(torch.nn.init, "uniform_", lambda w, *_, **__: w.data.normal_(std=std))
    settings = logic.Settings(model, n, k, m, weight_decay=0.01, batch_size=batch)
    pairs = corpus.train if batch == 1 else corpus.tests[7]
    order = np.resize(np.random.default_rng(0).permutation(len(pairs)), 5 * batch + 3)
    start, changes, losses = prepare(pairs, settings, "torch")[0], [], []
    for backend in ("numba", "torch"):
        network, trainer = prepare(pairs, settings, backend)
        losses.append([trainer.epoch(order), trainer.epoch(order[::-1].copy())])
        trainer.sync()
        changes.append({n: p - start.get_parameter(n) for n, p in network.named_parameters()})
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    for name, change in changes[1].items():
        assert (changes[0][name] - change).norm() < 2e-3 * change.norm(), name


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_the_seed_decides_the_result(corpus, backend):
    state = torch.get_rng_state()
    a, b, c = (logic.fit(corpus, epochs=1, seed=s, backend=backend).leaves for s in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_non_finite_loss_raises(corpus, backend, monkeypatch):
    monkeypatch.setattr(torch.nn.init, "zeros_", lambda w: w.data.fill_(torch.nan))
    with pytest.raises(FloatingPointError, match="non-finite in epoch 1"):
        logic.fit(corpus, epochs=2, backend=backend)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "diagg"}, "Did you mean 'diag'"),
        ({"epoch": 1}, "Did you mean 'epochs'"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"m": 2}, "SMD"),
        ({"device": "abacus"}, "cannot use device"),
    ],
)
def test_bad_settings_are_named(corpus, options, message):
    with pytest.raises(ValueError, match=message):
        logic.fit(corpus, **options)
