"""`read_triples` and `read_questions`, which join the stages of reading."""

import os
import warnings
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ntn_core.checks import whole
from ntn_core.common import text
from ntn_core.common.tables import formats
from ntn_core.common.tables.table import Column, Grid, from_frame
from ntn_core.kgc.graph import COLUMNS
from ntn_core.kgc.reading import doubts, layout, marks, names, rdf, rows
from ntn_core.kgc.reading.titles import is_header

Triples: TypeAlias = str | os.PathLike | pd.DataFrame | list | tuple | np.ndarray


class TripleFileError(text.FileError):
    """A file is broken or ambiguous. `line` counts from 1, and is None if no line is to blame."""


def read_triples(
    source: Triples,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    columns: layout.Columns = None,
    relation: str | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    quotes: bool | None = None,
    sheet: str | None = None,
    comments: bool | None = None,
    keep_duplicates: bool = False,
    keep_false: bool | None = None,
) -> pd.DataFrame:
    """Read facts into a DataFrame of strings with the columns head, relation and tail.

    The options settle what a file leaves ambiguous, and an error names the one that it needs.
    Whatever was skipped or merged is given as a warning and kept in `attrs["notes"]`.
    `attrs["duplicates"]` counts the repeated rows.

    Args:
        source: A DataFrame, rows, or the path of delimited text, an .xlsx workbook, N-Triples,
            Turtle, JSON, JSON lines or Parquet.
        delimiter: One character, or "tab" or "space".
        header: Whether the table has a header.
        columns: Those of head, relation and tail, by name or by number from 1.
        relation: That of every row of an edge list. `columns` then takes only head and tail.
        skip_rows: Lines to skip at the top.
        encoding: Of a text file.
        quotes: Whether double quotes enclose fields, as in CSV.
        sheet: The name of a workbook's sheet.
        comments: Whether every row that starts with # is a comment, or none that could be a fact.
        keep_duplicates: Keep repeated rows, rather than only the first of each.
        keep_false: Take every row, however a further column marks it. By default that is so only
            with `keep_duplicates`, which thus gives one row for each of the source.
    """
    if relation is not None and not (isinstance(relation, str) and relation.strip()):
        raise ValueError(f"relation must be a name, not {relation!r}")
    reading = _Reading(source, 3 if relation is None else 2, skip_rows)
    with TripleFileError.about(reading.name):
        reading.open(delimiter=delimiter, encoding=encoding, quotes=quotes, sheet=sheet)
        facts = reading.facts(columns, header, comments, as_given=keep_duplicates)
        if not (keep_duplicates if keep_false is None else keep_false):
            true = marks.true_rows(reading.table, reading.layout, reading.rows, reading.notes)
            facts = facts if true.all() else [column[true] for column in facts]
    if relation is not None:
        facts.insert(1, Column(np.zeros_like(facts[0].codes), [relation.strip()]))
    if reading.is_file or not keep_duplicates:
        facts[1] = facts[1] if reading.is_rdf else names.one_spelling(facts[1], reading.notes)
        if "notes" not in getattr(source, "attrs", ()):  # Or it has been said before.
            reading.notes += names.lookalikes(facts[0].names + facts[2].names)
    repeated = pd.DataFrame(dict(enumerate(x.codes for x in facts))).duplicated().to_numpy()
    if repeated.any() and not keep_duplicates:
        facts = [column[~repeated] for column in facts]
        reading.notes.append(f"dropped {repeated.sum():,} duplicate triple(s)")
    triples = pd.DataFrame(dict(zip(COLUMNS, map(Column.texts, facts), strict=True)), dtype=str)
    triples.attrs = {"duplicates": int(repeated.sum()), "notes": reading.notes}
    triples.attrs["rdf"] = reading.is_rdf
    reading.tell()
    return triples


def read_questions(
    source: Triples,
    *,
    columns: layout.Columns = None,
    header: bool | None = None,
    comments: bool | None = None,
    skip_rows: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Read every row, in order. Each has one blank, an empty cell or "?", which becomes None.

    The options are those of `read_triples`.
    """
    reading = _Reading(source, 3, skip_rows)
    with TripleFileError.about(reading.name):
        reading.open(**options)
        facts = reading.facts(columns, header, comments, as_given=True, questions=True)
    reading.tell()
    cells = np.stack([column.texts() for column in facts], 1)
    cells[np.isin(cells, rows.BLANKS)] = None
    return pd.DataFrame(cells, columns=COLUMNS, dtype=object)


class _Reading:
    """One source on its way to facts, of which it gives `count` columns: two for an edge list."""

    def __init__(self, source: Any, count: int, skip_rows: int) -> None:
        if not isinstance(source, Triples):
            raise ValueError(f"expected a path, a DataFrame or rows, not {type(source).__name__}")
        self.source: Any = source
        self.count, self.skip = count, whole("skip_rows", skip_rows, 0)
        self.is_file = isinstance(source, str | os.PathLike)
        self.is_rdf = isinstance(source, pd.DataFrame) and source.attrs.get("rdf", False)
        self.name = str(source) if self.is_file else "the table"
        self.kind = "rows"
        self.notes: list[str] = []

    def open(self, **options: Any) -> None:
        source = self.source
        if not self.is_file:
            if not isinstance(source, pd.DataFrame):
                one_row = len(source) and np.isscalar(source[0])
                source = pd.DataFrame([source] if one_row else source, dtype=object)
            self.table = from_frame(source)
            return
        with text.regular_file(source) as path:
            self.kind, head = formats.kind_of(path, self.skip)
            if not options.get("delimiter") and (form := rdf.form_of(path, head)):
                lines = islice(text.lines(path, options.get("encoding")), self.skip, None)
                self.table, self.is_rdf = rdf.read(lines, form, self.skip), True
                return
            header = partial(is_header, count=self.count)
            options["skip_rows"] = self.skip
            self.table = formats.read_table(path, self.kind, header, self.count, **options)

    def facts(
        self,
        columns: layout.Columns,
        header: bool | None,
        comments: bool | None,
        as_given: bool,
        questions: bool = False,
    ) -> list[Column]:
        """Rows in memory are trusted to be facts, and also to be in order if taken `as_given`."""
        table = self.table
        if not len(table.places):
            raise text.FileError("no triples", 1 if self.is_file else None)
        if isinstance(table, Grid) and header is None and not self.is_file:
            header = not as_given and is_header(table.row(0), self.count)
        self.layout = found = layout.find(table, columns, header, self.count, self.notes)
        sheet = self.kind == "workbook"
        self.rows, facts = rows.of_facts(table, found, comments, questions, sheet, self.notes)
        if self.is_file and not self.is_rdf:
            facts = names.tidied(facts, self.notes)
        if not (questions or self.is_rdf) and (self.is_file or not as_given):
            facts = doubts.settled(table, found, self.rows[0], facts, header, self.notes)
        return facts

    def tell(self) -> None:
        for note in self.notes:
            warnings.warn(f"{self.name}: {note}", stacklevel=3)
