"""A table whose cells are all text, held as numbers so that memory has each text once."""

import datetime
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ntn_core.common.text import FileError

Row: TypeAlias = tuple[int, list[str]]  # A line's number, and its cells without their padding.
Rows: TypeAlias = Iterator[Row]

SAMPLE = 200  # Rows that decide a table's layout. Every later row is held to it.
MAX_COLUMNS, MAX_CELLS = 10_000, 500_000_000
# Starts the description of a cell that is no name, which matters only in a column that is used.
UNUSABLE = "\ufffe"


def as_text(value: Any) -> str:
    """A typed cell. A missing one is empty, and 2.0 is 2, since a gap turns integers to floats."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple | dict | np.ndarray):
        return UNUSABLE + "a list or an object, not a name"
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating):
        if abs(float(value)) >= 2**53:
            return f"{UNUSABLE}{value}, a number too large to be exact"
        return str(int(value) if value == int(value) else value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


@dataclass(frozen=True)
class Column:
    """Each row's code, and the distinct `names` that the codes index."""

    codes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Column":
        index: dict[str, int] = defaultdict(count().__next__)
        return cls(np.fromiter(map(index.__getitem__, texts), np.intc), list(index))

    def __getitem__(self, rows: np.ndarray | slice) -> "Column":
        codes, used = pd.factorize(self.codes[rows])
        return Column(codes.astype(np.intc), [self.names[i] for i in used.tolist()])

    def map(self, change: Callable[[Any], str]) -> "Column":
        changed = Column.of(map(change, self.names))
        return Column(changed.codes[self.codes], changed.names)

    def where(self, test: Callable[[str], object]) -> np.ndarray:
        return np.fromiter(map(test, self.names), bool, len(self.names))[self.codes]

    def among(self, names: Iterable[str]) -> np.ndarray:
        return self.where(set(names).__contains__)

    def texts(self) -> np.ndarray:
        return np.array(self.names, object)[self.codes]


@dataclass
class Table:
    """A column is loaded only when asked for. Those that are `bulky` are best left alone."""

    titles: list[str]  # Empty if the format has no place for them, so a row may be the header.
    places: Sequence | np.ndarray  # What a message calls each row.
    column: Callable[[int], Column]
    bulky: Collection[int] = ()
    notes: list[str] = field(default_factory=list)  # What its readers skipped or merged.

    def __post_init__(self) -> None:
        _check_shape(len(self.places), len(self.titles))

    def error(self, cause: str, row: int) -> FileError:
        return FileError(f"row {self.places[row]}: {cause}")


class Grid(Table):
    """Rows of any lengths, with no titles. They come from the lines of a file, if `lined`."""

    trimmed = False  # Whether each row ends at its last filled cell, as in a sheet.

    def __init__(self, rows: Iterable[Row], lined: bool = True) -> None:
        index: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        cells, sizes, lines = array("i"), array("i"), array("i")
        for line, row in rows:
            cells.extend(map(index.__getitem__, row))
            sizes.append(len(row))
            lines.append(line)
            if len(row) > MAX_COLUMNS or len(cells) > MAX_CELLS:
                break
        _check_shape(len(lines), max(sizes, default=0))
        super().__init__([], lines, self._column)
        self.names, self.lined = list(index), lined
        self.cells, self.sizes = np.frombuffer(cells, np.intc), np.frombuffer(sizes, np.intc)
        self.starts = self.sizes.cumsum() - self.sizes

    def _column(self, index: int) -> Column:
        codes = self.cells.take(self.starts + index, mode="clip")
        return Column(np.where(index < self.sizes, codes, 0), self.names)[:]

    def row(self, index: int) -> list[str]:
        return [self.names[code] for code in self.cells[self.starts[index] :][: self.sizes[index]]]

    def error(self, cause: str, row: int) -> FileError:
        return FileError(cause, self.places[row]) if self.lined else super().error(cause, row)


def _check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise FileError(f"it is past the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells")


def from_rows(rows: Iterable[Iterable[Any]], first: int = 1) -> Grid:
    return Grid(enumerate((list(map(as_text, row)) for row in rows), first), lined=False)


def from_frame(frame: pd.DataFrame) -> Table:
    def column(index: int) -> Column:
        values = frame.iloc[:, index]
        if values.dtype == object:
            return Column.of(map(as_text, values.tolist()))
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        return Column(codes, list(distinct.to_numpy(object))).map(as_text)

    if list(frame.columns) == list(range(frame.shape[1])):  # These are no titles.
        return from_rows(frame.itertuples(index=False), 0)
    return Table([str(title).strip() for title in frame.columns], frame.index, column)
