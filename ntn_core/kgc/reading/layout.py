"""Where a table's data starts, and which columns are head, relation and tail."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from ntn_core.kgc.graph import COLUMNS
from ntn_core.kgc.reading.errors import Row, TripleFileError, option

Columns: TypeAlias = Sequence[str | int] | str | None

SAMPLE = 200  # Rows that decide the layout. Every later row is held to it.
NUMBER = re.compile(r"[-+.,]*\d[-+\d.,eE]*%?")

_ENDS = [
    ("head", "tail"), ("subject", "object"), ("source", "target"), ("from", "to"),
    ("subj", "obj"), ("src", "dst"), ("source", "destination"), ("start", "end"), ("lhs", "rhs"),
    ("entity1", "entity2"), ("node1", "node2"), ("e1", "e2"), ("h", "t"), ("s", "o"),
]  # fmt: skip
_LAST_ENDS = [("x_name", "y_name"), ("x_index", "y_index")]  # PrimeKG's: the first that fits.
_RELATIONS = [  # A name from the first group wins over one from the second.
    ("relation", "predicate", "relationship", "rel", "pred", "relationtype", "edgetype"),
    ("property", "edge", "type", "label", "verb", "link", "interaction", "r", "p"),
]
_TYPE = r"(?i:str(?:ing)?|text|token|int(?:eger)?(?:32|64)?|long|float|double|date|uri|iri|id)"
_TYPED = re.compile(  # What Neo4j puts round a role, and a type after a title.
    rf"^\w+(?=:(?:START_ID|END_ID|TYPE)\b)|(?<=_ID)\(.*\)$|(?<=\w) ?[:(\[] ?{_TYPE}[)\[\]]*$"
)
_PLACEHOLDER = re.compile(r"(?:v|x|col|column|field|var|unnamed)\d+")  # R's and Excel's.
NAME_THEM = option("columns", "1,2,3") + ", giving head, relation and tail by name or number"


class Layout(NamedTuple):
    first: int  # Index in the sample of the first row of data.
    columns: tuple[int, ...]  # Of head, relation and tail.
    width: int  # Cells beyond this must be empty.
    header: list[str] | None = None
    margin: int = 0  # So must this many at the left.
    row_names: bool = False  # R gives them no title, so its header is a field short.


def _word(cell: str) -> str:
    """Head_Entity, `# subject`, :START_ID(Boat) and tail_id:token reduce to their first word."""
    word = re.sub(r"[\W_]+", "", _TYPED.sub("", cell[:200]).casefold())
    return (
        re.sub(r"(?<=...)(?:entity|node|id|name|label|uri|iri)$", "", word).removesuffix("s")
        or word
    )


def _places(cells: Collection[str], names: Sequence[str]) -> list[int]:
    """`subject` wins over `subject_label`, but `head_id` and `head_name` are both candidates."""
    wanted = {_word(name) for name in names}
    places = {i: cell.casefold() for i, cell in enumerate(cells) if _word(cell) in wanted}
    exact = [i for i, cell in places.items() if cell in names]
    return exact if len({_word(cell) for cell in places.values()}) == len(exact) == 1 else [*places]


def _roles(cells: Collection[str]) -> list[list[int]]:
    """The candidate columns of head, relation and tail. `source` beside `subject` is an extra."""
    words = set(map(_word, cells))
    matched = [pair for pair in _ENDS if words.issuperset(map(_word, pair))]
    matched = matched or [pair for pair in _LAST_ENDS if words.issuperset(map(_word, pair))][:1]
    heads, tails = (_places(cells, names) for names in zip(*(matched or _ENDS), strict=True))
    if words >= {"subject", "predicate", "object"}:  # KGX has a `relation` too.
        return [heads, _places(cells, ["predicate"]), tails]
    return [heads, _places(cells, _RELATIONS[0]) or _places(cells, _RELATIONS[1]), tails]


def is_header(cells: Collection[str]) -> bool:
    return all(_roles(cells))


def find(sample: list[Row], columns: Columns, header: bool | None) -> Layout:
    """`columns` and `header` are the user's word on the matter, if any."""
    wanted = _parse_columns(columns)
    names = [name for name in wanted if isinstance(name, str)]
    at = None if header is False else _header_row(sample, names, header)
    if at is None:
        if names:
            raise TripleFileError(f"no header has the columns {names}", sample[0][0])
        return _without_header(sample, [int(i) for i in wanted], sure=header is False)
    line, cells = sample[at]
    row_names = _has_row_names(cells, [row for _, row in sample[at + 1 :]])
    cells = ["", *cells] if row_names else cells
    width = max(i for i, cell in enumerate(cells) if cell) + 1
    for number, above in sample[:at]:
        if sum(map(bool, above)) == sum(map(bool, cells)) and not above[0].startswith("#"):
            raise TripleFileError(
                f"this could be a title or a triple, as line {line} looks like a header. Pass "
                f"{option('skip_rows', line - 1)} or {option('header', False)}",
                number,
            )
    folded, filled = (
        [cell.casefold() for cell in cells],
        [i for i, cell in enumerate(cells) if cell],
    )
    if wanted:
        found = [
            [i for i, cell in enumerate(folded) if cell == x.casefold()]
            if isinstance(x, str)
            else [x]
            for x in wanted
        ]
    else:
        found = _roles(cells)
        if len(filled) == 3 and all(x in ([], [i]) for x, i in zip(found, filled, strict=True)):
            found = [[i] for i in filled]  # The words that we know agree with the usual order.
    for role, places in zip(COLUMNS, found, strict=True):
        if len(places) != 1 or places[0] >= width:
            problem = "several columns" if len(places) > 1 else "no column"
            raise TripleFileError(
                f"the header {cells} has {problem} for the {role}. Pass {NAME_THEM}; or "
                f"{option('header', False)} if it is a triple",
                line,
            )
    word = cells[kind := found[1][0]]
    recurs = any(row[kind : kind + 1] == [word] and row != cells for _, row in sample[at + 1 :])
    technical = _word(cells[found[0][0]]) in ("subject", "node1", "entity1")
    if (
        recurs and not technical and not (header or names or _places([word], _RELATIONS[0]))
    ):  # start,leads_to,end
        raise TripleFileError(
            f"this looks like a header, but {word!r} is also a relation below. Pass "
            f"{option('header', True)} or {option('header', False)}",
            line,
        )
    below = sample[at + 1][1] if sample[at + 1 :] else [""]
    first = at + 2 if all(re.fullmatch(_TYPE, cell) for cell in below) else at + 1
    return Layout(first, tuple(places[0] for places in found), width, cells, 0, row_names)


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether each row has one field more than the header, and starts with a number of its own."""
    if not rows or any(len(row) != len(header) + 1 or not row[0].isdecimal() for row in rows):
        return False
    firsts, lasts = [int(row[0]) for row in rows], [row[-1] for row in rows]
    weights = all(map(NUMBER.fullmatch, lasts)) and firsts != list(range(1, len(rows) + 1))
    return len(set(firsts)) == len(rows) and any(lasts) and not weights


def _parse_columns(columns: Columns) -> list[str | int]:
    """Names, and positions counted from 0."""
    if columns is None:
        return []
    given = [str(x).strip() for x in (columns.split(",") if isinstance(columns, str) else columns)]
    if len(given) != 3 or len(set(given)) != 3 or "0" in given:
        raise ValueError(f"columns takes three different names, or numbers from 1, not {columns!r}")
    return [int(x) - 1 if x.isdecimal() else x for x in given]


def _header_row(sample: list[Row], names: list[str], header: bool | None) -> int | None:
    for i, (_, cells) in enumerate(sample[:20]):
        named = {name.casefold() for name in names} <= {cell.casefold() for cell in cells}
        if named if names else is_header(cells):
            return i
    at = next((i for i, (_, cells) in enumerate(sample[:20]) if sum(map(bool, cells)) >= 3), None)
    if at is None or names:
        return None
    cells = [cell for cell in sample[at][1] if cell]
    numbers = all(cell.isdecimal() for _, row in sample[at + 1 :] for cell in row if cell)
    unnamed = cells == ["0", "1", "2"] and not (numbers and sample[at][1][0])  # From pandas.
    unnamed |= all(_PLACEHOLDER.fullmatch(_word(cell)) for cell in cells) and not any(
        _PLACEHOLDER.fullmatch(_word(cell)) for _, row in sample[at + 1 :] for cell in row
    )
    heads, _, tails = _roles(cells)
    half = bool(heads and tails) and len(cells[heads[0]]) > 2  # Such as source,target,weight.
    half |= bool(_places(cells, ["relation", "predicate"]))
    return at if header or unnamed or half else None


def _without_header(sample: list[Row], wanted: list[int], sure: bool) -> Layout:
    line, cells = sample[0]
    if len(cells) == 1 and cells[0].isdecimal():
        raise TripleFileError(
            "the first line is a count, as in OpenKE's layout, whose order is head, tail, relation."
            f" Pass {option('skip_rows', line)} and {option('columns', '1,3,2')}",
            line,
        )
    shapes = [tuple(i for i, cell in enumerate(row) if cell) for _, row in sample]
    usual = max(dict.fromkeys(shapes), key=lambda shape: (shapes.count(shape), len(shape) == 3))
    if wanted:
        return Layout(0, tuple(wanted), max(usual[-1], *wanted) + 1)
    if len(usual) == 4 and not sure and _counts_rows(sample, usual):
        return Layout(0, usual[1:], usual[-1] + 1)
    if len(usual) > 3:
        raise TripleFileError(
            f"{len(usual)} fields, expected 3, and no header that says which are which. Pass "
            f"{NAME_THEM}, with {option('header', True)} if there is one; or another delimiter",
            sample[shapes.index(usual)][0],
        )
    # Empty columns at the left are a sheet's margin; an empty one between others is a gap.
    margin = usual[0] if len(usual) == 3 and usual[-1] - usual[0] == 2 else 0
    return Layout(0, (margin, margin + 1, margin + 2), margin + 3, margin=margin)


def _counts_rows(sample: list[Row], shape: tuple[int, ...]) -> bool:
    """Whether the first column is the index that pandas or R writes, and the last no weight."""
    if len(sample) < 2 or any(len(cells) <= shape[-1] for _, cells in sample):
        return False
    index = [cells[shape[0]] for _, cells in sample]
    weights = all(NUMBER.fullmatch(cells[shape[-1]]) for _, cells in sample)
    return not weights and any(index == [str(i + n) for i in range(len(sample))] for n in (0, 1))
