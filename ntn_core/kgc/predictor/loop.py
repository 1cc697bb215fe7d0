"""One model's training by either recipe, which can be paused between epochs."""

from collections.abc import Callable
from itertools import islice

from torch import Tensor

from ntn_core.common.checkpoints import Checkpoint
from ntn_core.common.progress import check_loss, progress_bar
from ntn_core.kgc import paper
from ntn_core.kgc.modern import training
from ntn_core.kgc.predictor.model import Model


class Loop:
    """Adds each epoch to the model's history. `close` leaves the model with its final weights.

    `inertia` is where Adagrad's sums start for each entity. The higher, the less it moves.
    """

    def __init__(
        self, model: Model, backend: str, inertia: Tensor, progress: bool, checkpoint: Checkpoint
    ) -> None:
        self.model, self.progress, self.trained = model, progress, len(model.history)
        scorer, graph, settings = model.scorer, model.graph, model.settings
        if isinstance(settings, paper.Settings):
            self._epochs = paper.train(scorer, graph, settings, backend, checkpoint, inertia)
        else:
            self._epochs = training.train(
                scorer, graph, settings, backend, self.trained, progress, checkpoint, inertia
            )

    @property
    def rows(self) -> list[dict[str, float]]:
        """The history without the epochs of a model that this one continues."""
        return self.model.history[self.trained :]

    def run(
        self,
        until: int,
        title: str | None = None,
        on_epoch: Callable[[dict[str, float]], object] | None = None,
    ) -> None:
        """Go on to epoch `until`, unless it stops early. `on_epoch` also gets earlier rows."""
        history, done = self.model.history, len(self.rows)
        if on_epoch:
            for row in self.rows:
                on_epoch(row)
        shown = {"desc": title, "initial": done, "total": until, "unit": "epoch"}
        with progress_bar(None, self.progress, **shown) as bar:
            for row in islice(self._epochs, until - done):
                check_loss(row["loss"], len(history) + 1)
                history.append({"epoch": len(history) + 1, **row})
                bar.set_postfix(row, refresh=False)
                bar.update()
                if on_epoch:
                    on_epoch(history[-1])

    def close(self) -> None:
        self._epochs.close()
