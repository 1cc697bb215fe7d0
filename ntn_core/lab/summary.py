"""From one row per run to one row per table line, and from numbers to cells."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ntn_core.lab.results import MISSING


def with_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Add the columns that are absent."""
    return table.reindex(columns=list(dict.fromkeys([*table.columns, *names])))


def rows_with(table: pd.DataFrame, values: Mapping[str, object]) -> pd.DataFrame:
    """The rows that have each of these columns' values."""
    for name, value in values.items():
        table = table[table[name] == value]
    return table


def over_seeds(results: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Means, `_std` columns (dividing by n, as in the paper), `seeds`, `status` and a run's `key`.

    A group with a diverged run has no mean, as leaving that seed out would flatter it.
    """
    results, rows = with_columns(results, [*metrics, "key"]), []
    for keys, group in results.groupby(list(by), sort=False, dropna=False):
        done, diverged = group[group.status == "ok"], int((group.status == "diverged").sum())
        status = "complete" if len(done) == len(group) else f"{len(done)} of {len(group)} seeds"
        if diverged:
            status, done = f"{diverged} of {len(group)} diverged", done[:0]
        elif done.empty:
            status = MISSING
        values = done[list(metrics)].astype(float)
        spread = values.std(ddof=0).where([len(done) > 1] * len(metrics)).add_suffix("_std")
        row = dict(zip(by, keys, strict=True)) | dict(values.mean()) | dict(spread)
        rows.append(row | {"seeds": len(done), "status": status, "key": group.key.iloc[0]})
    return pd.DataFrame(rows)


def best_on_validation(cells: pd.DataFrame, by: Sequence[str], metric: str) -> pd.DataFrame:
    """Each group's row of `over_seeds` with the highest `metric`, among those with most seeds.

    A row's status says so if some of its rivals have not been run.
    """
    rows = []
    for _, group in cells.groupby(list(by), sort=False):
        row = group.sort_values(["seeds", metric], ascending=False, kind="stable").iloc[0].copy()
        settled = int(group.status.str.contains("complete|diverged").sum())
        if row.status == "complete" and settled < len(group):
            row["status"] = f"best of {settled} of {len(group)} settings"
        rows.append(row)
    return pd.DataFrame(rows).reset_index(drop=True)


def best_runs(results: pd.DataFrame, by: Sequence[str], metric: str) -> pd.DataFrame:
    """Each group's single run with the highest `metric`, or its first if none has a record."""
    scores = results[metric].fillna(float("-inf"))
    return results.loc[scores.groupby([results[name] for name in by], sort=False).idxmax()]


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


def view(
    data: pd.DataFrame, columns: Mapping[str, str], spread: Sequence[str] = ()
) -> pd.DataFrame:
    """A table of text. `columns` maps each heading to "name" or to "name:format"."""
    table = {}
    for heading, source in columns.items():
        name, _, form = source.partition(":")
        rows = (row for _, row in data.astype(object).iterrows())
        table[heading] = [
            cell(row, name, form, spread=name in spread) if form else str(row[name]) for row in rows
        ]
    return pd.DataFrame(table)
