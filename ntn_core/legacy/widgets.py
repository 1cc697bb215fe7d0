"""Controls for exploring in JupyterLab. Each follows a static cell that shows the same thing."""

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from ntn_core import kgc, logic
from ntn_core.lab.widgets import live
from ntn_core.legacy.report import definitions, reasoning


def layers() -> ipywidgets.VBox:
    """Parameter counts and slices as n, k and m move."""

    def slider(value: int, most: int) -> ipywidgets.IntSlider:
        return ipywidgets.IntSlider(value, 1, most, continuous_update=False)

    return live(
        lambda n, k, m: [
            definitions.parameter_counts(n, k, m).view,
            definitions.slices(n, m).figure,
        ],
        n=slider(8, 100),
        k=slider(4, 25),
        m=slider(2, 25),
    )


def formulas() -> ipywidgets.VBox:
    """Two formulas' true relation, beside the answer of a small RNTN-Diag trained on the spot."""
    model = logic.fit(logic.generate(150_000), dimension=16, k=40, epochs=40, progress=False)
    table = definitions.relations().data
    names = dict(zip(table.label, table.name + " (" + table.label + ")", strict=True))

    def answer(left: str, right: str) -> list[pd.DataFrame | Figure]:
        row = {"truth table": logic.relation(left, right), "RNTN-Diag": model.predict(left, right)}
        return [pd.DataFrame([row]).map(names.get)]

    return live(
        answer, left=ipywidgets.Text("not p3 and (p1 or p2)"), right=ipywidgets.Text("not p3")
    )


def curves(results: pd.DataFrame) -> ipywidgets.VBox:
    """The learning curves of any model and weight decay among the logic results."""
    return live(
        lambda model, decay: [reasoning.curves(results, model, decay).figure],
        model=ipywidgets.Dropdown(options=list(results.model.unique())),
        decay=ipywidgets.Dropdown(options=list(results.weight_decay.unique())),
    )


def ask(model: kgc.Model) -> ipywidgets.VBox:
    """A trained graph's best new answers to a question."""
    start = model.graph.name(model.graph.train[:1]).iloc[0]
    return live(
        lambda name, relation, role: [
            model.predict(relation=relation, top=5, **{role: name}).round(2)
        ],
        name=ipywidgets.Combobox(
            start["head"], options=model.graph.entities[:1000], continuous_update=False
        ),
        role=ipywidgets.Dropdown(options=["head", "tail"]),
        relation=ipywidgets.Dropdown(options=model.graph.relations, value=start["relation"]),
    )
