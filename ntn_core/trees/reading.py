"""Bracketed trees, as in the Penn Treebank. Nothing here recurses, so depth cannot overflow."""

import lzma
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xopen import xopen

from ntn_core.checks import one_of

MAX_DEPTH = 1000  # A node with c children counts as c - 1 levels, and at least one.
MAX_CHARACTERS = 100_000_000
NO_LABEL = ("_", "?")
_TOKEN = re.compile(r"[()]|[^() \t\r\n\f\v\ufeff]+")  # A no-break space belongs to its word.
_TOO_DEEP = f"this tree is deeper than the limit of {MAX_DEPTH:,} levels"


class TreeError(ValueError):
    """Text cannot be read as trees."""


class Node(NamedTuple):
    """A word, or a join of earlier nodes."""

    label: str | None
    word: str | None
    children: tuple[int, ...] = ()


@dataclass(frozen=True, repr=False)
class Tree:
    """Its `nodes`, with each after its children and the root last. `str` writes it in brackets."""

    nodes: tuple[Node, ...]

    @property
    def label(self) -> str | None:
        """The root's."""
        return self.nodes[-1].label

    @property
    def words(self) -> list[str]:
        """From left to right."""
        return [node.word for node in self.nodes if node.word is not None]

    def __repr__(self) -> str:
        texts: list[str] = []
        for label, word, children in self.nodes:
            inside = word if word is not None else " ".join(texts[child] for child in children)
            texts.append(f"({NO_LABEL[0] if label is None else label} {inside})")
        return texts[-1]


def read_trees(path: str | os.PathLike[str], labels: str | None = None) -> list[Tree]:
    """Read a UTF-8 file of trees, which may be compressed. See `parse`."""
    try:
        with xopen(Path(path).expanduser(), "rt", threads=0, encoding="utf-8") as file:
            return parse(file.read(MAX_CHARACTERS + 1), labels)
    except FileNotFoundError:
        raise TreeError(f"{Path(path).expanduser().absolute()}: no such file") from None
    except UnicodeError:
        raise TreeError(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    except (TreeError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise TreeError(f"{path}: {error}") from None


def parse(text: str, labels: str | None = None) -> list[Tree]:
    """The trees in a text, such as `(3 (2 a) (4 (4 lovely) (2 film)))`.

    `labels` says which brackets start with a label: "all", just each "root", or "none". By default
    it is "all", unless many trees have inner brackets that cannot, such as `((a b) c)`.
    """
    if len(text) > MAX_CHARACTERS:
        raise TreeError(f"it is longer than the limit of {MAX_CHARACTERS:,} characters")
    found = list(_split(text))
    if not found:
        raise TreeError("it holds no tree")
    if labels is None:
        bare = [line for line, tokens in found if _has_bare_bracket(tokens)]
        if bare and len(bare) < len(found) / 10:
            raise TreeError(
                f"line {bare[0]}: a bracket lacks its label, or its word. If only the roots have "
                'labels, pass labels="root"'
            )
        labels = "root" if bare else "all"
    one_of("place of labels", labels, ("all", "root", "none"))
    return [_build(tokens, labels, line) for line, tokens in found]


def _split(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each tree's first line, and its tokens without any outer bracket that only wraps it."""
    tokens: list[str] = []
    depth = first = 0
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        for token in _TOKEN.findall(line):
            if depth == 0:
                if token != "(":
                    what = "')' closes nothing" if token == ")" else f"{token!r} is in no bracket"
                    raise TreeError(f"line {number}: {what}")
                first = number
            if token == ")" and tokens[-1] == "(":
                raise TreeError(f"line {number}: a bracket is empty")
            tokens.append(token)
            depth += {"(": 1, ")": -1}.get(token, 0)
            if depth > MAX_DEPTH + 2:
                raise TreeError(f"line {first}: {_TOO_DEEP}, or a '(' is never closed")
            if depth == 0:
                yield first, _unwrapped(tokens)
                tokens = []
    if depth:
        raise TreeError(f"line {first}: a '(' of the tree that starts here is never closed")


def _unwrapped(tokens: list[str]) -> list[str]:
    depth = 0
    for token in tokens[1:-2]:
        depth += {"(": 1, ")": -1}.get(token, 0)
        if depth == 0:
            return tokens
    return tokens[1:-1] if tokens[1] == "(" else tokens


def _has_bare_bracket(tokens: list[str]) -> bool:
    """Whether an inner bracket starts with a bracket, or holds one word and nothing else."""
    starts = (i for i in range(1, len(tokens)) if tokens[i] == "(")
    return any(tokens[i + 1] == "(" or tokens[i + 2] == ")" for i in starts)


def _build(tokens: list[str], labels: str, line: int) -> Tree:
    nodes: list[Node] = []
    heights: list[int] = []
    opened: list[tuple[str | None, list[int]]] = [(None, [])]  # Each one's label and children.
    for i, token in enumerate(tokens):
        if token == "(":
            opened.append((None, []))
            continue
        if token == ")":
            label, children = opened.pop()
            if len(children) == 1 and nodes[-1].label is None:  # The bracket labels its one part.
                nodes[-1] = nodes[-1]._replace(label=label)
            else:
                nodes.append(Node(label, None, tuple(children)))
                heights.append(max(heights[c] for c in children) + max(1, len(children) - 1))
        elif tokens[i - 1] == "(" and tokens[i + 1] != ")" and _labelled(labels, i):
            opened[-1] = (None if token in NO_LABEL else token, [])
            continue
        else:
            nodes.append(Node(None, token))
            heights.append(0)
        opened[-1][1].append(len(nodes) - 1)
    if heights[-1] > MAX_DEPTH:
        raise TreeError(f"line {line}: {_TOO_DEEP}")
    return Tree(tuple(nodes))


def _labelled(labels: str, position: int) -> bool:
    return labels == "all" or (labels == "root" and position == 1)
