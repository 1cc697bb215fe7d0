"""`read_triples`: joins the stages of reading, and holds every row to the layout."""

import os
import tempfile
import unicodedata
import warnings
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ntn_core.checks import whole
from ntn_core.kgc.reading import excel, fields, layout, text
from ntn_core.kgc.reading.errors import Row, Rows, TripleFileError, option
from ntn_core.kgc.reading.layout import COLUMNS, Layout

Triples: TypeAlias = str | os.PathLike | pd.DataFrame | list | tuple | np.ndarray
BLANKS = ["", "?"]
_ONE_BLANK = "a question needs exactly one blank: an empty cell or ?"


def read_triples(
    source: Triples,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    columns: Sequence[str | int] | str | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    quotes: bool = True,
    sheet: str | None = None,
    keep_duplicates: bool = False,
) -> pd.DataFrame:
    """Read facts into a DataFrame of strings with the columns head, relation and tail.

    The options settle what a file leaves ambiguous, and an error names the one that it needs.
    Whatever was skipped or assumed is given as a warning and kept in `attrs["notes"]`.
    `attrs["duplicates"]` counts the repeated rows.

    Args:
        source: The path of delimited text, N-Triples or an .xlsx workbook; a DataFrame; or rows.
        delimiter: One character, or "tab" or "space".
        header: Whether the table has a header.
        columns: Those of head, relation and tail, by name or by number from 1.
        skip_rows: Lines to skip at the top.
        encoding: Of a text file.
        quotes: Whether double quotes enclose fields, as in CSV.
        sheet: The name of a workbook's sheet.
        keep_duplicates: Keep repeated rows, rather than only the first of each.
    """
    name, ids, names, notes = _read(
        source, False, delimiter, header, columns, skip_rows, encoding, quotes, sheet
    )
    repeated = pd.DataFrame(ids).duplicated().to_numpy()
    if repeated.any() and not keep_duplicates:
        ids = ids[~repeated]
        notes.append(f"dropped {repeated.sum():,} duplicate triple(s)")
    notes += _lookalikes(names)
    triples = pd.DataFrame({c: names[ids[:, i]] for i, c in enumerate(COLUMNS)}, dtype=str)
    triples.attrs = {"duplicates": int(repeated.sum()), "notes": notes}
    for note in notes:
        warnings.warn(f"{name}: {note}", stacklevel=2)
    return triples


def read_questions(source: Triples, **options: Any) -> pd.DataFrame:
    """Read every row, in order. Each has one blank, an empty cell or "?", which becomes None.

    The options are those of `read_triples`.
    """
    name, ids, names, notes = _read(source, True, **options)
    for note in notes:
        warnings.warn(f"{name}: {note}", stacklevel=2)
    names = np.where(np.isin(names, BLANKS), None, names)  # type: ignore[call-overload]
    return pd.DataFrame(names[ids], columns=COLUMNS, dtype=object)


def _read(
    source: Triples,
    questions: bool,
    delimiter: str | None = None,
    header: bool | None = None,
    columns: Sequence[str | int] | str | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    quotes: bool = True,
    sheet: str | None = None,
) -> tuple[str, np.ndarray, np.ndarray, list[str]]:
    notes: list[str] = []
    skip = whole("skip_rows", skip_rows, 0)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the table"
    try:
        if isinstance(source, str | os.PathLike):
            with _regular_file(Path(source).expanduser()) as path:
                with path.open("rb") as file:
                    workbook = file.read(4) == b"PK\x03\x04"
                if workbook:
                    rows: Rows = (row for row in excel.rows(path, sheet, notes) if row[0] > skip)
                else:
                    lines = islice(text.lines(path, encoding, notes), skip, None)
                    rows, rdf = fields.rows(lines, delimiter, quotes, path.suffixes)
                    header = False if rdf else header
                ids, names = _collect(rows, columns, header, notes, workbook, questions)
        else:
            ids, names = _from_table(source, columns, questions)
    except TripleFileError as error:
        raise TripleFileError(error.cause, error.line, name) from None
    return name, ids, names, notes


def _lookalikes(names: np.ndarray) -> list[str]:
    """A no-break space, or an accent stored apart from its letter, makes a second entity."""
    plain = {x: unicodedata.normalize("NFKC", x) for x in names if not x.isascii()}
    changed = {form: x for x, form in plain.items() if form != x}
    twins = [(x, changed[x]) for x in names if x in changed] if changed else []
    return [f"{a!a} and {b!a} look alike, but are kept as different names" for a, b in twins[:3]]


@contextmanager
def _regular_file(path: Path) -> Iterator[Path]:
    """Reading takes two passes, so a pipe is first copied to disk."""
    if path.is_dir() or not path.exists():
        raise TripleFileError("this is a folder, not a file" if path.is_dir() else "no such file")
    if path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, path.open("rb") as pipe:
        with Path(folder, "piped").open("wb") as copy:
            while chunk := pipe.read(2**20):
                if copy.write(chunk) and copy.tell() > text.MAX_UNPACKED:
                    raise text.too_large()
        yield Path(copy.name)


