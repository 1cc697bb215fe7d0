"""Saving a model now and then while it trains, so that a killed run loses little."""

import time
from collections.abc import Callable

INTERVAL = 120  # Seconds.


class Checkpoint:
    """A training loop asks whether one is `due`, brings the model up to date, and calls `save`."""

    def __init__(self, write: Callable[[], None] | None = None) -> None:
        self.write, self.last = write, time.monotonic()

    def due(self) -> bool:
        return self.write is not None and time.monotonic() - self.last >= INTERVAL

    def save(self) -> None:
        if self.write is not None:
            self.write()
        self.last = time.monotonic()
