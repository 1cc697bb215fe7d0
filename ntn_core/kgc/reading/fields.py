"""From lines to rows of cells: N-Triples, or text with a delimiter to be found."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from ntn_core.kgc.reading.errors import Row, Rows, TripleFileError, option
from ntn_core.kgc.reading.layout import SAMPLE, is_header
from ntn_core.kgc.reading.text import MAX_LINE

Lines = Iterator[tuple[int, str]]

_SPOKEN = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_NODE = r"<[^<>\s]*>|_:[^\s<]*[^\s.<]"
_LITERAL = r'"(?:[^"\\]|\\.)*+"(?:@[\w-]+|\^\^<[^<>\s]*>)?'
_STATEMENT = re.compile(rf"\s*({_NODE})\s*(<[^<>\s]*>)\s*({_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|.)")
_QUOTED = re.compile(r'=?"((?:[^"]|"")*+)"')  # Excel keeps 007 as text by writing ="007".
_ADVICE = f"Mend it, or pass {option('quotes', False)} if quotes are part of the names"


def rows(
    lines: Lines, delimiter: str | None, quotes: bool, suffixes: list[str]
) -> tuple[Rows, bool]:
    """The non-blank rows, and whether they are N-Triples, which need no header."""
    head = list(islice(((n, line) for n, line in lines if line.strip()), SAMPLE))
    if head and (hint := re.fullmatch(r'"?sep=(.)"?[,;\t]*', head[0][1])):  # Excel's own hint.
        delimiter, head = delimiter or hint[1], head[1:]
    if delimiter is None:
        content = next((line for _, line in head if not line.lstrip().startswith("#")), "")
        if ".nt" in suffixes or _STATEMENT.fullmatch(content):
            return _statements(chain(head, lines)), True
        delimiter = _find_delimiter(head, quotes)
    if len(delimiter := _SPOKEN.get(delimiter, delimiter)) != 1 or delimiter in '"\r\n':
        raise ValueError(f"delimiter must be one character, or tab or space, not {delimiter!r}")
    return _split(chain(head, lines), delimiter, quotes), False


def _statements(lines: Iterable[tuple[int, str]]) -> Rows:
    """Addresses lose their brackets. Literals keep their quotes, language and type."""

    def character(escape: re.Match[str]) -> str:
        code = int(escape[1] or escape[2] or "0", 16)
        return chr(code) if 0x7F < code <= 0x10FFFF and not 0xD800 <= code < 0xE000 else escape[0]

    for number, line in lines:
        if match := _STATEMENT.fullmatch(line):
            terms = [term[1:-1] if term[0] == "<" else term for term in match.groups()]
            yield number, [_ESCAPE.sub(character, t) for t in terms] if "\\" in line else terms
        elif line.strip() and not line.lstrip().startswith("#"):
            raise TripleFileError(
                "expected N-Triples: <subject> <predicate> object, then a full stop. To read the "
                f"file as columns, pass e.g. {option('delimiter', 'tab')}",
                number,
            )


def _find_delimiter(head: list[tuple[int, str]], quotes: bool) -> str:
    parsed: dict[str, list[Row]] = {}
    for candidate in "\t,;| ":
        parsed[candidate] = []
        for line in head:  # One at a time, so that a broken line does not hide the pattern.
            with suppress(TripleFileError):
                parsed[candidate] += _split(iter([line]), candidate, quotes)
    headers = {d: n for d in parsed for n, cells in parsed[d][:20][::-1] if is_header(cells)}
    if headers:
        return min(headers, key=headers.__getitem__)
    widths = {d: Counter(len(cells) for _, cells in parsed[d]) for d in "\t,;|"}
    wide = {d: sum(n for width, n in widths[d].items() if width >= 3) for d in widths}
    fitting = [d for d in wide if wide[d] and 2 * wide[d] >= len(head)]
    if "\t" in fitting:  # Names hold commas far more often than tabs.
        return "\t"
    if fitting:
        fit = {d: (max(widths[d].values()), widths[d][3]) for d in fitting}
        best, *tied = (d for d in fitting if fit[d] == max(fit.values()))
        if not tied:
            return best
        raise TripleFileError(
            f"both {best!r} and {tied[0]!r} could separate the fields. Pass "
            f"{option('delimiter', tied[0])} or the other",
            head[0][0],
        )
    # Spaces are the last resort: "New York City,USA" is a broken row, not three words.
    present = {d: widths[d].total() - widths[d][1] for d in widths}
    usual = max(present, key=present.__getitem__)
    return usual if 2 * present[usual] > len(head) else " "


def _split(lines: Lines, delimiter: str, quotes: bool) -> Rows:
    separator = None if delimiter == " " else delimiter
    between = f'"{delimiter}"'
    for number, line in lines:
        if quotes and '"' in line:
            cells = line[1:-1].split(between)  # Right if each cell is quoted and holds no quote.
            if not (line[0] == line[-1] == '"' and line.count('"') == 2 * len(cells)):
                cells = _split_quoted(number, line, lines, delimiter)
        else:
            cells = line.split(separator)
        if any(cells := list(map(str.strip, cells))):
            yield number, cells


def _split_quoted(number: int, line: str, more: Lines, delimiter: str) -> list[str]:
    """Unlike the csv module, this allows padding round quotes and never swallows a row."""
    separator = None if delimiter == " " else delimiter
    padding = "" if separator is None else " \xa0\t".replace(delimiter, "")
    cells: list[str] = []
    inner: list[str] = []  # The further lines of cells that span several.
    rest = [line]
    while rest and (text := rest[0].lstrip(padding or None)):
        while not (match := _QUOTED.match(text)) and text.startswith('"'):
            _, following = next(more, (0, None))
            if following is None or len(text) > MAX_LINE or len(inner) > 200:
                raise TripleFileError(f"unclosed quote. {_ADVICE}", number)
            text += "\n" + following
            inner.append(following)
        after = text[match.end() :].lstrip(padding) if match else text
        if match and (after[:1] in ("", delimiter) or (separator is None and after[0].isspace())):
            cells.append(match[1].replace('""', '"'))
            rest = [after[1:]] if after else []
        elif match and (inner or delimiter in match[0]):
            cause = "unclosed quote" if inner else "text follows a closing quote"
            raise TripleFileError(f"{cause}. {_ADVICE}", number)
        else:  # Bare, though it may hold quotes: 6" nail, or "Weird Al" Yankovic.
            cell, *rest = text.split(separator, 1)
            cells.append(cell)
    if rest and separator:
        cells.append("")
    if sum(len(text.split(separator)) >= len(cells) for text in [line, *inner]) > 1:
        raise TripleFileError(f"unclosed quote, which runs on over a whole row. {_ADVICE}", number)
    return cells
