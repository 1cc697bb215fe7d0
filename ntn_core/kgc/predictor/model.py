"""A trained link predictor, used by name."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ntn_core.checks import one_of, whole
from ntn_core.common.backends import seeded
from ntn_core.kgc import modern, paper, paths, ranking
from ntn_core.kgc.graph import among
from ntn_core.kgc.paths import sizing
from ntn_core.kgc.predictor import (
    answering,
    calibration,
    evaluation,
    explaining,
    missing,
    naming,
    suspicion,
    vectors,
)
from ntn_core.kgc.predictor.graph import Graph
from ntn_core.kgc.predictor.parts import Parts
from ntn_core.kgc.reading import COLUMNS, Triples
from ntn_core.kgc.recipe import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RECIPES: dict[str, type[Recipe]] = {
    kind.name: kind for kind in (modern.Settings, paper.Settings, paths.Settings)
}
_CALIBRATE = "Give true and false facts that it was not trained on to calibrate (ntn calibrate)"


class Model(Parts):
    """A scorer with its `graph`, its `settings` and its `history`, one row per epoch.

    After `n3="auto"`, `settings.n3` and `settings.linear` are what was chosen, and `trials` has a
    row for each run that was tried.

    Attributes:
        paths: Of a mixed model, its path network, as a model of its own. Otherwise None.
        path_weights: The paths' share of a score, for each relation as its tail is asked for and as
            its head is.
    """

    def score(self, triples: Triples, predict: str = "tail") -> np.ndarray:
        """One score per row of names, in order. Higher is likelier.

        With reciprocal relations a triple has two scores: as an answer when we `predict` its
        "tail", and its "head". Compare scores that answer the same question.
        """
        return self.scoring.scores(naming.rows(self.graph, triples), naming.side(predict))

    def probability(self, triples: Triples) -> np.ndarray:
        """For each row of names, the chance that it is true, if half of plausible facts are.

        An entity is joined to itself with probability 0, unless the relation has such facts.
        """
        self.ensure_calibrated()
        if self.calibration is None:
            raise ValueError(f"the model is not calibrated. {_CALIBRATE}")
        ids = naming.rows(self.graph, triples)
        odds = calibration.log_odds(self.calibration, ids[:, 1], self.scoring.scores(ids))
        return np.where(self.graph.allows(ids), calibration.sigmoid(odds), 0)

    def calibrate(self, true: Triples | None = None, false: Triples | None = None) -> None:
        """Adjust `probability` to facts that you have checked. A few nudge it, and many decide it.

        They add to those of earlier calls, which the model keeps. Facts that were trained on are
        left out. If it has both kinds, their proportion is taken as the real one. Otherwise true
        and false facts count as equally common.

        Args:
            true: By default the validation facts.
            false: By default the model's own likeliest mistakes about the true ones. Of a file that
                marks its rows, the false ones.
        """
        right = wrong = self.checked[:0, :3]
        if true is not None:
            right = self._untrained("true", naming.rows(self.graph, true, keep_false=False))
        if false is not None:
            wrong = self._untrained("false", naming.rows(self.graph, naming.false_rows(false)))
        if (both := among(self._validation_facts() if true is None else right, wrong)).any():
            example = tuple(self.graph.name(wrong[both]).iloc[0])
            raise ValueError(f"{both.sum():,} fact(s) are both true and false, such as {example}")
        truth = np.repeat([1, 0], [len(right), len(wrong)])
        new = np.column_stack([np.concatenate([right, wrong]), truth])
        checked = np.concatenate([self.checked[~among(new[:, :3], self.checked[:, :3])], new])
        if len(self._validation_facts()):
            curves = self._curves(None, checked)
        else:  # As after a refit. The curves that there are have heard the earlier facts.
            curves = self._curves(self.calibration, new)
        if curves is None:
            raise ValueError(f"there are no true facts to calibrate on. {_CALIBRATE}")
        self.calibration, self.checked = curves, checked

    def ensure_calibrated(self) -> bool:
        """Whether there are probabilities. If not, first try the validation facts."""
        if self.calibration is None:
            self.calibration = self._curves(None, self.checked)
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
        found = answering.answer(self.scoring, self.graph, ids, top, include_known, options)
        return self.graph.name(found.triples).assign(score=found.scores)

    def predict_many(
        self, queries: Triples, top: int = 10, include_known: bool = False, *, progress: bool = True
    ) -> pd.DataFrame:
        """`predict` for each row of a frame, list or file. Its one blank is empty, None or "?".

        The column `question` counts the rows from 0.
        """
        ids, top = naming.questions(self.graph, queries), whole("top", top)
        found = answering.answer(self.scoring, self.graph, ids, top, include_known, None, progress)
        table = self.graph.name(found.triples).assign(score=found.scores)
        table.insert(0, "question", found.question)
        return table

    def missing(self, top: int = 20, *, progress: bool = True) -> pd.DataFrame:
        """The likeliest facts that no split of the graph has, in order, with their `score`.

        `attrs["held_out_share"]` says how far to trust the list: had the held-out facts been
        missing too, they would make up this share of it. It is NaN if none was kept from training.
        Of over four billion possible facts, only those are searched whose ends suit the relation.
        A model with paths puts only the 30,000 questions that it expects to lack the most answers.
        """
        top, graph, scoring, asked = whole("top", top), self.graph, self.scoring, None
        if scoring is not self.scorer:
            asked = self._path_scorer().likeliest_questions(missing.QUESTIONS)
        self.ensure_calibrated()
        curves = self.calibration
        if curves is None:  # The score stands in for the log-odds.
            curves = np.tile([1.0, 0.0], (len(graph.relations), 1))
        ids, share = missing.search(scoring, graph, self.trained_on, curves, top, progress, asked)
        table = graph.name(ids).assign(score=scoring.scores(ids))
        table.attrs["held_out_share"] = share
        return table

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

        Triples that the model was trained on are left out, with a warning that counts them, unless
        `split` is "train". After a refit, the held-out facts keep the ranks that they had before.

        Args:
            graph: A graph, by default the model's own; or triples to rank, in place of a split.
            split: "train", "valid" or "test".
            skip_unknown: Leave out triples with a name that the model lacks, with a warning.
            progress: Whether to show a progress bar.
        """
        asked, facts = evaluation.asked(self.graph, self.spoilt, graph, split, skip_unknown)
        table = evaluation.ranks(
            self.scoring, self.graph, self.before_refit, asked, facts, progress
        )
        return pd.concat([self.graph.name(np.tile(asked, (2, 1))), table], axis=1)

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

    def explain(
        self, head: str, relation: str, tail: str, top: int = 3, *, predict: str = "tail"
    ) -> pd.DataFrame:
        """The `top` chains of given facts that most raise this fact's score, one row per step.

        `path` counts the chains from the strongest. A chain's `weight` is how far the paths'
        log-odds fall without its facts. The fact itself is never among them. If there is no
        chain, or the answer rests on the vectors, a warning says so, and so does `attrs["note"]`.

        Args:
            predict: Which end is the answer. The chains start from the other.
        """
        side, by_paths = naming.side(predict), self._trained_paths("to explain")._path_scorer()
        named = pd.DataFrame([[str(head), str(relation), str(tail)]], columns=COLUMNS)
        fact, top = naming.numbered(self.graph, named)[0], whole("top", top)
        return explaining.table(self.scoring, by_paths, self.graph, fact, side, top)

    def plot_explanation(
        self, head: str, relation: str, tail: str, top: int = 3, *, predict: str = "tail"
    ) -> "Figure":
        """A picture of what `explain` gives, with a row for each chain."""
        from ntn_core.kgc.predictor.drawing import picture

        with warnings.catch_warnings(action="ignore"):  # The picture has the note.
            steps = self.explain(head, relation, tail, top, predict=predict)
        return picture(steps, (str(head), str(relation), str(tail)), predict == "head")

    def with_facts(self, triples: Triples) -> "Model":
        """A copy that has been given these facts too, with no training. They may name newcomers.

        The paths alone answer a newcomer's questions, and it takes the rank that they give it among
        the answers to others. A fact that was held out, or whose mirror was, is no longer.
        """
        own = self._trained_paths("to take facts without training")
        if naming.is_empty(triples):
            return copy.deepcopy(self)
        graph = self.graph.given(triples, self.trained_on)
        grown = copy.deepcopy(self, {id(self.graph): graph, id(own._linked): None})
        for part in grown._parts:
            part.added = np.concatenate([part.added, graph.train[len(self.graph.train) :]])
        if grown.paths is not None:
            grown.newcomers += len(graph.entities) - len(self.graph.entities)
        if len(graph.train) > 2 * len(self.graph.train):  # It is all but another graph.
            grown._parts[-1]._settle_size()
        return grown

    def on(self, graph: Graph) -> "Model":
        """The paths alone, answering from another graph's training facts, with no training.

        That graph may have any entities, but only relations that this model knows. Its validation
        facts calibrate the probabilities. If it has none, those of this model's graph do. Facts
        that this model was trained on, going by their names, do not count in its metrics.
        """
        own = self._trained_paths("to move to another graph")
        if not isinstance(graph, Graph):
            raise ValueError("on needs a Graph; see Graph.from_triples")
        graph = graph.with_relations(self.graph.relations)
        with seeded(0):
            moved = Model(graph, replace(own.settings, refit=False)).eval()
        moved.scorer, moved.history = copy.deepcopy(own.scorer), list(own.history)
        before = graph.number(self.graph.name(np.concatenate([own.trained_on, own.spoilt])))
        moved.added, moved.spoilt = graph.train, graph.held_out[among(before, graph.held_out)]
        if len(graph.unseen("valid")) == 0 and own.ensure_calibrated():
            moved.calibration = own.calibration
        moved._settle_size()
        return moved

    def similar(self, entity: str, top: int = 10) -> pd.DataFrame:
        """The other entities that are most like this one, with a `similarity` from -1 to 1.

        That is the cosine of their vectors. If this one has none, it is the cosine of their
        profiles, which the paths make from the relations that an entity has.
        """
        names = self.graph.entities
        place = names.index(one_of("entity", str(entity), names))
        if self.settings.inductive or self._unlearned()[place]:
            scorer = self._path_scorer()
            profiles = scorer.network.profiles(scorer.links, np.arange(len(names)))
            rows = vectors.frame(profiles, names, "entity")
        else:
            rows = self.entity_vectors()
        return vectors.nearest(rows, names[place], whole("top", top))

    def entity_vectors(self) -> pd.DataFrame:
        """One row per entity but a newcomer, by name. A complex vector's real parts come first."""
        if self.settings.inductive:
            raise ValueError("a model of paths alone has no vector for any entity")
        rows = vectors.frame(self.scorer.embeddings, self.graph.entities, "entity")
        return rows[~self._unlearned()[: len(rows)]]

    def relation_vectors(self) -> pd.DataFrame:
        """One row per relation, by name: its slices, or with paths alone how it is asked."""
        return vectors.frame(self.scorer.relation_vectors(), self.graph.relations, "relation")

    def _settle_size(self) -> None:
        sizing.settle(self._path_scorer(), self.trained_on, self.settings.size)

    def _validation_facts(self) -> np.ndarray:
        valid = self.graph.validation_sample()
        return valid if self.before_refit is None else valid[:0]

    def _curves(self, start: np.ndarray | None, checked: np.ndarray) -> np.ndarray | None:
        checked = checked[~among(self.trained_on, checked[:, :3])]
        return calibration.curves(
            self.scoring, self.graph, self._validation_facts(), checked, start
        )

    def _untrained(self, kind: str, triples: np.ndarray) -> np.ndarray:
        if len(unseen := evaluation.without(self.trained_on, triples)) == 0:
            raise ValueError(f"there are no {kind} facts to calibrate on. {_CALIBRATE}")
        return unseen

    def _note_known(self, question: np.ndarray, blank: int, options: np.ndarray | None) -> None:
        """Someone who names the options, or asks what joins two things, would miss these."""
        facts = self.graph.facts
        known = facts[(facts == question).sum(1) == 2, blank]
        known = np.unique(known) if options is None else np.intersect1d(known, options)
        if len(known):
            names = ", ".join(map(repr, self.graph.indices[blank % 2][known[:5]]))
            message = f"left out {len(known):,} known answer(s), such as {names}"
            warnings.warn(f"{message}; pass include_known (--include-known)", stacklevel=3)
