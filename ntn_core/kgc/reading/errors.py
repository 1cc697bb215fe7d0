"""What every stage of reading shares: its lines, its rows and its error."""

from collections.abc import Iterator
from typing import TypeAlias

Lines: TypeAlias = Iterator[tuple[int, str]]
Row: TypeAlias = tuple[int, list[str]]  # A line's number, and its cells without their padding.
Rows: TypeAlias = Iterator[Row]

# Starts the description of a cell that is no name, which matters only in a column that we use.
UNUSABLE = "\ufffe"


class TripleFileError(ValueError):
    """A file is broken or ambiguous. `line` counts from 1, and is None if no line is to blame."""

    def __init__(self, cause: str, line: int | None = None, source: str = "") -> None:
        super().__init__(cause, line, source)
        self.cause, self.line, self.source = cause, line, source

    def __str__(self) -> str:
        return self.source + (f", line {self.line}" if self.line else "") + f": {self.cause}"


def option(name: str, value: object) -> str:
    """How to give an option, in Python and on the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}={value!r} (--{flag} {value!r})"
