"""Where a table's data starts, and which columns are head, relation and tail."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ntn_core.common.tables.table import SAMPLE, Grid, Table
from ntn_core.common.text import FileError, option
from ntn_core.kgc.graph import COLUMNS
from ntn_core.kgc.reading import titles as vocabulary
from ntn_core.kgc.reading.titles import MEASURE, NUMBER, PLACEHOLDER, TYPE, is_header, roles, word

Columns: TypeAlias = Sequence[str | int] | str | None
ROLES = {3: COLUMNS, 2: ["head", "tail"]}  # By the number of columns that are read.
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}")
EDGE_LIST = f"if it is an edge list, name its relation: {option('relation', 'links_to')}"


class Layout(NamedTuple):
    first: int  # The first row of data.
    columns: tuple[int, ...]  # Of head, relation and tail; or of an edge list's head and tail.
    width: int  # Cells beyond this must be empty, unless `chosen`.
    header: list[str] | None = None
    margin: int = 0  # So must this many at the left.
    chosen: bool = False  # Whether the user picked the columns.
    sure: bool = False  # Whether the header cannot be a fact; or, with none, whether no row is one.


def find(table: Table, columns: Columns, header: bool | None, count: int) -> Layout:
    """`columns` and `header` are the user's word on the matter, if any. `count` is 3 or 2."""
    wanted = _parse_columns(columns, count)
    names = [name for name in wanted if isinstance(name, str)]
    if not isinstance(table, Grid):
        titles = [title or "_" for title in table.titles]
        found = _by_title(table, titles, wanted, count, None)
        sure = bool(header or names) or is_header(titles, count)
        return Layout(0, found, len(titles), titles, chosen=bool(wanted), sure=sure)
    sample = [table.row(i) for i in range(min(SAMPLE, len(table.places)))]
    at = None if header is False else _header_row(sample, names, header, count)
    if at is None:
        if names:
            raise table.error(f"no header has the columns {names}", 0)
        layout = _without_header(table, sample, [int(i) for i in wanted], count, header is False)
        return layout._replace(sure=header is False)
    titles, below = sample[at], sample[at + 1 :]
    for row, above in enumerate(sample[:at]):
        if sum(map(bool, above)) == sum(map(bool, titles)) and not above[0].startswith("#"):
            line = table.places[at]
            advice = f"Pass {option('skip_rows', line - 1)} or {option('header', False)}"
            cause = f"this could be a title or a triple, as line {line} looks like a header"
            raise table.error(f"{cause}. {advice}", row)
    if _has_row_names(titles, below):
        titles = ["", *titles]
        table.notes.append("the first field has no title, and was taken for R's row names")
    first = at + 2 if below and all(re.fullmatch(TYPE, cell) for cell in below[0]) else at + 1
    if first > 1:
        table.notes.append(f"skipped {first - 1} line(s) of titles or types by the header")
    width = max(i for i, cell in enumerate(titles) if cell) + 1
    found = _by_title(table, titles[:width], wanted, count, at)
    sure = bool(header or names) or vocabulary.is_unmistakable(titles)
    return Layout(first, found, width, titles, chosen=bool(wanted), sure=sure)


def _parse_columns(columns: Columns, count: int) -> list[str | int]:
    """Names, and positions counted from 0."""
    if columns is None:
        return []
    given = [str(x).strip() for x in (columns.split(",") if isinstance(columns, str) else columns)]
    if len(given) != count or len(set(given)) != count or "0" in given:
        raise ValueError(f"columns takes {count} different names or numbers from 1, not {given}")
    return [int(x) - 1 if x.isdecimal() else x for x in given]


def _header_row(
    sample: list[list[str]], names: list[str], header: bool | None, count: int
) -> int | None:
    for i, cells in enumerate(sample[:20]):
        if not names and is_header(cells, count):
            return i
        if names and {x.casefold() for x in names} <= {x.casefold() for x in cells}:
            return i
    full = [i for i, cells in enumerate(sample[:20]) if sum(map(bool, cells)) >= count]
    full = [i for i in full if sample[i][0].split()[:1] != ["#"]] or full
    if not full or names:
        return None
    at = full[0]
    cells, rest = list(filter(None, sample[at])), [x for row in sample[at + 1 :] for x in row if x]
    counted = cells == list(map(str, range(max(3, len(cells)))))  # As pandas titles its columns.
    unnamed = counted and not (sample[at][0] and all(map(NUMBER.fullmatch, rest)))
    if not any(PLACEHOLDER.fullmatch(word(cell)) for cell in rest):
        unnamed |= all(PLACEHOLDER.fullmatch(word(cell)) for cell in cells)
    return at if header or unnamed or vocabulary.is_partial_header(cells) else None


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether each row has one field more than the header, and starts with a number of its own."""
    if not rows or any(len(row) != len(header) + 1 or not row[0].isdecimal() for row in rows):
        return False
    firsts, lasts = [int(row[0]) for row in rows], [row[-1] for row in rows]
    weights = all(map(NUMBER.fullmatch, lasts)) and firsts != list(range(1, len(rows) + 1))
    return len(set(firsts)) == len(rows) and any(lasts) and not weights


def _by_title(
    table: Table, titles: list[str], wanted: list[str | int], count: int, row: int | None
) -> tuple[int, ...]:
    """The columns, from the header in `row`, or from the table's own titles."""
    filled = [i for i, title in enumerate(titles) if title]
    found = roles(titles, count)
    if wanted:
        lower = [title.casefold() for title in titles]
        named = {x: [i for i in filled if lower[i] == str(x).casefold()] for x in wanted}
        found = [[x] if isinstance(x, int) else named[x] for x in wanted]
    elif count == 2 and vocabulary.is_unmistakable(titles):
        advice = f"Leave out relation=, or pass {_likely(table, titles, found)} to ignore them"
        raise FileError(f"the table names its own relations. {advice}")
    elif len(filled) == count and not MEASURE.search(" ".join(titles)):
        usual = [[i] for i in filled]  # It holds if the words that we know agree with it.
        if all(places in ([], own) for places, own in zip(found, usual, strict=True)):
            found = usual
    for role, places in zip(ROLES[count], found, strict=True):
        if len(places) != 1 or places[0] >= len(titles):
            problem = "several columns" if len(places) > 1 else "no column"
            advice = f"Pass {_likely(table, titles, roles(titles, count))}, or the right ones"
            if role == "relation" and not places:
                advice += f"; or {EDGE_LIST}"
            cause = f"cannot tell the columns: {titles} has {problem} for the {role}. {advice}"
            if row is None:
                raise FileError(cause)
            raise table.error(f"{cause}; or {option('header', False)} if it is a triple", row)
    return tuple(places[0] for places in found)


