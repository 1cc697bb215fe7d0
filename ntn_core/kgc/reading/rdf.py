"""From Turtle or N-Triples to a table of three names."""

import hashlib
import io
import re
from itertools import islice
from pathlib import Path

import pyoxigraph

from ntn_core.common.tables.table import Grid, Table
from ntn_core.common.text import FileError, Lines, option
from ntn_core.kgc.graph import COLUMNS

MAX_NESTING = 500  # Of << >>. The parser's stack would overflow, which ends the process.

_BASE = "no-base:/"  # Turtle needs one for `@prefix : <#>`. It is taken off again.
_ANONYMOUS = re.compile(r"_:[0-9a-f]{24,32}")  # The parser names each `[]` at random.
_NODE = r"(?:<[^<>\s]*>|_:[^\s<]*)"
_LITERAL = r'"(?:[^"\\]|\\.)*+"(?:@[\w-]*|\^\^<[^<>\s]*>)?'
_STATEMENT = re.compile(rf"{_NODE}\s*<[^<>\s]*>\s*(?:{_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?")
_TURTLE = re.compile(rf"(?i:@?(?:prefix\s+\S*:|base)\s*<[^<>\s]*>\s*(?:[.#]|$))|{_NODE} .* ;$")


def form_of(path: Path, head: list[str]) -> str | None:
    """ "ttl" or "nt", from a file's name or its first lines, if it is RDF."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if head and (".ttl" in suffixes or _TURTLE.match(head[0])):
        return "ttl"
    return "nt" if head and (".nt" in suffixes or _STATEMENT.fullmatch(head[0])) else None


class _Stream(io.BytesIO):
    """Lines as a UTF-8 file. `opened` counts each << since the parser last finished a fact."""

    def __init__(self, lines: Lines) -> None:
        self.lines, self.opened, self.digest = lines, 0, hashlib.sha256()

    def read(self, size: int | None = -1, /) -> bytes:
        if data := super().read(size):
            return data
        data = "".join(line + "\n" for _, line in islice(self.lines, 100)).encode()
        self.opened += data.count(b"<<")
        if self.opened > MAX_NESTING:
            raise FileError(f"<< is nested more deeply than the limit of {MAX_NESTING} levels")
        self.digest.update(b"".join(data.split()))
        super().__init__(data)
        return super().read(size)


def read(lines: Lines, extension: str, skipped: int) -> Table:
    """Addresses lose their brackets. Literals keep their quotes, language and type."""
    form, stream = pyoxigraph.RdfFormat.from_extension(extension), _Stream(lines)
    anonymous: dict[str, int] = {}

    def name(term: object) -> str:
        stream.opened = 0
        if isinstance(term, pyoxigraph.NamedNode):
            return term.value.removeprefix(_BASE) or "<>"
        if _ANONYMOUS.fullmatch(written := str(term)) and extension == "ttl":
            anonymous.setdefault(written, len(anonymous) + 1)
        return written

    try:  # Lenient, since real dumps hold addresses that are not valid.
        quads = pyoxigraph.parse(stream, form, base_iri=_BASE, lenient=True)
        grid = Grid((0, [name(x.subject), name(x.predicate), name(x.object)]) for x in quads)
    except SyntaxError as error:
        raise FileError(
            f"this is not valid {form}: {error.msg.split(': ', 1)[-1]}. Mend it; or, to read the "
            f"file as columns, pass e.g. {option('delimiter', 'tab')}",
            skipped + (error.lineno or 1),
        ) from None
    file = stream.digest.hexdigest()[:12]  # So that no two files share an anonymous node.
    grid.names = [f"_:{file}[{anonymous[x]}]" if x in anonymous else x for x in grid.names]
    return Table(COLUMNS, range(1, len(grid.places) + 1), grid.column)
