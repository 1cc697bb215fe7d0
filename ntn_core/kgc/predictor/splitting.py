"""Holding facts out of training, and checking the splits that a user brings."""

import warnings
from collections.abc import Sequence
from itertools import combinations
from numbers import Integral

import numpy as np
import pandas as pd

from ntn_core.checks import number, whole

_DEFAULT_SHARE, _DEFAULT_MOST = 0.1, 10_000


def in_order(triples: np.ndarray) -> np.ndarray:
    return triples[np.lexsort(triples.T[::-1])]


def among(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Which of the triples b are also in a."""
    return pd.MultiIndex.from_arrays(b.T).isin(pd.MultiIndex.from_arrays(a.T))


def places(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where in a each of the triples b is."""
    index = {triple: i for i, triple in enumerate(map(tuple, a.tolist()))}
    return np.array([index[tuple(triple)] for triple in b.tolist()])


def overlap(a: np.ndarray, b: np.ndarray) -> int:
    return int(among(a, b).sum())


def default_count(total: int) -> int:
    """Of facts that are added to a graph which already has its held-out ones."""
    return min(int(_DEFAULT_SHARE * total), _DEFAULT_MOST)


def hold_out(
    triples: np.ndarray,
    sizes: dict[str, float | None],
    seed: int,
    staying: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Draw the named splits at random, passing over any fact that is the last to name something.

    The facts `staying` are in training too, but cannot be drawn.
    """
    training = triples if staying is None else np.concatenate([triples, staying])
    wanted = {name: _count(name, size, len(triples)) for name, size in sizes.items()}
    total = sum(wanted.values())
    taken: list[int] = []
    entities = np.bincount(training[:, ::2].ravel()).tolist()
    relations = np.bincount(training[:, 1]).tolist()
    for row in np.random.default_rng(whole("seed", seed, 0)).permutation(len(triples)):
        if len(taken) == total:
            break
        head, relation, tail = triples[row].tolist()
        if relations[relation] > 1 and min(entities[head], entities[tail]) > 1 + (head == tail):
            relations[relation] -= 1
            entities[head] -= 1
            entities[tail] -= 1
            taken.append(row)
    ends = np.cumsum([0, *wanted.values()]) * len(taken) // max(total, 1)
    splits = {name: triples[taken[ends[i] : ends[i + 1]]] for i, name in enumerate(wanted)}
    if len(taken) < total:
        got = " and ".join(f"{len(splits[k]):,} of {n:,} {k}" for k, n in wanted.items())
        warnings.warn(
            f"could hold out only {got} triples: each of the others is the last to keep some "
            "entity or relation in training",
            stacklevel=3,
        )
    return {"train": np.delete(triples, taken, 0), **splits}


def _count(name: str, size: float | None, total: int) -> int:
    if size is None:
        return max(1, min(round(_DEFAULT_SHARE * total), _DEFAULT_MOST))
    if isinstance(size, Integral):
        return whole(name, size, 0)
    if number(name, size) >= 1:
        raise ValueError(f"{name} must be a share below 1, a count or triples, not {size!r}")
    return max(round(size * total), size > 0)


def report_leaks(
    splits: dict[str, np.ndarray], entities: Sequence[str], relations: Sequence[str]
) -> None:
    """Warn of splits that overlap, and of names that only held-out triples have."""
    for a, b in combinations(splits, 2):
        if shared := overlap(splits[a], splits[b]):
            message = f"the splits overlap: {shared:,} {b} triple(s) are also in {a}"
            warnings.warn(f"{message}, which flatters the {b} metrics", stacklevel=3)
    train = splits["train"]
    for kind, names, used in (
        ("entities", entities, train[:, ::2]),
        ("relations", relations, train[:, 1]),
    ):
        unseen = np.flatnonzero(np.bincount(used.ravel(), minlength=len(names)) == 0)
        if len(unseen):
            examples = ", ".join(repr(names[i]) for i in unseen[:3])
            warnings.warn(
                f"{kind} unseen in training: {len(unseen):,}, such as {examples}. Their triples "
                "are kept, and will rank at chance",
                stacklevel=3,
            )
