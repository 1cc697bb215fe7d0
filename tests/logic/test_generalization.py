import pytest
import torch

from ntn_core import NTNDiag, logic
from ntn_core.logic import tied
from ntn_core.logic.data import VARIABLES


def test_the_exact_model_is_an_rntn_diag_and_always_right(corpus):
    model = logic.exact_model(VARIABLES)
    assert (type(model), type(model.compose), type(model.compare)) == (
        logic.Model,
        NTNDiag,
        NTNDiag,
    )
    assert {model.accuracy(pairs) for pairs in corpus.splits.values() if len(pairs)} == {100}
    assert model.predict(" and ".join(["(p1 or not p2)"] * 150), "not (p2 and not p1)") == "="


@pytest.mark.parametrize("left", ["p1", "p1 and not p1", "p1 or not p1"])
def test_an_unsatisfiable_right_side_under_both_conventions(left):
    right = "p2 and not p2"
    assert logic.exact_model(VARIABLES).predict(left, right) == logic.relation(left, right) != "#"
    assert logic.exact_model(VARIABLES, authors_labels=True).predict(left, right) == "#"


@pytest.mark.parametrize("count", range(4))
def test_untying_keeps_the_logits(corpus, count):
    model = tied.tied_model(VARIABLES, tied.Settings(tied.TIES[:count], dimension=7, k=5))
    plain = tied.untie(model)
    assert (type(plain.compose), type(plain.compare)) == (NTNDiag, NTNDiag)
    torch.testing.assert_close(plain(corpus.tests[8]), model(corpus.tests[8]))


@pytest.mark.parametrize("fit", [logic.fit, logic.fit_tied])
def test_training_needs_pairs(corpus, fit):
    with pytest.raises(ValueError, match="no pairs to train on"):
        fit(logic.Corpus(corpus.train[:0], corpus.valid, corpus.tests))
