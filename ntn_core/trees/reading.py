"""Bracketed trees, as in the Penn Treebank. Nothing here recurses, so depth cannot overflow."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple
from unicodedata import normalize

from ntn_core.checks import one_of, whole
from ntn_core.common import text
from ntn_core.common.tables import formats
from ntn_core.trees import labelling, tabular
from ntn_core.trees.brackets import MAX_DEPTH, TOO_DEEP, split
from ntn_core.trees.labelling import NO_LABEL

MAX_CHARACTERS = 100_000_000


class TreeError(text.FileError):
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
            inside = " ".join(texts[child] for child in children)
            if word is not None:
                inside = word.replace("(", "\\(").replace(")", "\\)")
            texts.append(f"({NO_LABEL[0] if label is None else label} {inside})")
        return texts[-1]


def read_trees(
    path: str | os.PathLike[str], labels: str | None = None, **options: Any
) -> list[Tree]:
    """Read a file of bracketed trees, or a table with a column of them and perhaps one of labels.

    `labels` is as in `parse`. The options `encoding`, `skip_rows`, `delimiter`, `quotes` and
    `sheet` are as in `kgc.read_triples`.
    """
    options = {name: value for name, value in options.items() if value is not None}
    skip = whole("skip_rows", options.get("skip_rows", 0), 0)
    with TreeError.about(os.fspath(path)), text.regular_file(path) as file:
        kind, head = formats.kind_of(file, skip)
        delimited = options.keys() - {"encoding", "skip_rows"} or tabular.is_table(head)
        if kind == "text" and not delimited:
            lines = islice(text.lines(file, options.get("encoding"), MAX_CHARACTERS), skip, None)
            content = "\n" * skip + "\n".join(line for _, line in _limited(lines))
            return parse(normalize("NFC", content), labels)
        table = formats.read_table(file, kind, tabular.is_header, 2, **options)
        cells, roots = tabular.columns(table, told=labels is not None)
        found = _one_each((place, normalize("NFC", cell)) for place, cell in cells)
        if not roots:
            return _built(found, labels)
        labels = labels or labelling.of_treebank(found, roots)
        return list(map(_with_root, _built(found, labels), roots))


def parse(text: str | Iterable[str], labels: str | None = None) -> list[Tree]:
    """The trees in a text, such as `(3 (2 a) (4 (4 lovely) (2 film)))`, or one in each of a list.

    `labels` says which brackets start with a label: "all", just each "root", or "none". By default
    that is told from the trees, and if they leave a doubt they are refused.
    """
    with TreeError.about(""):
        return _built(_tokens(text), labels)


def parse_for(
    text: str | Iterable[str], labels: Collection[str], words: Collection[str]
) -> list[Tree]:
    """`parse` for a model that knows these labels and words, so no word is taken for a label."""
    with TreeError.about(""):
        found = _tokens(text)
        return [_build(x, labelling.of_question(at, x, labels, words), at) for at, x in found]


def _limited(lines: Iterable[tuple[Any, str]]) -> Iterator[tuple[Any, str]]:
    size = 0
    for place, line in lines:
        size += len(line) + 1
        _check_length(size)
        yield place, line


def _check_length(size: int) -> None:
    if size > MAX_CHARACTERS:
        raise TreeError(f"it is longer than the limit of {MAX_CHARACTERS:,} characters")


def _tokens(given: str | Iterable[str]) -> list[tuple[str, list[str]]]:
    if isinstance(given, str):
        _check_length(len(given))
        lines = enumerate(re.split(r"\r\n?|\n", given), 1)
        return list(split((f"line {number}", line) for number, line in lines if line))
    items = list(given) if isinstance(given, Iterable) else [given]
    for index, item in enumerate(items):
        if not isinstance(item, str):
            raise TreeError(f"item {index}: expected a tree as text, not {item!r}")
    return _one_each((f"item {index}", item) for index, item in enumerate(items))


def _one_each(texts: Iterable[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    found = []
    for place, cell in list(_limited(texts)):
        if len(trees := list(split([(place, cell)]))) != 1:
            raise TreeError(f"{place}: expected one tree, not {len(trees)}")
        found += trees
    return found


def _built(found: list[tuple[str, list[str]]], labels: str | None = None) -> list[Tree]:
    if not found:
        raise TreeError("it holds no tree")
    labels = labels or labelling.of_treebank(found)
    one_of("place of labels", labels, ("all", "root", "none"))
    return [_build(tokens, labels, place) for place, tokens in found]


def _with_root(tree: Tree, label: str) -> Tree:
    *below, root = tree.nodes
    return Tree((*below, root._replace(label=None if label in ("", *NO_LABEL) else label)))


def _build(tokens: list[str], labels: str, place: str) -> Tree:
    nodes: list[Node] = []
    heights: list[int] = []
    opened: list[tuple[str | None, list[int]]] = [(None, [])]  # Each one's label and children.
    labelled = {"all": len(tokens), "root": 2, "none": 0}[labels]  # How far labels may stand.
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
        elif tokens[i - 1] == "(" and tokens[i + 1] != ")" and i < labelled:
            opened[-1] = (None if token in NO_LABEL else token, [])
            continue
        else:
            nodes.append(Node(None, token.replace("\\(", "(").replace("\\)", ")")))
            heights.append(0)
        opened[-1][1].append(len(nodes) - 1)
    if heights[-1] > MAX_DEPTH:
        raise TreeError(f"{place}: {TOO_DEEP}")
    return Tree(tuple(nodes))
