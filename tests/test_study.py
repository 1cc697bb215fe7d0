import pytest

from ntn_core import NTNDiag
from ntn_core.experiments import link_prediction, reasoning
from ntn_core.parameters import parse
from ntn_core.study import Study


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("weight_decays", "1e-4,3e-4", (1e-4, 3e-4)),
        ("weight_decays", ["1e-4", 0], (1e-4, 0.0)),
        ("seeds", "[1, 2]", (1, 2)),
        ("seeds", 0, (0,)),
        ("seeds", range(2), (0, 1)),
        ("train", "false", False),
        ("models", "RNTN-SMD (m=1),RNN", ("RNTN-SMD (m=1)", "RNN")),
        ("models", NTNDiag, (NTNDiag,)),
        ("epochs", "3", 3),
    ],
)
def test_parameters_as_papermill_passes_them(name, given, expected):
    assert parse(name, given) == expected


@pytest.mark.parametrize(
    ("name", "given"),
    [("epochs", 2.5), ("epochs", True), ("epochs", "ten"), ("seeds", "1,x"), ("seeds", []),
     ("train", "maybe"), ("weight_decays", "nan"), ("profile", None), ("models", 3), ("out", 3),
     ("models", "no_such_module:Layer"), ("epoch", 1)],
)  # fmt: skip
def test_ill_typed_parameters_are_named(name, given):
    with pytest.raises(ValueError, match=name):
        Study(**{name: given})


def test_the_paper_profile_is_the_whole_protocol():
    study = Study("paper")
    assert len({run.key for run in reasoning.runs(study)}) == 9 * 6 * 5
    assert len({run.key for run in link_prediction.runs(study)}) == 12 * 2 + 3 * 2


def test_choosing_rows():
    class Mine(NTNDiag):
        pass

    def labels(models):
        return list(dict.fromkeys(run.label for run in reasoning.runs(Study(models=models))))

    assert labels("diag, rnn") == ["RNTN-Diag", "RNN"]
    assert len(labels("RNTN-SMD")) == 5
    assert labels(Mine) == [*reasoning.MODELS, "Mine"]
    with pytest.raises(ValueError, match="Did you mean 'RNTN-Diag'"):
        labels("RNTN-Dig")


def test_the_paper_profile_does_not_train_unasked(tmp_path):
    study = Study("paper", out=tmp_path, epochs=1)
    assert set(study.results(reasoning.runs(study)).status) == {"not yet run"}
    assert (study.label, list(tmp_path.iterdir())) == ("custom", [])
