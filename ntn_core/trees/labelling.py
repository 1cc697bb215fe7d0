"""Which brackets start with a label: "all", each "root", or "none". A doubt is a refusal."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from ntn_core.common.text import FileError

NO_LABEL = ("_", "?")
_TAG = re.compile(r"(?![AI]$)[!-`{-~]+")  # ASCII with no small letter, as in NP-SBJ or 3.
_PLAIN_WORD = re.compile(r"[Tt]h(?:e|is|at|ese)|is|was|are|were|very|our")
_CHOOSE = 'Say where the labels stand: labels="all", labels="root" or labels="none"'


def _openers(tokens: list[str]) -> list[str | None]:
    """Each bracket's first token, if that could be a label: it is a word, with more after it."""
    starts = (i + 1 for i, token in enumerate(tokens) if token == "(")
    return [None if tokens[i] == "(" or tokens[i + 1] == ")" else tokens[i] for i in starts]


def _has_loose_word(tokens: list[str]) -> bool:
    """Whether, if every bracket has a label, some word has no bracket of its own."""
    words = (i for i, x in enumerate(tokens) if x not in ("(", ")") and tokens[i - 1] != "(")
    return any(tokens[i - 2] != "(" or tokens[i + 1] != ")" for i in words)


def _has_word_beside_bracket(tokens: list[str]) -> bool:
    """As `lots` is in (pos (I laughed) lots). Trees that label every node seldom have one."""
    words = (i for i, x in enumerate(tokens) if x not in ("(", ")") and tokens[i - 1] != "(")
    return any(tokens[i - 1] == ")" or tokens[i + 1] == "(" for i in words)


def _tidy(trees: list[list[str]], labels: set[str]) -> bool:
    """Whether each word would have a bracket of its own, and few `labels` would also be words."""
    words = {x for tokens in trees for before, x in pairwise(tokens) if before != "("}
    return len(labels & words) < max(2, len(labels) / 4) and not any(map(_has_loose_word, trees))


def of_treebank(trees: Sequence[tuple[str, list[str]]], given: Sequence[str] = ()) -> str:
    """From all the trees together, whose roots' labels may be `given` apart.

    Labels look like tags, or are those that roots have too.
    """
    openers = [_openers(tokens) for _, tokens in trees]
    roots = {own[0] for own in openers}
    known = set(given) or (set() if None in roots else roots)
    inner = [x for own in openers for x in own[1:] if x is not None]
    tags = {x for x in set(inner) if x in known or _TAG.fullmatch(x) or x in NO_LABEL}
    tagged = 2 * sum(map(tags.__contains__, inner)) >= len(inner) > 0
    bare = [place for (place, _), own in zip(trees, openers, strict=True) if None in own[1:]]
    plain = {x for x in {*inner, *roots} if x and _PLAIN_WORD.fullmatch(x)}
    if plain & roots:
        return "none"
    if tagged or (inner and not plain and _tidy([x for _, x in trees], {*inner} - tags)):
        if bare:
            raise FileError(f"{bare[0]}: a bracket lacks its label, or its word. {_CHOOSE}")
        wordy = [
            f"{place}: {own[1]!r}"
            for (place, tokens), own in zip(trees, openers, strict=True)
            if own[1:] and (plain & set(own) or _has_word_beside_bracket(tokens))
        ]
        if 2 * len(wordy) >= len(trees) and not tags & {"NP", "VP", *NO_LABEL}:  # Never words.
            raise FileError(f"{wordy[0]} could be a label or a word. {_CHOOSE}")
        return "all"
    if given:
        return "root" if [own[0] for own in openers] == given else "none"
    if inner and not plain and 10 * len(bare) < len(trees):
        place = bare[0] if bare else trees[0][0]
        raise FileError(f"{place}: {inner[0]!r} and the like could be labels or words. {_CHOOSE}")
    starts = [own[0] for own in openers if own[0] is not None]
    if not starts:
        return "none"
    if None in roots or len(set(starts)) > max(10, len(starts) / 2):
        place = next(x for (x, _), own in zip(trees, openers, strict=True) if own[0] is not None)
        raise FileError(f"{place}: {starts[0]!r} could be a label or a word. {_CHOOSE}")
    return "root"


def of_question(
    place: str, tokens: list[str], labels: Collection[str], words: Collection[str]
) -> str:
    """For one tree that is put to a model, which knows these `labels` and `words`."""

    def kind(opener: str | None) -> str:
        if opener is None or not (opener in labels or opener in NO_LABEL):
            return "word"
        return "either" if opener in words or opener.lower() in words else "label"

    openers = _openers(tokens)
    root, *inner = map(kind, openers)
    if "word" not in inner and "label" in [root, *inner]:
        if root != "word" or openers[0] not in words:  # Its label may be one that training lacked.
            return "all"
    elif "label" not in inner:
        if root != "either":
            return "root" if root == "label" else "none"
        if "word" not in inner and len(inner) > 1 and not _has_loose_word(tokens):
            return "all"
    doubtful = next(x for x in openers if kind(x) != "word")
    raise FileError(f"{place}: {doubtful!r} could be a label or a word. {_CHOOSE} in trees.parse")
