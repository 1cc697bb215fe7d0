"""Run records and sweeps. Nothing here knows a task."""

from ntn_core.runs.records import (
    NO_DATA,
    NoSettings,
    Record,
    RecordError,
    Result,
    Run,
    Source,
    Task,
    find,
    on_recorded_machine,
)
from ntn_core.runs.sweeps import SweepError, sweep

__all__ = [
    "NO_DATA",
    "NoSettings",
    "Record",
    "RecordError",
    "Result",
    "Run",
    "Source",
    "SweepError",
    "Task",
    "find",
    "on_recorded_machine",
    "sweep",
]
