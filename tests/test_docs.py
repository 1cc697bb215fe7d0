import ast
import dataclasses
import inspect
import pkgutil
import re
import shutil
from importlib import import_module

import nbformat
import pandas as pd
import pytest

from ntn_core import kgc, lab, logic, sequence, trees
from ntn_core.files import EXAMPLES, NOTEBOOKS, ROOT
from ntn_core.kgc.answer_tasks import CLASSIFICATION, CODEX
from ntn_core.lab import published, recorded

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.stem
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), {})


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in [*PAGES, ROOT / "figures/README.md"]
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def headlines():
    """The rows that the README's table must have."""
    sources = [
        (
            "table3_link_prediction",
            "mrr",
            ".3f",
            "Filtered MRR on WN18",
            ["NTN (k=4)", "NTN-Diag", "NTN-Comp"],
        ),
        (
            "table7_logic_accuracy",
            "average",
            ".1f",
            "Logic, Tests 1–12 (%)",
            ["RNN", "RNTN", "RNTN-Diag"],
        ),
        (
            "logic_generalization",
            "average",
            ".1f",
            "Logic, Tests 1–12 (%)",
            ["RNTN-Diag, learned with tied weights"],
        ),
    ]
    for name, column, form, measure, models in sources:
        table = pd.read_csv(ROOT / f"figures/{name}.csv")
        for model in models:
            row = table[table.model == model].iloc[0]
            ours, paper = (format(row[key], form) for key in (column, f"paper_{column}"))
            yield f"| {model} | {measure} | {ours} | {paper} |"
    modern = pd.read_csv(ROOT / "figures/modern_link_prediction.csv", index_col=[0, 1])
    for name in ("WN18", "FB15k"):
        ours, paper = modern.loc[(name.lower(), "NTN-Comp"), ["mrr", "paper_mrr"]]
        yield f"| NTN-Comp, modern recipe | Filtered MRR on {name} | {ours:.3f} | {paper:.3f} |"


def beyond_the_paper():
    """The rows of its second table."""

    def table(name):
        return pd.read_csv(ROOT / f"figures/{name}.csv").set_index("model")

    moods, sizes = table("sentiment"), table("logic_unrestricted").query("trained_on == 4")
    socher = moods.paper_fine_roots["RNTN"]
    for model in ("RNTN", "RNTN-SMD (m=2)", "RNTN-Diag"):
        ours = moods.fine_roots[model]
        yield f"| {model} | Sentiment of sentences, five classes (%) | {ours:.1f} | {socher:.1f}, "
    bowman = published("bowman").query("trained_on == 4").test12.max()
    for model in ("RNTN", "RNTN-Diag", "RNTN-Diag (tied)"):
        ours = sizes.test12[model]
        yield f"| {model} | Unrestricted logic, size 12 (%) | {ours:.1f} | {bowman}, "
    ours, best = table("codex_s").mrr["NTN-Comp"], published("codex_s").mrr.max()
    yield f"| NTN-Comp, tuning itself | Filtered MRR on CoDEx-S | {ours:.3f} | {best:.3f}, "


def test_the_readmes_other_tasks_are_the_records():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [row for row in beyond_the_paper() if row not in readme] == []


def test_the_readmes_figures_are_the_records():
    table = "\n".join(headlines())
    assert f"|---|\n{table}\n\n" in (ROOT / "README.md").read_text("utf-8")


def test_the_figures_for_your_own_graph_are_the_records():
    def read(name):
        return pd.read_csv(ROOT / f"figures/{name}.csv", index_col=0)

    codex, umls = read("codex_s"), read("modern_tuning").loc["umls"]
    planted, costs = read("planted_facts"), read("whole_graph_cost")
    unaided, checked = (read("codex_s_probabilities").iloc[row] for row in (0, 1))
    shares = recorded(CLASSIFICATION, [CODEX]).query("n3 == 'auto'").missing_held_out
    quoted = [
        f"| {codex.mrr.iloc[0]:.3f} | {codex.mrr.iloc[1]:.3f} with",
        f"| {umls.mrr:.3f} | {umls.curve_mrr:.3f} with",
        f"| {unaided.believed:.1f}% | {checked.believed:.1f}% after",
        f"| {unaided.ece:.3f} | {checked.ece:.3f} after",
        f"| {unaided.accuracy:.1f}% | {checked.accuracy:.1f}% after",
        f"| {shares.mean():.0f}% | From {shares.min():.0f}% to {shares.max():.0f}%",
        f"| {planted.found.iloc[0]:.0f} | {planted.found.iloc[1]:.0f} by",
        *(f"| {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB |" for cost in costs.itertuples()),
    ]
    page = (ROOT / "docs/recipe.md").read_text("utf-8")
    assert [text for text in quoted if text not in page] == []
    assert (unaided.believed <= 25, unaided.ece <= 0.1) == (True, True)


def test_the_api_page_names_all_that_the_notebooks_import():
    page, wanted = (ROOT / "docs/api.md").read_text("utf-8"), set()
    for path in NOTEBOOKS.glob("*.ipynb"):
        code = "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "code")
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ntn_core"):
                wanted |= {(node.module, n.name, n.asname or n.name, code) for n in node.names}
    names = set()
    for module, name, spelt, code in wanted:
        if inspect.ismodule(thing := pkgutil.resolve_name(f"{module}.{name}")):
            names |= {(thing, used) for used in re.findall(rf"(?<![\w/.]){spelt}\.(\w+)", code)}
        else:
            names.add((import_module(module), name))
    assert len(names) > 100
    lacking = [
        (module.__name__, name)
        for module, name in names
        if hasattr(module, name)
        and not (name in getattr(module, "__all__", ()) and f":: {module.__name__}\n" in page)
        and not re.search(rf"\b{name}\b", page)
        and f":: {module.__name__}\n   :members:\n" not in page
        and name not in lab.__all__
    ]
    assert lacking == []


@pytest.mark.parametrize(
    "kind",
    [m.Settings for m in (kgc.modern, kgc.paper, logic, logic.tied, sequence, trees)],
    ids=lambda kind: kind.__module__,
)
def test_each_setting_is_explained(kind):
    explained = re.findall(r"^    (\w+): \S", inspect.getdoc(kind), re.MULTILINE)
    assert set(explained) == {field.name for field in dataclasses.fields(kind)}
