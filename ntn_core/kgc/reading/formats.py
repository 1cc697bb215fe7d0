"""Which format a file is in, from how it starts and from its name."""

import re
from pathlib import Path

from ntn_core.kgc.reading import text
from ntn_core.kgc.reading.errors import TripleFileError

_SAVE = "Save it as CSV, TSV, .xlsx, Turtle or N-Triples"
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": f"an old or password-protected Excel workbook. {_SAVE}",
    rb"%PDF-": f"a PDF. {_SAVE}",
    rb"PK\x03\x04|PAR1\x15|.{257}ustar[ \x00]": "a compressed archive. Unpack it",
    rb"(\xef\xbb\xbf)?<(\?xml|rdf:RDF)": f"XML. {_SAVE}",
    rb"\s*<(?i:!doctype html)": "a web page. Download the raw file",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch that with: git lfs pull",
}
_NODE = r"(?:<[^<>\s]*>|_:[^\s<]*)"
_LITERAL = r'"(?:[^"\\]|\\.)*+"(?:@[\w-]*|\^\^<[^<>\s]*>)?'
_STATEMENT = re.compile(rf"{_NODE}\s*<[^<>\s]*>\s*(?:{_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?")
_TURTLE = re.compile(rf"(?i:@?(?:prefix\s+\S*:|base)\s*<[^<>\s]*>\s*(?:[.#]|$))|{_NODE} .* ;$")
_JSON = re.compile(r'[\[\s]*(?:\{\s*"|\[\s*"|\[\s*\[\s*\d+\s*,)')


def of(path: Path, skip: int, delimited: bool) -> str:
    """One of workbook, parquet, json, nt, ttl and text. A `delimited` file is no RDF."""
    with path.open("rb") as plain:
        magic = plain.read(5)
    if magic.startswith((b"PK\x03\x04", b"PAR1\x15")):
        return "workbook" if magic.startswith(b"PK") else "parquet"
    with text.unpacked(path) as (file, _):
        start = file.read(text.MAX_LINE)
    for pattern, what in _REFUSED.items():
        if re.match(pattern, start, re.DOTALL):
            raise TripleFileError(f"this is {what}", 1)
    # The punctuation that tells formats apart is ASCII, in whatever encoding.
    lines = [x.decode("ascii", "ignore").strip() for x in start.replace(b"\0", b"").splitlines()]
    content = [line for line in lines[skip:] if line and not line.startswith(("#", "//"))]
    first, suffixes = "".join(content[:1]), {suffix.lower() for suffix in path.suffixes}
    if suffixes & {".json", ".jsonl", ".ndjson"} and any(x[0] in "[{" for x in content[:4]):
        return "json"
    if delimited:
        return "text"
    if ".ttl" in suffixes or _TURTLE.match(first):
        return "ttl"
    if ".nt" in suffixes or _STATEMENT.fullmatch(first):
        return "nt"
    return "json" if _JSON.match("".join(content[:4])) else "text"
