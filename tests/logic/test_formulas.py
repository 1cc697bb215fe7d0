import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntn_core import logic
from ntn_core.logic.formulas import Binary, Not

NAMES = ["p1", "0", "rain_2", "notable"]
formulas = st.recursive(
    st.sampled_from(NAMES),
    lambda f: st.builds(Not, f) | st.builds(Binary, st.sampled_from(["and", "or"]), f, f),
    max_leaves=8,
)


@given(formulas, st.booleans())
def test_both_syntaxes_round_trip(formula, brackets):
    assert logic.parse(logic.show(formula, brackets=brackets)) == formula


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("not p3 and (p1 or p2)", Binary("and", Not("p3"), Binary("or", "p1", "p2"))),
        ("a or b and c", Binary("or", "a", Binary("and", "b", "c"))),
        ("a AND b && ~c", Binary("and", Binary("and", "a", "b"), Not("c"))),
        ("( 5 ( or ( not 2 ) ) )", Binary("or", "5", Not("2"))),
        ("( not ( wet ( and cold ) ) )", Not(Binary("and", "wet", "cold"))),
    ],
)
def test_parsing(text, expected):
    assert logic.parse(text) == expected


@pytest.mark.parametrize(
    ("text", "position"),
    [("", 0), ("p1 and", 6), ("(p1 or p2", 9), ("p1 p2", 3), ("p1 -> p2", 3), ("p1 or )", 6),
     ("( 1 ( xor 2 ) )", 4), ("or p1", 0), ("(" * 999, 201), ("p and " * 999, 1206),
     ("(" * 9 + "p" + ("&p" * 150 + ")") * 9, 2719)],
)  # fmt: skip
def test_errors_point_at_the_position(text, position):
    with pytest.raises(logic.FormulaError, match=f"column {position + 1}") as caught:
        logic.parse(text)
    assert str(caught.value).splitlines()[-1] == " " * (position + 2) + "^"


def satisfying(formula):
    text = logic.show(formula).replace("0", "zero")  # Now it is Python.
    names = [name.replace("0", "zero") for name in NAMES]
    worlds = product([False, True], repeat=4)
    return {w for w in worlds if eval(text, dict(zip(names, w, strict=True)))}


@given(formulas, formulas)
def test_relation_is_table_5(left, right):
    a, b = satisfying(left), satisfying(right)
    rows = {
        "=": a == b,
        "<": a < b,
        ">": a > b,
        "^": not a & b and len(a | b) == 16,
        "|": not a & b and len(a | b) < 16,
        "v": bool(a & b) and len(a | b) == 16,
        "#": True,
    }
    assert logic.relation(left, right) == next(label for label in rows if rows[label])


def test_the_first_match_wins_for_a_contradiction():
    assert logic.relation("p", "q and not q") == ">"


def clauses(formula, connective):
    if isinstance(formula, Binary) and formula.connective == connective:
        return clauses(formula.left, connective) + clauses(formula.right, connective)
    return [formula]


def test_generator_follows_the_protocol():
    splits = logic.generate_examples(3000, seed=1)
    assert splits == logic.generate_examples(3000, seed=1) != logic.generate_examples(3000, seed=2)
    every = [example for examples in splits.values() for example in examples]
    assert len(set(every)) == len(every)
    assert len(splits["train"]) / len(splits["valid"]) == pytest.approx(70 / 15, rel=0.05)
    assert {example.label for example in every} == set(logic.RELATIONS)
    for name, examples in splits.items():
        for label, *pair in examples:
            size = min(12, max(len(re.findall("and|or|not", logic.show(x))) for x in pair))
            assert size == int(name[4:]) if name.startswith("test") else size <= 4
            assert label == logic.relation(*pair)
            assert len(logic.formulas.variables(*pair)) <= 4
            for f in pair:
                assert logic.relation(f, "z") == "#"  # Neither contradiction nor tautology.
                assert any(
                    not any(isinstance(x, Binary) for c in clauses(f, a) for x in clauses(c, b))
                    for a, b in [("and", "or"), ("or", "and")]
                )


def test_a_bad_line_is_named(tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_bytes(b"\xef\xbb\xbf<\ta and b\ta\r\n\r\n")
    assert logic.read_examples(path) == [("<", Binary("and", "a", "b"), "a")]
    path.write_text("<\ta\ta\n\n#\ta or\tb\n")
    with pytest.raises(ValueError, match=r"pairs.tsv, line 3: .*column 5"):
        logic.read_examples(path)
