"""From an .xlsx workbook to rows of cells, as text."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from ntn_core.checks import one_of
from ntn_core.kgc.reading import text
from ntn_core.kgc.reading.errors import Rows, TripleFileError, option
from ntn_core.kgc.reading.layout import SAMPLE

ERROR_CELL = "\x00error "  # Marks a cell such as #REF!, which matters only in a column we use.


def rows(path: Path, sheet: str | None, notes: list[str]) -> Rows:
    try:
        import openpyxl
    except ImportError:
        raise TripleFileError("reading Excel needs openpyxl: pip install openpyxl") from None
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > text.MAX_UNPACKED:
                raise text.too_large()
            if "xl/workbook.xml" not in archive.namelist():
                raise TripleFileError("this zip is no .xlsx workbook. Unpack it, or save as CSV")
        with (
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            sheets = {page.title: page for page in book.worksheets}
            yield from _cells(sheets[_choose(sheets, sheet, notes)], notes)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError) as error:
        raise TripleFileError(f"the workbook is cut short or damaged ({error})") from None


def _choose(sheets: dict[str, Any], sheet: str | None, notes: list[str]) -> str:
    if sheet is not None:
        return one_of("sheet", sheet, sheets)
    filled = [
        name
        for name, page in sheets.items()
        if any(sum(map(bool, cells)) >= 3 for _, cells in islice(_cells(page, []), SAMPLE))
    ]
    if len(filled) > 1:
        raise TripleFileError(
            f"the sheets {filled} all hold tables. Pass {option('sheet', filled[0])}"
        )
    if filled and len(sheets) > 1:
        notes.append(f"only the sheet {filled[0]!r} holds a table, and it alone was read")
    return (filled or list(sheets))[0]


def _cells(page: Any, notes: list[str]) -> Iterator[tuple[int, list[str]]]:
    page.reset_dimensions()  # Some writers state a wrong size, which would cut rows off.
    for number, row in enumerate(page.iter_rows(), 1):
        if any(cells := [_text(cell, notes) for cell in row]):
            yield number, cells


def _text(cell: Any, notes: list[str]) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return ERROR_CELL + str(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        note = "dates were read as YYYY-MM-DD; check that Excel did not make them from names"
        notes += [note] * (note not in notes)
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value == int(value) and abs(value) < 1e15:
        zeros = re.fullmatch("0+", cell.number_format or "")  # 7 shown as 007.
        return f"{int(value):0{len(zeros[0]) if zeros else 1}d}"
    return str(value).strip()
