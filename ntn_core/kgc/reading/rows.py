"""Holds every row of a table to its layout, and passes over those that are no data."""

import re

import numpy as np

from ntn_core.common.tables.table import UNUSABLE, Column, Grid, Table
from ntn_core.common.text import option
from ntn_core.kgc.reading.layout import EDGE_LIST, ROLES, Layout
from ntn_core.kgc.reading.titles import is_header, is_known, roles

BLANKS = ("", "?")
_EITHER = f"Pass {option('comments', True)} or {option('comments', False)}"
_SIGN = re.compile(r"(?:#|%+|//|--|;)(.*)", re.DOTALL)
_REMARK = re.compile(r"##|(?:#|%+|//|--|;) ")
_ENDS_IN_REMARK = re.compile(r"(.*\S)\s+# +[^\W\d].*")


def of_facts(
    table: Table, found: Layout, comments: bool | None, questions: bool
) -> tuple[np.ndarray, list[Column]]:
    """The rows of data, and their columns."""
    cells = [table.column(index) for index in found.columns]
    blanks = np.array([x.among(BLANKS if questions else [""]) for x in cells])
    flawed = blanks.sum(0) != (1 if questions else 0)
    for column in cells:
        flawed |= column.where(lambda name: name.startswith(UNUSABLE))
    data = np.arange(len(flawed)) >= found.first
    misfit, skipped = np.zeros_like(data), np.zeros_like(data)
    if isinstance(table, Grid):
        misfit = _misfits(table, found)
        if found.header:
            titled = zip(cells, (found.header[i].lower() for i in found.columns), strict=True)
            skipped = np.all([x.map(str.lower).among([title]) for x, title in titled], 0)
        if found.header or not found.sure:
            skipped |= _other_headers(table, cells, data & ~skipped)
        if table.lined:
            skipped |= _comments(table, cells, data & ~skipped, flawed | misfit, comments)
    if (skipped := skipped & data).any():
        count, line = skipped.sum(), table.places[int(skipped.argmax())]
        table.notes.append(f"skipped {count:,} comment(s) or header(s), first on line {line}")
    if not len(rows := np.flatnonzero(data & ~skipped)):
        raise table.error("no triples", -1)
    if len(broken := rows[(flawed | misfit)[rows]]):
        row = broken[0]
        cause = _flaw([x.names[x.codes[row]] for x in cells], questions)
        if isinstance(table, Grid) and misfit[row]:
            cause = _misfit(table.sizes[row], found)
        if not questions and blanks[-1, rows].all() and not blanks[1, rows].all():
            cause += f"; or {EDGE_LIST}"
        elif isinstance(table, Grid) and table.lined and row == rows[0] and not found.header:
            cause += f". If it is a title, pass {option('skip_rows', table.places[row])}"
            if table.sizes[row] == 1:
                cause += f"; if another character parts the fields, e.g. {option('delimiter', ':')}"
        raise table.error(cause, row)
    facts = [column[rows] for column in cells]
    if isinstance(table, Grid) and table.lined and comments is not False:
        last = int(np.argmax(found.columns))
        facts[last] = _without_remarks(table, rows, facts[last], facts[0], comments)
    return rows, facts


def _other_headers(table: Grid, cells: list[Column], data: np.ndarray) -> np.ndarray:
    """Of files that were joined: rows of the usual titles, which no fact has among its names."""
    headers = data.copy()
    for column in (cells[1], cells[0], cells[-1]):  # Relations are few, so they rule out the most.
        headers[headers] = column[headers].where(is_known)
    if not headers.any():
        return headers
    names = {name for column in cells for name in column[data & ~headers].names}
    for row in np.flatnonzero(headers).tolist():
        titles = [column.names[column.codes[row]] for column in cells]
        if not names or names & set(titles) or not is_header(titles, len(cells)):
            headers[row] = False
        elif roles(titles, len(cells)) != [[i] for i in range(len(cells))]:
            cause = "this header puts the columns in another order. Give all the rows one order"
            raise table.error(cause, row)
    return headers


def _without_remarks(
    table: Grid, rows: np.ndarray, ends: Column, heads: Column, comments: bool | None
) -> Column:
    """`trout # seen twice` is a name only if it is also a head."""
    doubtful = set(filter(_ENDS_IN_REMARK.fullmatch, ends.names))
    if ends is not heads:
        doubtful -= set(heads.names)
    if not doubtful:
        return ends
    if not comments:
        row = rows[ends.among(doubtful)][0]
        raise table.error(f"this row could end in a comment. {_EITHER}", row)
    return ends.map(lambda name: _ENDS_IN_REMARK.sub(r"\1", name) if name in doubtful else name)


def _misfits(table: Grid, found: Layout) -> np.ndarray:
    if found.chosen:
        return (table.sizes <= max(found.columns)) & (not table.trimmed)
    misfit = (table.sizes < found.width) & (not table.trimmed)
    for row in np.flatnonzero((table.sizes > found.width) | bool(found.margin)).tolist():
        cells = table.row(row)
        misfit[row] |= any(cells[: found.margin]) or any(cells[found.width :])
    return misfit


def _comments(
    table: Grid, cells: list[Column], data: np.ndarray, unfit: np.ndarray, comments: bool | None
) -> np.ndarray:
    """#tag may be a name. It is one if it is also a tail, or if most rows start like that."""
    first = table.column(0)
    if not (signed := first.where(_SIGN.match) & data).any():
        return signed
    on_top = np.logical_and.accumulate(signed | ~data)
    alone = first.among(["#", "%", "//"])  # As spaces part "# a remark".
    remarks = first.where(_REMARK.match) | (alone & (unfit | on_top))
    starts = set(first[data & ~signed].names)
    struck = first.where(lambda cell: (sign := _SIGN.match(cell)) and sign[1] in starts)
    signed &= remarks | struck | first.where(lambda cell: cell.startswith(("#", "//")))
    if comments:
        return signed
    fit = data & ~unfit & ~remarks
    if comments is False:
        return signed & remarks & unfit
    if 2 * (signed & fit).sum() > fit.sum():
        return signed & remarks
    signed &= ~first.among(cells[-1][fit].names)
    if (doubtful := signed & fit & ~struck).any():
        row = int(doubtful.argmax())
        raise table.error(f"{table.row(row)[0]!r} could start a comment or a fact. {_EITHER}", row)
    return signed


def _flaw(cells: list[str], questions: bool) -> str:
    for role, cell in zip(ROLES[len(cells)], cells, strict=True):
        if cell.startswith(UNUSABLE):
            return f"the {role} is {cell[1:]}"
        if not (cell or questions):
            return f"empty {role}"
    return "a question needs exactly one blank: an empty cell or ?"


def _misfit(size: int, found: Layout) -> str:
    counted = f"{size} field{'s' if size != 1 else ''}, expected {found.width}"
    named = option("columns", ",".join(str(column + 1) for column in found.columns))
    if size > found.width:
        return f"{counted}. Quote a name that holds the delimiter; to ignore the rest, pass {named}"
    if size > max(found.columns):
        return f"{counted}, or text beside the table. Mend the row; if it is right, pass {named}"
    return f"{counted}. Mend the row"
