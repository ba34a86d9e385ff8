"""One arm's values by block: their mean, their interval, and what a reader must be told."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgstudy import intervals
from pgstudy.analysis import units
from pgstudy.analysis.estimate import Estimate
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
    """`corrected` is a p-value after the correction for `family` comparisons.

    A `signed` value, such as a difference, could be negative whatever its blocks happen to be.
    """

    points: Mapping[int, Point]
    unit: Unit
    signed: bool = False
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
        if self.signed or self.unit is units.SHARE:
            return False
        return all(point.value > 0 for point in self.kept.values())

    @cached_property
    def scaled(self) -> np.ndarray:
        values = np.array([point.value for point in self.kept.values()], dtype=float)
        return np.log(values) if self.geometric else values

    def _unscaled(self, value: float) -> float:
        return math.exp(value) if self.geometric else value

    @cached_property
    def estimate(self) -> Estimate:
        """The one mean that every table, chart, claim and finding shows."""
        if not self.kept:
            return Estimate()
        neutral = 1 if self.unit is units.RATIO and not self.geometric else 0
        centre, reach, p = intervals.mean_of(self.scaled - neutral)
        if ZERO in self.losses:  # an interval over the other blocks alone would mislead
            reach = p = math.nan
        low, mean, high = (self._unscaled(neutral + centre + step) for step in (-reach, 0, reach))
        if len(values := {point.value for point in self.kept.values()}) == 1:
            [mean] = values  # exactly, which the way through logarithms is not
            low, high = mean - reach, mean + reach
        negative = self.signed or min(point.value for point in self.kept.values()) < 0
        floor = -math.inf if negative else 0.0
        low = max(low, floor)
        # A bound leaves one side of the interval open, and proves nothing in that direction.
        if self.at_least:
            high, p = math.inf, p if centre > 0 else 1.0
        if self.at_most:
            low, p = floor, p if centre < 0 else 1.0
        return Estimate(mean, low, high, len(self.kept), p, bool(self.at_least or self.at_most))

    @property
    def judged(self) -> Estimate:
        found = self.estimate
        return found if self.corrected is None else replace(found, p=self.corrected)

    @property
    def without_outlier(self) -> float | None:
        """The mean of the other blocks, if it rests on one that is far out."""
        if len(self.kept) < intervals.NO_INTERVAL_BELOW:
            return None
        values = self.scaled
        others = np.delete(values, np.abs(values - np.median(values)).argmax())
        rest, whole = self._unscaled(others.mean()), self.estimate.estimate
        distance = np.abs(values - others.mean()).max()
        far = distance > FAR_OUT_DEVIATIONS * others.std(ddof=1)
        moved = abs(whole - rest) > FAR_OUT_SHIFT * (1 if self.unit is units.SHARE else abs(rest))
        return rest if far and moved else None

    def notes(self, in_words: Callable[[float], str] | None = None) -> list[str]:
        found = []
        if bound := self.at_least or self.at_most:
            found.append(bound)
        if losses := self.losses:
            found.append(f"{len(losses)} of {len(self.points)} blocks lost to {losses[0]}")
        if not bound and (rest := self.without_outlier) is not None:
            found.append(
                f"{(in_words or self.unit.text)(rest)} without its one most extreme repeat"
            )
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
        elif interval and ends[0] != ends[1]:
            notes.insert(0, " to ".join(ends))
        return shown + (f" ({'; '.join(notes)})" if notes else "")


def combined(left: Point, right: Point, operator: str) -> Point:
    """Carries bounds and losses along. "ratio" is a division whose sides must both be positive."""
    if lost := left.lost or right.lost:
        return Point(lost=lost)
    a, b = left.value, right.value
    if (operator == "ratio" and min(a, b) <= 0) or (operator == "/" and b <= 0):
        return Point(lost=ZERO)
    # The result, and whether it rises with its left and with its right side.
    if operator == "+":
        value, rises = a + b, (True, True)
    elif operator == "-":
        value, rises = a - b, (True, False)
    elif operator == "*":
        value, rises = a * b, (b >= 0, a >= 0)
    else:
        value, rises = a / b, (True, a < 0)
    at_least = at_most = ""
    for side, rising in zip((left, right), rises, strict=True):
        at_least = at_least or (side.at_least if rising else side.at_most)
        at_most = at_most or (side.at_most if rising else side.at_least)
    return Point(value, "", at_least, at_most)
