"""Link prediction by the modern recipe."""

import pandas as pd

from ntn_core.lab.outputs import Figure, Table
from ntn_core.lab.results import published
from ntn_core.lab.summary import beside_paper, best_on_validation, over_seeds, view, with_columns
from ntn_core.legacy.report import style
from ntn_core.legacy.report.link_prediction import HEADINGS, METRICS

_ROWS = ["dataset", "model"]
_DISGUISED = 0.005  # A smaller change of MRR means that tanh does no work.
_TWINS = {"NTN-Diag": "DistMult", "NTN-Comp with V": "ComplEx with linear terms,"}
_LINES = {"NTN-Comp, second round": "--", "NTN-Comp with V": ":"}


def _with_cost(results: pd.DataFrame) -> pd.DataFrame:
    epochs = [len(d["curve"]["loss"]) if "curve" in d else None for d in results.details]
    return results.assign(epochs_run=epochs, core_minutes=results.cpu_seconds / 60)


def _by_graph(data: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([rows for _, rows in data.groupby("dataset", sort=False)], ignore_index=True)


def link_prediction(results: pd.DataFrame) -> Table:
    metrics = [*METRICS, "valid_mrr", "epochs_run", "core_minutes"]
    ours = over_seeds(_with_cost(results), _ROWS, metrics)
    paper = published("table3")[[*_ROWS, *METRICS]]
    peers = published("records").query("system == 'kbc'").set_index("dataset").mrr
    data = _by_graph(beside_paper(ours, paper, _ROWS))
    data["kbc_mrr"] = data.dataset.map(peers)
    headings = dict(list(HEADINGS.items())[:-2])
    headings |= {"kbc's MRR": "kbc_mrr:.2f", "Validation MRR": "valid_mrr:.3f"}
    headings |= {"Epochs": "epochs_run:.0f", "Core-minutes": "core_minutes:.1f"}
    headings |= {"Seeds": "seeds", "Status": "status"}
    caption = (
        "The modern recipe on the test triples, with the same numbers per entity for each model. "
        "Brackets hold the paper's Table 3. kbc's is the published MRR of ComplEx-N3 at 200 "
        "numbers per entity (Lacroix et al. 2018). The second round has 4,096 negatives and kbc's "
        "N3 weights. The row with V adds it to the round that validates better. Only the other "
        "three rows compare the models."
    )
    return Table("modern_link_prediction", caption, data, view(data, headings, ["mrr"]))


def without_tanh(results: pd.DataFrame) -> Table:
    data = over_seeds(results[results.model != "ComplEx"], _ROWS, ["mrr", "linear_mrr"])
    data = _by_graph(data)
    twin = data.model.map(_TWINS).fillna("ComplEx") + " in disguise"
    data["change"] = data.linear_mrr - data.mrr
    data["finding"] = twin.where(data.change > -_DISGUISED, "tanh matters")
    data["finding"] = data.finding.where(data.change.notna(), data.status)
    headings = {"Data": "dataset", "Model": "model", "MRR": "mrr:.3f"}
    headings |= {"Without tanh": "linear_mrr:.3f", "Change": "change:+.3f", "Finding": "finding"}
    caption = (
        "The final models' test MRR with tanh taken out after training. The slices then add up to "
        "one, so NTN-Comp is exactly a ComplEx and NTN-Diag a DistMult, with a linear term in each "
        f"entity if V is kept. We call it a disguise where that costs less than {_DISGUISED}."
    )
    return Table("modern_without_tanh", caption, data, view(data, headings))


def curves(results: pd.DataFrame) -> Figure:
    figure, axes = style.panels(1, results.dataset.nunique(), (10, 3.4))
    rows = []
    for ax, (dataset, runs) in zip(axes, results.groupby("dataset", sort=False), strict=True):
        done = runs[runs.status == "ok"].drop_duplicates("model")
        for run in done.itertuples():
            mrr = pd.Series(run.details["curve"]["valid_mrr"]).rename(lambda i: i + 1)
            line = _LINES.get(run.model, "-")
            ax.plot(mrr, line, color=style.colour(run.model), label=run.model)
            rows += [(dataset, run.model, *point) for point in mrr.items()]
        ax.set(title=dataset, xlabel="epoch", ylabel="validation MRR")
        if done.empty:
            style.mark_missing(ax)
    if lines := {line.get_label(): line for ax in axes for line in ax.lines}:
        figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=len(lines))
    caption = "The final runs' MRR on up to 2,000 validation triples. Each keeps its best epoch."
    data = pd.DataFrame(rows, columns=[*_ROWS, "epoch", "valid_mrr"])
    return Figure("modern_curves", caption, data, figure)


