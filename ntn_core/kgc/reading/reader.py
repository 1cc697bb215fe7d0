"""`read_triples` and `read_questions`, which join the stages of reading."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ntn_core.checks import whole
from ntn_core.kgc.reading import doubts, excel, fields, formats, frames, rdf, text
from ntn_core.kgc.reading.collecting import BLANKS, Collector
from ntn_core.kgc.reading.errors import TripleFileError
from ntn_core.kgc.reading.layout import COLUMNS, Columns

Triples: TypeAlias = str | os.PathLike | pd.DataFrame | list | tuple | np.ndarray


def read_triples(
    source: Triples,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    columns: Columns = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    quotes: bool = True,
    sheet: str | None = None,
    comments: bool = False,
    keep_duplicates: bool = False,
    keep_false: bool | None = None,
) -> pd.DataFrame:
    """Read facts into a DataFrame of strings with the columns head, relation and tail.

    The options settle what a file leaves ambiguous, and an error names the one that it needs.
    Whatever was skipped or assumed is given as a warning and kept in `attrs["notes"]`.
    `attrs["duplicates"]` counts the repeated rows.

    Args:
        source: A DataFrame, rows, or the path of delimited text, an .xlsx workbook, N-Triples,
            Turtle, JSON, JSON lines or Parquet.
        delimiter: One character, or "tab" or "space".
        header: Whether the table has a header.
        columns: Those of head, relation and tail, by name or by number from 1.
        skip_rows: Lines to skip at the top.
        encoding: Of a text file.
        quotes: Whether double quotes enclose fields, as in CSV.
        sheet: The name of a workbook's sheet.
        comments: Skip every row that starts with #, even if it could be a fact.
        keep_duplicates: Keep repeated rows, rather than only the first of each.
        keep_false: Keep the rows that a further column marks as false. By default they are kept
            only with `keep_duplicates`, which so gives one row for each of the source.
    """
    keep_false = keep_duplicates if keep_false is None else keep_false
    collector = Collector(columns, keep_false, questions=False, comments=comments)
    ids, names = _read(source, collector, delimiter, header, skip_rows, encoding, quotes, sheet)
    repeated = pd.DataFrame(ids).duplicated().to_numpy()
    if repeated.any() and not keep_duplicates:
        ids = ids[~repeated]
        collector.notes.append(f"dropped {repeated.sum():,} duplicate triple(s)")
    notes = collector.notes + doubts.lookalikes(names)
    triples = pd.DataFrame({c: names[ids[:, i]] for i, c in enumerate(COLUMNS)}, dtype=str)
    triples.attrs = {"duplicates": int(repeated.sum()), "notes": notes}
    for note in notes:
        warnings.warn(f"{_name(source)}: {note}", stacklevel=2)
    return triples


def read_questions(
    source: Triples, *, columns: Columns = None, comments: bool = False, **options: Any
) -> pd.DataFrame:
    """Read every row, in order. Each has one blank, an empty cell or "?", which becomes None.

    The options are those of `read_triples`.
    """
    collector = Collector(columns, keep_false=True, questions=True, comments=comments)
    ids, names = _read(source, collector, **options)
    for note in collector.notes:
        warnings.warn(f"{_name(source)}: {note}", stacklevel=2)
    names[np.isin(names, BLANKS)] = None
    return pd.DataFrame(names[ids], columns=COLUMNS, dtype=object)


def _name(source: Triples) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the table"


def _read(
    source: Triples,
    collector: Collector,
    delimiter: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    quotes: bool = True,
    sheet: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    skip, notes = whole("skip_rows", skip_rows, 0), collector.notes
    try:
        if not isinstance(source, str | os.PathLike):
            return collector.from_frame(_frame(source), from_file=False)
        with _regular_file(Path(source).expanduser()) as path:
            kind = formats.of(path, skip, delimited=delimiter is not None)
            if kind == "parquet":
                return collector.from_frame(frames.from_parquet(path), from_file=True)
            if kind == "workbook":
                rows = (row for row in excel.rows(path, sheet, notes) if row[0] > skip)
                return collector.from_rows(rows, header, kind)
            longest = frames.MAX_JSON if kind == "json" else text.MAX_LINE
            lines = islice(text.lines(path, encoding, notes, longest), skip, None)
            if kind == "json":
                return collector.from_frame(frames.from_json(lines, skip), from_file=True)
            if kind == "text":
                return collector.from_rows(
                    fields.rows(lines, delimiter, quotes, notes), header, kind
                )
            return collector.from_rows(rdf.rows(lines, kind, skip), False, kind)
    except TripleFileError as error:
        raise TripleFileError(error.cause, error.line, _name(source)) from None


@contextmanager
def _regular_file(path: Path) -> Iterator[Path]:
    """Reading takes two passes, so a pipe is first copied to disk."""
    if path.is_dir():
        raise TripleFileError("this is a folder, not a file. read_graph takes one")
    if not path.exists():
        raise TripleFileError("no such file")
    if path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, path.open("rb") as pipe:
        with Path(folder, "piped").open("wb") as copy:
            while chunk := pipe.read(2**20):
                if copy.write(chunk) and copy.tell() > text.MAX_UNPACKED:
                    raise text.too_large()
        yield Path(copy.name)


def _frame(source: Triples) -> pd.DataFrame:
    if not isinstance(source, Triples):
        raise ValueError(f"expected a path, a DataFrame or rows, not {type(source).__name__}")
    if isinstance(source, pd.DataFrame):
        return source
    one_row = len(source) and isinstance(source[0], str)  # type: ignore[arg-type, index]
    return pd.DataFrame([source] if one_row else source, dtype=object)
