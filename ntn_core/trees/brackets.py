"""From lines of text to each tree's tokens. A bracket that is a word stays escaped among them."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from ntn_core.common.text import FileError

MAX_DEPTH = 1000  # A node with c children counts as c - 1 levels, and at least one.
TOO_DEEP = f"this tree is deeper than the limit of {MAX_DEPTH:,} levels"
# Between trees: a comment, a banner, a line of tags, or Markdown's fence.
ASIDE = re.compile(r"\s*(?:[;#%*]|//|/\*|```|(?:<[^<>]*>[^()<>]*)+$)")

_TOKEN = re.compile(r"[()]|[^() \t\r\n\f\v\ufeff]+")  # A no-break space belongs to its word.
_ESCAPING_TOKEN = re.compile(r"[()]|(?:\\[()]|[^() \t\r\n\f\v\ufeff])+")
_PADDING = re.compile(r"(?<!\xa0)\xa0++(?=[()])|(?<=[()])\xa0+")
_STEP = {"(": 1, ")": -1}
_WRAPPERS = ("ROOT", "TOP", "VROOT", "S1")


def split(lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, list[str]]]:
    """Each tree's place, which is that of its first line, and its tokens."""
    tokens: list[str] = []
    depth, first = 0, ""
    for place, line in lines:
        if depth == 0 and ASIDE.match(line):
            continue
        if re.match(r"\d+(?:\t[^\t()]*){7}", line):
            cause = "this is CoNLL, a format of dependencies. Only bracketed trees can be read"
            raise FileError(f"{place}: {cause}")
        if "\xa0" in line:  # From a web page, it may stand for every space.
            line = _PADDING.sub(" ", line) if " " in line else line.replace("\xa0", " ")
        escapes = "\\(" in line or ("\\))" in line and line.count("(") != line.count(")"))
        for token in (_ESCAPING_TOKEN if escapes else _TOKEN).findall(line):
            if depth == 0:
                if token == ")":
                    raise FileError(f"{place}: ')' closes nothing")
                if token != "(":
                    raise FileError(f"{place}: {token[:40]!r} is in no bracket")
                first = place
            if token == ")" and tokens[-1] == "(":
                raise FileError(f"{place}: a bracket is empty")
            tokens.append(token)
            depth += _STEP.get(token, 0)
            if depth > MAX_DEPTH + 2:
                raise FileError(f"{first}: {TOO_DEEP}, or a '(' is never closed")
            if depth == 0:
                yield first, _unwrapped(tokens)
                tokens = []
    if depth:
        raise FileError(f"{first}: a '(' of the tree that starts here is never closed")


def _unwrapped(tokens: list[str]) -> list[str]:
    """Without CorpusSearch's ID, and without outer brackets that only wrap the tree."""
    if tokens[1] == "(" and len(tokens) > 6 and tokens[-5:-3] == ["(", "ID"]:
        tokens = [*tokens[:-5], ")"]
    for _ in range(2):  # As in ( (ROOT (S ...))).
        name = tokens[1].upper() if tokens[4:5] == ["("] else tokens[1]  # Not (root (beer float)).
        inside = tokens[2 if name in _WRAPPERS else 1 : -1]
        if inside[:1] != ["("] or 0 in accumulate(_STEP.get(x, 0) for x in inside[:-1]):
            break
        tokens = inside
    return tokens
