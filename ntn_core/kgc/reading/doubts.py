"""What a table says beside its triples, and signs that it was not meant as it was read."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from ntn_core.kgc.reading.errors import UNUSABLE, option
from ntn_core.kgc.reading.layout import NUMBER, Layout

_TRUE = {"1", "+1", "1.0", "true", "t", "yes", "y"}
_FALSE = {"0", "-1", "0.0", "-1.0", "false", "f", "no", "n"}
_KEY = re.compile(r"(?:(?<!val)id|index|unnamed\d+)$")
_IGNORED = "was ignored: every row counts as one true fact, unweighted"
_TRUTH = re.compile(  # The names of columns that can say whether a row is true.
    r"(?:is)?(?:label|true|truth|groundtruth|gold|valid|correct|positive|fact|class|target|y|"
    r"negated|(?:v|col|column)?\d+)"
)


def _title(found: Layout, column: int) -> tuple[str, str]:
    """How to speak of a column, and its bare name, or its number if it has none."""
    if found.header and found.header[column]:
        name = found.header[column]
        return f"column {column + 1} ({name!r})", re.sub(r"[\W_]", "", name.casefold())
    return f"column {column + 1}", str(column)


def extras(sample: Sequence[Sequence[str]], found: Layout) -> tuple[list[int], list[str]]:
    """The other columns that may mark rows as false, and notes on those that hold numbers."""
    marked, notes = [], []
    for column in sorted(set(range(found.width)) - set(found.columns)):
        values = [row[column].casefold() for row in sample if row[column:] and row[column]]
        title, name = _title(found, column)
        if _KEY.search(name) or (name == "0" and len(set(values)) == len(values)):
            continue
        if 2 * sum(value in _TRUE or value in _FALSE for value in values) > len(values):
            marked.append(column)
        elif 2 * sum(bool(NUMBER.fullmatch(value)) for value in values) > len(values):
            notes.append(f"{title} {_IGNORED}")
    return marked, notes


def false_rows(
    marks: np.ndarray, names: np.ndarray, found: Layout, column: int, keep: bool, notes: list[str]
) -> np.ndarray:
    """The rows to drop, by a column's numbered cells. It must hold true and false, and no more."""
    title, name = _title(found, column)
    words = {i: names[i].casefold() for i in np.unique(marks) if names[i]}
    against = _TRUE if name == "negated" else _FALSE
    false = np.isin(marks, [i for i, word in words.items() if word in against])
    odd = sorted(set(words.values()) - _TRUE - _FALSE)
    if odd or not _TRUTH.fullmatch(name):
        holding = f", which holds {odd[0].lstrip(UNUSABLE)!r}," if odd else ""
        notes += [] if keep else [f"{title}{holding} {_IGNORED}"]
    elif false.any() and (keep or false.all()):
        notes.append(f"kept {false.sum():,} row(s) that {title} marks as false")
    elif false.any():
        notes.append(
            f"dropped {false.sum():,} row(s) that {title} marks as false. If it means something "
            f"else, pass {option('keep_false', True)}"
        )
        return false
    return np.zeros(len(marks), bool)


def without_header(ids: np.ndarray, line: int, header: bool | None, ordered: bool) -> list[str]:
    """Whether the first row looks like a header, or the relation seems to be in another column."""
    notes = []
    heads, middles, tails = (set(np.unique(column).tolist()) for column in ids.T)
    if header is None and len(ids) >= 2 * len(middles) + 2 and not np.isin(ids[1:], ids[0]).any():
        notes.append(
            f"line {line} was read as a triple, but shares no name with the rest. "
            f"If it is a header, pass {option('header', True)}"
        )
    for order, few, end in (("1,3,2", tails, heads), ("2,1,3", heads, tails)):
        mingles = len(middles & end) / len(middles | end) > len(few & end) / len(few | end)
        varied = few is tails and len(middles) >= 2 * len(few) >= 4 and not few & end
        if not ordered and len(few) < len(middles) and len(ids) >= 6 and (mingles or varied):
            notes.append(
                "the second column was read as the relation, but looks like entities. If the "
                f"relation is in column {order[2]}, pass {option('columns', order)}"
            )
            break
    return notes


def commented_out(ids: np.ndarray, names: np.ndarray) -> list[str]:
    """A name such as #tag is common, but one that only ever starts a row is suspect."""
    hashed = np.array([i for i, name in enumerate(names) if name.startswith("#")], int)
    advice = f"If a # comments a row out, pass {option('comments', True)}"
    lone = names[hashed[~np.isin(hashed, ids[:, 1:])]]
    return [f"{name!r} was read as a name. {advice}" for name in lone[:1]]


def lookalikes(names: np.ndarray) -> list[str]:
    """A no-break space, or an accent stored apart from its letter, makes a second entity."""
    plain = {x: unicodedata.normalize("NFKC", x) for x in names if not x.isascii()}
    changed = {form: x for x, form in plain.items() if form != x}
    twins = [(x, changed[x]) for x in names if x in changed] if changed else []
    return [f"{a!a} and {b!a} look alike, but are kept as different names" for a, b in twins[:3]]
