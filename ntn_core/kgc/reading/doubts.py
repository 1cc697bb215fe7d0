"""Signs that a table is not what its layout says. Each is settled, or is a refusal."""

import re

import numpy as np

from ntn_core.common.spelling import folded
from ntn_core.common.tables.table import Column, Grid, Table
from ntn_core.common.text import option
from ntn_core.kgc.reading.layout import EDGE_LIST, Layout
from ntn_core.kgc.reading.titles import DIRECTIONS, NUMBER, roles

_TITLE = re.compile(r"(?!.*[A-Za-z_]\d\d)[^\W\d][^/:]*")  # Not an id, nor an address.
_RELATION = re.compile(r"(?i)relati(?!ve)|pr[eéä]di[ck]a|^(?:rel(?:$|[_ ])|(?:link|verb|edge)$)")
_OPENED, _CLOSED = re.compile(r"[^([{<]*[([{<][^)\]}>]*"), re.compile(r"[^([{<]*[)\]}>].?")
_MISSING = re.compile(r"\\N|<NA>|#N/A|#NAME\?|#(?:REF|VALUE|NUM|NULL|DIV/0)!")
_VERB = re.compile(r"(?:is|has)[_ A-Z].*|[a-z].*(?:[_ ](?i:at|in|of|to|by|with|on)|At|In|Of|To|By)")


def settled(
    table: Table, found: Layout, rows: np.ndarray, facts: list[Column], header: bool | None
) -> list[Column]:
    """The `facts`, which are these `rows` of the table, in their right order."""
    for column in facts:
        if (missing := column.where(_MISSING.fullmatch)).any():
            cause = f"{column.texts()[missing][0]} stands for a missing value. Mend the row"
            raise table.error(cause, rows[missing][0])
    if (gaps := np.all([column.among(["...", "…"]) for column in facts], 0)).any():
        raise table.error("rows were left out here. Save the whole table", rows[gaps][0])
    row = rows[0]
    either = f"Pass {option('header', True)} or {option('header', False)}"
    if not found.header and header is None and _starts_with_titles(facts):
        raise table.error(f"this could be a header, or a fact unlike the rest. {either}", row)
    if (facts[0].where(_OPENED.fullmatch) & facts[-1].where(_CLOSED.fullmatch)).mean() > 0.5:
        raise table.error("the rows stand in brackets. Take those off", row)
    if len(facts) == 2:
        return facts
    title = found.header[found.columns[1]] if found.header else None
    if not found.sure and title in facts[1].names:
        if not isinstance(table, Grid):
            either = f"Give read_triples the file itself, or pass {option('header', True)}"
        cause = f"the first row looks like a header, but {title!r} is also a relation below"
        raise table.error(f"{cause}. {either}", max(found.first - 1, 0))
    if found.chosen:
        return facts
    if {name.casefold() for name in facts[1].names} <= DIRECTIONS:
        advice = f"Pass columns= (--columns) with head, relation and tail; or {EDGE_LIST}"
        raise table.error(f"{facts[1].names[0]!r} is no relation. {advice}", row)
    if found.header and roles(found.header)[1]:
        return facts
    return _in_order(table, found, row, facts)


def _starts_with_titles(facts: list[Column]) -> bool:
    """Whether the first row's names are in no other row, which would be rare for a fact."""
    firsts, rows = [column.names[column.codes[0]] for column in facts], len(facts[0].codes)
    if rows < 3 or not all(map(_TITLE.fullmatch, firsts)):
        return False
    counts = [np.bincount(column.map(folded).codes) for column in facts]
    if counts[1][0] == 1 and _RELATION.search(firsts[1]):
        return True
    if any(x[0] > 1 for x in counts):
        return False
    chance = np.prod([(x == 1).sum() / rows for x in counts])
    if any(name in column.names[1:] for name in firsts for column in facts):
        return bool(chance <= 0.02)
    shapes = [list(map(_shape, column.names)) for column in facts]
    return chance <= 0.25 or any(len(set(x[1:])) == 1 and x[0] != x[1] for x in shapes)


def _shape(name: str) -> tuple[bool, bool]:
    return name[0].isupper(), any(map(str.isdigit, name))


def _in_order(table: Table, found: Layout, row: int, facts: list[Column]) -> list[Column]:
    """Relations are few, are seldom also entities, and often read like `part_of`."""
    heads, middles, tails = (set(column.names) for column in facts)
    if 2 * _verbs(middles) >= len(middles):
        return facts
    many = len(facts[0].codes) >= 6
    weights = all(NUMBER.fullmatch(name) or name == "{}" for name in tails)
    # An outer column may be the middle one's rival for the relations. The other is an end anyway.
    for rival, end, order in [(tails, heads, (0, 2, 1)), (heads, tails, (1, 0, 2))]:
        numbers = [found.columns[i] + 1 for i in order]
        verbs = 2 * _verbs(rival) > len(rival)
        if verbs and len(rival) <= len(middles) and not rival & (middles | end):
            table.notes.append(f"the relation was read from column {numbers[1]}")
            return [facts[i] for i in order]
        mingles = len(middles & end) / len(middles | end) > len(rival & end) / len(rival | end)
        least = max(4, 2 * len(rival)) if rival is tails else max(20, 5 * len(rival))
        varied = len(middles) >= least and (weights or not rival & end)
        odd = many and len(rival) < len(middles) and (mingles or varied)
        if weights and rival is tails:
            fractions = not all(map(str.isdecimal, rival))
            odd |= mingles and (many or fractions)
            odd |= fractions and len(middles) >= max(4, len(end) / 2)
        if odd:
            other = option("columns", ",".join(map(str, numbers)))
            usual = option("columns", ",".join(str(i + 1) for i in found.columns))
            advice = f"Pass {other} if column {numbers[1]} has them"
            advice += f", or {usual}; or {EDGE_LIST}" if weights else f", or else {usual}"
            raise table.error(f"the middle column looks like no relations. {advice}", row)
    return facts


def _verbs(names: set[str]) -> int:
    return sum(1 for name in names if _VERB.fullmatch(name))
