"""A knowledge graph as numbered triples, split for training and evaluation."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from ntn_core.checks import one_of
from ntn_core.kgc import splitting
from ntn_core.kgc.reading import COLUMNS, Triples, read_triples

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HeldOut: TypeAlias = Triples | float | None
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
        self.check()
        for name in SPLITS:
            ids = np.ascontiguousarray(getattr(self, name), np.int32).reshape(-1, 3)
            object.__setattr__(self, name, ids)

    def check(self) -> None:
        """Refuse an index that has no name. The arrays can change after the graph is made."""
        limits = [len(self.entities), len(self.relations), len(self.entities)]
        for name in SPLITS:
            ids = np.asarray(getattr(self, name))
            if ids.size and (ids.shape[1:] != (3,) or ids.dtype.kind not in "iu"):
                raise ValueError(f"{name} must be whole numbers in three columns")
            if ids.size and ((ids < 0) | (ids >= limits)).any():
                raise ValueError(f"{name} holds an index that has no name")

    @classmethod
    def from_triples(
        cls, triples: Triples, valid: HeldOut = None, test: HeldOut = None, seed: int = 0
    ) -> "Graph":
        """Build a graph from facts, in a way that does not depend on their order.

        `valid` and `test` are each triples of your own, or else how many to hold out of
        `triples`: a share, a count, or None for a tenth, up to 10,000. Every entity and relation
        of `triples` stays in training. Warnings report sizes that cannot be met, splits that
        overlap, and names that training never sees.
        """
        held_out, pool = {"valid": valid, "test": test}, read_triples(triples)
        given = {name: read_triples(x) for name, x in held_out.items() if isinstance(x, Triples)}
        named = cls.from_splits(pool, *(given.get(name, pool[:0]) for name in held_out))
        splits = {name: splitting.in_order(named.split(name)) for name in SPLITS}
        sizes = {name: x for name, x in held_out.items() if not isinstance(x, Triples)}
        splits |= splitting.hold_out(splits["train"], sizes, seed)
        if given:
            splitting.report_leaks(splits, named.entities, named.relations)
        return cls(named.entities, named.relations, **splits)

    @classmethod
    def from_splits(cls, train: pd.DataFrame, valid: pd.DataFrame, test: pd.DataFrame) -> "Graph":
        """Number the names of three tables in sorted order. Rows are kept just as they are."""
        every = pd.concat([train, valid, test])
        ends, entities = pd.factorize(pd.concat([every["head"], every["tail"]]), sort=True)
        kinds, relations = pd.factorize(every["relation"], sort=True)
        ids = np.stack([ends[: len(every)], kinds, ends[len(every) :]], 1)
        splits = np.split(ids, [len(train), len(train) + len(valid)])
        return cls(tuple(entities), tuple(relations), *splits)

    def extended(
        self, triples: Triples, valid: HeldOut = None, test: HeldOut = None, seed: int = 0
    ) -> "Graph":
        """This graph with more facts. Its own keep their splits, and only new ones are drawn.

        `valid` and `test` are as in `from_triples`, but a share is of the new facts, and by default
        a tenth of them rounded down.
        """
        held_out, pool = {"valid": valid, "test": test}, read_triples(triples)
        given = {name: read_triples(x) for name, x in held_out.items() if isinstance(x, Triples)}
        offered = Graph.from_splits(pool, *(given.get(name, pool[:0]) for name in held_out))
        both = self.including(offered)
        old, new = np.split(both.train, [len(self.train)])
        sizes = {
            name: splitting.default_count(len(new)) if size is None else size
            for name, size in held_out.items()
            if not isinstance(size, Triples)
        }
        drawn = splitting.hold_out(splitting.in_order(new), sizes, seed, staying=old)
        splits = {"train": old, "valid": both.valid, "test": both.test}
        splits |= {name: np.concatenate([splits[name], ids]) for name, ids in drawn.items()}
        if given:
            splitting.report_leaks(splits, both.entities, both.relations)
        return Graph(both.entities, both.relations, **splits)

    def including(self, other: "Graph") -> "Graph":
        """This graph, followed by the names and facts of `other` that it lacks, in their splits."""
        entities = tuple(dict.fromkeys([*self.entities, *other.entities]))
        relations = tuple(dict.fromkeys([*self.relations, *other.relations]))
        named, splits = replace(self, entities=entities, relations=relations), {}
        for name in SPLITS:
            ids = named.number(other.triples(name))
            splits[name] = np.concatenate(
                [self.split(name), ids[~splitting.among(self.facts, ids)]]
            )
        return Graph(entities, relations, **splits)

    @cached_property
    def indices(self) -> tuple[pd.Index, pd.Index]:
        """The entities' and the relations' names, for looking up."""
        return pd.Index(self.entities, dtype=object), pd.Index(self.relations, dtype=object)

    def number(self, triples: pd.DataFrame) -> np.ndarray:
        """Rows of names as rows of indices, with -1 for an unknown name."""
        columns = (self.indices[i % 2].get_indexer(triples[c]) for i, c in enumerate(COLUMNS))
        return np.stack(list(columns), 1)

    def split(self, name: str) -> np.ndarray:
        """The rows of "train", "valid" or "test"."""
        return getattr(self, one_of("split", name, SPLITS))

    def triples(self, split: str = "train") -> pd.DataFrame:
        """One split by name, with columns head, relation and tail."""
        return self.name(self.split(split))

    def name(self, ids: np.ndarray) -> pd.DataFrame:
        """Rows of indices as rows of names."""
        names = {column: self.indices[i % 2][ids[:, i]] for i, column in enumerate(COLUMNS)}
        return pd.DataFrame(names, dtype=str)

    @cached_property
    def facts(self) -> np.ndarray:
        """The triples of all three splits."""
        return np.concatenate([self.train, self.valid, self.test])

    @property
    def held_out(self) -> np.ndarray:
        """The validation triples, and then the test triples."""
        return np.concatenate([self.valid, self.test])

    @cached_property
    def reflexive(self) -> np.ndarray:
        """For each relation, whether some fact of it joins an entity to itself."""
        loops = self.facts[self.facts[:, 0] == self.facts[:, 2]]
        return np.bincount(loops[:, 1], minlength=len(self.relations)) > 0

    def allows(self, ids: np.ndarray) -> np.ndarray:
        """For each row of indices, false if it is a loop in a relation that has none."""
        return (ids[:, 0] != ids[:, 2]) | self.reflexive[ids[:, 1]]

    def roles(self) -> "csr_array":
        """Row 2r has a 1 for each entity that is a head of relation r, and row 2r + 1 each tail."""
        from scipy.sparse import csr_array

        places = (2 * self.facts[:, 1:2] + [0, 1]).ravel(), self.facts[:, ::2].ravel()
        shape = 2 * len(self.relations), len(self.entities)
        return csr_array((np.ones(len(places[0])), places), shape).sign()

    @cached_property
    def digest(self) -> str:
        """A hash of the examples and their order."""
        sizes = [len(self.split(name)) for name in SPLITS]
        names = json.dumps([self.entities, self.relations, sizes]).encode()
        return hashlib.sha256(names + self.facts.astype("<i4").tobytes()).hexdigest()[:16]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(self.split(name)):,} {name}" for name in SPLITS)
        return f"Graph({len(self.entities):,} entities, {len(self.relations):,} relations; {sizes})"
