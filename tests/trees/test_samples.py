"""Treebanks as people saved them, with the right reading of each in expected.json."""

import json
from pathlib import Path

import pytest

from ntn_core import trees

SAMPLES = Path(__file__).parents[1] / "fixtures/tree_files"
CASES = json.loads((SAMPLES / "expected.json").read_text("utf-8"))
REFUSED = ("one_label_missing.txt", "padded_streams.txt.xz")  # They also allow a reading.


@pytest.mark.parametrize("name", CASES)
def test_a_sample_gives_its_trees_or_its_refusal(name):
    if "trees" in CASES[name] and name not in REFUSED:
        bank = trees.read_trees(SAMPLES / name)
        assert [[tree.label, " ".join(tree.words)] for tree in bank] == CASES[name]["trees"]
    else:
        with pytest.raises(trees.TreeError) as caught:
            trees.read_trees(SAMPLES / name)
        assert CASES[name]["error"] in caught.value.cause
