"""Triples from files as people save them: the right reading, or a refusal that says what to do."""

from ntn_core.kgc.graph import COLUMNS
from ntn_core.kgc.reading.reader import TripleFileError, Triples, read_questions, read_triples

__all__ = ["COLUMNS", "TripleFileError", "Triples", "read_questions", "read_triples"]
