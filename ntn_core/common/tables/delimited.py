"""From lines to rows of cells: text with a delimiter to be found."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile, islice, tee

from ntn_core.common.tables.table import SAMPLE, Row, Rows
from ntn_core.common.text import MAX_LINE, FileError, Lines, option

_SPOKEN = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_QUOTED = re.compile(r'=?"((?:[^"]|"")*+)"')  # Excel keeps 007 as text by writing ="007".
_SPANNING = re.compile(r'(?<![^\n\t,;|])"[^"\n]*\n[^"]*"(?![^\n\t,;|])')
_RULE = re.compile(r"(?=(?:[^-=_]*+[-=_]){2})[-=_+:|,;\s]+|```\w*\s*")  # Or Markdown's fence.
_ADVICE = f"Mend it, or pass {option('quotes', False)} if quotes are part of the names"


def rows(
    lines: Lines,
    delimiter: str | None,
    quotes: bool | None,
    is_header: Callable[[list[str]], bool],
    least: int,
) -> Rows:
    """The rows that are neither blank nor a ruled line."""
    lines, ahead = tee(dropwhile(lambda line: not line[1].strip(), lines))
    head = list(islice(((n, line) for n, line in ahead if line.strip()), SAMPLE))
    if head and (hint := re.fullmatch(r'"?sep=(.)"?[,;\t]*', head[0][1])):  # Excel's own hint.
        delimiter = delimiter or hint[1]
        next(lines)
    if delimiter is None:
        delimiter = _find_delimiter(head, quotes is not False, is_header, least) if head else ","
    if len(delimiter := _SPOKEN.get(delimiter, delimiter)) != 1 or delimiter in '"\r\n':
        raise ValueError(f"delimiter must be one character, or tab or space, not {delimiter!r}")
    return _split(lines, delimiter, quotes)


def _find_delimiter(
    head: list[tuple[int, str]], quotes: bool, is_header: Callable[[list[str]], bool], least: int
) -> str:
    if quotes:  # A cell over several lines is still one cell of one row.
        joined = _SPANNING.sub("cell", "\n".join(line for _, line in head))
        head = list(enumerate(joined.split("\n"), head[0][0]))
    head = [(n, x) for n, x in head if x[:2] != "# " and not _RULE.fullmatch(x)] or head
    parsed: dict[str, list[Row]] = {candidate: [] for candidate in "\t,;| "}
    for candidate, found in parsed.items():
        for line in head:  # One at a time, so that a broken line does not hide the pattern.
            with suppress(FileError):
                found += _split(iter([line]), candidate, quotes)
    headers = [(n, d) for d in parsed for n, cells in parsed[d][:20] if is_header(cells)]
    if headers:  # The earliest wins.
        return min(headers, key=lambda header: header[0])[1]
    widths = {d: Counter(len(cells) for _, cells in parsed[d]) for d in "\t,;|"}
    wide = {d: sum(n for width, n in widths[d].items() if width >= least) for d in widths}
    fitting = [d for d in wide if 2 * wide[d] >= len(head)]
    if "\t" in fitting:  # Names hold commas far more often than tabs.
        return "\t"
    if fitting:
        fit = {d: (max(widths[d].values()), widths[d][least]) for d in fitting}
        best, *tied = (d for d in fitting if fit[d] == max(fit.values()))
        if not tied:
            return best
        cause = f"both {best!r} and {tied[0]!r} could separate the fields"
        raise FileError(f"{cause}. Pass {option('delimiter', tied[0])} or the other", head[0][0])
    # Spaces are the last resort: "New York City,USA" is a broken row, not three words.
    present = {d: widths[d].total() - widths[d][1] for d in widths}
    usual = max(present, key=present.__getitem__)
    return usual if 2 * present[usual] > len(head) else " "


def _split(lines: Lines, delimiter: str, quotes: bool | None) -> Rows:
    separator = None if delimiter == " " else delimiter
    between = f'"{delimiter}"'
    for number, line in lines:
        if line[:1] in "-=_+:|` " and _RULE.fullmatch(line):
            continue
        if '"' in line and quotes is not False:
            cells = line[1:-1].split(between)  # Right if each cell is quoted and holds no quote.
            if not (line[0] == line[-1] == '"' and line.count('"') == 2 * len(cells)):
                cells = _split_quoted(number, line, lines, delimiter, sure=bool(quotes))
        else:
            cells = line.split(separator)
        if any(cells := list(map(str.strip, cells))):
            yield number, cells


def _split_quoted(number: int, line: str, more: Lines, delimiter: str, sure: bool) -> list[str]:
    """Unlike the csv module, this allows padding round quotes and never swallows a row."""
    separator = None if delimiter == " " else delimiter
    padding = "" if separator is None else " \xa0\t".replace(delimiter, "")
    cells: list[str] = []
    inner: list[str] = []  # The further lines of cells that span several.
    rest: str | None = line  # What follows the latest delimiter.
    while rest is not None and (text := rest.lstrip(padding or None)):
        while not (match := _QUOTED.match(text)) and text.startswith('"'):
            _, following = next(more, (0, None))
            if following is None or len(text) > MAX_LINE or len(inner) > 200:
                raise FileError(f"unclosed quote. {_ADVICE}", number)
            text += "\n" + following
            inner.append(following)
        after = text[match.end() :].lstrip(padding) if match else text
        if match and (after[:1] in ("", delimiter) or (separator is None and after[0].isspace())):
            cells.append(match[1].replace('""', '"'))
            rest = after[1:] if after else None
        elif match and (inner or delimiter in match[0]):
            cause = "unclosed quote" if inner else "text follows a closing quote"
            raise FileError(f"{cause}. {_ADVICE}", number)
        else:  # Bare, though it may hold quotes: 6" nail, or "Weird Al" Yankovic.
            cell, *others = text.split(separator, 1)
            cells.append(cell)
            rest = others[0] if others else None
    if rest is not None and separator:
        cells.append("")
    if inner and not sure and _like_rows([line, *inner], len(cells), delimiter):
        advice = f"{_ADVICE}, or {option('quotes', True)} if it is all one cell"
        raise FileError(f"unclosed quote, which runs on over a row. {advice}", number)
    return cells


def _like_rows(lines: list[str], width: int, delimiter: str) -> bool:
    """Whether a quote has swallowed a row. In prose, a space follows each comma."""
    padded = delimiter not in ",;" or delimiter + " " in lines[0].split('"')[0]
    breaks = r"\s+" if delimiter == " " else re.escape(delimiter) + ("" if padded else "(?! )")
    return sum(len(re.split(breaks, line.strip(" "))) >= max(width, 2) for line in lines) > 1
