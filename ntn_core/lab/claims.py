"""The rule that turns measurements into a verdict, and the sentence that gives its evidence."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import pandas as pd

from ntn_core.lab.estimates import UNKNOWN, Estimate
from ntn_core.lab.results import MISSING

__all__ = ["RULE", "UNKNOWN", "Claim", "Differences", "Estimate", "table"]

HOLDS, TIE, FAILS, OPEN = "holds", "tie", "does not hold", "inconclusive"
RULE = (
    "A claim makes one or more comparisons, and each gets a 95% interval from our runs. It is "
    "clear if that lies wholly on the claim's side. Otherwise it is a tie if the interval stays "
    "within 0.01 MRR, 1 point of accuracy or 10% of a time, and reversed if it lies wholly on the "
    "other side and the gap itself is past that margin. A claim holds if all are clear, or a "
    "majority where it says 'most', and is a tie if it would hold but for ties. It does not hold "
    "if reversals put that out of reach. Otherwise, or while its runs are incomplete, it is "
    "inconclusive."
)
Differences = Mapping[str, Estimate]
_MARGINS = {"MRR": 0.01, "MRR or hit rate": 0.01, "points": 1.0}  # By unit; see also "times".
_OUTCOMES = {HOLDS: "clear in", TIE: "a tie in", OPEN: "unsettled in", FAILS: "reversed in"}


@dataclass(frozen=True)
class Claim:
    """A claim, as named values that it says exceed `beyond`: all of them, or `most`.

    Attributes:
        source: Who makes it.
        words: What it says.
        unit: Of the values. "MRR", "points" and "times", a ratio of times, have a tie margin.
        ours: Each case's name and its `Estimate`.
        paper: The same values in the paper's numbers, or its words.
        measure: What the values are, to begin a sentence.
        evidence: In place of the sentence that the values give.
        as_coded: The values with the authors' code for their equations.
        link: The name of the saved table or figure that shows it, or any address.
    """

    source: str
    words: str
    unit: str
    ours: Differences
    paper: Differences | str
    most: bool = False
    _: KW_ONLY
    beyond: float = 0.0
    measure: str = "The difference"
    evidence: str | None = None
    as_coded: Differences | None = None
    link: str = ""

    @property
    def verdict(self) -> str:
        if not self.ours or not all(value.complete for value in self.ours.values()):
            return OPEN
        counts, needed = self._outcomes(), len(self.ours) // 2 + 1 if self.most else len(self.ours)
        if counts[HOLDS] >= needed:
            return HOLDS
        if counts[HOLDS] + counts[TIE] >= needed:
            return TIE
        return FAILS if len(self.ours) - counts[FAILS] < needed else OPEN

    def _outcomes(self) -> Counter[str]:
        return Counter(map(self._outcome, self.ours.values()))

    def _outcome(self, value: Estimate) -> str:
        margin = 0.1 * self.beyond if self.unit == "times" else _MARGINS.get(self.unit, 0)
        excess, half_width = value.mean - self.beyond, value.half_width
        if excess > half_width:
            return HOLDS
        if abs(excess) + half_width <= margin:
            return TIE
        return FAILS if -excess > half_width and -excess > margin else OPEN

    def sentence(self) -> str:
        """The size of the effect, and how sure it is."""
        known = {name: value for name, value in self.ours.items() if not math.isnan(value.mean)}
        complete = bool(self.ours) and all(value.complete for value in self.ours.values())
        if not known:
            return "It takes more than one seed." if complete else f"{MISSING.capitalize()}."
        if not complete:
            return f"{self.measure} is {self.span(known)} so far; runs are missing."
        if self.evidence is not None:
            return self.evidence
        worst_first = [FAILS, OPEN, TIE, HOLDS].index
        name = min(
            known, key=lambda case: (worst_first(self._outcome(known[case])), known[case].mean)
        )
        weakest = known[name]
        size = self._number(weakest.mean)
        if weakest.error > 0:
            size += f" ± {self._number(weakest.half_width)}"
        if len(known) == 1:
            return f"{self.measure} is {size} {self.unit}."
        counts, text = self._outcomes(), f"{self.measure} is {self.span(known)}"
        if counts[HOLDS] == len(known):
            return (
                f"{text}, and clear in {'both' if len(known) == 2 else f'all {len(known)}'} cases."
            )
        *some, last = (f"{words} {counts[key]}" for key, words in _OUTCOMES.items() if counts[key])
        tally = f"{', '.join(some)} and {last}" if some else last
        least = f"Of those last, the weakest, at {size}, is {name}"
        return f"{text}. Of {len(known)} cases it is {tally}. {least}."

    def span(self, values: Differences | str) -> str:
        """From the least to the greatest, with the unit."""
        if isinstance(values, str):
            return values
        means = sorted(value.mean for value in values.values() if not math.isnan(value.mean))
        if not means:
            return "unknown"
        return (
            " to ".join(dict.fromkeys(map(self._number, (means[0], means[-1])))) + f" {self.unit}"
        )

    def _number(self, value: float) -> str:
        digits = {"MRR": 3, "MRR or hit rate": 3, "points": 1}.get(self.unit, 2)
        return f"{value:z.{digits}f}".replace("-", "−")


def table(claims: Sequence[Claim], settled: bool) -> pd.DataFrame:
    """Claims that are not `settled`, by the full protocol, just show their evidence."""
    rows = []
    for claim in claims:
        row = {
            "source": claim.source,
            "claim": claim.words,
            "paper_evidence": claim.span(claim.paper),
            "our_evidence": claim.sentence(),
            "verdict": claim.verdict if settled else OPEN,
            "as_coded_evidence": "",
            "as_coded_verdict": "",
            "link": claim.link,
        }
        if claim.as_coded is not None and settled:
            coded = replace(claim, ours=claim.as_coded)
            row |= {"as_coded_evidence": coded.sentence(), "as_coded_verdict": coded.verdict}
        rows.append(row)
    return pd.DataFrame(rows)
