"""Results on stdout, with users' names as plain text in every format."""

import json
import re
import sys
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _no_formula(name: str) -> str:
    """A spreadsheet takes a cell for a formula unless an apostrophe comes first."""
    return f"'{name}" if re.match(r"\s*[=+\-@]|[\t\r]", name) else name


def show(table: "pd.DataFrame", form: Format, *, single: bool = False) -> None:
    """Print a table. In JSON it is a list of objects, or one object if `single`."""
    if form is Format.JSON:
        rows = table.to_dict("records")
        print(json.dumps(rows[0] if single else rows, indent=2))
        return
    escape = _no_formula if form is Format.CSV else printable
    table = table.map(lambda cell: escape(cell) if isinstance(cell, str) else cell)
    if form is Format.CSV:
        table.to_csv(sys.stdout, index=False, float_format="%.7g", lineterminator="\n")
    elif table.empty:
        print(*table.columns)
    else:
        print(table.to_string(index=False, float_format="{:.3f}".format))
