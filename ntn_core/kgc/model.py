"""A trained link predictor, used by name."""

import warnings
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import nn

from ntn_core.checks import DivergedError, one_of, whole
from ntn_core.kgc import modern, paper, ranking
from ntn_core.kgc.graph import SPLITS, Graph
from ntn_core.kgc.reading import COLUMNS, Triples, read_triples
from ntn_core.kgc.splitting import overlap
from ntn_core.storage import File, Format, describe, weights_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Settings: TypeAlias = paper.Settings | modern.Settings
RECIPES: dict[str, type[Settings]] = {"modern": modern.Settings, "paper": paper.Settings}
FORMAT = Format("ntn-core link predictor", 2)
_ENDS = ("tail", "head")  # What is predicted when side 0 or side 1 is known.


class Model(nn.Module):
    """A scorer with its graph, its settings and its `history`, one row per epoch."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        super().__init__()
        self.graph, self.settings = graph, settings
        self.scorer = settings.scorer(len(graph.entities), len(graph.relations))
        self.history: list[dict[str, float]] = []
        self.interrupted = False  # Whether Ctrl-C ended its training.
        self.trials: list[dict[str, float]] = []
        self.before_refit: dict[str, pd.DataFrame] = {}  # The `ranks` of the held-out splits.

    @property
    def trained_on(self) -> np.ndarray:
        """The numbered facts that the weights have seen: after a refit, all of them."""
        return self.graph.facts if self.before_refit else self.graph.train

    @property
    def recipe(self) -> str:
        """Either "modern" or "paper"."""
        return next(name for name, kind in RECIPES.items() if isinstance(self.settings, kind))

    def score(self, triples: Triples, predict: str = "tail") -> np.ndarray:
        """One score per row of names, in order. Higher is likelier.

        With reciprocal relations a triple has two scores: as an answer when we `predict` its
        "tail", and its "head". Compare scores that answer the same question.
        """
        side = _ENDS.index(one_of("end to predict", predict, _ENDS))
        if isinstance(triples, pd.DataFrame | list) and len(triples) == 0:
            return np.empty(0, np.float32)
        ids = self._numbered(read_triples(triples, keep_duplicates=True))
        E, parts = self.scorer.embeddings, []
        with torch.no_grad():
            for rows in torch.as_tensor(ids, device=E.device).split(2048):
                anchors, others = E[rows[:, 2 * side]], E[rows[:, 2 - 2 * side], None]
                query = self.scorer(anchors, *self.scorer.direct(rows[:, 1], side))
                parts.append(query.scores(others))
        return _finite(torch.cat(parts)[:, 0])

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        top: int = 10,
        include_known: bool = False,
    ) -> pd.DataFrame:
        """The best tails for `head` and `relation`, or the best heads for `relation` and `tail`.

        Facts of any split of the model's graph are left out unless `include_known`.
        """
        if relation is None or (head is None) == (tail is None):
            raise ValueError("give a relation, and either a head or a tail")
        side, name = (0, str(head)) if tail is None else (1, str(tail))
        query = pd.DataFrame({"head": [name], "relation": str(relation), "tail": name})
        anchor, kind, _ = self._numbered(query)[0]
        E, facts = self.scorer.embeddings, self.graph.facts
        with torch.no_grad():
            group = self.scorer.direct(torch.tensor([kind], device=E.device), side)
            scores = _finite(self.scorer(E[anchor, None], *group).scores(E)[0])
        order = np.argsort(-scores, kind="stable")
        if not include_known:
            known = facts[(facts[:, 2 * side] == anchor) & (facts[:, 1] == kind), 2 - 2 * side]
            order = order[~np.isin(order, known)]
        order = order[: whole("top", top)]
        answers = query.loc[[0] * len(order)].reset_index(drop=True)
        names = pd.Series(self.graph.indices[0][order], dtype=str)
        return answers.assign(**{_ENDS[side]: names}, score=scores[order])

    def ranks(
        self,
        graph: Graph | Triples | None = None,
        split: str = "test",
        *,
        skip_unknown: bool = False,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Two rows per triple, with its `rank` and `raw_rank` as its tail and head are predicted.

        Args:
            graph: A graph, by default the model's own; or triples to rank, in place of a split.
            split: "train", "valid" or "test".
            skip_unknown: Leave out triples with a name that the model lacks, with a warning.
            progress: Whether to show a progress bar.
        """
        own = self.graph
        graph = own if graph is None else graph
        if isinstance(graph, Graph):
            graph.check()
        if not isinstance(graph, Graph):
            asked = self._numbered(read_triples(graph), skip_unknown)
            facts = np.concatenate([own.facts, asked])
            if seen := overlap(own.train, asked):
                message = f"{seen:,} of these {len(asked):,} triples were trained on"
                warnings.warn(f"{message}, which flatters the metrics", stacklevel=3)
        elif (graph.entities, graph.relations) == (own.entities, own.relations):
            asked, facts = graph.split(split), graph.facts
        else:
            asked = self._numbered(graph.triples(split), skip_unknown)
            facts = np.concatenate([own.number(graph.triples(name)) for name in SPLITS])
            facts = facts[(facts >= 0).all(1)]
        if len(asked) == 0:
            raise ValueError(f"there are no {split} triples to rank")
        table = ranking.ranks(self.scorer, asked, facts, progress)
        names = own.name(np.tile(asked, (2, 1)))
        return pd.concat([names, table], axis=1)

    def evaluate(
        self, graph: Graph | Triples | None = None, split: str = "test", **options: bool
    ) -> dict[str, float]:
        """Filtered `mrr`, `hits1`, `hits3` and `hits10`, and each with `raw_`. See `ranks`."""
        return ranking.metrics(self.ranks(graph, split, **options))

    def evaluate_by_relation(
        self, graph: Graph | Triples | None = None, split: str = "test", **options: bool
    ) -> pd.DataFrame:
        """`evaluate` for each relation and direction, with its number of `triples`."""
        groups = self.ranks(graph, split, **options).groupby(["relation", "predict"])
        return pd.DataFrame(
            {"relation": relation, "predict": end, "triples": len(rows), **ranking.metrics(rows)}
            for (relation, end), rows in groups
        )

    def entity_vectors(self) -> pd.DataFrame:
        """One row per entity, by name. A complex vector's real parts come first."""
        vectors = self.scorer.embeddings.detach().cpu().numpy()
        return pd.DataFrame(vectors, pd.Index(self.graph.entities, name="entity"), copy=True)

    def plot_learning_curve(self, title: str = "") -> "Figure":
        """The training loss by epoch, and the validation MRR if there is one."""
        from ntn_core.kgc.curves import learning_curve

        return learning_curve(self.history, title)

    def save(self, path: File) -> None:
        """Write one safetensors file, atomically. `kgc.load` needs nothing else."""
        about = {
            "entities": self.graph.entities,
            "relations": self.graph.relations,
            "recipe": self.recipe,
            **describe(self.settings),
            "history": self.history,
            "interrupted": self.interrupted,
        }
        facts = {f"facts.{name}": torch.tensor(self.graph.split(name)) for name in SPLITS}
        FORMAT.write(path, about, weights_of(self.scorer) | facts)

    def _numbered(self, triples: pd.DataFrame, skip_unknown: bool = False) -> np.ndarray:
        ids = self.graph.number(triples)
        unknown = (ids < 0).any(1)
        if unknown.any():
            count = f"{unknown.sum():,} of {len(ids):,} triples have a name that the model lacks"
            if skip_unknown:
                warnings.warn(f"{count}, and are left out", stacklevel=4)
                return ids[~unknown]
            row, column = np.argwhere(ids < 0)[0]
            kind = ("entity", self.graph.entities), ("relation", self.graph.relations)
            try:
                one_of(kind[column % 2][0], triples[COLUMNS[column]].iloc[row], kind[column % 2][1])
            except ValueError as error:
                advice = f" {count}; to evaluate on the rest, pass skip_unknown (--skip-unknown)."
                raise ValueError(f"{error}{advice * (len(ids) > 1)}") from None
        return ids


def _finite(scores: torch.Tensor) -> np.ndarray:
    if not scores.isfinite().all():
        raise DivergedError("the model gives non-finite scores")
    return scores.cpu().numpy()