def _from_table(
    source: Triples, columns: Sequence[str | int] | str | None, questions: bool
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(source, Triples):
        raise ValueError(f"expected a path, a DataFrame or rows, not {type(source).__name__}")
    if not isinstance(source, pd.DataFrame):
        one_row = len(source) and isinstance(source[0], str)  # type: ignore[arg-type, index]
        source = pd.DataFrame([source] if one_row else source, dtype=object)
    if source.empty:
        raise TripleFileError("no triples")
    try:
        found = layout.find([(1, [str(c).strip() or "_" for c in source.columns])], columns, True)
    except TripleFileError:
        raise TripleFileError(
            f"cannot tell head, relation and tail among the columns {list(source.columns)}. "
            "Rename them, or pass columns= to read_triples"
        ) from None
    table = source.iloc[:, list(found.columns)]
    cells = np.stack([table.iloc[:, i].astype(str).to_numpy(object) for i in range(3)], 1)
    cells[table.isna().to_numpy()] = ""
    codes, values = pd.factorize(cells.ravel(), use_na_sentinel=False)
    stripped, names = pd.factorize(np.array([str(value).strip() for value in values], object))
    ids = stripped[codes].reshape(-1, 3)
    if questions:
        wrong = np.isin(names, BLANKS)[ids].sum(1) != 1
        if wrong.any():
            raise TripleFileError(f"row {table.index[wrong.argmax()]}: {_ONE_BLANK}")
    elif (empty := (names == "")[ids]).any():
        row, column = np.argwhere(empty)[0]
        raise TripleFileError(
            f"empty {COLUMNS[column]} in row {table.index[row]}. If pandas took a name such as NA "
            "for a missing value, give read_triples the file itself"
        )
    return ids, names


def _collect(
    rows: Rows,
    columns: Sequence[str | int] | str | None,
    header: bool | None,
    notes: list[str],
    ragged: bool,
    questions: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Number the names as they come, so that memory holds each of them once."""
    sample = list(islice(rows, layout.SAMPLE))
    if not sample:
        raise TripleFileError("no triples", 1)
    found = layout.find(sample, columns, header)
    if found.first > 1:
        notes.append(f"skipped {found.first - 1} title line(s) above the header")
    index: dict[str, int] = defaultdict(count().__next__)
    numbers = array("i")
    for triple in _checked(chain(sample[found.first :], rows), found, notes, ragged, questions):
        numbers.extend(map(index.__getitem__, triple))
    if not numbers:
        raise TripleFileError("no triples", sample[-1][0])
    ids = np.frombuffer(numbers, np.intc).reshape(-1, 3)
    alone = (
        not questions and header is None and not found.header and not np.isin(ids[1:], ids[0]).any()
    )
    if alone and len(ids) >= 2 * len(np.unique(ids[:, 1])) + 2:
        notes.append(
            f"line {sample[0][0]} was read as a triple, but shares no name with the rest. "
            f"If it is a header, pass {option('header', True)}"
        )
    return ids, np.array(list(index), object)


def _checked(
    rows: Iterable[Row], found: Layout, notes: list[str], ragged: bool, questions: bool
) -> Iterator[tuple[str, ...]]:
    """Each row's triple. A sheet's rows are `ragged`: they end at their last filled cell."""
    pick, width, skipped = itemgetter(*found.columns), found.width, []
    header, margin = found.header, found.margin
    for line, cells in rows:
        if ragged:
            cells = cells + [""] * (width - len(cells))
        fits = len(cells) == width or (len(cells) > width and not any(cells[width:]))
        triple = pick(cells) if fits else ()
        if fits and (questions or all(triple)) and not (margin and any(cells[:margin])):
            if cells == header:
                skipped.append(line)
            elif questions and sum(name in BLANKS for name in triple) != 1:
                raise TripleFileError(_ONE_BLANK, line)
            elif ragged and (bad := [x for x in triple if x.startswith(excel.ERROR_CELL)]):
                raise TripleFileError(f"a cell holds the Excel {bad[0][1:]}", line)
            else:
                yield triple
        elif cells[0].split()[:1] == ["#"]:
            skipped.append(line)
        else:
            raise TripleFileError(_fault(cells, found, fits), line)
    if skipped:
        notes.append(
            f"skipped {len(skipped):,} comment(s) or repeated header(s), first on line {skipped[0]}"
        )


def _fault(cells: list[str], found: Layout, fits: bool) -> str:
    empty = [role for role, i in zip(COLUMNS, found.columns, strict=True) if fits and not cells[i]]
    if empty:
        advice = f"Fill it in or delete the row; above the table, use {option('skip_rows', 1)}"
        return f"empty {empty[0]}. {advice}"
    counted = f"{len(cells)} field{'s' * (len(cells) != 1)}, expected {found.width}"
    if len(cells) > found.width:
        return f"{counted}. Quote any name that holds the delimiter, or pass {layout.NAME_THEM}"
    if fits:
        return f"text outside the table's columns. Remove it, or pass {layout.NAME_THEM}"
    return (
        f"{counted}. Mend the row, or pass e.g. {option('delimiter', ';')}; for a title with no "
        f"header below it, {option('skip_rows', 1)}"
    )
