"""Choosing the modern recipe's "auto" settings, by short trials on the validation facts."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ntn_core.checks import DivergedError
from ntn_core.kgc import modern, ranking
from ntn_core.kgc.graph import Graph
from ntn_core.kgc.loop import Loop

TRIAL_EPOCHS = 5
_BUDGET = 2  # The epochs of all trials, as a multiple of the final run's.
_STEP = 2.5  # From one N3 weight to the next.
# A weak penalty starts fast and overfits later, so a narrow lead in a short trial means nothing.
_CLEAR_LEAD = 2  # Standard errors.


def wanted(settings: object, graph: Graph) -> bool:
    """Whether these settings call for trials, and the graph can judge them."""
    if not isinstance(settings, modern.Settings):
        return False
    return settings.n3 == "auto" and settings.epochs > 0 and len(graph.valid) > 0


class Search:
    """Runs take on the `leader` one at a time. The last leader's trial goes on as the final run.

    Args:
        leader: A run that has not yet begun.
        begin: Makes another from its settings.
    """

    def __init__(self, leader: Loop, begin: Callable[[Any], Loop]) -> None:
        self.leader, self._begin = leader, begin
        self._trials: list[dict[str, float]] = []
        self._marks = np.empty(0)  # The leader's; see `_try`.
        self._epochs = min(TRIAL_EPOCHS, leader.model.settings.epochs)

    def choose_n3(self) -> None:
        """Lower the weight for as long as that helps. If it never does, try raising it."""
        self._marks = self._try(self.leader)
        first = self._settings.n3
        for factor in (1 / _STEP, _STEP):
            while self.challenge(n3=self._settings.n3 * factor):
                pass
            if self._settings.n3 != first:
                break

    def challenge(self, **changes: Any) -> bool:
        """Try the leader's settings with changes, if affordable. Returns whether they now lead."""
        if not self._affords(self.leader, self._epochs):
            return False
        rival = self._begin(replace(self._settings, **changes))
        with suppress(DivergedError):
            marks = self._try(rival)
            gains = marks - self._marks
            error = gains.std(ddof=1) / math.sqrt(len(gains))
            if gains.mean() > _CLEAR_LEAD * error and self._affords(rival, 0):
                self.leader, self._marks = rival, marks
        return self.leader is rival

    @property
    def _settings(self) -> Any:
        return self.leader.model.settings

    def _try(self, loop: Loop) -> np.ndarray:
        """Train briefly. Returns the reciprocal rank of each validation query."""
        model = loop.model
        model.trials = self._trials
        n3 = vars(model.settings)["n3"]
        loop.run(self._epochs, f"trying n3={n3:.2g}")
        sample = modern.validation_sample(model.graph)
        marks = 1 / ranking.ranks(model.scorer, sample, model.graph.facts)["rank"].to_numpy()
        self._trials.append({"n3": n3, "epochs": len(loop.rows), "valid_mrr": float(marks.mean())})
        return marks

    def _affords(self, winner: Loop, more: int) -> bool:
        """Whether `more` epochs of trials keep to the budget, however soon `winner` may stop."""
        *earlier, last = (row["valid_mrr"] for row in winner.rows)
        final = len(winner.rows)
        improving = last > max(earlier, default=-math.inf) + modern.CLEAR_GAIN
        if improving and not winner.trained:  # A continued run must also beat its start.
            final = min(final + self._settings.patience, self._settings.epochs)
        return sum(trial["epochs"] for trial in self._trials) + more <= _BUDGET * final
