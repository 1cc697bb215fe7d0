"""Names that are spelt in several ways, or that carry what is no part of them."""

import re
from collections.abc import Sequence
from functools import partial
from unicodedata import normalize

import numpy as np
import pandas as pd

from ntn_core.common.spelling import folded, spellings
from ntn_core.common.tables.table import Column

_POINTED = re.compile(r"-?\d+\.0")
_ROUND_A_ROW = [  # A first and a last cell. What is outside the groups goes, if every row has it.
    (re.compile(r"(?:[-*•]|\d+[.):]) (.+)"), re.compile("(.+)")),
    (re.compile("(.+)"), re.compile("(.+);")),
    (re.compile(r"[(\[<{] ?([^()[\]<>{}]+)"), re.compile(r"([^()[\]<>{}]+?) ?[)\]>}][,.]?")),
]


def tidied(facts: list[Column], notes: list[str]) -> list[Column]:
    """A file's names, with each accent joined to its letter, however the system stored it."""
    heads, *middle, tails = (column.map(partial(normalize, "NFC")) for column in facts)
    for start, end in _ROUND_A_ROW:
        if all(map(start.fullmatch, heads.names)) and all(map(end.fullmatch, tails.names)):
            heads, tails = heads.map(partial(start.sub, r"\1")), tails.map(partial(end.sub, r"\1"))
    ends = [heads, tails]
    for i, (column, other) in enumerate([(heads, tails), (tails, heads)]):
        if all(map(_POINTED.fullmatch, column.names)) and all(map(str.isdecimal, other.names)):
            whole = column.map(lambda name: name.removesuffix(".0"))
            if set(whole.names) & set(other.names):  # As pandas saves ids that once had a gap.
                notes.append(f"ids such as {column.names[0]} were read as whole numbers")
                ends[i] = whole
    return [ends[0], *middle, ends[1]]


def one_spelling(relations: Column, notes: list[str]) -> Column:
    usual = spellings(dict(zip(relations.names, np.bincount(relations.codes), strict=True)))
    if usual:
        examples = ", ".join(f"{a!r} as {b!r}" for a, b in list(usual.items())[:3])
        notes.append(f"read {len(usual):,} other spelling(s) of a relation as one: {examples}")
    return relations.map(lambda name: usual.get(name, name))


def note_lookalikes(entities: Sequence[str], notes: list[str], known: Sequence[str] = ()) -> None:
    """Turkey and turkey are two things, and so may be two names that differ in a no-break space.

    If some are `known` already, these are held against those, and not against each other.
    """
    if not entities:
        return
    seen = {folded(name): name for name in reversed(known)}
    first = seen.get if known else seen.setdefault
    pairs = [(first(folded(name), name), name) for name in dict.fromkeys(entities)]
    if twins := [f"{a!r} and {b!r}" for a, b in pairs if a != b]:
        examples = "; ".join(twins[:5])
        notes.append(f"{len(twins):,} pair(s) of entities look alike, and stay apart: {examples}")


def respelt(facts: pd.DataFrame, relations: Sequence[str]) -> pd.DataFrame:
    """What `read_triples` gave, with any other spelling of these `relations` made theirs."""
    if facts.attrs.get("rdf"):
        return facts
    usual = {folded(name): name for name in relations if "://" not in name}
    others = set(facts["relation"].unique()) - set(relations)
    return facts.replace({"relation": {x: usual.get(folded(x), x) for x in others}})
