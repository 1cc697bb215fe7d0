"""Formulas with `not` anywhere, which the models learn."""

import numpy as np
import pytest
import torch

from ntn_core import NTN, logic
from ntn_core.logic import tasks, tied
from ntn_core.logic.formulas import Binary, Not
from ntn_core.logic.training import prepare

NAMES = logic.data.VARIABLES


def test_not_is_a_layer_of_the_plain_recursion():
    model = logic.Model(NTN, NAMES, n=4, k=5, learned_not=True)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)

    def embed(f):
        if isinstance(f, str):
            return model.leaves[NAMES.index(f)]
        if isinstance(f, Not):
            return model.compose(x := embed(f.operand), x, 2).tanh()
        return model.compose(embed(f.left), embed(f.right), int(f.connective == "or")).tanh()

    examples = [e for split in logic.generate_examples(200, 0, True).values() for e in split]
    assert any(isinstance(e.left, Not) and isinstance(e.left.operand, Binary) for e in examples)
    pairs = logic.Pairs.encode(examples, NAMES, learned_not=True)
    assert pairs.sound.all()
    expected = [model.classify(model.compare(embed(a), embed(b)).tanh()) for _, a, b in examples]
    torch.testing.assert_close(model(pairs), torch.stack(expected))


def test_a_model_refuses_pairs_of_the_other_kind(corpus, unrestricted):
    with pytest.raises(ValueError, match="learned_not=False"):
        logic.fit(corpus, epochs=0).accuracy(unrestricted.valid)
    with pytest.raises(ValueError, match="learned_not=True"):
        logic.fit(unrestricted, epochs=0).accuracy(corpus.valid)


def test_a_not_node_cannot_reach_a_kernel_without_its_weights(corpus):
    pairs = corpus.train[np.arange(len(corpus.train))]
    pairs.layer[pairs.layer == 0] = logic.pairs.NOT
    with pytest.raises(ValueError, match="layer"):
        prepare(pairs, logic.Settings())


def test_a_batch_of_repeats_cannot_overrun_the_kernel(corpus):
    _, trainer = prepare(corpus.tests[7][:3], logic.Settings())
    with pytest.raises(ValueError, match="repeats"):
        trainer.epoch(np.zeros(25, np.int64))


def test_untying_keeps_the_logits_and_the_file_keeps_the_model(unrestricted, tmp_path):
    model = tied.tied_model(NAMES, tied.Settings(dimension=5, k=3), learned_not=True)
    tied.untie(model).save(tmp_path / "model")
    loaded = logic.load(tmp_path / "model")
    torch.testing.assert_close(loaded(unrestricted.valid), model(unrestricted.valid))
    torch.testing.assert_close(tied.connectives(loaded), model.compose.abc)
    assert loaded.predict("not (p1 or p2)", "p1") in logic.RELATIONS


@pytest.mark.parametrize(("scores", "kept", "starts"), [([70, 100, 0], 1, 2), ([70, 90, 80], 1, 3)])
def test_validation_pairs_choose_among_the_starts(unrestricted, monkeypatch, scores, kept, starts):
    seen = []

    def accuracy(model, pairs):
        assert pairs is unrestricted.valid
        seen.append(model)
        return scores[len(seen) - 1]

    monkeypatch.setattr(logic.Model, "accuracy", accuracy)
    model = logic.fit_tied(unrestricted, dimension=4, epochs=2, restarts=2)
    assert model is seen[kept]
    assert model.history[-1]["starts"] == len(seen) == starts
    assert not torch.equal(seen[0].leaves, seen[1].leaves)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bowmann"], "Did you mean 'bowman'"),
        (["bowman", 7], "up to 6"),
        (["paper", -1], "trained_on"),
    ],
)
def test_a_corpus_that_does_not_exist_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        logic.load_corpus(*arguments)


@pytest.mark.slow
@pytest.mark.real_data
def test_the_defaults_carry_bowmans_pairs_to_twelve_operators():
    whole, short = (tasks.BOWMAN[most].checked() for most in (6, 4))
    assert (len(whole.train), len(whole.valid)) == (121_977, 13_552)
    assert logic.fit_tied(short).accuracy(short.tests[12]) >= 99
