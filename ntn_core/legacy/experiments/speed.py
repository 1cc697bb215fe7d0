"""The speed benchmark."""

from dataclasses import replace

from ntn_core import speed
from ntn_core.runs import Run

SPEED = replace(speed.SPEED, version=1)


def runs() -> list[Run]:
    return [replace(run, task=SPEED) for run in speed.runs()]
