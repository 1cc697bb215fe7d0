from ntn_core import logic, widgets
from ntn_core.experiments import reasoning
from ntn_core.study import Study


def test_typing_formulas(corpus, monkeypatch):
    monkeypatch.setattr(logic, "generate", lambda _: corpus)
    left, _, output = widgets.formulas().children
    assert "<td>Entailment (&lt;)</td>" in output.value
    left.value = "p3"
    assert "<td>Negation (^)</td>" in output.value
    left.value = "p3 and"
    assert "column 7" in output.value


def test_picking_a_model_draws_its_curves():
    study = Study("paper")
    model, _, output = widgets.curves(study.results(reasoning.runs(study))).children
    before, model.value = output.value, "RNTN-Diag"
    assert "<img" in output.value != before
