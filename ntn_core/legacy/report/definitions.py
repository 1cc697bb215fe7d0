"""The tables and figures that define things, and so need no run: Tables 1, 4, 5, 6, Figure 1."""

from typing import Any

import pandas as pd
import torch

from ntn_core import NN, NTN, NTNSMD, NTNComp, NTNDiag, PairLayer, logic
from ntn_core.lab.outputs import Figure, Table
from ntn_core.lab.summary import view
from ntn_core.legacy.report import style
from ntn_core.logic.formulas import Binary
from ntn_core.training import seeded


def _layers(n: int, k: int, m: int) -> dict[str, PairLayer]:
    with seeded(0):
        return {
            "NN": NN(n, k),
            "NTN": NTN(n, k),
            "NTN-SMD": NTNSMD(n, k, m),
            "NTN-Diag": NTNDiag(n, k),
            "NTN-Comp": NTNComp(n, k),
        }


def parameter_counts(n: int = 100, k: int = 4, m: int = 2) -> Table:
    data = pd.DataFrame(
        [
            ("(2n + 1)k", (2 * n + 1) * k),
            ("(n² + 2n + 1)k", (n * n + 2 * n + 1) * k),
            ("(2mn + 2n + 1)k", (2 * m * n + 2 * n + 1) * k),
            ("(3n + 1)k", (3 * n + 1) * k),
            ("(6n + 1)k", (6 * n + 1) * k),
        ],
        columns=["paper_formula", "paper_parameters"],
    )
    layers = _layers(n, k, m)
    data.insert(0, "model", list(layers))
    data.insert(1, "parameters", [sum(map(torch.numel, x.parameters())) for x in layers.values()])
    headings = {"Model": "model", "Formula": "paper_formula", "Parameters": "parameters:,"}
    caption = (
        f"Table 1. Parameters counted in each layer at n = {n}, k = {k} and m = {m}, "
        "with the value of the paper's formula in brackets."
    )
    return Table("table1_parameters", caption, data.assign(n=n, k=k, m=m), view(data, headings))


def slices(n: int = 8, m: int = 2) -> Figure:
    figure, axes = style.panels(1, 5, (10, 2.5))
    rows = []
    for ax, (name, layer) in zip(axes, _layers(n, 1, m).items(), strict=True):
        W = layer.slices()[0].detach()
        limit = float(W.abs().max()) or 1
        ax.imshow(W, cmap="RdBu_r", vmin=-limit, vmax=limit)
        ax.set(title=name, xlabel="index in $x_2$", xticks=[], yticks=[])
        rank = int(torch.linalg.matrix_rank(W))
        rows.append((name, len(W), int(W.count_nonzero()), rank))
    axes[0].set_ylabel("index in $x_1$")
    caption = (
        f"One slice of each freshly drawn layer at n = {n} and m = {m}. Red is positive, blue "
        "negative and pale grey zero. NTN-Comp's slice acts on the real and imaginary parts."
    )
    data = pd.DataFrame(rows, columns=["model", "size", "nonzero", "rank"])
    return Figure("slices", caption, data, figure)


def _plain(name: str, caption: str, rows: list[Any], columns: list[str]) -> Table:
    data = pd.DataFrame(rows, columns=columns)
    return Table(name, caption, data, data.rename(columns=lambda c: c.replace("_", " ").title()))


def normal_forms() -> Table:
    rows = [
        ("Conjunctive normal form", "an and of ors of literals", "(p1 or not p2) and p3"),
        ("Disjunctive normal form", "an or of ands of literals", "(p1 and not p2) or p3"),
    ]
    rows_ = [(*row, logic.show(logic.parse(row[2]), brackets=True)) for row in rows]
    caption = "Table 4. The two forms of the formulas. A literal is a variable or its negation."
    columns = ["form", "definition", "example", "bracket_format"]
    return _plain("table4_normal_forms", caption, rows_, columns)


def relations() -> Table:
    examples = [
        ("Equivalence", "A = B", "not (p1 and p2)", "not p1 or not p2"),
        ("Entailment", "A ⊂ B", "p1 and p2", "p1"),
        ("Reverse entailment", "A ⊃ B", "p1 or p2", "p1"),
        ("Negation", "A ∩ B = ∅ and A ∪ B = D", "p1", "not p1"),
        ("Alternation", "A ∩ B = ∅ and A ∪ B ≠ D", "p1 and p2", "not p1"),
        ("Cover", "A ∩ B ≠ ∅ and A ∪ B = D", "p1 or p2", "not p1"),
        ("Independence", "none of the above", "p1", "p2"),
    ]
    caption = (
        "Table 5. The seven relations between the sets A and B of assignments that satisfy two "
        "formulas; D is all assignments. Each label is computed from its example by truth table."
    )
    rows = [(*row, logic.relation(*row[2:])) for row in examples]
    return _plain(
        "table5_relations", caption, rows, ["name", "definition", "left", "right", "label"]
    )


def examples() -> Table:
    printed = [
        ("not p3", "p3", "^"),
        ("p3", "p3 or p2", "<"),
        ("p1 or (p2 or p4)", "p2 and not p4", ">"),
    ]
    rows = [(left, right, logic.relation(left, right), label) for left, right, label in printed]
    caption = "Table 6. The paper's three examples, labelled by our truth tables and by the paper."
    return _plain("table6_examples", caption, rows, ["left", "right", "label", "paper_label"])


def architecture(left: str = "p1 or (p2 or p4)", right: str = "p2 and not p4") -> Figure:
    figure, (ax,) = style.panels(1, 1, (7, 3.8))
    nodes: list[tuple[str, str, float, float]] = []
    shades = {"embedding": "0.92", "composition": "#cfe5f3", "output": "#fbe3c4"}

    def box(text: str, role: str, below: list[tuple[float, float]]) -> tuple[float, float]:
        if below:
            x, y = sum(x for x, _ in below) / len(below), max(y for _, y in below) + 1
        else:
            x, y = sum(node[1] == role for node in nodes), 0
        for start in below:
            arrow = {"arrowstyle": "->", "color": "0.4", "shrinkA": 14, "shrinkB": 16}
            ax.annotate("", (x, y), start, arrowprops=arrow)
        frame = {"boxstyle": "round,pad=0.4", "facecolor": shades[role], "edgecolor": "0.4"}
        ax.text(x, y, text, ha="center", va="center", bbox=frame, parse_math=False)
        nodes.append((text, role, x, y))
        return x, y

    def draw(formula: logic.Formula) -> tuple[float, float]:
        if isinstance(formula, Binary):
            below = [draw(formula.left), draw(formula.right)]
            return box(f"'{formula.connective}' layer", "composition", below)
        return box(logic.show(formula), "embedding", [])

    top = box("comparison layer", "output", [draw(logic.parse(f)) for f in (left, right)])
    _, height = box(f"softmax over 7 relations: {logic.relation(left, right)}", "output", [top])
    ax.set(xlim=(-0.6, max(node[2] for node in nodes) + 0.6), ylim=(-0.4, height + 0.4))
    ax.axis("off")
    caption = (
        f"Figure 1. The network for '{left}' against '{right}'. Each variable and each negated "
        "variable has an embedding, and each connective a layer that is reused at every node."
    )
    data = pd.DataFrame(nodes, columns=["node", "role", "x", "y"])
    return Figure("figure1_architecture", caption, data, figure)
