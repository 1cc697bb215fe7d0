"""The speed benchmark."""

from ntn_core.speed import SPEED, runs

__all__ = ["SPEED", "runs"]
