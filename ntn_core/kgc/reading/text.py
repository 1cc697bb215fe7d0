"""From a file's bytes to its numbered lines: compression, encoding and limits."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import chardet
from xopen import xopen

from ntn_core.kgc.reading.errors import Lines, TripleFileError, option

MAX_LINE = 1_000_000  # Characters.
MAX_LINES = 50_000_000
MAX_UNPACKED = 2 * 2**30  # Bytes.

_CHUNK = 4 * MAX_LINE + 4
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ADVICE = f"Save the file in one encoding, or name its own, e.g. {option('encoding', 'cp1251')}"
_UNDECODED = re.compile("[\udc80-\udcff]")  # What "surrogateescape" leaves of a bad byte.
_DAMAGED = "the compressed file is cut short or damaged, or has padding after a stream"


def too_large() -> TripleFileError:
    return TripleFileError(f"it unpacks to more than the limit of {MAX_UNPACKED / 2**30:g} GiB")


def _too_long(longest: int, line: int) -> TripleFileError:
    return TripleFileError(f"the line is longer than the limit of {longest:,} characters", line)


class _Source(io.BufferedReader):
    """Knows if it was read to its end: bz2 and lzma stop in silence at a later, bad stream."""

    unfinished = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.unfinished = bool(data)
        return data


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[BinaryIO, _Source]]:
    """Opened by descriptor, so that xopen goes by the content: browsers unpack without renaming."""
    with _Source(io.FileIO(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))) as source:
        try:
            with xopen(source, "rb", threads=0) as file:
                yield file, source
        except (ValueError, LookupError, MemoryError):
            raise
        except Exception as error:  # Each of xopen's back ends has its own.
            raise TripleFileError(f"{_DAMAGED} ({error})") from None


def lines(path: Path, encoding: str | None, notes: list[str], longest: int) -> Lines:
    """Each line with its number, whatever its line end."""
    sample, western, number = _survey(path, longest), False, 0
    if encoding is None:
        found = chardet.detect(sample, max_bytes=_CHUNK, include_encodings=_ENCODINGS)
        encoding = found["encoding"] or "utf-8"
        if western := encoding == "Windows-1252":
            notes.append("it is not UTF-8, and was read as Windows-1252")
    try:
        with unpacked(path) as (file, _):
            text = io.TextIOWrapper(file, encoding, "surrogateescape")
            for number, line in enumerate(iter(partial(text.readline, longest + 2), ""), 1):
                if len(line) > longest + 1:
                    raise _too_long(longest, number)
                if not line.isascii() or "\x00" in line:
                    _check(line, number, encoding, western)
                    line = line.lstrip("\ufeff")  # Joined files have several.
                yield number, line.rstrip("\n")
    except UnicodeError as error:
        raise TripleFileError(f"{error}. {_ADVICE}", number + 1) from None
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None


def _survey(path: Path, longest: int) -> bytes:
    """One fast pass that enforces the limits before any parsing. Returns a telling part."""
    sample, size, count, run = b"", 0, 0, 0
    with unpacked(path) as (file, source):
        while chunk := file.read(_CHUNK):
            ends = chunk.count(b"\n") or chunk.count(b"\r")
            size, count, run = size + len(chunk), count + ends, 0 if ends else run + len(chunk)
            if run > 4 * longest:
                raise _too_long(longest, count + 1)
            if size > MAX_UNPACKED:
                raise too_large()
            if count > MAX_LINES:
                raise TripleFileError(f"it has more than the limit of {MAX_LINES:,} lines")
            if not sample or (sample.isascii() and not chunk.isascii()):
                sample = chunk
        if source.unfinished:
            raise TripleFileError(_DAMAGED)
    return sample


def _check(line: str, number: int, encoding: str, western: bool) -> None:
    if "\x00" in line:
        raise TripleFileError("a NUL character: the file is binary or damaged", number)
    if _UNDECODED.search(line):
        raise TripleFileError(f"this is not {encoding} text. {_ADVICE}", number)
    if western:  # Almost any bytes pass for Windows-1252, and would make garbled names.
        raw = line.encode("cp1252")
        if raw.decode("utf-8", "ignore").encode() == raw or re.search(rb"[\x80-\xff]{4}", raw):
            raise TripleFileError(f"the file is not all UTF-8 or Western text. {_ADVICE}", number)
