"""From one row per run to one row per table line, and from numbers to cells."""

from collections.abc import Sequence

import pandas as pd

from ntn_core.files import PUBLISHED

MISSING = "not yet run"


def published(name: str) -> pd.DataFrame:
    """One of the files of the papers' own numbers."""
    return pd.read_csv(PUBLISHED / f"{name}.csv")


def with_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Add the columns that are absent because no run has a record yet."""
    return table.reindex(columns=list(dict.fromkeys([*table.columns, *names])))


def over_seeds(results: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Means, `_std` columns (dividing by n, as the paper does), `seeds` and `status`.

    A group with a diverged run has no mean, as leaving that seed out would flatter it.
    """
    rows = []
    for keys, group in with_columns(results, metrics).groupby(list(by), sort=False, dropna=False):
        done, diverged = group[group.status == "ok"], int((group.status == "diverged").sum())
        status = "complete" if len(done) == len(group) else f"{len(done)} of {len(group)} seeds"
        if diverged:
            status, done = f"{diverged} of {len(group)} diverged", done[:0]
        elif done.empty:
            status = MISSING
        values = done[list(metrics)].astype(float)
        spread = values.std(ddof=0).where([len(done) > 1] * len(metrics)).add_suffix("_std")
        row = dict(zip(by, keys, strict=True)) | dict(values.mean()) | dict(spread)
        rows.append(row | {"seeds": len(done), "status": status})
    return pd.DataFrame(rows)


def best_on_validation(cells: pd.DataFrame, by: Sequence[str], metric: str) -> pd.DataFrame:
    """Each group's row of `over_seeds` with the highest `metric`, among those with most seeds."""
    rows = []
    for _, group in cells.groupby(list(by), sort=False):
        row = group.sort_values(["seeds", metric], ascending=False, kind="stable").iloc[0].copy()
        settled = int(group.status.str.contains("complete|diverged").sum())
        if row.status == "complete" and settled < len(group):
            row["status"] = f"best of {settled} of {len(group)} settings"
        rows.append(row)
    return pd.DataFrame(rows).reset_index(drop=True)


def beside_paper(ours: pd.DataFrame, paper: pd.DataFrame, on: Sequence[str]) -> pd.DataFrame:
    """Join the paper's values as `paper_*` columns."""
    renamed = {name: f"paper_{name}" for name in paper.columns if name not in on}
    return ours.merge(paper.rename(columns=renamed), how="left", on=list(on))


def cell(row: pd.Series, name: str, form: str, *, spread: bool = False) -> str:
    """`ours ± spread [the paper's]`, leaving out what is unknown."""
    ours, std, paper = (row.get(key) for key in (name, f"{name}_std", f"paper_{name}"))
    text = "–" if pd.isna(ours) else format(ours, form)
    if spread and pd.notna(std):
        text += f" ± {std:{form}}"
    return text if pd.isna(paper) else f"{text} [{paper:{form}}]"


def view(data: pd.DataFrame, columns: dict[str, str], spread: Sequence[str] = ()) -> pd.DataFrame:
    """A table of text. `columns` maps each heading to "name" or to "name:format"."""
    table = {}
    for heading, source in columns.items():
        name, _, form = source.partition(":")
        table[heading] = [
            cell(row, name, form, spread=name in spread) if form else str(row[name])
            for _, row in data.iterrows()
        ]
    return pd.DataFrame(table)