def search(results: pd.DataFrame) -> Table:
    columns = ["dataset", "n3", "epochs", "valid_mrr", "status"]
    data = with_columns(results, columns)[columns]
    headings = {"Data": "dataset", "N3 weight": "n3:g", "Epochs": "epochs"}
    caption = "The search: short runs of NTN-Comp. Each graph's best weight serves all its models."
    shown = view(data, headings | {"Validation MRR": "valid_mrr:.4f", "Status": "status"})
    return Table("modern_search", caption, data, shown)


def ablation(results: pd.DataFrame) -> Table:
    checks = [pd.Series(d.get("curve", {}).get("valid_mrr"), dtype=float) for d in results.details]
    gains = [mrr.max() - mrr.iloc[-1] if len(mrr) else None for mrr in checks]
    metrics = ["valid_mrr", "mrr", "hits10", "stopping_gain", "core_minutes"]
    data = over_seeds(_with_cost(results).assign(stopping_gain=gains), _ROWS, metrics)
    data["change"] = data.mrr - data.mrr[0]
    headings = {"Run": "model", "Validation MRR": "valid_mrr:.3f", "Test MRR": "mrr:.3f"}
    headings |= {"Change": "change:+.3f", "Hits@10": "hits10:.1f"}
    headings |= {"Early stopping's gain": "stopping_gain:.3f", "Core-minutes": "core_minutes:.1f"}
    caption = (
        f"NTN-Comp on {data.dataset[0]} with one change each, for at most {results.epochs[0]} "
        f"epochs and from one seed; the paper's recipe takes its {results.epochs.iloc[-1]}. Early "
        "stopping's gain is the best epoch's validation MRR less the last one's. Sparse updates "
        "have no row, as they equal dense ones."
    )
    return Table("modern_ablation", caption, data, view(data, headings | {"Status": "status"}))


def dense(results: pd.DataFrame) -> Table:
    cells = over_seeds(results, [*_ROWS, "n3", "learning_rate"], ["valid_mrr", "mrr", "hits10"])
    data = best_on_validation(cells, _ROWS, "valid_mrr")
    headings = {"Data": "dataset", "Model": "model", "N3 weight": "n3:g"}
    headings |= {"Learning rate": "learning_rate:g", "Validation MRR": "valid_mrr:.3f"}
    headings |= {"Test MRR": "mrr:.3f", "Hits@10": "hits10:.1f", "Status": "status"}
    caption = (
        "Small dense graphs: kgc.fit with no options, against the ComplEx that validates best of "
        f"{len(cells) // cells.dataset.nunique() - 1} settings. One seed each."
    )
    return Table("modern_dense_graphs", caption, data, view(data, headings))


def scaling(results: pd.DataFrame) -> Table:
    costs = ["seconds", "gigabytes"]
    data = with_columns(results, costs)[["triples", *costs, "processor", "status"]]
    data = data.join((data[costs] / data[costs].shift()).add_suffix("_growth"))
    data["processor"] = data.processor.where(data.status == "ok", "–")
    headings = {"Triples": "triples:,", "Seconds": "seconds:.1f", "Growth": "seconds_growth:.1f"}
    headings |= {"GB": "gigabytes:.2f", "Growth in GB": "gigabytes_growth:.1f"}
    caption = (
        "One epoch of kgc.fit's defaults, validation included, on random graphs with ten triples "
        "per entity. Memory is what the graph and its training add to a fresh process's peak."
    )
    return Table("modern_scaling", caption, data, view(data, headings | {"Processor": "processor"}))
