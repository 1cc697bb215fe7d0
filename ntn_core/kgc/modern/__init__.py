"""Today's way to train the paper's models, after Lacroix et al. 2018, and how it tunes itself."""

from ntn_core.kgc.modern.settings import Settings

__all__ = ["Settings"]
