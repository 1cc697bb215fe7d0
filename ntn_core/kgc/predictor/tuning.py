"""Choosing the N3 weight and whether to keep V, by short trials on the validation facts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from ntn_core.checks import DivergedError
from ntn_core.kgc import modern, ranking
from ntn_core.kgc.graph import NumberedGraph
from ntn_core.kgc.modern import training
from ntn_core.kgc.predictor.loop import Loop

_STAGES = (5, 10)  # Epochs of a trial. It goes on to the second only if the first was close.
_BUDGET = 2  # The epochs of all losing trials stay below this many times the final run's.
_STEP = 3  # From one N3 weight to the next.
_NEAR = 2  # Steps from the curve. A weight beyond them must lead clearly after the second stage.
# A weak penalty starts fast and overfits later, so on a small graph a narrow lead means nothing.
# One that fills the validation sample is slower to overfit, and there the second stage decides.
_CLEAR_LEAD = 2  # Standard errors.


def wanted(settings: object, graph: NumberedGraph) -> bool:
    """Whether these settings call for trials, and the graph can judge them."""
    if not isinstance(settings, modern.Settings):
        return False
    return settings.n3 == "auto" and settings.epochs > 0 and len(graph.valid) > 0


def described(trial: dict[str, float]) -> str:
    """A row of `Model.trials` in words."""
    return f"n3={trial['n3']:.2g}" + (" with V" if trial.get("linear") is True else "")


@dataclass
class _Trial:
    loop: Loop
    row: dict[str, float]  # Its entry in `Model.trials`.
    marks: dict[int, np.ndarray] = field(default_factory=dict)

    def after(self, epochs: int) -> np.ndarray:
        """The reciprocal rank of each validation query, after so many epochs."""
        if epochs not in self.marks:
            model = self.loop.model
            self.loop.run(epochs, f"trying {described(self.row)}")
            sample = training.validation_sample(model.graph)
            ranks = ranking.ranks(model.scorer, sample, model.graph.facts)["rank"].to_numpy()
            self.marks[epochs] = 1 / ranks
            self.row |= {"epochs": len(self.loop.rows), "valid_mrr": float(np.mean(1 / ranks))}
        return self.marks[epochs]


class Search:
    """Runs take on the `leader` one at a time. The last leader's trial goes on as the final run.

    Args:
        leader: A run that has not yet begun.
        begin: Makes another from its settings.
    """

    def __init__(self, leader: Loop, begin: Callable[[Any], Loop]) -> None:
        self._begin, self._leading = begin, _Trial(leader, {})
        self._rows: list[dict[str, float]] = []
        self._lost = 0  # Epochs of the trials that have lost.

    @property
    def leader(self) -> Loop:
        return self._leading.loop

    def choose_n3(self) -> None:
        """Lower the weight for as long as that clearly helps. If it never does, try raising it."""
        first = self._settings.n3
        self._leading = self._trial(self.leader)
        for factor in (1 / _STEP, _STEP):
            for step in count(1):
                if self.challenge(far=step > _NEAR, n3=self._settings.n3 * factor) <= _CLEAR_LEAD:
                    break
            if self._settings.n3 != first:
                break

    def choose_linear(self) -> None:
        """Try the model with V, if the settings ask for that and it can do with or without."""
        s = self._settings
        if s.linear == "auto" and s.neural and s.model != "nn":
            self.challenge(linear=True)

    def challenge(self, far: bool = False, **changes: Any) -> float:
        """Try the leader's settings with changes, if affordable.

        Returns the standard errors by which they took the lead, or 0 if they did not.
        """
        settings, rival, won_by = self._settings, None, 0.0
        lenient = not far and len(self.leader.model.graph.valid) >= training.VALIDATION
        first = min(_STAGES[0], settings.epochs, settings.patience + 1)  # No run ends sooner.
        last = min(_STAGES[1], settings.epochs)
        for epochs in sorted({first, last}):
            to_beat = self._leading.after(epochs)
            if not self._affords(self.leader, epochs):
                break
            rival = rival or self._trial(self._begin(replace(settings, **changes)))
            try:
                gains = rival.after(epochs) - to_beat
            except DivergedError:
                break
            lead = float(gains.mean() / (gains.std(ddof=1) / math.sqrt(len(gains)) + 1e-30))
            needed = 0 if lenient and epochs == _STAGES[1] else _CLEAR_LEAD
            if lead > needed and (epochs == last or not far):
                if self._affords(rival.loop, len(self.leader.rows)):
                    self._leading, rival, won_by = rival, self._leading, lead
                break
            if lead <= (-1 if lenient else 0):
                break
        if rival is not None:
            self._lost += len(rival.loop.rows)
        return won_by

    @property
    def _settings(self) -> Any:
        return self.leader.model.settings

    def _trial(self, loop: Loop) -> _Trial:
        own = vars(loop.model.settings)
        tried = {"n3": own["n3"], "linear": own["linear"] is True}
        self._rows.append(tried | {"epochs": 0, "valid_mrr": 0.0})
        loop.model.trials = self._rows
        return _Trial(loop, self._rows[-1])

    def _affords(self, winner: Loop, losing: int) -> bool:
        """Whether the budget allows a loser of so many epochs, however soon `winner` stops."""
        curve = np.array([row["valid_mrr"] for row in winner.rows])
        best_before = np.maximum.accumulate(np.append(-np.inf, curve[:-1]))
        last_gain = 1 + np.flatnonzero(curve > best_before + training.CLEAR_GAIN)[-1]
        shortest = min(last_gain + self._settings.patience, self._settings.epochs)
        if winner.trained:  # Its gains count only if they also beat the model that it continues.
            shortest = len(curve)
        return self._lost + losing < _BUDGET * shortest
