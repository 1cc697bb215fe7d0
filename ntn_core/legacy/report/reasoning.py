"""Tables 7 and 8 and Figure 2."""

import math

import pandas as pd
from matplotlib.lines import Line2D

from ntn_core.lab.outputs import Figure, Table
from ntn_core.lab.results import authors_logic as authors_grid
from ntn_core.lab.results import published
from ntn_core.lab.summary import beside_paper, best_on_validation, over_seeds, view, with_columns
from ntn_core.legacy.report import style
from ntn_core.logic.tasks import TESTS, with_averages

METRICS = ["valid", *TESTS, "average"]
HEADINGS = {"Model": "model", **{t[4:]: f"{t}:.1f" for t in TESTS}, "Avg.": "average:.1f"}
_CHOICE = {"λ": "weight_decay:g", "Status": "status"}


def grid(results: pd.DataFrame) -> pd.DataFrame:
    """One row per model and weight decay."""
    metrics = [*METRICS, *(f"sound_{name}" for name in METRICS)]
    return over_seeds(with_averages(results), ["model", "weight_decay"], metrics)


def chosen(results: pd.DataFrame) -> pd.DataFrame:
    """Each model at the weight decay with its best mean validation accuracy."""
    rows = best_on_validation(grid(results), ["model"], "valid")
    return rows.assign(weight_decay=rows.weight_decay.where(rows.seeds > 0))


def authors_choice() -> pd.DataFrame:
    return best_on_validation(authors_grid(), ["model"], "valid")


def pairs(statistics: pd.DataFrame) -> Table:
    row = statistics.iloc[0]
    groups = {"train": ["train"], "valid": ["valid"], "test": ["test0", *TESTS]}
    data = pd.DataFrame({"split": list(groups)})
    for kind in ("pairs", "unsound"):
        data[kind] = [sum(row.get(f"{kind}_{s}", math.nan) for s in g) for g in groups.values()]
    data["unsound_percent"] = 100 * data.unsound / data.pairs
    headings = {"Split": "split", "Pairs": "pairs:,.0f", "Contradict Table 5": "unsound:,.0f"}
    caption = "The pairs, and how many carry a label that the truth table contradicts."
    return Table("logic_pairs", caption, data, view(data, headings | {"%": "unsound_percent:.1f"}))


def _with_majority(results: pd.DataFrame, statistics: pd.DataFrame) -> pd.DataFrame:
    majority = grid(statistics.assign(weight_decay=math.nan))
    return pd.concat([majority, chosen(results)], ignore_index=True)


def table7(results: pd.DataFrame, statistics: pd.DataFrame) -> Table:
    columns = ["model", *TESTS, "average", "average_std", "weight_decay", "seeds", "status"]
    data = beside_paper(
        _with_majority(results, statistics)[columns], published("table7"), ["model"]
    )
    caption = (
        "Table 7. Accuracy in percent on Tests 1 to 12, whose pairs have that many operators, "
        "averaged over seeds at each model's best λ on the validation pairs. The paper's values "
        "are in brackets; it cuts its figures off where we round."
    )
    shown = view(data, HEADINGS | _CHOICE, spread=["average"])
    return Table("table7_logic_accuracy", caption, data, shown)


def table7_sound(results: pd.DataFrame, statistics: pd.DataFrame) -> Table:
    rows = _with_majority(results, statistics)
    sound = {f"sound_{name}": name for name in [*TESTS, "average", "average_std"]}
    data = rows[["model", *sound, "weight_decay", "seeds", "status"]].rename(columns=sound)
    caption = "Table 7 again, tested only on the pairs whose labels agree with Table 5."
    return Table("table7_sound_labels", caption, data, view(data, HEADINGS | _CHOICE, ["average"]))


def table8(results: pd.DataFrame) -> Table:
    names = {"valid": "accuracy", "valid_std": "std"}
    ours = chosen(results)[["model", *names, "weight_decay", "seeds", "status"]]
    paper = published("table8").merge(authors_choice()[["model", "weight_decay"]])
    data = beside_paper(ours.rename(columns=names), paper, ["model"])
    headings = {"Model": "model", "Accuracy": "accuracy:.1f", "Std. dev.": "std:.1f"}
    caption = (
        "Table 8. Validation accuracy in percent at each model's best λ, and its standard "
        "deviation over seeds. The authors' values are in brackets."
    )
    return Table("table8_logic_validation", caption, data, view(data, headings | _CHOICE))


