"""One arm's values by block: their mean, their interval, and what a reader must be told."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgstudy import intervals
from pgstudy.analysis import units
from pgstudy.analysis.ratios import Ratio
from pgstudy.analysis.units import Unit

TIMED_OUT = "timed out"
ZERO = "a zero"
# One block is far out if it lies this many deviations from the others, and moves the mean so much.
FAR_OUT_DEVIATIONS, FAR_OUT_SHIFT = 5, 0.1


class Point(NamedTuple):
    """A block's value. Each text is a reason: it was lost, or is only a lower or an upper bound."""

    value: float = math.nan
    lost: str = ""
    at_least: str = ""
    at_most: str = ""


@dataclass(frozen=True)
class Cell:
    """`corrected` is a p-value after the correction for `family` comparisons."""

    points: Mapping[int, Point]
    unit: Unit
    corrected: float | None = None
    family: int = 1

    @cached_property
    def kept(self) -> dict[int, Point]:
        return {block: point for block, point in self.points.items() if not point.lost}

    @property
    def losses(self) -> list[str]:
        return [point.lost for point in self.points.values() if point.lost]

    @property
    def at_least(self) -> str:
        return next((point.at_least for point in self.kept.values() if point.at_least), "")

    @property
    def at_most(self) -> str:
        return next((point.at_most for point in self.kept.values() if point.at_most), "")

    @cached_property
    def geometric(self) -> bool:
        """Shares add up, and a zero has no logarithm: those take the plain mean."""
        return self.unit is not units.SHARE and all(p.value > 0 for p in self.kept.values())

    @cached_property
    def _scaled(self) -> np.ndarray:
        values = np.array([point.value for point in self.kept.values()], dtype=float)
        return np.log(values) if self.geometric else values

    def _unscaled(self, value: float) -> float:
        return math.exp(value) if self.geometric else value

    @cached_property
    def estimate(self) -> Ratio:
        """The one mean that every table, chart, claim and finding shows."""
        if not self.kept:
            return Ratio()
        centre, reach, p = intervals.mean_of(self._scaled)
        if ZERO in self.losses:  # an interval over the other blocks alone would mislead
            reach = p = math.nan
        low, high = self._unscaled(centre - reach), self._unscaled(centre + reach)
        # A bound leaves one side of the interval open, and proves nothing in that direction.
        if self.at_least:
            high, p = math.inf, p if centre > 0 else 1.0
        if self.at_most:
            low, p = 0.0, p if centre < 0 else 1.0
        return Ratio(self._unscaled(centre), low, high, len(self.kept), p)

    @property
    def judged(self) -> Ratio:
        found = self.estimate
        return found if self.corrected is None else replace(found, p=self.corrected)

    @property
    def without_outlier(self) -> float | None:
        """The mean of the other blocks, if it rests on one that is far out."""
        if len(self.kept) < intervals.NO_INTERVAL_BELOW:
            return None
        values = self._scaled
        others = np.delete(values, np.abs(values - np.median(values)).argmax())
        rest, whole = self._unscaled(others.mean()), self.estimate.estimate
        distance = np.abs(values - others.mean()).max()
        far = distance > FAR_OUT_DEVIATIONS * others.std(ddof=1)
        moved = abs(whole - rest) > FAR_OUT_SHIFT * (1 if self.unit is units.SHARE else abs(rest))
        return rest if far and moved else None

    def notes(self) -> list[str]:
        found = []
        if bound := self.at_least or self.at_most:
            found.append(bound)
        if losses := self.losses:
            found.append(f"{len(losses)} of {len(self.points)} blocks lost to {losses[0]}")
        if not bound and (rest := self.without_outlier) is not None:
            found.append(f"{self.unit.text(rest)} without one far-out block")
        if self.estimate.significant and not self.judged.significant:
            found.append(f"not significant after correcting for {self.family} comparisons")
        return found

    def text(self, *, interval: bool) -> str:
        found, notes = self.estimate, self.notes()
        if self.at_least and self.at_most:
            return f"unknown ({'; '.join(notes)})"
        ends = [self.unit.text(v) if math.isfinite(v) else "" for v in (found.low, found.high)]
        shown = self.unit.text(found.estimate)
        if self.unit is units.RATIO:
            fine = found.high - found.low < 0.03 and found.high > found.low
            shown, *ends = (
                units.times(v, fine=fine) for v in (found.estimate, found.low, found.high)
            )
            shown += "×"
        if self.at_least or self.at_most:
            shown = f"at {'least' if self.at_least else 'most'} {shown}"
        elif interval and not found.has_interval:
            notes.insert(0, "no interval")
        elif interval and found.high > found.low:
            notes.insert(0, " to ".join(ends))
        return shown + f" ({'; '.join(notes)})" * bool(notes)

    def verdict(self, sides: Unit, margin: float) -> str:
        """Of a ratio whose two sides have that unit."""
        found = self.judged
        inside = found.comparison(margin) == "equivalent"
        if found.significant:
            return (sides.more if found.estimate > 1 else sides.less) + ", within margin" * inside
        return "equivalent" if inside else "inconclusive"

    def change(self, sides: Unit, margin: float | None) -> str:
        """A ratio in words, to follow "is". Both directions count from the smaller side."""
        found = self.judged
        inside = margin is not None and found.comparison(margin) == "equivalent"
        if inside and not found.significant:
            reach = max(found.high, 1 / found.low) - 1
            return f"the same to within {units.percent(reach)}, at {self.text(interval=True)}"
        if not found.significant:
            at = "" if self.at_least or self.at_most else "at "
            return f"not shown to differ, {at}{self.text(interval=True)}"
        rising = found.estimate > 1
        ends = [found.low, found.high] if rising else [1 / found.high, 1 / (found.low or math.nan)]
        factor = found.estimate if rising else 1 / found.estimate

        def size(value: float) -> str:
            return f"{units.times(value)}×" if factor >= 1.995 else units.percent(value - 1)

        notes = [" to ".join(map(size, ends))] * (not found.is_bound and ends[0] < ends[1])
        notes += self.notes()
        return (
            f"{'at least ' * found.is_bound}{size(factor)} {sides.more if rising else sides.less}"
            + f" ({'; '.join(notes)})" * bool(notes)
            + (f", which is within your {units.percent(margin or 0)}" if inside else "")
        )


def combined(left: Point, right: Point, operator: str) -> Point:
    """One of + - * / and "share", which carries bounds and losses along."""
    if lost := left.lost or right.lost:
        return Point(lost=lost)
    if (operator == "/" and min(left.value, right.value) <= 0) or (
        operator == "share" and right.value <= 0
    ):
        return Point(lost=ZERO)
    a, b = left.value, right.value
    if operator in "+*":
        value = a + b if operator == "+" else a * b
        return Point(value, "", left.at_least or right.at_least, left.at_most or right.at_most)
    value = a - b if operator == "-" else a / b
    return Point(value, "", left.at_least or right.at_most, left.at_most or right.at_least)
