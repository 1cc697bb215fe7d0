"""Sequences of words with a binary label: IMDB, and a generated stand-in that needs no download."""

import hashlib
import re
import tarfile
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ntn_core.checks import indices
from ntn_core.common import datasets

_REVIEW = re.compile(r"aclImdb/(train|test)/(pos|neg)/\d+_\d+\.txt")
_WORD = re.compile(r"[a-z0-9]+(?:'[a-z]+)?")
_PADDING, _UNKNOWN = 0, 1


@dataclass(frozen=True, eq=False)
class Texts:
    """Each split is an int32 array with one row per text: its label, 0 or 1, then its T words."""

    words: int
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray

    def __post_init__(self) -> None:
        for name in ("train", "valid", "test"):
            rows = getattr(self, name)
            if not isinstance(rows, np.ndarray) or rows.ndim != 2 or rows.shape[1] < 2:
                raise ValueError(f"{name} must be an array with a label and words in each row")
            if rows.shape[1] != self.train.shape[1]:
                raise ValueError(f"the texts of {name} differ in length from those of train")
            if len(others := np.setdiff1d(rows[:, 0], (0, 1))):
                raise ValueError(
                    f"there are two classes, 0 and 1, but {name} has the label {others[0]}"
                )
            indices(f"the words of {name}", rows[:, 1:], self.words)

    @cached_property
    def digest(self) -> str:
        splits = (self.train, self.valid, self.test)
        sizes = repr([self.words, *(split.shape for split in splits)]).encode()
        content = np.concatenate(splits).astype("<i4").tobytes()
        return hashlib.sha256(sizes + content).hexdigest()[:16]


def load_imdb(T: int = 100, words: int = 10_000) -> Texts:
    """The last T words of each review (Maas et al. 2011), where reviewers tend to sum up.

    A fixed tenth of the training reviews is held out for validation. The vocabulary is the
    commonest words of the rest.
    """
    path, reviews = datasets.imdb_archive(), {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if _REVIEW.fullmatch(member.name) and (file := archive.extractfile(member)):
                    text = file.read().decode("utf-8").lower().replace("<br />", " ")
                    reviews[member.name] = _WORD.findall(text)[-T:]
    except (tarfile.TarError, EOFError, OSError, zlib.error, UnicodeError) as error:
        raise datasets.DataError(f"cannot read {path}: {error}. Replace or delete it") from None
    if list(Counter(name.rpartition("/")[0] for name in reviews).values()) != [12_500] * 4:
        raise datasets.DataError(f"{path} does not hold IMDB's 4 × 12,500 labelled reviews")
    names = sorted(reviews, key=lambda name: hashlib.sha256(name.encode()).digest())
    train, test = ([name for name in names if f"/{part}/" in name] for part in ("train", "test"))
    counts = Counter(word for name in train[2500:] for word in reviews[name])
    index = {word: i for i, (word, _) in enumerate(counts.most_common(words - 2), 2)}

    def encode(part: list[str]) -> np.ndarray:
        rows = np.full((len(part), 1 + T), _PADDING, np.int32)
        for row, name in zip(rows, part, strict=True):
            row[0] = "/pos/" in name
            row[1 + T - len(reviews[name]) :] = [index.get(w, _UNKNOWN) for w in reviews[name]]
        return rows

    return Texts(words, encode(train[2500:]), encode(train[:2500]), encode(test))


def generate(size: int = 6000, T: int = 12, seed: int = 0) -> Texts:
    """Words 0 to 4 praise, 5 to 9 blame and 10 to 39 are neutral. The last opinion is the label."""
    rng = np.random.default_rng(seed)
    words = rng.integers(40, size=(size, T))
    words[np.arange(size), rng.integers(T, size=size)] = rng.integers(10, size=size)
    last = words[np.arange(size), T - 1 - (words < 10)[:, ::-1].argmax(1)]
    rows = np.column_stack([last < 5, words]).astype(np.int32)
    return Texts(40, *np.split(rows, [size * 2 // 3, size * 5 // 6]))
