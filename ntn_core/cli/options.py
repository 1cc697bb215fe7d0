"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ntn_core.cli.printing import Format

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that ntn train wrote.")]
Form = Annotated[Format, Option("--format", help="How to print the results.")]
Delimiter = Annotated[str | None, Option(help="One character, or tab or space.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Found out by default.")]
Columns = Annotated[str | None, Option(help="Head, relation and tail: names, or e.g. 1,3,2.")]
SkipRows = Annotated[int, Option(help="Lines to skip at the top.")]
Encoding = Annotated[str | None, Option(help="Found out by default.")]
Quotes = Annotated[bool, Option(help="Whether double quotes enclose fields.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
Comments = Annotated[bool, Option("--comments", help="Skip every row that starts with #.")]
KeepFalse = Annotated[bool, Option("--keep-false", help="Keep rows that are marked as false.")]
_READING = (
    *("delimiter", "header", "columns", "skip_rows", "encoding", "quotes", "sheet"),
    *("comments", "keep_false"),
)


def reading(context: typer.Context) -> dict[str, Any]:
    """The reader's options, of those that the command has."""
    return {name: x for name, x in context.params.items() if name in _READING}
