"""A trained link predictor, used by name."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import nn

from ntn_core.checks import one_of, whole
from ntn_core.common.storage import File, Format, describe, weights_of
from ntn_core.kgc import modern, paper, ranking
from ntn_core.kgc.graph import SPLITS
from ntn_core.kgc.predictor import answering, calibration, missing, naming, suspicion
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.predictor.splitting import among, overlap, places
from ntn_core.kgc.reading import COLUMNS, Triples, read_questions, read_triples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Settings: TypeAlias = paper.Settings | modern.Settings
RECIPES: dict[str, type[Settings]] = {"modern": modern.Settings, "paper": paper.Settings}
FORMAT = Format("ntn-core link predictor", 2)
_ENDS = ("tail", "head")  # What is predicted when side 0 or side 1 is known.
_CALIBRATE = "Give true and false facts that it was not trained on to calibrate (ntn calibrate)"


class Model(nn.Module):
    """A scorer with its graph, its settings and its `history`, one row per epoch.

    After `n3="auto"`, `settings.n3` and `settings.linear` are what was chosen, and `trials` has a
    row for each run that was tried.
    """

    def __init__(self, graph: Graph, settings: Settings) -> None:
        super().__init__()
        self.graph, self.settings = graph, settings
        self.scorer = settings.scorer(len(graph.entities), len(graph.relations))
        self.history: list[dict[str, float]] = []
        self.interrupted = False  # Whether Ctrl-C ended its training.
        self.trials: list[dict[str, float]] = []
        self.calibration: np.ndarray | None = None  # Each relation's slope and offset.
        # The `rank` and `raw_rank` of `graph.held_out`: (tail or head, triples, 2).
        self.before_refit: np.ndarray | None = None

    @property
    def trained_on(self) -> np.ndarray:
        """The numbered facts that the weights have seen: after a refit, all of them."""
        return self.graph.train if self.before_refit is None else self.graph.facts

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
        return ranking.scores(self.scorer, naming.rows(self.graph, triples), side)

    def probability(self, triples: Triples) -> np.ndarray:
        """For each row of names, the chance that it is true, if it is like those of `calibrate`.

        Facts that were trained on come out too high. An entity is joined to itself with
        probability 0, unless the relation has such facts.
        """
        if not self.ensure_calibrated():
            raise ValueError(f"the model is not calibrated. {_CALIBRATE}")
        return self._likelihood(naming.rows(self.graph, triples))["probability"]

    def calibrate(self, true: Triples | None = None, false: Triples | None = None) -> None:
        """Fit `probability` to facts that were not trained on. `fit` does so with the defaults.

        If both are given, their proportion is taken as the real one. Otherwise true and false
        facts count as equally common.

        Args:
            true: By default the validation facts.
            false: By default the true ones, with their head or tail replaced at random.
        """
        graph = self.graph
        if true is None:
            right = calibration.true_facts(graph)
        else:
            right = naming.rows(graph, true, keep_false=False)
        if len(right) == 0:
            raise ValueError(f"there are no true facts to calibrate on. {_CALIBRATE}")
        if false is None:
            wrong = calibration.false_facts(graph, right)
        else:
            wrong = naming.rows(graph, false)
        if len(wrong) == 0:
            raise ValueError(f"there are no false facts to calibrate on. {_CALIBRATE}")
        if (both := among(right, wrong)).any():
            example = tuple(graph.name(wrong[both]).iloc[0])
            raise ValueError(f"{both.sum():,} fact(s) are both true and false, such as {example}")
        if seen := overlap(self.trained_on, np.concatenate([right, wrong])):
            message = f"{seen:,} of these facts were trained on, which distorts the probabilities"
            warnings.warn(message, stacklevel=2)
        self._calibrate(right, wrong, even=true is None or false is None)

    def ensure_calibrated(self) -> bool:
        """Whether there are probabilities. If not, first try the validation facts."""
        if self.calibration is None and self.before_refit is None and len(self.graph.valid):
            true = calibration.true_facts(self.graph)
            if len(false := calibration.false_facts(self.graph, true)):
                self._calibrate(true, false, even=True)
        return self.calibration is not None

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        top: int = 10,
        include_known: bool = False,
        *,
        candidates: Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """Given two of `head`, `relation` and `tail`, the best names for the third.

        Facts of any split of the model's graph are left out unless `include_known`. An entity is
        not its own answer, unless the relation has such facts.

        Args:
            candidates: The names to choose from; by default all.
        """
        names = [name if name is None else str(name) for name in (head, relation, tail)]
        if names.count(None) != 1:
            raise ValueError("give a relation and either a head or a tail, or else just those two")
        question, blank = pd.DataFrame([names], columns=COLUMNS), names.index(None)
        ids, options = naming.numbered(self.graph, question), None
        if candidates is not None:
            listed = [candidates] if isinstance(candidates, str) else list(map(str, candidates))
            if not listed:
                raise ValueError("candidates is empty")
            offered = question.loc[[0] * len(listed)].assign(**{COLUMNS[blank]: listed})
            options = pd.unique(naming.numbered(self.graph, offered)[:, blank])
        if not include_known and (blank == 1 or options is not None):
            self._note_known(ids[0], blank, options)
        top = whole("top", top)
        found = answering.answer(self.scorer, self.graph, ids, top, include_known, options)
        return self.graph.name(found.triples).assign(score=found.scores)

    def predict_many(
        self, queries: Triples, top: int = 10, include_known: bool = False, *, progress: bool = True
    ) -> pd.DataFrame:
        """`predict` for each row of a frame, list or file. Its one blank is empty, None or "?".

        The column `question` counts the rows from 0.
        """
        ids, top = naming.numbered(self.graph, read_questions(queries)), whole("top", top)
        found = answering.answer(self.scorer, self.graph, ids, top, include_known, None, progress)
        table = self.graph.name(found.triples).assign(score=found.scores)
        table.insert(0, "question", found.question)
        return table

    def missing(self, top: int = 20, *, progress: bool = True) -> pd.DataFrame:
        """The likeliest facts that no split of the graph has, with `score` and `probability`.

        Of over four billion possible facts, only those are searched whose ends suit the relation.
        A model that cannot be calibrated gives, and goes by, the score alone.
        """
        top = whole("top", top)
        self.ensure_calibrated()
        ids = missing.search(self.scorer, self.graph, self.calibration, top, progress)
        return self.graph.name(ids).assign(**self._likelihood(ids))

    def suspicious(self, top: int = 20, *, progress: bool = True) -> pd.DataFrame:
        """The given facts, of any split, that the others make least likely.

        This model has learned the false ones too. So each `probability` comes from one of five
        small models, trained now, that was not given the fact.
        """
        top = whole("top", top)
        facts, odds = suspicion.judged(self.graph, progress)
        worst = np.argsort(odds, kind="stable")[:top]
        return self.graph.name(facts[worst]).assign(probability=calibration.sigmoid(odds[worst]))

    def ranks(
        self,
        graph: Graph | Triples | None = None,
        split: str = "test",
        *,
        skip_unknown: bool = False,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Two rows per triple, with its `rank` and `raw_rank` as its tail and head are predicted.

        After a refit, the held-out facts keep the ranks that they had before it.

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
            asked = naming.numbered(self.graph, read_triples(graph), skip_unknown)
            facts = np.concatenate([own.facts, asked])
        elif (graph.entities, graph.relations) == (own.entities, own.relations):
            asked, facts = graph.split(split), graph.facts
        else:
            asked = naming.numbered(self.graph, graph.triples(split), skip_unknown)
            facts = np.concatenate([own.number(graph.triples(name)) for name in SPLITS])
            facts = facts[(facts >= 0).all(1)]
        if len(asked) == 0:
            raise ValueError(f"there are no {split} triples to rank")
        if self.before_refit is not None and among(own.held_out, asked).all():
            kept = self.before_refit[:, places(own.held_out, asked)].reshape(-1, 2)
            table = pd.DataFrame(kept, columns=ranking.KINDS)
            table["predict"] = np.repeat(_ENDS, len(asked))
        else:
            unexpected = self.before_refit is not None or not isinstance(graph, Graph)
            if unexpected and (seen := overlap(self.trained_on, asked)):
                message = f"{seen:,} of these {len(asked):,} triples were trained on"
                warnings.warn(f"{message}, which flatters the metrics", stacklevel=3)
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
        from ntn_core.kgc.predictor.curves import learning_curve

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
            "trials": self.trials,
        }
        arrays: dict[str, np.ndarray | None] = {f"facts.{s}": self.graph.split(s) for s in SPLITS}
        arrays |= {"calibration": self.calibration, "before_refit": self.before_refit}
        tensors = {name: torch.tensor(x) for name, x in arrays.items() if x is not None}
        FORMAT.write(path, about, weights_of(self.scorer) | tensors)

    def _calibrate(self, true: np.ndarray, false: np.ndarray, *, even: bool) -> None:
        both = [calibration.Scored(x[:, 1], ranking.scores(self.scorer, x)) for x in (true, false)]
        self.calibration = calibration.fit(both[0], both[1], len(self.graph.relations), even=even)

    def _likelihood(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """The `score` of numbered triples, and their `probability` if there is one."""
        scores = ranking.scores(self.scorer, ids)
        if self.calibration is None:
            return {"score": scores}
        chances = calibration.sigmoid(calibration.log_odds(self.calibration, ids[:, 1], scores))
        return {"score": scores, "probability": np.where(self.graph.allows(ids), chances, 0)}

    def _note_known(self, question: np.ndarray, blank: int, options: np.ndarray | None) -> None:
        """Someone who names the options, or asks what joins two things, would miss these."""
        facts = self.graph.facts
        known = facts[(facts == question).sum(1) == 2, blank]
        known = np.unique(known) if options is None else np.intersect1d(known, options)
        if len(known):
            names = ", ".join(map(repr, self.graph.indices[blank % 2][known[:5]]))
            message = f"left out {len(known):,} known answer(s), such as {names}"
            warnings.warn(f"{message}; pass include_known (--include-known)", stacklevel=3)
