"""What a link predictor is made of, which of its parts answer, and what its file holds."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ntn_core.common.model import BaseModel
from ntn_core.common.storage import Format, describe
from ntn_core.kgc.graph import SPLITS
from ntn_core.kgc.paths.mixture import Mixture
from ntn_core.kgc.paths.scorer import PathScorer
from ntn_core.kgc.predictor.graph import Graph, stored_graph
from ntn_core.kgc.recipe import Recipe
from ntn_core.kgc.scorer import Scoring


class Parts(BaseModel):
    """The state of a `Model`, which adds the questions by name."""

    FORMAT = Format("ntn-core link predictor", 3, private=True)
    _WEIGHTS = "scorer"

    def __init__(self, graph: Graph, settings: Recipe, newcomers: int = 0) -> None:
        super().__init__(settings)
        self.graph, self.newcomers = graph, newcomers  # They are the graph's last entities.
        self.scorer = settings.scorer(len(graph.entities) - newcomers, len(graph.relations))
        self.paths: Self | None = None
        self.path_weights = np.zeros((len(graph.relations), 2), np.float32)
        self.path_offset: float | None = None  # Until the paths have been weighed.
        self.added = np.empty((0, 3), int)  # Facts that it was given with no training.
        self.spoilt = np.empty((0, 3), int)  # Held out here, but trained on before `on`.
        self._linked: tuple[np.ndarray, PathScorer] | None = None  # And the facts it was made of.
        self.trials: list[dict[str, float]] = []
        self.calibration: np.ndarray | None = None  # Each relation's slope and offset.
        self.checked = np.empty((0, 4), int)  # What `calibrate` was given: a triple, and 1 or 0.
        # The `rank` and `raw_rank` of `graph.held_out`: (tail or head, triples, 2).
        self.before_refit: np.ndarray | None = None

    @property
    def trained_on(self) -> np.ndarray:
        """The numbered facts that the model was given: after a refit, all of them."""
        return self.graph.train if self.before_refit is None else self.graph.facts

    @property
    def recipe(self) -> str:
        """One of "modern", "paper" and "paths"."""
        return self.settings.name

    @property
    def scoring(self) -> Scoring:
        """What answers the questions: vectors, paths, or their mixture."""
        if self.settings.inductive:
            return self._path_scorer()
        unlearned = self._unlearned()
        if self.paths is None or not (self.path_weights.any() or unlearned.any()):
            return self.scorer
        offset = 0.0 if self.path_offset is None else self.path_offset
        return Mixture(self.scorer, self._path_scorer(), self.path_weights, offset, unlearned)

    @property
    def _parts(self) -> list[Self]:
        """Itself, and any paths that are mixed in."""
        return [self] if self.paths is None else [self, self.paths]

    def _unlearned(self) -> np.ndarray:
        """For each entity, whether all its facts came with no training, as a newcomer's do."""
        count = len(self.graph.entities)
        added = np.bincount(self.added[:, ::2].ravel(), minlength=count)
        if len(self.added) == 0:
            return added > 0
        return (added > 0) & (added == np.bincount(self.trained_on[:, ::2].ravel(), None, count))

    def _trained_paths(self, purpose: str) -> Self:
        """The part of this model that is a trained path network."""
        own = self if self.settings.inductive else self.paths
        if own is None or not own.history:
            raise ValueError(
                f"it takes trained paths {purpose}, and this model has none. To add them, "
                "continue it with start and paths=True (ntn train --start MODEL --paths)"
            )
        return own

    def _path_scorer(self) -> PathScorer:
        if self.paths is not None:
            return self.paths._path_scorer()
        given = self.trained_on
        if self._linked is None or self._linked[0] is not given:
            self._linked = given, self.settings.scoring(self.scorer, self.graph, given)
        return self._linked[1]

    def _content(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        about, tensors = super()._content()
        about |= {"entities": self.graph.entities, "relations": self.graph.relations}
        tensors |= {f"facts.{name}": torch.tensor(self.graph.split(name)) for name in SPLITS}
        if self.paths is not None:  # It shares the names and the facts.
            inner, arrays = BaseModel._content(self.paths)
            about |= {"paths": inner, "path_offset": self.path_offset}
            tensors |= {f"paths.{name}": array for name, array in arrays.items()}
            tensors["path_weights"] = torch.tensor(self.path_weights)
        return about, tensors

    def _about(self) -> dict[str, Any]:
        made = {"recipe": self.recipe, "trials": self.trials, "newcomers": self.newcomers}
        return made | describe(self.settings)

    def _arrays(self) -> dict[str, Tensor]:
        arrays = {"calibration": self.calibration, "before_refit": self.before_refit}
        arrays |= {"checked": self.checked, "added": self.added, "spoilt": self.spoilt}
        return {name: torch.tensor(x) for name, x in arrays.items() if x is not None and len(x)}

    def _same_data(self, about: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bool:
        return self.graph.has_most_of(stored_graph(about, tensors))
