"""Triples from files as people save them. Nothing is dropped or guessed at in silence."""

from ntn_core.kgc.reading.errors import TripleFileError
from ntn_core.kgc.reading.layout import COLUMNS
from ntn_core.kgc.reading.reader import Triples, read_questions, read_triples

__all__ = ["COLUMNS", "TripleFileError", "Triples", "read_questions", "read_triples"]
