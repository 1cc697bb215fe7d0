"""From Turtle or N-Triples to rows of three names."""

import io
import re
from itertools import islice

import pyoxigraph

from ntn_core.kgc.reading.errors import Lines, Rows, TripleFileError, option

_BASE = "no-base:/"  # Turtle needs one for `@prefix : <#>`. It is taken off again.
_ANONYMOUS = re.compile(r"_:[0-9a-f]{24,32}")  # The parser names each `[]` at random.


class _Stream(io.BytesIO):
    """Lines as a UTF-8 file, refilled as it is read."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines

    def read(self, size: int | None = -1, /) -> bytes:
        if data := super().read(size):
            return data
        super().__init__("".join(line + "\n" for _, line in islice(self.lines, 100)).encode())
        return super().read(size)


def rows(lines: Lines, extension: str, skipped: int) -> Rows:
    """Addresses lose their brackets. Literals keep their quotes, language and type."""
    form = pyoxigraph.RdfFormat.from_extension(extension)
    anonymous: dict[str, str] = {}

    def name(term: object) -> str:
        if isinstance(term, pyoxigraph.NamedNode):
            return term.value.removeprefix(_BASE) or "<>"
        if _ANONYMOUS.fullmatch(written := str(term)) and extension == "ttl":
            return anonymous.setdefault(written, f"_:[{len(anonymous) + 1}]")
        return written

    try:  # Lenient, since real dumps hold addresses that are not valid.
        for quad in pyoxigraph.parse(_Stream(lines), form, base_iri=_BASE, lenient=True):
            yield 0, [name(quad.subject), name(quad.predicate), name(quad.object)]
    except SyntaxError as error:
        raise TripleFileError(
            f"this is not valid {form}: {error.msg.split(': ', 1)[-1]}. Mend it; or, to read the "
            f"file as columns, pass e.g. {option('delimiter', 'tab')}",
            skipped + (error.lineno or 1),
        ) from None
