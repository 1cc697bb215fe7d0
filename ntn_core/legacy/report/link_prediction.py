"""Tables 2 and 3."""

import pandas as pd
from matplotlib.ticker import NullFormatter

from ntn_core.lab.outputs import Figure, Table
from ntn_core.lab.results import published
from ntn_core.lab.summary import beside_paper, over_seeds, view, with_columns
from ntn_core.legacy.report import style

METRICS = ["mrr", "raw_mrr", "hits1", "hits3", "hits10"]
HEADINGS = {
    "Data": "dataset",
    "Model": "model",
    "MRR": "mrr:.3f",
    "Raw MRR": "raw_mrr:.3f",
    **{f"Hits@{n}": f"hits{n}:.1f" for n in (1, 3, 10)},
    "Seeds": "seeds",
    "Status": "status",
}
BASELINES = ("DistMult", "ComplEx")


def datasets(statistics: pd.DataFrame) -> Table:
    counts = ["entities", "relations", "train", "valid", "test"]
    ours = with_columns(statistics, [*counts, "chance_mrr"])[["dataset", *counts, "chance_mrr"]]
    data = beside_paper(ours, published("table2"), ["dataset"])
    headings = {"Data": "dataset", **{c.title(): f"{c}:,.0f" for c in counts}}
    caption = (
        "Table 2. The graphs as we count them, with the paper's counts in brackets; its 59,701 "
        "test triples for FB15k are a misprint. Chance is the raw MRR of a random order."
    )
    return Table(
        "table2_datasets", caption, data, view(data, headings | {"Chance": "chance_mrr:.4f"})
    )


def named_by_decay(results: pd.DataFrame) -> pd.DataFrame:
    """Runs at several weight decays are separate rows, not seeds of one."""
    if results.weight_decay.nunique() == 1:
        return results
    return results.assign(model=results.model + results.weight_decay.map(", λ={:g}".format))


def table3(results: pd.DataFrame) -> Table:
    data = over_seeds(named_by_decay(results), ["dataset", "model"], METRICS)
    paper = published("table3")
    generated = not data.dataset.isin(paper.dataset).any()
    data["paper_dataset"] = "wn18" if generated else data.dataset
    data = beside_paper(
        data, paper.rename(columns={"dataset": "paper_dataset"}), ["paper_dataset", "model"]
    )
    data["note"] = data.model.map(
        dict.fromkeys(BASELINES, "trained by us; the paper quotes Trouillon et al. 2016")
    )
    shown = view(data, HEADINGS, spread=["mrr"])
    shown["Model"] += data.model.isin(BASELINES).map({True: " *", False: ""})
    caption = (
        "Table 3. Link prediction on the test triples: filtered unless marked raw, Hits in "
        "percent, ± one standard deviation over seeds. The paper's values "
        f"{'for WN18, a different graph, ' if generated else ''}are in brackets. "
        "* Trained by us under the same protocol; the paper quotes Trouillon et al. 2016."
    )
    return Table("table3_link_prediction", caption, data, shown)


def agreement(results: pd.DataFrame) -> Table:
    ours = over_seeds(results, ["dataset", "model"], ["mrr"])
    rerun = published("table3_authors_rerun").rename(columns={"mrr": "rerun_mrr"})
    both = published("table3")[["dataset", "model", "mrr"]].merge(rerun, how="left")
    data = beside_paper(ours[~ours.model.isin(BASELINES)], both, ["dataset", "model"])
    data["expected"] = data[["paper_mrr", "paper_rerun_mrr"]].min(axis=1) - 0.03
    met = (data.mrr >= data.expected).map({True: "yes", False: "no"})
    data["reached"] = met.where(data.expected.notna(), "–").where(data.mrr.notna(), data.status)
    headings = {"Data": "dataset", "Model": "model", "MRR": "mrr:.3f"}
    headings |= {"Authors' rerun": "paper_rerun_mrr:.3f", "Expected": "expected:.3f"}
    caption = (
        "Agreement with Table 3, whose values are in brackets. We expect each row to reach the "
        "lower of the authors' two runs, less 0.03."
    )
    return Table("table3_agreement", caption, data, view(data, headings | {"Reached": "reached"}))


def curves(results: pd.DataFrame) -> Figure:
    names = ["NN", "NTN (k=4)", "NTN-SMD (m=10)", "NTN-Diag", "NTN-Comp"]
    results = named_by_decay(results)
    if results.model.nunique() > 12 or not results.model.isin(names).any():
        names = list(results.model.unique())
    figure, axes = style.panels(1, results.dataset.nunique(), (9, 3.6), sharey=True)
    rows = []
    for ax, (dataset, runs) in zip(axes, results.groupby("dataset", sort=False), strict=True):
        done = runs[runs.model.isin(names) & (runs.status == "ok")]
        for model, group in done.groupby("model", sort=False):
            losses = pd.DataFrame([d["curve"]["loss"] for d in group.details]).T
            losses.index += 1
            ax.plot(losses.mean(axis=1), color=style.colour(str(model)), label=model)
            low, high = losses.min(axis=1), losses.max(axis=1)
            ax.fill_between(losses.index, low, high, color=style.colour(str(model)), alpha=0.25)
            rows += [(dataset, model, *point) for point in losses.mean(axis=1).items()]
        ax.set(
            title=dataset,
            xlabel="epoch",
            ylabel="hinge loss per triple",
            xscale="log",
            yscale="log",
        )
        ax.yaxis.set_minor_formatter(NullFormatter())
        ax.legend(fontsize=8) if len(done) else style.mark_missing(ax)
    caption = "Training loss. A band spans the seeds where there are several."
    data = pd.DataFrame(rows, columns=["dataset", "model", "epoch", "loss"])
    return Figure("link_prediction_curves", caption, data, figure)
