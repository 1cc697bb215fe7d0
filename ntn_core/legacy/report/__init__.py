"""Records in, tables and figures out."""

from ntn_core.lab import claims as verdicts
from ntn_core.lab import outputs, summary

__all__ = ["outputs", "summary", "verdicts"]
