"""Run records and sweeps. Nothing here knows a task."""

from ntn_core.runs.records import Record, RecordError, Result, Run, Source, Task, find
from ntn_core.runs.sweeps import SweepError, sweep

__all__ = [
    "Record",
    "RecordError",
    "Result",
    "Run",
    "Source",
    "SweepError",
    "Task",
    "find",
    "sweep",
]
