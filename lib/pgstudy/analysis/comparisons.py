"""Many comparisons at once: each one's verdict, the worst first, and a sentence for all."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pgstudy.analysis import units
from pgstudy.analysis.values import Value
from pgstudy.words import DIFFERENT_ROWS, counted, listed, quoted

__all__ = ["Comparison", "triage", "worst_first"]

PASSED, REGRESSION, UNDECIDED = "passed", "regression", "undecided"
# The worst first, each as a sentence counts it.
_KINDS = {
    "failed": "failed",
    DIFFERENT_ROWS: "with different rows",
    "timed out": "timed out",
    "slower": "slower",
    UNDECIDED: UNDECIDED,
    "faster": "faster",
    "inconclusive": "inconclusive",
}


@dataclass(frozen=True, eq=False)
class Comparison:
    """One query on an arm, against its baseline. `ratio` is of their times."""

    query: str
    arm: str
    baseline: str
    ratio: Value
    margin: float
    rows: str = ""
    # Why it failed when it was first tried.
    error: str = ""
    # The share of the baseline's rows that the arm returned, if they may rightly differ.
    recall: float | None = None
    # The baseline's and the arm's.
    times: tuple[Value, ...] = ()
    # Why its times may not be those of a real server, which leaves it undecided.
    doubt: str = ""
    # Whether it did when it was first tried.
    runs_on_the_arm: bool = True

    @property
    def is_the_baselines_fault(self) -> bool:
        cell = self.ratio.cell
        return self.runs_on_the_arm and bool(self.error or cell.at_most) and not cell.at_least

    @property
    def fault(self) -> str:
        """What went wrong in any block, however good the others look."""
        cell = self.ratio.cell
        if cell.at_least or cell.at_most or "timed out" in self.error:
            return "timed out"
        if self.error or cell.losses:
            return "failed"
        return DIFFERENT_ROWS if self.rows == DIFFERENT_ROWS else ""

    @property
    def verdict(self) -> str:
        return self.fault or (UNDECIDED if self.doubt else self.ratio.verdict(self.margin))

    @property
    def gate(self) -> str:
        """Only what is shown to be within the margin, or faster, has passed."""
        if self.fault or (self.ratio.differs and self.ratio.mean > 1 + self.margin):
            return REGRESSION
        return PASSED if self.ratio.high <= 1 + self.margin and not self.doubt else UNDECIDED

    @property
    def is_regression(self) -> bool:
        return self.gate == REGRESSION

    @property
    def key(self) -> tuple[str, str]:
        return self.query, self.arm

    def label(self, with_arm: bool) -> str:
        name = f"{self.query}: {self.arm}" if with_arm else self.query
        return (
            f"{name} ({self.rows})"
            if self.rows == DIFFERENT_ROWS or self.recall is not None
            else name
        )

    @property
    def sentence(self) -> str:
        parts = [self.error] if self.error else []
        if self.rows == DIFFERENT_ROWS:
            parts.append(f"{self.arm} and {self.baseline} gave different rows")
        if self.ratio.cell.at_least and self.ratio.cell.at_most:
            parts = [f"it timed out on both {self.baseline} and {self.arm}"]
        elif self.doubt and not parts:
            parts.append(f"undecided, as {self.doubt}")
        elif self.ratio and self.rows != DIFFERENT_ROWS:
            change = self.ratio.change(self.margin)
            parts.append(f"against {quoted(self.baseline)}, {quoted(self.arm)} is {change}")
            if self.recall is not None:
                parts[-1] += f", and returns {self.recall:.1%} of its rows"
        elif not parts:
            parts.append(
                f"{self.arm} and {self.baseline} can't be compared, as {self.ratio.why_empty}"
            )
        return f"{self.query}: {'; '.join(parts)}."

    def as_row(self) -> dict[str, Any]:
        """For a program to read."""
        ends = {"ratio": self.ratio.mean, "low": self.ratio.low, "high": self.ratio.high}
        if self.ratio.cell.at_least and self.ratio.cell.at_most:
            ends = dict.fromkeys(ends, math.nan)
        return {
            **{"query": self.query, "arm": self.arm, "baseline": self.baseline},
            **{name: round(end, 5) if math.isfinite(end) else None for name, end in ends.items()},
            **{"blocks": self.ratio.blocks, "verdict": self.verdict, "rows": self.rows},
            **{"regression": self.is_regression, "gate": self.gate, "recall": self.recall},
        }


def worst_first(comparisons: Sequence[Comparison]) -> list[Comparison]:
    def badness(each: Comparison) -> tuple[int, float]:
        kinds = [*list(_KINDS)[:-1], "slower, within margin", "faster, within margin"]
        place = kinds.index(each.verdict) if each.verdict in kinds else len(kinds)
        return place, -abs(math.log(each.ratio.mean)) if each.ratio else 0

    return sorted(comparisons, key=badness)


def triage(comparisons: Sequence[Comparison]) -> str:
    """One sentence for all of them. Of a single one, its own."""
    if len(comparisons) < 2:
        return "".join(each.sentence for each in comparisons)
    counts = Counter(each.verdict.replace("not measured", "inconclusive") for each in comparisons)
    parts = [f"{counts[kind]} {words}" for kind, words in _KINDS.items() if counts[kind]]
    recalls = [each.recall for each in comparisons if each.recall is not None]
    caveat = f" The lowest recall is {min(recalls):.1%}." if recalls else ""
    if theirs := [each.query for each in comparisons if each.is_the_baselines_fault]:
        caveat += f" It is the baseline that can't finish {listed(dict.fromkeys(theirs))}."
    unsure = [each.ratio.high for each in comparisons if each.verdict == "inconclusive"]
    if len(unsure) == counts["inconclusive"] > 0 and all(map(math.isfinite, unsure)):
        parts[-1] += f" (at worst {units.times(max(unsure))}× the time)"
    if close := [c for c in comparisons if c.verdict.endswith(("margin", "equivalent"))]:
        reach = max(max(each.ratio.high, 1 / each.ratio.low) for each in close) - 1
        rounded_up = units.percent(math.ceil(round(reach * 1000, 6)) / 1000)
        parts.append(f"{'the rest' if parts else 'all'} within {rounded_up}")
    pairs = {(each.arm, each.baseline) for each in comparisons}
    if len(pairs) > 1:
        return f"Of {len(comparisons)} comparisons with the baseline: {listed(parts)}.{caveat}"
    [(arm, baseline)] = pairs
    queries = counted(len(comparisons), "query", "queries")
    return f"Of {queries} on {quoted(arm)}, against {quoted(baseline)}: {listed(parts)}.{caveat}"
