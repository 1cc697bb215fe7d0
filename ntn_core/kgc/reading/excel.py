"""From an .xlsx workbook to rows of cells, as text."""

import datetime
import io
import re
import zipfile
import zlib
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ntn_core.checks import one_of
from ntn_core.kgc.reading import text
from ntn_core.kgc.reading.errors import UNUSABLE, Rows, TripleFileError, option
from ntn_core.kgc.reading.layout import SAMPLE

_STRICT = {  # Strict Open XML differs in its namespaces, which openpyxl does not know.
    b"purl.oclc.org/ooxml/spreadsheetml/": b"schemas.openxmlformats.org/spreadsheetml/2006/",
    b"purl.oclc.org/ooxml/officeDocument/": b"schemas.openxmlformats.org/officeDocument/2006/",
}
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # How Excel stores a carriage return and the like.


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
            strict = any(old in archive.read("xl/workbook.xml") for old in _STRICT)
            data = _transitional(archive) if strict else path.read_bytes()
        load = partial(openpyxl.load_workbook, read_only=True)
        values, formulas = (load(io.BytesIO(data), data_only=stored) for stored in (True, False))
        sheets = {page.title: (formulas[page.title], page) for page in values.worksheets}
        yield from _cells(sheets[_choose(sheets, sheet, notes)], notes)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        SyntaxError,
        AttributeError,
    ) as error:
        raise TripleFileError(f"the workbook is cut short or damaged ({error})") from None


def _transitional(archive: zipfile.ZipFile) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        for name in archive.namelist():
            data = archive.read(name)
            for old, new in _STRICT.items():
                data = data.replace(old, new)
            copy.writestr(name, data)
    return file.getvalue()


def _choose(sheets: dict[str, Any], sheet: str | None, notes: list[str]) -> str:
    if not sheets:
        raise TripleFileError("the workbook has no worksheet")
    if sheet is not None:
        return one_of("sheet", sheet, sheets)
    filled = [
        name
        for name, pages in sheets.items()
        if any(sum(map(bool, cells)) >= 3 for _, cells in islice(_cells(pages, []), SAMPLE))
    ]
    if len(filled) > 1:
        raise TripleFileError(
            f"the sheets {filled} all hold tables. Pass {option('sheet', filled[0])}"
        )
    if filled and len(sheets) > 1:
        notes.append(f"only the sheet {filled[0]!r} holds a table, and it alone was read")
    return (filled or list(sheets))[0]


def _cells(pages: tuple[Any, Any], notes: list[str]) -> Rows:
    """From two views of a sheet. That of stored values is parsed only up to the last formula."""
    formulas, values = pages
    for page in pages:
        page.reset_dimensions()  # Some writers state a wrong size, which would cut rows off.
    stored = enumerate(values.iter_rows(), 1)
    for number, row in enumerate(formulas.iter_rows(), 1):
        results = row
        if any(cell.data_type == "f" for cell in row):
            results = next(cells for at, cells in stored if at == number)
        pairs = zip(results, row, strict=True)
        if any(cells := [_text(cell, raw.data_type == "f", notes) for cell, raw in pairs]):
            yield number, cells


def _text(cell: Any, formula: bool, notes: list[str]) -> str:
    value = cell.value
    if formula and value is None and cell.data_type != "str":
        return UNUSABLE + "a formula with no stored value. Open the workbook in Excel, and save it"
    if formula and value == 0 and value is not False:
        note = "a formula gives 0, as for an empty cell, or in a workbook that Excel never saved"
        notes += [note] * (note not in notes)
    if value is None:
        return ""
    if cell.data_type == "e":
        return f"{UNUSABLE}the Excel error {value}"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        note = "dates were read as YYYY-MM-DD; check that Excel did not make them from names"
        notes += [note] * (note not in notes)
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value == int(value) and abs(value) < 1e15:
        zeros = re.fullmatch("0+", cell.number_format or "")  # 7 shown as 007.
        return f"{int(value):0{len(zeros[0]) if zeros else 1}d}"
    plain = _CONTROL.sub(lambda code: chr(int(code[1], 16)), str(value))
    return re.sub("\r\n?", "\n", plain).strip()
