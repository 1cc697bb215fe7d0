import warnings

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntn_core import kgc

node = st.integers(0, 11).map(str)
facts = st.lists(st.tuples(node, st.sampled_from("rqz"), node), min_size=1, unique=True)


def rows(graph, *splits):
    return [tuple(row) for split in splits for row in graph.triples(split).to_numpy()]


@given(facts, st.randoms(use_true_random=False))
def test_a_split_ignores_order_loses_nothing_and_keeps_every_name_in_training(facts, rng):
    with warnings.catch_warnings(action="ignore"):
        graph = kgc.Graph.from_triples(facts, 0.3, 0.3)
        assert (
            kgc.Graph.from_triples(rng.sample(facts, len(facts)), 0.3, 0.3).digest == graph.digest
        )
    assert sorted(rows(graph, "train", "valid", "test")) == sorted(facts)
    assert len(set(graph.train[:, ::2].flat)) == len(graph.entities)
    assert len(set(graph.train[:, 1])) == len(graph.relations)


def test_sizes_and_seeds(graph):
    one, other = (kgc.Graph.from_triples(graph.triples()[:500], 0.1, 7, seed) for seed in (0, 1))
    assert (len(one.train), len(one.valid), len(one.test)) == (443, 50, 7)
    assert rows(one, "test") != rows(other, "test")
    with pytest.raises(ValueError, match="share below 1"):
        kgc.Graph.from_triples(graph.triples(), 1.5)


def test_sizes_that_cannot_be_met_are_reported():
    star = [("hub", "r", f"leaf{i}") for i in range(50)]
    with pytest.warns(UserWarning, match="only 0 of 5 valid and 0 of 5 test"):
        assert len(kgc.Graph.from_triples(star).train) == 50


def test_given_splits_are_kept_and_checked():
    train, test = [("a", "r", "b"), ("b", "r", "c")], [("a", "r", "b"), ("c", "q", "z")]
    with pytest.warns(UserWarning) as caught:
        graph = kgc.Graph.from_triples(train, 0, pd.DataFrame(test))
    assert rows(graph, "test") == test
    said = " ".join(str(warning.message) for warning in caught)
    assert all(part in said for part in ("1 test triple(s) are also in train", "'z'", "'q'"))


def test_an_index_without_a_name_is_refused():
    with pytest.raises(ValueError, match="no name"):
        kgc.Graph(("a",), ("r",), [[0, 0, 1]], [], [])


def test_the_family_tree_has_both_kinds_of_relation(graph):
    every = set(rows(graph, "train", "valid", "test"))
    mutual = {r for h, r, t in every if (t, r, h) in every}
    assert mutual == {"spouse_of", "sibling_of", "cousin_of"} < set(graph.relations)
    assert len(every) == len(graph.facts)
