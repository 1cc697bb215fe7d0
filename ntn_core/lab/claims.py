"""The rule that turns measurements into a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ntn_core.lab.outputs import Table
from ntn_core.lab.results import MISSING
from ntn_core.lab.summary import rows_with, view

HOLDS, FAILS, OPEN = "holds", "does not hold", "inconclusive"
HEADINGS = {"Source": "source", "Claim": "claim", "Verdict": "verdict"}
HEADINGS |= {"Ours": "our_evidence", "The paper's": "paper_evidence"}
RULE = (
    "Each claim is a set of differences that it says are positive. One is supported if it lies "
    "more than two standard errors above zero, and contradicted if as far below. A claim holds "
    "if all are supported, or a majority where it says 'most'. It does not hold if contradictions "
    "put that out of reach. Otherwise, or while its runs are incomplete, it is inconclusive."
)


@dataclass(frozen=True)
class Estimate:
    """A measured value. Estimates, and numbers, can be subtracted from one another."""

    mean: float
    error: float = 0.0  # Standard error.
    complete: bool = True  # Whether every run behind it has a record.

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        other = other if isinstance(other, Estimate) else Estimate(other)
        error = math.hypot(self.error, other.error)
        return Estimate(self.mean - other.mean, error, self.complete and other.complete)

    def __truediv__(self, unit: float) -> "Estimate":
        return Estimate(self.mean / unit, self.error / unit, self.complete)

    def __rsub__(self, other: float) -> "Estimate":
        return Estimate(other) - self

    @classmethod
    def of(cls, row: pd.Series, name: str, single_run: float = math.nan) -> "Estimate":
        """From a row of `over_seeds`. `single_run` is the spread to assume for one seed."""
        std = row.get(f"{name}_std", math.nan)
        error = std / math.sqrt(row.seeds - 1) if row.seeds > 1 else single_run
        return cls(row[name], error, row.status == "complete")

    @classmethod
    def at(
        cls, table: pd.DataFrame, name: str, single_run: float = math.nan, **where: object
    ) -> "Estimate":
        """`of` the row that has the values `where`. It is unknown if the table lacks that row."""
        rows = rows_with(table, where)
        return cls.of(rows.iloc[0], name, single_run) if len(rows) else UNKNOWN


UNKNOWN = Estimate(math.nan, math.nan, complete=False)
Differences = Mapping[str, Estimate]


@dataclass(frozen=True)
class Claim:
    """A claim, as named differences that it says are positive: all of them, or `most`."""

    source: str
    words: str
    unit: str
    ours: Differences
    paper: Differences | str  # The same differences in the paper's numbers, or its words.
    most: bool = False

    @property
    def verdict(self) -> str:
        values = self.ours.values()
        if not values or not all(d.complete for d in values):
            return OPEN
        needed = len(values) // 2 + 1 if self.most else len(values)
        if sum(d.mean > 2 * d.error for d in values) >= needed:
            return HOLDS
        return FAILS if sum(not d.mean < -2 * d.error for d in values) < needed else OPEN


def _evidence(differences: Differences | str, unit: str, spread: bool) -> str:
    if isinstance(differences, str):
        return differences
    known = {name: d for name, d in differences.items() if not math.isnan(d.mean)}
    if not known:
        return MISSING
    name, least = min(known.items(), key=lambda item: item[1].mean)
    digits = 3 if "MRR" in unit else 2
    error = f" ± {least.error:.{digits}f}" if spread and least.error > 0 else ""
    text = f"{least.mean:+.{digits}f}{error} {unit} ({name})"
    if len(differences) > 1:
        text = f"{sum(d.mean > 0 for d in known.values())} of {len(known)} positive; least {text}"
    return text + ("" if all(d.complete for d in differences.values()) else "; runs incomplete")


def table(claims: Sequence[Claim], profile: str) -> Table:
    """Only the paper's protocol can settle a claim; other profiles just show their evidence."""
    data = pd.DataFrame(
        {
            "source": claim.source,
            "claim": claim.words,
            "paper_evidence": _evidence(claim.paper, claim.unit, spread=False),
            "our_evidence": _evidence(claim.ours, claim.unit, spread=True),
            "verdict": claim.verdict if profile == "paper" else OPEN,
        }
        for claim in claims
    )
    return Table("claims", f"Claims and verdicts. {RULE}", data, view(data, HEADINGS))
