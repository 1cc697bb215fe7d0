"""Holds every row of a table to its layout, and numbers the names."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count, islice
from operator import itemgetter

import numpy as np
import pandas as pd

from ntn_core.kgc.reading import doubts, layout
from ntn_core.kgc.reading.errors import UNUSABLE, Row, Rows, TripleFileError, option
from ntn_core.kgc.reading.layout import COLUMNS, NAME_THEM, Columns, Layout

BLANKS = ("", "?")
_ONE_BLANK = "a question needs exactly one blank: an empty cell or ?"


@dataclass
class Collector:
    """Both ways in return rows of numbers, and the names that they index."""

    columns: Columns
    keep_false: bool
    questions: bool
    comments: bool
    notes: list[str] = field(default_factory=list)

    def from_frame(self, table: pd.DataFrame, from_file: bool) -> tuple[np.ndarray, np.ndarray]:
        if table.empty:
            raise TripleFileError("no triples")
        titles = [str(title).strip() or "_" for title in table.columns]
        found = None
        with suppress(TripleFileError):
            found = layout.find([(1, titles)], self.columns, True)
        if found is None or found.header is None:
            raise TripleFileError(
                f"cannot tell head, relation and tail among the columns {list(table.columns)}. "
                f"Rename them, or give read_triples {NAME_THEM}"
            )
        top = table.head(layout.SAMPLE).to_numpy(object)
        sample = [list(map(str, row)) for row in np.where(pd.isna(top), "", top)]
        marked = self._extras(sample, found)
        codes, values = pd.factorize(_as_text(table.iloc[:, [*found.columns, *marked]]).ravel())
        stripped, names = pd.factorize(np.array([value.strip() for value in values], object))
        ids = stripped[codes].reshape(len(table), -1)
        blank = np.isin(names, BLANKS if self.questions else "")[ids[:, :3]]
        unusable = np.array([name.startswith(UNUSABLE) for name in names])[ids[:, :3]]
        for row in np.flatnonzero(unusable.any(1) | (blank.sum(1) != int(self.questions)))[:1]:
            cause = f"{self._flaw(names[ids[row, :3]])} in row {table.index[row]}"
            if not (from_file or self.questions):
                cause += ". If pandas took a name such as NA for a missing value, give "
                cause += "read_triples the file itself"
            raise TripleFileError(cause)
        return self._true_rows(ids, names, found, marked), names

    def from_rows(
        self, rows: Rows, header: bool | None, kind: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Number the names as they come, so that memory holds each of them once."""
        sample = list(islice(rows, layout.SAMPLE))
        if not sample:
            raise TripleFileError("no triples", 1)
        found = layout.find(sample, self.columns, header)
        if found.first > 1:
            self.notes.append(f"skipped {found.first - 1} line(s) of titles or types by the header")
        if found.row_names:
            self.notes.append("the first field has no title, and was taken for R's row names")
        marked = self._extras([cells for _, cells in sample[found.first :]], found)
        index: dict[str, int] = defaultdict(count().__next__)
        numbers = array("i")
        every = chain(sample[found.first :], rows)
        for cells in self._checked(every, found, marked, sheet=kind == "workbook"):
            numbers.extend(map(index.__getitem__, cells))
        if not numbers:
            raise TripleFileError("no triples", sample[-1][0])
        ids = np.frombuffer(numbers, np.intc).reshape(-1, 3 + len(marked))
        names = np.array(list(index), object)
        if kind in ("text", "workbook") and not self.questions:
            self.notes += [] if self.comments else doubts.commented_out(ids, names)
            if not found.header:
                ordered = self.columns is not None
                self.notes += doubts.without_header(ids[:, :3], sample[0][0], header, ordered)
        return self._true_rows(ids, names, found, marked), names

    def _extras(self, sample: list[list[str]], found: Layout) -> list[int]:
        if self.questions:
            return []
        marked, notes = doubts.extras(sample, found)
        self.notes += [] if self.keep_false else notes
        return marked

    def _true_rows(
        self, ids: np.ndarray, names: np.ndarray, found: Layout, marked: list[int]
    ) -> np.ndarray:
        false = np.zeros(len(ids), bool)
        for marks, column in zip(ids.T[3:], marked, strict=True):
            false |= doubts.false_rows(marks, names, found, column, self.keep_false, self.notes)
        return ids[~false, :3] if marked else ids

    def _flaw(self, triple: Iterable[str]) -> str:
        """What is wrong with three cells, if anything."""
        cells = dict(zip(COLUMNS, triple, strict=False))
        for role, cell in cells.items():
            if cell.startswith(UNUSABLE):
                return f"the {role} is {cell[1:]}"
            if not (cell or self.questions):
                return f"empty {role}"
        wrong = self.questions and sum(cell in BLANKS for cell in cells.values()) != 1
        return _ONE_BLANK if wrong else ""

    def _checked(
        self, rows: Iterable[Row], found: Layout, marked: list[int], sheet: bool
    ) -> Iterator[tuple[str, ...]]:
        """Each row's triple and marks. A sheet's rows end at their last filled cell."""
        pick, width = itemgetter(*found.columns, *marked), found.width
        header, margin, careful = found.header, found.margin, sheet or self.questions
        skipped, uneven, started = array("i"), array("i"), bool(header)
        for line, cells in rows:
            if cells == header or (self.comments and cells[0].startswith("#")):
                skipped.append(line)
                continue
            if len(cells) != width or margin:
                size, outside = len(cells), any(cells[:margin]) or any(cells[width:])
                cells = cells + [""] * (width - size)
                if outside or (size < width and not sheet):
                    if cells[0].split()[:1] == ["#"]:
                        skipped.append(line)
                        continue
                    if self.columns is None or size <= max(found.columns):
                        raise TripleFileError(_misfit(size, found, 0 if started else line), line)
                    uneven.append(line)
            picked = pick(cells)
            if (careful or not all(picked)) and (flaw := self._flaw(picked)):
                if cells[0].split()[:1] == ["#"]:
                    skipped.append(line)
                    continue
                title = "" if started else f". If it is a title, pass {option('skip_rows', line)}"
                raise TripleFileError(flaw + title, line)
            started = True
            yield picked
        for lines, note in (
            (skipped, "skipped {:,} # comment(s) or repeated header(s), first on line {}"),
            (uneven, "{:,} row(s) have more or fewer fields than the rest, first on line {}"),
        ):
            if lines:
                self.notes.append(note.format(len(lines), lines[0]))


def _as_text(table: pd.DataFrame) -> np.ndarray:
    columns = [table.iloc[:, i].astype(str).to_numpy(object) for i in range(table.shape[1])]
    return np.where(table.isna().to_numpy(), "", np.stack(columns, 1))


def _misfit(size: int, found: Layout, title: int) -> str:
    """Why a row of `size` cells is refused. `title` is its line, if no row came before it."""
    counted = f"{size} field{'s' * (size != 1)}, expected {found.width}"
    named = option("columns", ",".join(str(column + 1) for column in found.columns))
    if size > found.width:
        return (
            f"{counted}. Quote any name that holds the delimiter; to ignore the rest, pass {named}"
        )
    if size > max(found.columns):
        return f"{counted}, or text beside the table. Mend the row; if it is right, pass {named}"
    if title:
        return (
            f"{counted}. If it is a title, pass {option('skip_rows', title)}; if another character "
            f"separates the fields, e.g. {option('delimiter', ':')}"
        )
    return f"{counted}. Mend the row"
