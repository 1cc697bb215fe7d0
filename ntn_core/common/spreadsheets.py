"""CSV that a spreadsheet shows as it is, whatever names users chose."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@](?!\Z)|[\t\r]")  # A lone sign is no formula.
_ROW_END = re.compile(r'("[^"]*")|\r(?=\n)')


def _no_formula(cell: object) -> object:
    """A spreadsheet takes a cell for a formula unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def csv_text(table: "pd.DataFrame", float_format: str) -> str:
    """With LF line ends. No text in the table can become a formula, or start a row."""
    guarded = table.rename(columns=_no_formula)
    texts = guarded.select_dtypes(exclude=["number", "bool"]).columns
    guarded[texts] = guarded[texts].astype(object).map(_no_formula)
    # A cell is quoted only for the line ends that the writer itself uses, so it must use both.
    text = guarded.to_csv(index=False, float_format=float_format, lineterminator="\r\n")
    return _ROW_END.sub(r"\1", text)
