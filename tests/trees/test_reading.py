import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntn_core import trees
from ntn_core.trees import reading

CLEAN = "(3 (2 a) (4 (4 8\u00a01/2) (2 film)))\n(S (NP (N it)) (V is) (ADJ fine))\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace(" (", "\n\t(").encode(),
        CLEAN.replace("\n", "").replace(" (", "(").encode(),
        "".join(f"( {line} )\n" for line in CLEAN.splitlines()).encode(),
        gzip.compress(CLEAN.encode()),
    ],
)
def test_a_treebank_as_it_is_really_saved(saved, tmp_path):
    (tmp_path / "bank [1].txt").write_bytes(saved)
    read = trees.read_trees(tmp_path / "bank [1].txt")
    assert "".join(f"{tree}\n" for tree in read) == CLEAN
    assert (read[0].label, read[0].words) == ("3", ["a", "8\u00a01/2", "film"])


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("(pos ((the film) shines))", None),
        ("(pos (the film) (shines))", None),
        ("(pos (_ (_ the) (? film)) (_ shines))", None),
        ("(pos (the film) shines)", "root"),
    ],
)
def test_labels_on_the_root_alone(text, labels):
    assert str(trees.parse(text, labels)[0]) == "(pos (_ (_ the) (_ film)) (_ shines))"


def test_a_tree_without_any_label():
    assert str(trees.parse("(not (very good))", "none")[0]) == "(_ (_ not) (_ (_ very) (_ good)))"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"(1 a)\n(1 (2 a)\n (2 b)\n(1 c)\n", r"line 2: a '\(' .* never closed"),
        (b"(1 a)\r\n(1 (2 a))\r\n(2 b))\r\n", r"line 3: '\)' closes nothing"),
        (b"(1 a)\ntitle\n", "line 2: 'title' is in no bracket"),
        (b"(1 a)\n(1 ())", "line 2: a bracket is empty"),
        (b"(1 (2 a) (2 b))\n" * 20 + b"(1 (a) (2 b))", 'line 21: .* labels="root"'),
        (b" \n", "no tree"),
        ("(1 caf\u00e9)".encode("latin-1"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "bank: "),
        (b"(1 " * 10_000 + b"a" + b")" * 10_000, "line 1: .* limit of 1,000 levels"),
        (b"(1 " + b"a " * 10_000 + b")", "line 1: .* limit of 1,000 levels"),
    ],
)
def test_a_bad_file_is_named_with_its_line(content, message, tmp_path):
    (tmp_path / "bank").write_bytes(content)
    with pytest.raises(trees.TreeError, match=message):
        trees.read_trees(tmp_path / "bank")


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_CHARACTERS", 20)
    (tmp_path / "bank.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with pytest.raises(trees.TreeError, match="limit of 20 characters"):
        trees.read_trees(tmp_path / "bank.gz")


@given(st.text("() a_\n", max_size=16))
def test_any_text_is_refused_or_is_written_as_it_reads(text):
    try:
        read = trees.parse(text)
    except trees.TreeError:
        return
    assert trees.parse(" ".join(map(str, read)), "all") == read


@pytest.mark.real_data
def test_the_sentiment_treebank_is_whole():
    splits = [trees.load_sst(name) for name in ("train", "valid", "test")]
    assert list(map(len, splits)) == [8544, 1101, 2210]
    assert sum("\u00a0" in "".join(tree.words) for tree in splits[0]) == 3
    assert {len(node.children) for tree in splits[0] for node in tree.nodes} == {0, 2}
