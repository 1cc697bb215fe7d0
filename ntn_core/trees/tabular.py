"""Trees in one column of a table, with their roots' labels perhaps in another."""

import re

import numpy as np

from ntn_core.common.tables.table import UNUSABLE, Grid, Table
from ntn_core.common.text import FileError
from ntn_core.trees.brackets import ASIDE

_ROW = re.compile(r'"\(|[^()]*[^()\s] *[\t,;|] *"?\(|.*\)"? *[\t,;|] *[^()\s][^()]*$')
_LABEL = re.compile(r"(?i)(?:(?:gold|root)[_ ]?)?label|class|sentiment|category|target|y")


def is_table(head: list[str]) -> bool:
    """Whether most of a file's first lines have a delimiter beside a tree."""
    lines = [line for line in head if "(" in line and not ASIDE.match(line)]
    return 2 * sum(bool(_ROW.match(line[:200] + line[200:][-200:])) for line in lines) > len(lines)


def is_header(cells: list[str]) -> bool:
    titled = any(cell.casefold() in ("tree", "parse") for cell in cells)
    return titled and len(cells) > 1 and "(" not in "".join(cells)


def columns(table: Table) -> tuple[list[tuple[str, str]], list[str] | None]:
    """Each tree's place and text, and the labels if a column has them."""
    titles, first, word = table.titles, 0, "row"
    if isinstance(table, Grid):
        starts = (i for i in range(len(table.places)) if any(x[:1] == "(" for x in table.row(i)))
        if (first := next(starts, -1)) < 0:
            raise FileError("it holds no tree")
        titles = table.row(first - 1) if first else [""] * table.sizes[0]
        word = "line" if table.lined else "row"
        for row in first + np.flatnonzero(table.sizes[first:] > len(titles)):
            if any(table.row(row)[len(titles) :]):
                raise table.error("too many fields. Quote a tree that holds the delimiter", row)
    cells = {i: table.column(i)[first:] for i in range(len(titles))}
    trees = [i for i, x in cells.items() if x.where(lambda cell: cell[:1] == "(").mean() > 0.5]
    if len(trees) != 1:
        raise FileError(f"{len(trees)} of its columns hold bracketed trees. Exactly one must")
    texts = cells.pop(trees[0]).texts()
    placed = [(f"{word} {x}", text) for x, text in zip(table.places[first:], texts, strict=True)]
    found = [i for i in cells if _LABEL.fullmatch(titles[i])]
    if not any(titles):  # Ids and sentences do not repeat, though a few labels need not either.
        found = [i for i, x in cells.items() if any(x.names) and len(x.names) < max(len(texts), 3)]
    if len(found) > 1:
        raise FileError("several columns could hold the labels. Title only one of them label")
    labels = cells[found[0]].texts().tolist() if found else None
    for row, label in enumerate(labels or (), first):
        if label.startswith(UNUSABLE):
            raise table.error(f"the label is {label[1:]}", row)
    return placed, labels
