"""From a file's bytes to its numbered lines: compression, encoding and limits."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ntn_core.kgc.reading.errors import TripleFileError, option

MAX_LINE = 1_000_000  # Characters.
MAX_LINES = 50_000_000
MAX_UNPACKED = 2 * 2**30  # Bytes.

_CHUNK = 4 * MAX_LINE + 4
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh91AY": bz2.open, b"\xfd7zXZ": lzma.open}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a compressed archive",
    b"<?xml": "XML",
    b"@prefix ": "Turtle",
    b'[{"': "JSON",
    b'[["': "JSON",
    b'{"': "JSON",
}
_ENCODING = option("encoding", "cp1251")
_UNDECODED = re.compile("[\udc80-\udcff]")  # What "surrogateescape" leaves of a bad byte.
TOO_LONG = f"the line is longer than the limit of {MAX_LINE:,} characters"


def too_large() -> TripleFileError:
    return TripleFileError(f"it unpacks to more than the limit of {MAX_UNPACKED / 2**30:g} GiB")


def lines(path: Path, encoding: str | None, notes: list[str]) -> Iterator[tuple[int, str]]:
    """Each line with its number, whatever its line end."""
    with path.open("rb") as file:
        magic = file.read(8)
    opener = next((way for mark, way in _PACKED.items() if magic.startswith(mark)), open)
    number = 0
    try:
        with opener(path, "rb") as file:
            guess = _survey(file)
            file.seek(0)
            western = encoding is None and guess == "cp1252"
            if western:
                notes.append("it is not UTF-8, and was read as Windows-1252")
            text = io.TextIOWrapper(file, encoding or guess, "surrogateescape")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 2), ""), 1):
                if len(line) > MAX_LINE + 1:
                    raise TripleFileError(TOO_LONG, number)
                if not line.isascii() or "\x00" in line:
                    _check(line, number, encoding or guess, western)
                    line = line.lstrip("\ufeff")  # Joined files have several.
                yield number, line.rstrip("\n")
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise TripleFileError(f"the compressed file is cut short or damaged ({error})") from None
    except UnicodeError as error:
        raise TripleFileError(
            f"{error}. If it is whole, pass e.g. {_ENCODING}", number + 1
        ) from None
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None


def _survey(file: Any) -> str:
    """One fast pass that enforces the limits before any parsing, and finds the encoding."""
    start = chunk = file.read(_CHUNK)
    for mark, kind in _FOREIGN.items():
        if start.startswith(mark):
            raise TripleFileError(f"this is {kind}. Save it as CSV, TSV, .xlsx or N-Triples", 1)
    decoder, size, count, utf8 = codecs.getincrementaldecoder("utf-8")(), 0, 0, True
    while chunk:
        ends = chunk.count(b"\n") or chunk.count(b"\r")
        if not ends and len(chunk) == _CHUNK:
            raise TripleFileError(TOO_LONG, count + 1)
        size, count = size + len(chunk), count + ends
        if size > MAX_UNPACKED:
            raise too_large()
        if count > MAX_LINES:
            raise TripleFileError(f"it has more than the limit of {MAX_LINES:,} lines")
        try:
            utf8 = utf8 and isinstance(decoder.decode(chunk, len(chunk) < _CHUNK), str)
        except UnicodeDecodeError:
            utf8 = False
        chunk = file.read(_CHUNK)
    for mark, name in _MARKS.items():
        if start.startswith(mark):
            return name
    even, odd = (start[i:4096:2].count(0) for i in (0, 1))
    if max(even, odd) > len(start[:4096]) / 8 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8" if utf8 else "cp1252"


def _check(line: str, number: int, encoding: str, western: bool) -> None:
    if "\x00" in line:
        raise TripleFileError("a NUL character: the file is binary or damaged", number)
    if _UNDECODED.search(line):
        raise TripleFileError(f"this is not {encoding} text. Pass e.g. {_ENCODING}", number)
    if western:
        raw = line.encode("cp1252")
        if raw.decode("utf-8", "ignore").encode() == raw:
            raise TripleFileError(
                "this line is UTF-8 but others are not. Save the file in one encoding, or pass "
                f"{option('encoding', 'utf-8')} to find the first that is not",
                number,
            )
        if re.search(rb"[\x80-\xff]{4}", raw):
            raise TripleFileError(
                f"this is neither UTF-8 nor Western text. Pass e.g. {_ENCODING}", number
            )