def _likely(table: Table, titles: list[str], found: list[list[int]]) -> str:
    """The `columns` to advise. Known titles keep their roles, and a relation repeats the most."""

    def may_hold_names(index: int) -> bool:
        if index in table.bulky or MEASURE.search(titles[index]):
            return False
        names = {name.casefold() for name in table.column(index)[-SAMPLE:].names}
        if len(names) > 1:
            names.discard(titles[index].casefold())
        return any(
            re.search(r"\w", x) and not _DATE.match(x) for x in names - vocabulary.DIRECTIONS
        )

    known = [next(filter(may_hold_names, places), None) for places in found]
    free = [i for i, title in enumerate(titles) if title and i not in {*known, *table.bulky}]
    cells = {i: table.column(i)[-SAMPLE:].names for i in filter(may_hold_names, free[:8])}
    words_first = sorted(cells, key=lambda i: bool(NUMBER.fullmatch(cells[i][-1])))
    picks = sorted(words_first[: known.count(None)])
    if len(picks) < known.count(None):
        return f"columns= (--columns) with {', '.join(ROLES[len(found)])}"
    if len(found) == 3 and known[1] is None:
        middle = picks[1] if known[0] is None else picks[0]
        known[1] = relation = min(picks, key=lambda i: (len(cells[i]), i != middle))
        picks.remove(relation)
    return option("columns", ",".join(str(1 + (picks.pop(0) if i is None else i)) for i in known))


def _without_header(
    table: Grid, sample: list[list[str]], wanted: list[int], count: int, sure: bool
) -> Layout:
    if len(sample[0]) == 1 and sample[0][0].isdecimal() and count == 3:
        advice = f"Pass {option('skip_rows', table.places[0])} and {option('columns', '1,3,2')}"
        cause = "the first line is a count, as in OpenKE's layout of head, tail and relation"
        raise table.error(f"{cause}. {advice}", 0)
    plain = [row for row in sample if not "".join(row[:1]).startswith(("#", "%"))] or sample
    shapes = [tuple(i for i, cell in enumerate(row) if cell) or (0,) for row in plain]
    counts = Counter(shapes)
    usual = max(counts, key=lambda shape: (counts[shape], len(shape) == count))
    typical = plain[shapes.index(usual)]
    if wanted:
        return Layout(0, tuple(wanted), max(usual[-1], *wanted) + 1, chosen=True)
    if count == 3 and len(usual) == 4 and not sure and _counts_rows(plain, usual):
        return Layout(0, usual[1:], usual[-1] + 1)
    if count == 2 and len(usual) == 3 and typical[usual[1]] in vocabulary.DIRECTIONS:
        return Layout(0, usual[::2], usual[-1] + 1)
    marks = {row[-1] for row in plain}
    if count == 3 and len(usual) == 4 and marks == {"1", "-1"}:  # As in FB13 and WN11.
        return Layout(0, usual[:3], usual[-1] + 1)
    weighted = len(usual) > 2 and re.match(rf"\{{|{NUMBER.pattern}$", typical[usual[2]])
    if count == 2 and weighted and (len(usual) == 3 or typical[usual[2]][0] == "{"):
        return Layout(0, usual[:2], usual[-1] + 1, chosen=True)  # Or NetworkX's {'weight': 2}.
    if len(usual) > count:
        likely = _likely(table, typical, [[]] * count)
        advice = f"Pass {likely} or the right ones, with {option('header', True)} if there is one"
        cause = f"{len(usual)} fields, expected {count}, and no header that says which are which"
        advice += f"; or {EDGE_LIST}" if weighted and count == 3 else ""
        raise table.error(f"{cause}. {advice}", sample.index(typical))
    # Empty columns at the left are a sheet's margin; an empty one between others is a gap.
    margin = usual[0] if len(usual) == count == usual[-1] - usual[0] + 1 else 0
    return Layout(0, tuple(range(margin, margin + count)), margin + count, margin=margin)


def _counts_rows(sample: list[list[str]], shape: tuple[int, ...]) -> bool:
    """Whether the first column is the index that pandas or R writes, and the last no weight."""
    if len(sample) < 2 or any(len(cells) <= shape[-1] for cells in sample):
        return False
    index = [cells[shape[0]] for cells in sample]
    weights = all(NUMBER.fullmatch(cells[shape[-1]]) for cells in sample)
    return not weights and any(index == [str(i + n) for i in range(len(sample))] for n in (0, 1))
