"""An estimate with its interval, and Holm's correction for a family of them."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from pgstudy.intervals import ALPHA

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval. It is false when no block had a value."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    blocks: int = 0
    # Of the test that a ratio is 1, or that a difference is 0.
    p: float = math.nan
    # Whether a timeout or a floor leaves the interval open on one side.
    is_bound: bool = False

    def __bool__(self) -> bool:
        return self.blocks > 0

    @property
    def has_interval(self) -> bool:
        return not (math.isnan(self.low) or math.isnan(self.high))

    @property
    def significant(self) -> bool:
        return self.p < ALPHA

    def is_within(self, margin: float) -> bool:
        """Whether the whole interval is that near to 1. The margin is symmetric in logarithms."""
        return 1 / (1 + margin) <= self.low and self.high <= 1 + margin


def holm(p_values: Mapping[Key, float]) -> dict[Key, float]:
    """The p-values, corrected for their number. The intervals stay per comparison."""
    corrected, floor = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        floor = max(floor, min(1.0, p_values[key] * (len(p_values) - rank)))
        corrected[key] = floor
    return corrected
