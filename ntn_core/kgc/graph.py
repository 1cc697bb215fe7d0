"""A knowledge graph as numbered triples, split for training and evaluation."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ntn_core.checks import one_of

COLUMNS = ["head", "relation", "tail"]
SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Each split is an int32 array of rows (head, relation, tail), which index the names."""

    entities: tuple[str, ...]
    relations: tuple[str, ...]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray

    def __post_init__(self) -> None:
        limits = [len(self.entities), len(self.relations), len(self.entities)]
        for name in SPLITS:
            ids = np.asarray(getattr(self, name))
            if ids.size and (ids.shape[1:] != (3,) or ids.dtype.kind not in "iu"):
                raise ValueError(f"{name} must be whole numbers in three columns")
            if ids.size and ((ids < 0) | (ids >= limits)).any():
                raise ValueError(f"{name} holds an index that has no name")
            object.__setattr__(self, name, np.ascontiguousarray(ids, np.int32).reshape(-1, 3))

    @classmethod
    def from_splits(cls, train: pd.DataFrame, valid: pd.DataFrame, test: pd.DataFrame) -> "Graph":
        """Number the names of three tables of triples, in sorted order."""
        every = pd.concat([train, valid, test])
        ends, entities = pd.factorize(pd.concat([every["head"], every["tail"]]), sort=True)
        kinds, relations = pd.factorize(every["relation"], sort=True)
        ids = np.stack([ends[: len(every)], kinds, ends[len(every) :]], 1)
        splits = np.split(ids, [len(train), len(train) + len(valid)])
        return cls(tuple(entities), tuple(relations), *splits)

    def split(self, name: str) -> np.ndarray:
        return getattr(self, one_of("split", name, SPLITS))

    def triples(self, split: str = "train") -> pd.DataFrame:
        """One split by name, with columns head, relation and tail."""
        return decode(self.split(split), self.entities, self.relations)

    @cached_property
    def facts(self) -> np.ndarray:
        """The triples of all three splits."""
        return np.concatenate([self.train, self.valid, self.test])

    @cached_property
    def digest(self) -> str:
        """A hash of the examples and their order."""
        sizes = [len(self.split(name)) for name in SPLITS]
        names = json.dumps([self.entities, self.relations, sizes]).encode()
        return hashlib.sha256(names + self.facts.astype("<i4").tobytes()).hexdigest()[:16]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(self.split(name)):,} {name}" for name in SPLITS)
        return f"Graph({len(self.entities):,} entities, {len(self.relations):,} relations; {sizes})"


def decode(ids: np.ndarray, entities: Sequence[str], relations: Sequence[str]) -> pd.DataFrame:
    names = np.array(entities, object), np.array(relations, object)
    return pd.DataFrame({column: names[i % 2][ids[:, i]] for i, column in enumerate(COLUMNS)})
