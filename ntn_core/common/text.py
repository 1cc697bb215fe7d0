"""From a file's bytes to its numbered lines: compression, encoding and limits."""

import io
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

import chardet
from xopen import xopen

Lines: TypeAlias = Iterator[tuple[int, str]]

MAX_LINE = 1_000_000  # Characters.
MAX_LINES = 50_000_000
MAX_UNPACKED = 2 * 2**30  # Bytes.

_CHUNK = 4 * MAX_LINE + 4
_UNDECODED = re.compile("[\udc80-\udcff]")  # What "surrogateescape" leaves of a bad byte.
_DAMAGED = "the compressed file is cut short or damaged, or has padding after a stream"


class FileError(ValueError):
    """A file is broken or ambiguous. `line` counts from 1, and is None if no line is to blame."""

    def __init__(self, cause: str = "", line: int | None = None, source: str = "") -> None:
        super().__init__(cause, line, source)
        self.cause, self.line, self.source = cause, line, source

    def __str__(self) -> str:
        place = [self.source, f"line {self.line}" if self.line else ""]
        return f"{', '.join(filter(None, place))}: {self.cause}".removeprefix(": ")

    @classmethod
    @contextmanager
    def about(cls, source: object) -> Iterator[None]:
        """Raise any FileError of the block as one of this class, which names its source."""
        try:
            yield
        except FileError as error:
            raise cls(error.cause, error.line, str(source)) from None


def option(name: str, value: object) -> str:
    """How to give an option, in Python and on the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}={value!r} (--{flag} {value!r})"


def check_size(size: int, count: int = 0) -> None:
    """Refuse too many unpacked bytes, or too many lines."""
    if size > MAX_UNPACKED:
        raise FileError(f"it unpacks to more than the limit of {MAX_UNPACKED / 2**30:g} GiB")
    if count > MAX_LINES:
        raise FileError(f"it has more than the limit of {MAX_LINES:,} lines")


@contextmanager
def regular_file(name: str | os.PathLike) -> Iterator[Path]:
    """Reading takes several passes, so a pipe is first copied to disk."""
    path = Path(name).expanduser()
    if path.is_dir() or not path.exists():
        raise FileError("this is a folder, not a file" if path.is_dir() else "no such file")
    if path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, path.open("rb") as pipe:
        with Path(folder, "piped").open("wb") as copy:
            while copy.write(pipe.read(_CHUNK)):
                check_size(copy.tell())
        yield Path(copy.name)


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
            raise FileError(f"{_DAMAGED} ({error})") from None


def lines(path: Path, encoding: str | None, longest: int = MAX_LINE) -> Lines:
    """Each line with its number, whatever its line end."""
    sample, number = _survey(path, longest), 0
    if encoding is None:
        found = chardet.detect(sample, max_bytes=_CHUNK, prefer_superset=True)
        encoding = found["encoding"] or "utf-8"
        if not (sample.isascii() or encoding.lower().startswith("utf")):
            warnings.warn(f"{path}: it is not Unicode, and was read as {encoding}", stacklevel=2)
    advice = f"Save the file in one encoding, or name its own, e.g. {option('encoding', 'cp1251')}"
    try:
        with unpacked(path) as (file, _):
            text = io.TextIOWrapper(file, encoding, "surrogateescape")
            for number, line in enumerate(iter(partial(text.readline, longest + 2), ""), 1):
                if len(line) > longest + 1:
                    raise _too_long(longest, number)
                if "\x00" in line:
                    raise FileError("a NUL character: the file is binary or damaged", number)
                if not line.isascii() and _UNDECODED.search(line):
                    raise FileError(f"this is not {encoding} text. {advice}", number)
                yield number, line.strip("\ufeff\n\x1a")  # Any BOM of joined files, and DOS's end.
    except UnicodeError as error:
        raise FileError(f"{error}. {advice}", number + 1) from None
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None


def _too_long(longest: int, line: int) -> FileError:
    return FileError(f"the line is longer than the limit of {longest:,} characters", line)


def _survey(path: Path, longest: int) -> bytes:
    """One fast pass that enforces the limits before any parsing. Returns a telling part."""
    sample, size, count, run = b"", 0, 0, 0
    with unpacked(path) as (file, source):
        while chunk := file.read(_CHUNK):
            ends = chunk.count(b"\n") or chunk.count(b"\r")
            size, count = size + len(chunk), count + ends
            run = 0 if ends else run + len(chunk)  # Bytes without a line end.
            if run > 4 * longest:
                raise _too_long(longest, count + 1)
            check_size(size, count)
            if not sample or (sample.isascii() and not chunk.isascii()):
                sample = chunk
        if source.unfinished:
            raise FileError(_DAMAGED)
    return sample
