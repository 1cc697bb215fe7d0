"""Tables and figures that go beyond the paper."""

import numpy as np
import pandas as pd

from ntn_core.lab.outputs import Figure, Table
from ntn_core.lab.results import published
from ntn_core.lab.summary import best_on_validation, over_seeds, view, with_columns
from ntn_core.legacy.report import reasoning, style


def leakage(results: pd.DataFrame) -> Table:
    shares = ["reversed", "by_inverse"]
    data = with_columns(results, shares)[["dataset", *shares, "status"]]
    headings = {
        "Data": "dataset",
        "Any relation": "reversed:.1f",
        "Another relation": "by_inverse:.1f",
    }
    caption = (
        "Percent of test triples (h, r, t) whose reverse (t, r', h) is a training triple, for any "
        "r' and for an r' other than r. The difference is symmetric relations."
    )
    return Table("reversed_triples", caption, data, view(data, headings))


def search(results: pd.DataFrame) -> Table:
    data = with_columns(results, ["valid"])[["model", "learning_rate", "valid", "status"]]
    headings = {"Model": "model", "Learning rate": "learning_rate:g", "Validation": "valid:.2f"}
    caption = (
        "The search: validation accuracy in percent, from one seed. Each model keeps its best."
    )
    return Table("logic_generalization_search", caption, data, view(data, headings))


def _steps(results: pd.DataFrame) -> pd.DataFrame:
    return over_seeds(reasoning.with_averages(results), ["model"], reasoning.METRICS)


def _choice(results: pd.DataFrame) -> pd.DataFrame:
    return best_on_validation(_steps(results).assign(all=0), ["all"], "valid")


def ablation(results: pd.DataFrame) -> Table:
    spread = ["valid", "test12", "average"]
    data = _steps(results)[["model", *spread, *(f"{x}_std" for x in spread), "seeds", "status"]]
    headings = {"Model": "model", "Validation": "valid:.2f", "Test 12": "test12:.1f"}
    headings |= {"Tests 1–12": "average:.1f", "Seeds": "seeds", "Status": "status"}
    caption = (
        "What each change buys. Each row adds one to the row above. Accuracy in percent, ± one "
        "standard deviation over seeds."
    )
    return Table("logic_generalization_ablation", caption, data, view(data, headings, spread))


def generalization(results: pd.DataFrame, exact: pd.DataFrame) -> Table:
    learned = _choice(results)
    rows = pd.concat([learned.assign(model="RNTN-Diag, learned with tied weights"), _steps(exact)])
    paper = published("table7").set_index("model").loc["RNTN-Diag"].add_prefix("paper_")
    columns = ["model", *reasoning.TESTS, "average", "average_std", "seeds", "status"]
    data = rows[columns].assign(**paper.to_dict())
    caption = (
        "Accuracy in percent on Tests 1 to 12, after training on at most four operators. The "
        f"learned model is the step of the ablation that validates best ({learned.model[0]}). "
        "Brackets hold the paper's RNTN-Diag."
    )
    shown = view(data, reasoning.HEADINGS | {"Seeds": "seeds"}, ["average"])
    return Table("logic_generalization", caption, data, shown)


def leaves(results: pd.DataFrame) -> Figure:
    run = results[results.model == _choice(results).model[0]].iloc[0]
    values = np.array(run.details.get("leaves", np.zeros((12, 1))))
    values = values[:, np.lexsort(values[::2][::-1] > 0)]
    figure, (ax,) = style.panels(1, 1, (9, 3.4))
    limit = np.abs(values).max() or 1
    image = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    names = [f"{'not ' * (i % 2)}variable {i // 2 + 1}" for i in range(len(values))]
    ax.set_yticks(range(len(values)), names)
    ax.set_xlabel("coordinate, sorted by the signs of the variables")
    ax.grid(False)
    figure.colorbar(image, label="value")
    if run.status != "ok":
        style.mark_missing(ax)
    patterns = np.unique(values[::2] > 0, axis=1).shape[1]
    caption = (
        "The learned leaves of the first seed. Read by its signs, a column is a row of a truth "
        f"table; these {values.shape[1]} columns hold {patterns} different ones."
    )
    return Figure("logic_leaves", caption, pd.DataFrame(values).assign(leaf=names), figure)