def agreement(results: pd.DataFrame) -> Table:
    """Both choices of λ, since a near tie on validation can move Test 12 by five points."""
    measures = ["valid", "test12", "average"]
    theirs = authors_choice()[["model", "weight_decay", *measures]]
    columns = ["model", "weight_decay", *measures, "average_std", "seeds", "status"]
    at_theirs = grid(results).merge(theirs[["model", "weight_decay"]])
    both = pd.concat([at_theirs.assign(choice="authors'"), chosen(results).assign(choice="ours")])
    order = {model: i for i, model in enumerate(results.model.unique())}
    both = both.sort_values("model", key=lambda names: names.map(order), kind="stable")
    data = beside_paper(both[[*columns, "choice"]], theirs.drop(columns="weight_decay"), ["model"])
    data["expected"] = data.paper_average - data.model.str.contains("SMD").map({True: 6, False: 2})
    met = (data.average >= data.expected).map({True: "yes", False: "no"})
    data["reached"] = met.where(data.average.notna() & data.expected.notna(), "–")
    headings = {"Model": "model", "Choice of λ": "choice", "λ": "weight_decay:g"}
    headings |= {"Validation": "valid:.1f", "Test 12": "test12:.1f", "Avg.": "average:.1f"}
    headings |= {"Reached": "reached", "Status": "status"}
    caption = (
        "Agreement with Tables 7 and 8, at the authors' λ and at ours. Brackets hold the authors' "
        "results at their λ. We expect each average to come within 2 points, or 6 for SMD."
    )
    return Table("table7_agreement", caption, data, view(data, headings, spread=["average"]))


def figure2(results: pd.DataFrame) -> Figure:
    measures = ["valid", "valid_std", "test12", "test12_std"]
    keys = ["model", "weight_decay"]
    theirs = authors_grid()[[*keys, *measures]]
    data = beside_paper(grid(results)[[*keys, *measures, "seeds", "status"]], theirs, keys)
    figure, axes = style.panels(2, 2, (10, 7), sharex=True, sharey="row")
    handles = []
    for model, rows in data.sort_values("weight_decay").groupby("model", sort=False):
        name, x = str(model), 1e4 * rows.weight_decay
        line = {"color": style.colour(name)}
        for top, split in ((0, "valid"), (2, "test12")):
            ax = axes[top + ("SMD" in name)]
            style.band(ax, x, rows[split], rows[f"{split}_std"], **line)
            ax.plot(x, rows[f"paper_{split}"], alpha=0.8, **(style.PAPER | line))
        handles.append(Line2D([], [], label=name, linewidth=3, **line))
    order = list(results.model.unique())
    handles.sort(key=lambda handle: order.index(handle.get_label()))
    axes[0].set(
        title="No slices, dense slices and diagonal slices", ylabel="validation accuracy (%)"
    )
    axes[1].set(title="Low-rank slices")
    axes[2].set(ylabel="Test 12 accuracy (%)")
    for ax in axes[2:]:
        ax.set(xlabel=r"weight decay λ ($\times 10^{-4}$)")
    figure.legend(handles=handles + style.key_to_sources(), loc="outside right center", fontsize=9)
    caption = (
        "Figure 2. Accuracy against λ: our mean with a bar of one standard deviation over seeds, "
        "and the authors' mean dotted. The CSV gives each point's number of seeds."
    )
    return Figure("figure2_weight_decay", caption, data, figure)


def curves(results: pd.DataFrame, model: str, weight_decay: float) -> Figure:
    runs = results[(results.model == model) & (results.weight_decay == weight_decay)]
    labels = {"loss": "training loss", "valid_accuracy": "validation accuracy (%)"}
    tables = [
        pd.DataFrame(run.details.get("curve")).assign(seed=run.seed) for run in runs.itertuples()
    ]
    data = with_columns(pd.concat(tables), ["epoch", *labels])
    figure, axes = style.panels(1, 2, (9, 3.2))
    for ax, (name, label) in zip(axes, labels.items(), strict=True):
        for _, seed in data.dropna(subset=name).groupby("seed"):
            ax.plot(seed.epoch, seed[name], color=style.colour(model), linewidth=1)
        ax.set(xlabel="epoch", ylabel=label)
        if data.empty:
            style.mark_missing(ax)
    caption = f"Learning curves of {model} at λ = {weight_decay:g}, one line per seed."
    return Figure("logic_curves", caption, data, figure)
